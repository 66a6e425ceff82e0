//! How long a session without a link waits for another.
//!
//! A link that breaks says little about the peer, so both sides dial, and the answers decide. Time
//! counts only while our own program polls: a tick that comes late costs no more than one on time.

use std::time::Duration;

use rxm_transport::device::silence_limit;

use crate::{Error, ErrorKind, TransportKind};

/// How long a peer that seems dead has to show that it is not. A firewall that rejects for a
/// moment, or a proxy that restarts, looks the same as a killed process.
const SHORT_WAIT: Duration = Duration::from_millis(500);
/// rdma_cm repeats a lost request only after 4 s, so one that has had no sign of life for this long
/// is made anew. The wait doubles each time, for fabrics that are merely slow.
const FIRST_REDIAL: Duration = Duration::from_millis(500);
const LAST_REDIAL: Duration = Duration::from_secs(4);
const TICKS: u32 = 8;
const LONGEST_TICK: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Wait,
    GiveUp,
}

#[derive(Debug)]
pub(crate) struct Suspension {
    cause: Error,
    left: Duration,
    tick: Duration,
    next_tick: Duration,
    /// How long our request has gone unheard, and the limit on that.
    unheard: (Duration, Duration),
    /// The peer's own host closed the link, as it does for a process that has ended.
    closed_by_host: bool,
    /// Nothing has depended on this life of the peer since before the link broke.
    is_idle: bool,
}

impl Suspension {
    pub(crate) fn new(
        cause: Error,
        kind: TransportKind,
        liveness: Duration,
        now: Duration,
    ) -> Self {
        // A link that ends in silence may have used up some or all of `liveness` already.
        let wait = match cause.kind() {
            ErrorKind::Unreachable if kind.is_rdma() => {
                liveness.saturating_sub(silence_limit(liveness))
            }
            ErrorKind::Unreachable => Duration::ZERO,
            _ => liveness,
        };
        // A link that failed fast has left nearly all of it.
        let cause = match cause.kind() {
            ErrorKind::TimedOut => Error::new(
                ErrorKind::Unreachable,
                "the peer's host answers on none of its networks",
            ),
            _ => cause,
        };
        let left = wait.max(SHORT_WAIT);
        let tick = (left / TICKS).min(LONGEST_TICK);
        Self {
            cause,
            left,
            tick,
            next_tick: now + tick,
            unheard: (Duration::ZERO, FIRST_REDIAL),
            closed_by_host: false,
            is_idle: false,
        }
    }

    pub(crate) fn cause(&self) -> &Error {
        &self.cause
    }

    pub(super) fn next_tick(&self) -> Duration {
        self.next_tick
    }

    pub(crate) fn set_idle(&mut self, is_idle: bool) {
        self.is_idle = is_idle;
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.is_idle
    }

    /// The link was closed in order: by the peer's host if it is `direct`, else perhaps by a proxy.
    pub(crate) fn link_was_closed(&mut self, direct: bool, now: Duration) {
        self.closed_by_host = direct;
        self.shorten(now);
    }

    pub(crate) fn was_closed_by_host(&self) -> bool {
        self.closed_by_host
    }

    /// The peer itself has taken part in a new link.
    pub(crate) fn peer_answered(&mut self) {
        self.closed_by_host = false;
    }

    /// Nothing listens at the peer's address.
    pub(crate) fn refused(&mut self, now: Duration) -> Verdict {
        if self.closed_by_host {
            return Verdict::GiveUp;
        }
        self.shorten(now);
        Verdict::Wait
    }

    fn shorten(&mut self, now: Duration) {
        if self.left > SHORT_WAIT {
            (self.left, self.tick) = (SHORT_WAIT, SHORT_WAIT / TICKS);
            self.next_tick = self.next_tick.min(now + self.tick);
        }
    }

    /// Counts a tick, and says whether to dial again. `is_unheard` means that our request has had
    /// no sign of life and is worth repeating.
    pub(crate) fn should_redial(&mut self, is_unheard: bool) -> bool {
        let (waited, limit) = &mut self.unheard;
        *waited = if is_unheard {
            *waited + self.tick
        } else {
            Duration::ZERO
        };
        let is_due = *waited >= *limit;
        if is_due {
            (*waited, *limit) = (Duration::ZERO, (2 * *limit).min(LAST_REDIAL));
        }
        is_due
    }

    /// `reached` says that a new link has got as far as a program, which may be busy for long.
    pub(crate) fn tick(&mut self, reached: bool, now: Duration) -> Verdict {
        // What listens at the address of a process that has ended is another one.
        if !reached || self.closed_by_host {
            self.left = self.left.saturating_sub(self.tick);
        }
        self.next_tick = now + self.tick;
        match self.left.is_zero() {
            true => Verdict::GiveUp,
            false => Verdict::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIVENESS: Duration = Duration::from_secs(30);

    fn after(cause: ErrorKind) -> Suspension {
        Suspension::new(cause.into(), TransportKind::Tcp, LIVENESS, Duration::ZERO)
    }

    /// When it gives up, if that is within an hour.
    fn end(mut suspension: Suspension, reached: bool) -> Option<Duration> {
        let ticks = std::iter::repeat_with(|| {
            let now = suspension.next_tick();
            (now, suspension.tick(reached, now))
        });
        let mut ticks = ticks.take_while(|(now, _)| now.as_secs() < 3600);
        Some(ticks.find(|(_, verdict)| *verdict == Verdict::GiveUp)?.0)
    }

    #[test]
    fn silence_ends_it_after_liveness_and_a_busy_peer_never() {
        assert_eq!(end(after(ErrorKind::Disconnected), false), Some(LIVENESS));
        assert_eq!(end(after(ErrorKind::Unreachable), false), Some(SHORT_WAIT));
        assert_eq!(end(after(ErrorKind::Disconnected), true), None);
    }

    #[test]
    fn signs_of_death_end_it_within_a_second() {
        let mut reset = after(ErrorKind::Disconnected);
        assert_eq!(reset.refused(Duration::ZERO), Verdict::Wait);
        assert_eq!(end(reset, false), Some(SHORT_WAIT));

        let mut closed = after(ErrorKind::Disconnected);
        closed.link_was_closed(true, Duration::ZERO);
        assert_eq!(closed.refused(Duration::ZERO), Verdict::GiveUp);
        assert_eq!(end(closed, true), Some(SHORT_WAIT));
    }

    #[test]
    fn an_unheard_request_is_made_anew_ever_less_often() {
        let mut suspension = after(ErrorKind::Disconnected);
        let ticks = Vec::from_iter((1..25).filter(|_| suspension.should_redial(true)));
        assert_eq!(ticks, [1, 3, 7, 15, 23]);
        assert!(!(0..25).any(|_| suspension.should_redial(false)));
    }

    #[test]
    fn time_without_polls_does_not_count() {
        let mut suspension = after(ErrorKind::Unreachable);
        assert_eq!(suspension.tick(false, 10 * LIVENESS), Verdict::Wait);
    }
}
