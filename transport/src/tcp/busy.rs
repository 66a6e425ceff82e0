//! What a link holds only while it is busy with long runs of bytes.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A shorter run gains less than the further system calls cost.
pub(super) const LEAST_RUN: usize = 128 << 10;

/// A `T` that a link gets after `WARM_UP` bytes of runs, and keeps while each upkeep finds an eighth
/// as many more.
pub(super) struct WhileBusy<T, const WARM_UP: usize> {
    pub(super) held: Option<Box<T>>,
    /// The bytes of the runs since the last attempt to get one.
    offered: usize,
    /// The bytes of the runs since the last upkeep.
    recent: usize,
}

impl<T, const WARM_UP: usize> Default for WhileBusy<T, WARM_UP> {
    fn default() -> Self {
        Self {
            held: None,
            offered: 0,
            recent: 0,
        }
    }
}

impl<T, const WARM_UP: usize> WhileBusy<T, WARM_UP> {
    /// Notes a run of `len` bytes, and tries to `make` the value if that is due.
    pub(super) fn note_run(&mut self, len: usize, make: impl FnOnce() -> io::Result<T>) {
        self.recent = self.recent.saturating_add(len);
        if self.held.is_none() {
            self.offered += len;
            if self.offered >= WARM_UP {
                (self.held, self.offered) = (make().ok().map(Box::new), 0);
            }
        }
    }

    /// Frees the value if the link has not been busy since the last call, and says whether one is left.
    pub(super) fn tend(&mut self) -> bool {
        if std::mem::take(&mut self.recent) < WARM_UP / 8 {
            *self = Self::default();
        }
        self.held.is_some()
    }
}

/// One of the few of its kind that a process may have.
pub(super) struct Permit(&'static AtomicUsize);

impl Permit {
    pub(super) fn take(taken: &'static AtomicUsize, most: usize) -> io::Result<Self> {
        match taken.fetch_update(Relaxed, Relaxed, |it| (it < most).then_some(it + 1)) {
            Ok(_) => Ok(Self(taken)),
            Err(_) => Err(io::ErrorKind::QuotaExceeded.into()),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trickle_neither_earns_the_value_nor_keeps_it() {
        let mut link = WhileBusy::<(), 8000>::default();
        let mut holds_after = |len| {
            link.note_run(len, || Ok(()));
            link.tend()
        };
        assert!((0..100).all(|_| !holds_after(999)));
        assert!((0..7).all(|_| !holds_after(1000)));
        assert!(holds_after(1000) && holds_after(1000));
        assert!(!holds_after(999));
    }
}
