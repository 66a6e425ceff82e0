//! Counts of finished operations.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Counts operations that succeeded and operations that failed. Clones share the counts.
///
/// A thread that sees a count also sees what the counting thread did before. Counts wrap at 2^64.
///
/// ```
/// let counter = rxm_base::Counter::new();
/// counter.clone().add(2);
/// counter.add_errors(1);
/// assert!(counter.reached(2) && !counter.reached(3));
/// assert_eq!((counter.successes(), counter.errors()), (2, 1));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    successes: AtomicU64,
    errors: AtomicU64,
}

impl Counter {
    /// A counter at zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many operations succeeded.
    #[inline]
    pub fn successes(&self) -> u64 {
        self.0.successes.load(Ordering::Acquire)
    }

    /// How many operations failed.
    #[inline]
    pub fn errors(&self) -> u64 {
        self.0.errors.load(Ordering::Acquire)
    }

    /// Whether at least `threshold` operations succeeded.
    #[inline]
    pub fn reached(&self, threshold: u64) -> bool {
        self.successes() >= threshold
    }

    /// Adds to the success count.
    #[inline]
    pub fn add(&self, count: u64) {
        self.0.successes.fetch_add(count, Ordering::Release);
    }

    /// Adds to the error count.
    #[inline]
    pub fn add_errors(&self, count: u64) {
        self.0.errors.fetch_add(count, Ordering::Release);
    }

    /// Replaces the success count.
    pub fn set(&self, count: u64) {
        self.0.successes.store(count, Ordering::Release);
    }

    /// Replaces the error count.
    pub fn set_errors(&self, count: u64) {
        self.0.errors.store(count, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_share_both_counts() {
        let counter = Counter::new();
        counter.set(5);
        counter.set_errors(7);
        std::thread::scope(|scope| {
            for counter in [counter.clone(), counter.clone()] {
                scope.spawn(move || {
                    for _ in 0..1000 {
                        counter.add(2);
                        counter.add_errors(1);
                    }
                });
            }
        });
        assert_eq!((counter.successes(), counter.errors()), (4005, 2007));
    }
}
