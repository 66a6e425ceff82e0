//! Sleeping until there is something to do.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rxm_base::clock::coarse_now;
use rxm_base::wait::sleep_on;
use rxm_queues::matching;

use crate::{Completion, Counter, Endpoint, Error, ErrorKind};

/// The write that frees a full ring wakes nobody. So a sender that waits for it sleeps for a
/// quarter of the time that it has waited, within these bounds.
const STALLED_SLEEPS: (Duration, Duration) = (Duration::from_micros(1), Duration::from_millis(10));
/// The step of the coarse clock, at most. A shorter sleep for one of its times could spin.
const CLOCK_STEP: Duration = Duration::from_millis(10);

impl Endpoint {
    /// Takes the oldest completion, waiting for one if need be. It polls for a moment and then
    /// sleeps. The error is `TimedOut`; an operation's own error is inside its completion.
    #[inline]
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion, Error> {
        self.poll()
            .map_or_else(|| self.wait_for(timeout, Self::next_completion), Ok)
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

    /// Makes progress until `ready` returns something, sleeping while nothing happens. `ready` may
    /// post, peek and take completions. After a refused inject it is asked again soon.
    pub fn wait_for<R>(
        &mut self,
        timeout: Duration,
        mut ready: impl FnMut(&mut Self) -> Option<R>,
    ) -> Result<R, Error> {
        let start = Instant::now();
        let mut last_busy = Duration::ZERO;
        loop {
            self.busy_polls += 1;
            let busy = self.advance();
            if let Some(result) = ready(self) {
                return Ok(result);
            }
            let waited = start.elapsed();
            if waited >= timeout {
                return Err(ErrorKind::TimedOut.into());
            }
            if busy {
                last_busy = waited;
            } else if waited - last_busy >= self.engine.settings.spin
                && let Some(delay) = self.prepare_to_sleep()
            {
                sleep_on(
                    self.engine.fabric.descriptors(),
                    delay.min(timeout - waited),
                );
            }
        }
    }

    /// A descriptor for `epoll` or `poll`, which becomes readable when the endpoint has work. Call
    /// [`arm`](Self::arm) before each sleep on it, and never read it.
    pub fn descriptor(&mut self) -> Result<BorrowedFd<'_>, Error> {
        self.waiter.descriptor(self.engine.fabric.descriptors())
    }

    /// Says whether it is safe to sleep on the [`descriptor`](Self::descriptor). If not, there is
    /// work or a completion: poll, and ask again. A post after this call needs another call.
    #[must_use]
    pub fn arm(&mut self) -> bool {
        self.engine.matching.completions.is_empty()
            && self
                .prepare_to_sleep()
                .is_some_and(|delay| self.waiter.set_timer(Some(delay)).is_ok())
    }

    /// Asks for a wake-up, and returns how long a sleep may last, unless something has happened.
    fn prepare_to_sleep(&mut self) -> Option<Duration> {
        self.engine.fabric.arm().ok()?;
        self.housekept = None;
        if self.advance() {
            return None;
        }
        // Whatever ends the sleep may be news of a connection.
        self.housekept = None;
        let (shortest, longest) = STALLED_SLEEPS;
        let stalled = self.engine.take_stall().then(|| {
            let since = self.idle_since.get_or_insert_with(Instant::now);
            (since.elapsed() / 4).min(longest)
        });
        let until_keepalive = self
            .next_keepalive
            .saturating_sub(coarse_now())
            .max(CLOCK_STEP);
        let deadlines = stalled.into_iter().chain(self.patience);
        Some(deadlines.fold(until_keepalive, Duration::min).max(shortest))
    }
}
