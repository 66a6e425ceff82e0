//! The time budget of one wish to be connected, across its dials and pauses.

use crate::Config;
use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct Attempt<C> {
    /// When to give up on a peer that shows no sign of life. Never after `limit`.
    deadline: Duration,
    /// When to give up whatever happens.
    limit: Duration,
    /// When the current dial or accept began.
    step_began: Duration,
    backoff: Duration,
    absence_excused: bool,
    pub(crate) last_error: Option<C>,
}

impl<C> Attempt<C> {
    pub(crate) fn new(config: &Config, now: Duration) -> Self {
        Self {
            deadline: now.saturating_add(config.connect_timeout),
            limit: now.saturating_add(config.long_limit()),
            step_began: now,
            backoff: config.first_backoff,
            absence_excused: false,
            last_error: None,
        }
    }

    pub(crate) fn limit(&self) -> Duration {
        self.limit
    }

    pub(crate) fn is_over(&self, now: Duration) -> bool {
        now >= self.deadline
    }

    pub(crate) fn begin_step(&mut self, now: Duration) {
        self.step_began = now;
    }

    /// When a dial on `route` is abandoned. A silent route must leave time for those after it.
    pub(crate) fn dial_expiry(&self, config: &Config, route: u8, now: Duration) -> Duration {
        if config.is_last(route) {
            return self.deadline;
        }
        let share = config.connect_timeout / u32::from(config.routes);
        now.saturating_add(share).min(self.deadline)
    }

    /// Gives back the time that the current step spent waiting for a live peer.
    pub(crate) fn refund_step(&mut self, now: Duration) {
        let waited = now.saturating_sub(self.step_began);
        self.deadline = self.deadline.saturating_add(waited).min(self.limit);
    }

    /// Starts the connect timeout afresh if our own program, which had to act at `due`, was busy
    /// until long after: dialling makes no progress meanwhile, and the peer is not to blame. It
    /// works once, so that a program that always polls late still gets its error.
    pub(crate) fn excuse_absence(&mut self, config: &Config, due: Duration, now: Duration) -> bool {
        let late = now.saturating_sub(due) > config.connect_timeout / 8;
        if !late || self.absence_excused {
            return false;
        }
        self.absence_excused = true;
        self.deadline = now.saturating_add(config.connect_timeout).min(self.limit);
        !self.is_over(now)
    }

    /// When the pause that starts now ends.
    pub(crate) fn pause(
        &mut self,
        config: &Config,
        jitter: &mut Jitter,
        now: Duration,
    ) -> Duration {
        let pause = self.backoff - (self.backoff / 512) * u32::from(jitter.next_byte());
        self.backoff = self.backoff.saturating_mul(2).min(config.max_backoff);
        now.saturating_add(pause).min(self.deadline)
    }
}

/// A linear congruential generator, which is random enough to keep retries out of step.
#[derive(Clone, Debug)]
pub(crate) struct Jitter(pub(crate) u64);

impl Jitter {
    fn next_byte(&mut self) -> u8 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (self.0 >> 56) as u8
    }
}
