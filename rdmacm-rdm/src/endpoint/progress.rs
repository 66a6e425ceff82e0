//! Polling, waiting and closing.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rxm_transport::coarse_now;

use crate::{Closed, Completion, Counter, Endpoint, Error, ErrorKind};

/// A program that always has a completion waiting must still hear from its peers, and a busy
/// device must not keep connections waiting.
const MAX_BUSY_POLLS: u32 = 64;
const SPIN: Duration = Duration::from_micros(50);
/// The longest sleep while a ring is full. The write that frees it wakes nobody.
const LONGEST_STALLED_NAP: Duration = Duration::from_millis(10);
/// The step of the coarse clock, at most. A shorter sleep for one of its times could spin.
const CLOCK_STEP: Duration = Duration::from_millis(10);

impl Endpoint {
    /// Takes the oldest completion, and makes progress if there is none. It never blocks.
    #[inline]
    pub fn poll(&mut self) -> Option<Completion> {
        self.busy_polls += 1;
        if self.engine.ledger.completions.is_empty() || self.busy_polls >= MAX_BUSY_POLLS {
            self.advance();
        }
        self.next_completion()
    }

    /// Makes progress, and leaves the completions in their queue. It never blocks.
    #[inline]
    pub fn progress(&mut self) {
        self.busy_polls += 1;
        self.advance();
    }

    /// Takes the oldest completion, without making progress.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion> {
        self.engine.ledger.completions.pop()
    }

    /// Says whether anything happened.
    #[inline(never)]
    fn advance(&mut self) -> bool {
        let busy = self.engine.progress();
        if !busy || self.busy_polls >= MAX_BUSY_POLLS {
            self.busy_polls = 0;
            let now = coarse_now();
            if self.housekept != Some(now) || self.engine.fabric.manager.has_news() {
                return self.housekeep(now) || busy;
            }
        }
        busy
    }

    #[cold]
    fn housekeep(&mut self, now: Duration) -> bool {
        self.housekept = Some(now);
        if now >= self.next_probe {
            self.next_probe = now.saturating_add(self.engine.settings.liveness);
            self.engine.probe_all();
        }
        self.patience = self.engine.fabric.manager.step();
        let news = self.engine.fabric.manager.has_news();
        if news {
            self.engine.read_notices();
        }
        news
    }

    /// Takes the oldest completion, waiting for one if need be. It polls for a moment and then
    /// sleeps. The error is `TimedOut`; an operation's own error is inside its completion.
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
        let outcome = counter.watch(threshold);
        self.wait_for(timeout, |_| outcome())
    }

    /// Makes progress until `ready` returns something, sleeping while nothing happens. `ready` may
    /// post, peek and take completions. It is asked again when a full ring has room.
    pub fn wait_for<R>(
        &mut self,
        timeout: Duration,
        mut ready: impl FnMut(&mut Self) -> Option<R>,
    ) -> Result<R, Error> {
        let start = Instant::now();
        let (mut last_busy, mut armed) = (Duration::ZERO, false);
        loop {
            self.busy_polls += 1;
            let busy = self.advance();
            // Before `ready`, which may find a ring full that has room a moment later.
            let stalled = armed && self.engine.is_stalled();
            if let Some(result) = ready(self) {
                return Ok(result);
            }
            let waited = start.elapsed();
            if waited >= timeout {
                return Err(ErrorKind::TimedOut.into());
            }
            if busy {
                (last_busy, armed) = (waited, false);
            } else if armed {
                self.sleep(
                    timeout - waited,
                    (stalled || self.engine.is_stalled()).then_some(waited - last_busy),
                );
                armed = false;
            } else if waited - last_busy >= SPIN {
                self.engine.fabric.arm()?;
                (self.housekept, armed) = (None, true);
            }
        }
    }

    /// Sleeps for at most `left`, and only for a part of the time that a ring has been full.
    fn sleep(&mut self, left: Duration, stalled_for: Option<Duration>) {
        let until_probe = self.next_probe.saturating_sub(coarse_now()).max(CLOCK_STEP);
        let nap = stalled_for.map(|time| (time / 4).min(LONGEST_STALLED_NAP));
        if !self.engine.fabric.manager.has_news() {
            self.engine.fabric.sleep(
                nap.into_iter()
                    .chain(self.patience)
                    .fold(left.min(until_probe), Duration::min),
            );
        }
        self.housekept = None;
    }

    /// Cancels the receives that have not matched, and waits until all other operations are
    /// complete and every peer's device has what was sent to it. What is unfinished after `timeout`
    /// fails with `Closed`.
    pub fn close(mut self, timeout: Duration) -> Closed {
        let unconfirmed = self.shut_down(timeout);
        Closed::new(
            std::iter::from_fn(|| self.next_completion()).collect(),
            unconfirmed,
        )
    }

    fn shut_down(&mut self, timeout: Duration) -> Vec<SocketAddr> {
        self.closed = true;
        self.engine.begin_close();
        _ = self.wait_for(timeout, |endpoint| endpoint.engine.drain().then_some(()));
        self.engine.finish_close()
    }
}

impl Drop for Endpoint {
    /// Closes, waiting for at most the [linger](crate::Builder::linger) time.
    fn drop(&mut self) {
        // A forked child shares the connections, but must not speak on them.
        if !self.closed && self.process == std::process::id() {
            self.shut_down(self.engine.settings.linger);
        }
    }
}
