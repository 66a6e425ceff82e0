//! Whether a waiter polls, gives way or sleeps.
//!
//! A spin that finds nothing may have kept the peer from this very core, so the next waits offer the
//! core to other threads between polls. If that loses it for whole time slices, the host is
//! overloaded, and waits go straight to sleep for a while: the kernel serves a sleeper first.

use std::time::{Duration, Instant};

/// How many spins give way after one that found nothing.
const POLITE_SPINS: u32 = 64;
/// A thread that does not get its core back within this time has lost it to one that computes.
const LOST_SLICE: Duration = Duration::from_millis(1);
/// So many successful spins show that the host is not overloaded.
const RECOVERY: u32 = 32;
/// From the second lost slice on, waits skip their spin: first so many, and then twice as many each time.
const FEWEST_SKIPS: u32 = 32;
const MOST_SKIPS: u32 = 4096;

/// What a waiter does after a poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::driver) enum Then {
    Poll,
    /// Release the lock, offer the core to other threads, and poll.
    GiveWay,
    Sleep,
}

#[derive(Debug)]
pub(super) struct Spin {
    limit: Duration,
    /// The times of the first and the latest of the polls that have found nothing.
    empty: Option<(Instant, Instant)>,
    polite_spins: u32,
    successes: u32,
    /// What the next lost slice costs.
    penalty: u32,
    to_skip: u32,
}

impl Spin {
    pub(super) fn new(limit: Duration) -> Self {
        Self {
            limit,
            empty: None,
            polite_spins: 0,
            successes: 0,
            penalty: 0,
            to_skip: 0,
        }
    }

    /// Says whether this wait is to poll.
    pub(super) fn begin(&mut self) -> bool {
        let skips = self.to_skip > 0;
        self.to_skip -= u32::from(skips);
        !skips && !self.limit.is_zero()
    }

    pub(super) fn interrupt(&mut self) {
        self.empty = None;
    }

    /// Takes the outcome of a poll.
    #[inline]
    pub(super) fn after_poll(&mut self, found: bool, clock: impl Fn() -> Instant) -> Then {
        let empty = self.empty.take();
        let has_lost_slice = |(_, latest)| self.polite_spins > 0 && clock() - latest >= LOST_SLICE;
        if empty.is_some_and(has_lost_slice) {
            (self.to_skip, self.polite_spins, self.successes) = (self.penalty, 0, 0);
            self.penalty = (2 * self.penalty).clamp(FEWEST_SKIPS, MOST_SKIPS);
            return Then::Sleep;
        }
        if found {
            if empty.is_some() {
                self.succeed();
            }
            return Then::Poll;
        }
        let now = clock();
        let first = empty.map_or(now, |it| it.0);
        if now - first >= self.limit {
            self.polite_spins = POLITE_SPINS;
            return Then::Sleep;
        }
        self.empty = Some((first, now));
        match self.polite_spins {
            0 => Then::Poll,
            _ => Then::GiveWay,
        }
    }

    #[inline]
    fn succeed(&mut self) {
        self.polite_spins = self.polite_spins.saturating_sub(1);
        self.successes = self.successes.saturating_add(1);
        if self.successes == RECOVERY {
            self.penalty = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_micros(50);

    /// A spin whose second poll comes after `delay`. Returns how many waits were skipped before it,
    /// and what followed each poll.
    fn spin_once(spin: &mut Spin, delay: Duration, finds: bool) -> (usize, [Then; 2]) {
        let (skipped, start) = ((0..).take_while(|_| !spin.begin()).count(), Instant::now());
        let first = spin.after_poll(false, || start);
        (skipped, [first, spin.after_poll(finds, || start + delay)])
    }

    #[test]
    fn after_a_spin_in_vain_the_next_ones_give_way() {
        let mut spin = Spin::new(LIMIT);
        assert_eq!(
            spin_once(&mut spin, LIMIT, false),
            (0, [Then::Poll, Then::Sleep])
        );
        for _ in 0..POLITE_SPINS {
            assert_eq!(
                spin_once(&mut spin, LIMIT, true),
                (0, [Then::GiveWay, Then::Poll])
            );
        }
        assert_eq!(spin_once(&mut spin, LOST_SLICE, true), (0, [Then::Poll; 2]));
    }

    #[test]
    fn lost_slices_make_spins_rare_until_they_pay_again() {
        let mut spin = Spin::new(LIMIT);
        let lose_slice = |spin: &mut Spin| {
            let (skipped, _) = spin_once(spin, LIMIT, false);
            assert_eq!(
                spin_once(spin, LOST_SLICE, true).1,
                [Then::GiveWay, Then::Sleep]
            );
            skipped
        };
        let skipped = [(); 11].map(|()| lose_slice(&mut spin));
        assert_eq!(
            skipped,
            [0, 0, 32, 64, 128, 256, 512, 1024, 2048, 4096, 4096]
        );
        (0..RECOVERY).for_each(|_| _ = spin_once(&mut spin, LIMIT, true));
        assert_eq!([(); 3].map(|()| lose_slice(&mut spin)), [0, 0, 32]);
    }

    #[test]
    fn no_spin_time_means_no_polling() {
        assert!(!Spin::new(Duration::ZERO).begin());
    }
}
