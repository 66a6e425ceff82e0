//! Whether a waiter polls or sleeps.
//!
//! Polling pays while answers come within the spin time. When they do not, because traffic is light
//! or the peer needs this very core, more and more waits go straight to sleep. The spins that are
//! left are longer, or two peers that each take longer to wake than the other spins would both sleep
//! for ever.

use std::time::{Duration, Instant};

/// It takes so many successful spins to make up for one that found nothing.
const HITS_PER_MISS: u32 = 8;
/// So many misses may be outstanding before waits begin to skip their spin.
const FREE_MISSES: u32 = 1;
/// At most 2 to the power of this many waits are skipped between two spins.
const LONGEST_BACKOFF: u32 = 7;
/// How much longer the spins after a miss are.
const STRETCH: u32 = 4;
/// So many of them have to succeed. The peer then has had its own try.
const STRETCHED_SPINS: u32 = 2 << LONGEST_BACKOFF;

#[derive(Debug)]
pub(in crate::driver) struct Spin {
    limit: Duration,
    /// Since when polls have found nothing.
    since: Option<Instant>,
    /// The successful spins that it would take to make up for the misses.
    debt: u32,
    to_skip: u32,
    to_stretch: u32,
}

impl Spin {
    pub(in crate::driver) fn new(limit: Duration) -> Self {
        Self {
            limit,
            since: None,
            debt: 0,
            to_skip: 0,
            to_stretch: 0,
        }
    }

    /// Says whether this wait is to poll.
    pub(in crate::driver) fn begin(&mut self) -> bool {
        let skips = self.to_skip > 0;
        self.to_skip -= u32::from(skips);
        !skips && !self.limit.is_zero()
    }

    pub(in crate::driver) fn interrupt(&mut self) {
        self.since = None;
    }

    /// Takes the outcome of a poll, and says whether to make another.
    #[inline]
    pub(in crate::driver) fn goes_on(&mut self, found: bool, clock: impl Fn() -> Instant) -> bool {
        if found {
            // What the first poll finds has needed no spin. What comes too late was found by a
            // thread that had lost its core, perhaps to the peer.
            let is_in_time = |since| self.debt == 0 || clock() - since < self.allowance();
            if self.since.is_some_and(is_in_time) {
                self.debt = self.debt.saturating_sub(1);
                self.to_stretch = self.to_stretch.saturating_sub(1);
            }
            self.since = None;
            return true;
        }
        let now = clock();
        if now - *self.since.get_or_insert(now) < self.allowance() {
            return true;
        }
        (self.since, self.to_stretch) = (None, STRETCHED_SPINS);
        let most = (FREE_MISSES + 1 + LONGEST_BACKOFF) * HITS_PER_MISS;
        self.debt = most.min(self.debt + HITS_PER_MISS);
        if let Some(excess) = (self.debt / HITS_PER_MISS).checked_sub(FREE_MISSES + 1) {
            self.to_skip = 1 << excess;
        }
        false
    }

    #[inline]
    fn allowance(&self) -> Duration {
        match self.to_stretch {
            0 => self.limit,
            _ => self.limit.saturating_mul(STRETCH),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_micros(50);

    /// Waits for answers that take `delay` until one is polled for. Returns how many were not, and
    /// whether that spin lasted long enough.
    fn next_spin(spin: &mut Spin, delay: Duration) -> (usize, bool) {
        let (skipped, start) = ((0..).take_while(|_| !spin.begin()).count(), Instant::now());
        assert!(spin.goes_on(false, || start));
        let lasted = spin.goes_on(false, || start + delay);
        spin.goes_on(true, || start + delay);
        (skipped, lasted)
    }

    #[test]
    fn spins_that_find_nothing_become_rare_until_one_pays() {
        let mut spin = Spin::new(LIMIT);
        let slow = [(); 11].map(|()| next_spin(&mut spin, STRETCH * LIMIT).0);
        assert_eq!(slow, [0, 0, 1, 2, 4, 8, 16, 32, 64, 128, 128]);
        let quick = [(); 2].map(|()| next_spin(&mut spin, LIMIT / 2));
        assert_eq!(quick, [(128, true), (0, true)]);
    }

    #[test]
    fn an_occasional_hit_does_not_make_up_for_the_misses() {
        let skipped_at_last = |hits| {
            let mut spin = Spin::new(LIMIT);
            for _ in 0..100 {
                (0..hits).for_each(|_| _ = next_spin(&mut spin, LIMIT / 2));
                next_spin(&mut spin, STRETCH * LIMIT);
            }
            spin.to_skip
        };
        assert_eq!([1, HITS_PER_MISS].map(skipped_at_last), [128, 0]);
    }

    #[test]
    fn spins_outwait_a_sleeping_peer_until_it_has_tried_its_own() {
        let mut spin = Spin::new(LIMIT);
        assert_eq!(next_spin(&mut spin, 2 * LIMIT), (0, false));
        for _ in 0..STRETCHED_SPINS {
            assert_eq!(next_spin(&mut spin, 2 * LIMIT), (0, true));
        }
        assert_eq!(next_spin(&mut spin, 2 * LIMIT), (0, false));
    }

    #[test]
    fn no_spin_time_means_no_polling() {
        assert!(!Spin::new(Duration::ZERO).begin());
    }
}
