//! Whether a waiter polls or sleeps.
//!
//! Polling pays while answers come within the spin time. When they do not, because traffic is light
//! or the peer needs this very core, more and more waits go straight to sleep. The spins that are
//! left are longer, or two peers that each take longer to wake than the other spins would both sleep
//! for ever. Large messages take longer to answer, so spins grow with the size of the latest ones.

use std::time::{Duration, Instant};

/// It takes so many successful spins to make up for one that found nothing.
const HITS_PER_MISS: u32 = 8;
/// So many polls that find something without a miss count as one more, since a busy endpoint has
/// hardly any spins.
const FINDS_PER_HIT: u64 = 16;
/// So many misses may be outstanding before waits begin to skip their spin.
const FREE_MISSES: u32 = 1;
/// At most 2 to the power of this many waits are skipped between two spins.
const LONGEST_BACKOFF: u32 = 7;
/// How much longer the spins after a miss are.
const STRETCH: u32 = 4;
/// So many of them have to succeed. The peer then has had its own try.
const STRETCHED_SPINS: u32 = 2 << LONGEST_BACKOFF;
/// A shorter message is answered about as soon as an empty one.
const LARGE: usize = 4 << 10;
/// A spin grows by so many nanoseconds for each byte of a large message. A peer that has several to
/// copy answers within that.
const NANOS_PER_BYTE: u64 = 4;
/// And by no more than this many times its limit.
const MOST_GROWTH: u32 = 20;

#[derive(Debug)]
pub(in crate::driver) struct Spin {
    limit: Duration,
    /// Since when polls have found nothing.
    since: Option<Instant>,
    /// The successful spins that it would take to make up for the misses.
    debt: u32,
    /// The polls that have found something since the latest miss.
    finds: u64,
    to_skip: u32,
    to_stretch: u32,
    /// The time that is allowed for large messages. It fades with each answer, and ends with a miss.
    growth: Duration,
}

impl Spin {
    pub(in crate::driver) fn new(limit: Duration) -> Self {
        Self {
            limit,
            since: None,
            debt: 0,
            finds: 0,
            to_skip: 0,
            to_stretch: 0,
            growth: Duration::ZERO,
        }
    }

    /// Says whether this wait is to poll.
    pub(in crate::driver) fn begin(&mut self) -> bool {
        let skips = self.to_skip > 0;
        self.to_skip -= u32::from(skips);
        !skips && !self.limit.is_zero()
    }

    /// Notes that an operation has moved `len` bytes.
    #[inline]
    pub(in crate::driver) fn allow_for(&mut self, len: usize) {
        if len >= LARGE {
            let time = Duration::from_nanos((len as u64).saturating_mul(NANOS_PER_BYTE));
            self.growth = (self.growth.max(time)).min(self.limit.saturating_mul(MOST_GROWTH));
        }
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
                if !self.growth.is_zero() {
                    self.growth = self.growth * 7 / 8;
                }
                self.debt = self.debt.saturating_sub(1);
                self.to_stretch = self.to_stretch.saturating_sub(1);
            }
            self.finds += 1;
            if self.finds.is_multiple_of(FINDS_PER_HIT) {
                self.debt = self.debt.saturating_sub(1);
            }
            self.since = None;
            return true;
        }
        let now = clock();
        if now - *self.since.get_or_insert(now) < self.allowance() {
            return true;
        }
        (self.since, self.to_stretch, self.growth) = (None, STRETCHED_SPINS, Duration::ZERO);
        self.finds = 0;
        let most = (FREE_MISSES + 1 + LONGEST_BACKOFF) * HITS_PER_MISS;
        self.debt = most.min(self.debt + HITS_PER_MISS);
        if let Some(excess) = (self.debt / HITS_PER_MISS).checked_sub(FREE_MISSES + 1) {
            self.to_skip = 1 << excess;
        }
        false
    }

    /// How long a spin may last.
    #[inline]
    pub(in crate::driver) fn allowance(&self) -> Duration {
        let usual = match self.to_stretch {
            0 => self.limit,
            _ => self.limit.saturating_mul(STRETCH),
        };
        usual.saturating_add(self.growth)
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
    fn spins_grow_with_large_messages_up_to_a_bound_and_shrink_again() {
        let mut spin = Spin::new(LIMIT);
        let allowances = [100, 50_000, 1 << 30].map(|len| {
            spin.allow_for(len);
            spin.allowance().as_micros()
        });
        assert_eq!(allowances, [50, 250, 1050]);
        (0..200).for_each(|_| _ = next_spin(&mut spin, LIMIT / 2));
        assert_eq!(spin.allowance(), LIMIT);
    }

    #[test]
    fn no_spin_time_means_no_polling() {
        let mut spin = Spin::new(Duration::ZERO);
        spin.allow_for(1 << 20);
        assert!(!spin.begin());
    }

    #[test]
    fn steady_work_makes_up_for_rare_misses() {
        for (finds, skips) in [(1, true), (FINDS_PER_HIT * u64::from(HITS_PER_MISS), false)] {
            let (mut spin, start) = (Spin::new(Duration::from_micros(50)), Instant::now());
            for _ in 0..5 {
                assert!((0..finds).all(|_| spin.goes_on(true, || start)));
                assert!(spin.goes_on(false, || start));
                assert!(!spin.goes_on(false, || start + Duration::from_secs(1)));
            }
            assert_eq!(!spin.begin(), skips);
        }
    }
}
