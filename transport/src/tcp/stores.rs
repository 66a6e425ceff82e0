//! Whether a staging ring is filled with stores into the cache, or past it. There is no I/O here.
//!
//! A reader that shares our cache gains an eighth from the first, and a distant one as much from the
//! second. A virtual machine does not say where its cores are, and they move. So a busy link now and
//! then tries the other kind, and keeps it if that is faster.

use std::time::Duration;

/// The bytes that are timed together: several laps of the ring.
const ROUND: usize = 32 << 20;
/// The rounds between two trials double up to this, at which trials cost under 1%.
const LONGEST_WAIT: u32 = 16;
/// With a longer pause between two runs, it is not the copies that limit the link.
const LONGEST_PAUSE: Duration = Duration::from_millis(3);
/// Cores that have rested this long may well have moved, so a trial is due.
const REST: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Stores {
    into_cache: bool,
    /// During a trial of the other kind, the bytes a second that it has to beat.
    to_beat: Option<f64>,
    /// Whether the latest trial was won, so that another follows at once.
    has_won: bool,
    /// The rounds since the latest trial, and how many come before the next.
    rounds: (u32, u32),
    /// When this round began, and its bytes so far.
    round: (Duration, usize),
    latest: Duration,
}

impl Stores {
    /// Says whether a run of `len` bytes that starts `now` is to go into the cache.
    pub(super) fn choose(&mut self, len: usize, now: Duration) -> bool {
        let (began, bytes) = self.round;
        let pause = now.saturating_sub(std::mem::replace(&mut self.latest, now));
        if pause > REST {
            self.rounds = (LONGEST_WAIT, LONGEST_WAIT);
        }
        if pause > LONGEST_PAUSE {
            (self.round, self.to_beat) = ((now, 0), None);
        } else if bytes >= ROUND {
            self.round = (now, 0);
            self.end_round(bytes as f64 / now.saturating_sub(began).as_secs_f64());
        }
        self.round.1 += len;
        self.into_cache != self.to_beat.is_some()
    }

    fn end_round(&mut self, rate: f64) {
        let (passed, wait) = self.rounds;
        match self.to_beat.take() {
            None if passed < wait => self.rounds.0 += 1,
            None => self.to_beat = Some(rate),
            Some(other) if rate <= other => {
                (self.has_won, self.rounds) = (false, (0, (2 * wait).clamp(4, LONGEST_WAIT)))
            }
            // One win may be chance.
            Some(_) if !self.has_won => self.has_won = true,
            Some(_) => {
                (self.into_cache, self.has_won, self.rounds) = (!self.into_cache, false, (0, 4))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_PAUSE: Duration = Duration::ZERO;

    /// The share of 4,000 runs that go into the cache, if a run takes so many microseconds past it
    /// and into it.
    fn share_into_cache(stores: &mut Stores, pause: Duration, micros: [u64; 2]) -> f64 {
        let mut now = stores.latest + pause;
        let into_cache = (0..4000).filter(|_| {
            let into_cache = stores.choose(1_000_003, now);
            now += Duration::from_micros(micros[usize::from(into_cache)]);
            into_cache
        });
        into_cache.count() as f64 / 4000.0
    }

    #[test]
    fn the_faster_kind_is_found_and_followed() {
        let stores = &mut Stores::default();
        for _ in 0..2 {
            assert!(share_into_cache(stores, NO_PAUSE, [200, 180]) > 0.75);
            assert!(share_into_cache(stores, NO_PAUSE, [200, 180]) > 0.93);
            assert!(share_into_cache(stores, NO_PAUSE, [200, 220]) < 0.25);
            assert!(share_into_cache(stores, NO_PAUSE, [200, 220]) < 0.07);
        }
        assert!(share_into_cache(stores, 2 * REST, [200, 180]) > 0.9);
        assert!(share_into_cache(stores, 2 * REST, [200, 220]) < 0.1);
    }

    #[test]
    fn a_slow_link_makes_no_trials() {
        assert_eq!(
            share_into_cache(&mut Stores::default(), NO_PAUSE, [8000, 7000]),
            0.0
        );
    }
}
