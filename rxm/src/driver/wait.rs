//! Sleeping until there is something to do.

use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rxm_base::wait::sleep_on;
use rxm_transport::{Idle, Transport};

use crate::{Completion, Counter, Endpoint, Error, ErrorKind, matching};

/// The transport's clock moves in steps, so a shorter sleep for one of its deadlines would spin.
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);

/// Reading the clock takes longer than a poll of shared memory, so a wait that has at least this
/// long to spin reads it only after so many polls.
const ROUND_OF_POLLS: Duration = Duration::from_micros(10);
const POLLS_IN_A_ROUND: u32 = 16;

/// The short sleeps of one wait. Several in a row mean that a large transfer is under way, whose
/// other side would pay for a wake-up with each slice. The wait then polls, and yields between polls.
#[derive(Default)]
struct Streak {
    short_sleeps: u32,
    polls_until: Duration,
}

impl Streak {
    const LEAST_SLEEPS: u32 = 3;
    /// The longest short sleep, and the polling that follows, as multiples of the spin time.
    const SHORT: u32 = 5;
    const POLLING: u32 = 40;

    fn slept(&mut self, sleep: Range<Duration>, spin: Duration) {
        self.short_sleeps = match sleep.end - sleep.start < spin.saturating_mul(Self::SHORT) {
            true => Self::LEAST_SLEEPS.min(self.short_sleeps + 1),
            false => 0,
        };
        if self.short_sleeps == Self::LEAST_SLEEPS {
            self.polls_until = sleep.end.saturating_add(spin.saturating_mul(Self::POLLING));
        }
    }
}

impl<T: Transport> Endpoint<T> {
    /// Takes the oldest completion, waiting for one if need be. It polls for a moment and then
    /// sleeps. The error is `TimedOut`; an operation's own error is inside its completion.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion, Error> {
        loop {
            if let Some(completion) = self.poll() {
                return Ok(completion);
            }
            self.await_completion(timeout)?;
        }
    }

    /// It leaves the completion in its queue, since returning it from here would go through the
    /// stack.
    #[inline(never)]
    fn await_completion(&mut self, timeout: Duration) -> Result<(), Error> {
        self.wait_for(timeout, |it| {
            (!it.core.matching.completions.is_empty()).then_some(())
        })
    }

    /// Waits until `counter` has counted `threshold` successes, and returns `true`, or until it
    /// counts another error, and returns `false`.
    pub fn wait_counter(
        &mut self,
        counter: &Counter,
        threshold: u64,
        timeout: Duration,
    ) -> Result<bool, Error> {
        let outcome = matching::watch(counter, threshold);
        self.wait_for(timeout, |_| outcome())
    }

    /// Makes progress until `ready` returns something, sleeping while nothing happens. `ready`
    /// may take completions and events, and peek.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let mut endpoint = rxm::Endpoint::builder().peer_events(true).bind("127.0.0.1:0")?;
    /// let myself = endpoint.peer(endpoint.local_addr())?;
    /// endpoint.connect(myself)?;
    /// let event = endpoint.wait_for(Duration::from_secs(60), rxm::Endpoint::next_event)?;
    /// assert!(matches!(event, rxm::PeerEvent::Connected { .. }));
    /// # Ok::<(), rxm::Error>(())
    /// ```
    pub fn wait_for<R>(
        &mut self,
        timeout: Duration,
        mut ready: impl FnMut(&mut Self) -> Option<R>,
    ) -> Result<R, Error> {
        let start = Instant::now();
        let (mut polls, mut streak) = (1, Streak::default());
        loop {
            for _ in 0..polls {
                self.progress();
                if let Some(result) = ready(self) {
                    return Ok(result);
                }
            }
            let waited = start.elapsed();
            if waited >= timeout {
                return Err(ErrorKind::TimedOut.into());
            }
            polls = match waited + ROUND_OF_POLLS < timeout.min(self.core.settings.spin) {
                true => POLLS_IN_A_ROUND,
                false => 1,
            };
            if waited < streak.polls_until {
                std::thread::yield_now();
            } else if waited >= self.core.settings.spin
                && let Idle::Until(delay) = self.prepare_to_sleep()
            {
                let delay = delay.unwrap_or(Duration::MAX).min(timeout - waited);
                sleep_on(self.transport.descriptors(), delay);
                streak.slept(waited..start.elapsed(), self.core.settings.spin);
            }
        }
    }

    /// A descriptor for `epoll` or `poll`, which becomes readable when the endpoint has work. Call
    /// [`arm`](Self::arm) before each sleep on it, and never read it.
    pub fn descriptor(&mut self) -> Result<BorrowedFd<'_>, Error> {
        self.waiter.descriptor(self.transport.descriptors())
    }

    /// Says whether it is safe to sleep on the [`descriptor`](Self::descriptor). If not, there is
    /// work, a completion or an event: poll, take them, and ask again. A post after this call
    /// needs another call.
    #[must_use]
    pub fn arm(&mut self) -> bool {
        self.core.matching.completions.is_empty()
            && self.core.events.is_empty()
            && self.arm_for_work()
    }

    /// Like [`arm`](Self::arm), for a sleeper that leaves completions and events to others.
    pub(crate) fn arm_for_work(&mut self) -> bool {
        let Idle::Until(delay) = self.prepare_to_sleep() else {
            return false;
        };
        self.waiter.set_timer(delay).is_ok()
    }

    /// A descriptor that can be slept on while the endpoint is in other hands.
    pub(crate) fn owned_descriptor(&mut self) -> Result<OwnedFd, Error> {
        let copy = self.descriptor()?.try_clone_to_owned();
        copy.map_err(|cause| Error::system("copying the endpoint's descriptor", cause))
    }

    /// How long the endpoint can go without a poll if nothing arrives; `None` means for ever. The
    /// [`descriptor`](Self::descriptor) includes this, so only a caller that has a clock of its
    /// own needs it.
    pub fn next_timeout(&mut self) -> Option<Duration> {
        match self.prepare_to_sleep() {
            Idle::Busy => Some(Duration::ZERO),
            Idle::Until(delay) => delay,
        }
    }

    /// Like [`Transport::arm`], with the time left in place of the deadline.
    fn prepare_to_sleep(&mut self) -> Idle {
        self.core.polls.request_housekeeping();
        self.core.service_quota();
        let has_work = self.core.peers.any_marked() || !self.core.deferring.is_empty();
        if has_work || self.core.map.needs_attention() {
            self.serve_marked();
            return Idle::Busy;
        }
        let Idle::Until(transport) = self.transport.arm() else {
            return Idle::Busy;
        };
        let (core, now) = (&mut self.core, self.transport.now());
        core.trim_if_calm(now);
        let deadlines = [
            transport,
            core.map.next_deadline(),
            core.links.next_deadline(),
            (core.timers).next_ack(|slot| core.peers[slot].session.receipts.timer_runs()),
            core.timers.next_tick(),
            core.quota.reclaim_at(),
            core.polls.trim.deadline(),
            core.matching.allocator.deadline(),
            core.next_silence_warning(),
            #[cfg(feature = "metrics")]
            core.polls.published.deadline(core.polls.heard),
            core.closing.as_ref().and_then(|it| it.next_look(now)),
        ];
        let deadline = deadlines.into_iter().flatten().min();
        Idle::Until(deadline.map(|deadline| deadline.saturating_sub(now).max(SHORTEST_SLEEP)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_polls_only_after_three_short_sleeps_in_a_row() {
        let polling_after = |sleeps: &[u64], spin| {
            let (mut streak, mut now) = (Streak::default(), Duration::ZERO);
            for &micros in sleeps {
                let end = now + Duration::from_micros(micros);
                streak.slept(
                    std::mem::replace(&mut now, end)..end,
                    Duration::from_micros(spin),
                );
            }
            streak.polls_until.saturating_sub(now).as_micros()
        };
        assert_eq!(polling_after(&[100, 100, 100], 50), 2000);
        assert_eq!(polling_after(&[100, 100, 300, 100, 100], 50), 0);
        assert_eq!(polling_after(&[100, 100, 100], 0), 0);
    }
}
