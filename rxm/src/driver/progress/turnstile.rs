//! Handing the lock to a thread that is blocked on it. The lock itself would let one that polls in a
//! loop keep it for ever.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// A thread that was still spinning on the lock takes it within so many looks.
const LOOKS: u32 = 64;

#[derive(Debug, Default)]
pub(super) struct Turnstile {
    blocked: AtomicUsize,
    /// One of those that are blocked is to have the lock before the next poll. It changes only under
    /// the lock, as `blocked` falls, so whoever sets it knows that another will clear it.
    owed: AtomicBool,
    /// How many sleep until then.
    sleepers: Mutex<usize>,
    paid: Condvar,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Turnstile {
    /// Takes a lock that was found taken.
    #[cold]
    pub(super) fn queue<'a, T>(&self, mutex: &'a Mutex<T>) -> MutexGuard<'a, T> {
        self.blocked.fetch_add(1, Relaxed);
        let guard = lock(mutex);
        self.blocked.fetch_sub(1, Relaxed);
        if self.owed.swap(false, Relaxed) && *lock(&self.sleepers) > 0 {
            self.paid.notify_all();
        }
        guard
    }

    /// For the lock's holder, after a poll.
    #[inline]
    pub(super) fn end_turn(&self) {
        if self.blocked.load(Relaxed) > 0 {
            self.owed.store(true, Relaxed);
        }
    }

    #[inline]
    pub(super) fn is_owed(&self) -> bool {
        self.owed.load(Relaxed)
    }

    #[inline]
    pub(super) fn let_others_in(&self) {
        if self.is_owed() {
            self.wait_until_paid();
        }
    }

    /// It sleeps, since the other thread may need this very core.
    #[cold]
    fn wait_until_paid(&self) {
        for _ in 0..LOOKS {
            std::hint::spin_loop();
            if !self.is_owed() {
                return;
            }
        }
        let mut sleepers = lock(&self.sleepers);
        if self.is_owed() {
            *sleepers += 1;
            sleepers = (self.paid.wait(sleepers)).unwrap_or_else(PoisonError::into_inner);
            *sleepers -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_thread_has_the_lock_before_the_next_poll() {
        let (turnstile, visits) = (Turnstile::default(), Mutex::new(0));
        for round in 1..=200 {
            let held = lock(&visits);
            std::thread::scope(|scope| {
                scope.spawn(|| *turnstile.queue(&visits) += 1);
                while !turnstile.is_owed() {
                    std::thread::yield_now();
                    turnstile.end_turn();
                }
                drop(held);
                turnstile.let_others_in();
                assert_eq!(*lock(&visits), round);
            });
        }
    }
}
