//! One step of work: take the transport's events, and send what they and the user have queued.

#[cfg(feature = "tokio")]
mod asynchronous;
mod close;
mod finisher;
#[cfg(feature = "metrics")]
mod metrics;
mod progress;
mod request;
mod serve;
mod shared;
mod timers;
mod trim;
mod wait;

use std::time::Duration;

use rxm_transport::Transport;

#[cfg(feature = "tokio")]
pub use self::asynchronous::{AsyncEndpoint, Incoming, Pending};
pub(crate) use self::close::Closing;
pub use self::request::Request;
pub use self::shared::{EndpointGuard, SharedEndpoint};
pub(crate) use self::timers::Timers;
use self::trim::Trim;
use crate::{Completion, Endpoint};

/// The transport is polled this often even while completions wait, so that it is never starved.
const POLLS_BETWEEN_PROGRESS: u64 = 128;
/// One poll of the transport reports only so much, and the answer that a deadline waits for may
/// be next in line. So a deadline is acted on only once a poll finds nothing, or after so many.
const POLLS_BEFORE_A_DEADLINE: u32 = 64;
/// A program that polls in a loop reads the clock only once in so many polls.
const FAST_POLLS: u32 = 32;

/// What one poll leaves for the next.
#[derive(Debug, Default)]
pub(crate) struct Polls {
    epoch: u64,
    /// How many more polls may make do with a fast poll of the transport.
    fast_polls: u32,
    /// The time of the latest housekeeping, unless the next poll has to do it regardless.
    housekept: Option<Duration>,
    /// The transport has reported something since the latest housekeeping.
    heard: bool,
    trim: Trim,
    #[cfg(feature = "metrics")]
    published: metrics::Published,
}

impl Polls {
    pub(crate) fn new() -> Self {
        Self {
            epoch: 1,
            ..Self::default()
        }
    }

    /// The number of the present poll, which is never zero.
    #[inline]
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    #[inline]
    pub(crate) fn note_heard(&mut self) {
        self.heard = true;
    }

    /// Rules a fast poll out for the next.
    pub(crate) fn request_whole_poll(&mut self) {
        self.fast_polls = 0;
    }

    /// Has the next poll do the housekeeping, which looks at silent links and at listeners too.
    pub(crate) fn request_housekeeping(&mut self) {
        (self.housekept, self.fast_polls) = (None, 0);
    }
}

impl<T: Transport> Endpoint<T> {
    /// Takes the oldest completion, and makes progress if there is none. It never blocks.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll(&mut self) -> Option<Completion> {
        self.progress_towards(1);
        self.core.matching.completions.pop()
    }

    /// Yields up to `most` completions, oldest first, after making progress once if fewer wait.
    /// Those that the iterator is not asked for stay in the queue. It never blocks.
    ///
    /// ```
    /// # let mut endpoint = rxm::Endpoint::bind("127.0.0.1:0")?;
    /// for context in 0..3 {
    ///     endpoint.recv(None, rxm::Tag(1), vec![0; 8], context)?;
    ///     endpoint.cancel(context);
    /// }
    /// assert!(endpoint.poll_many(2).map(|done| done.context).eq([0, 1]));
    /// assert!(endpoint.poll_many(2).map(|done| done.context).eq([2]));
    /// # Ok::<(), rxm::Error>(())
    /// ```
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll_many(&mut self, most: usize) -> impl Iterator<Item = Completion> {
        self.progress_towards(most);
        self.core.matching.completions.pop_many(most)
    }

    /// Sends what waits, and looks for events unless `wanted` completions are there already.
    #[inline(always)]
    fn progress_towards(&mut self, wanted: usize) {
        self.core.polls.epoch += 1;
        if self.core.peers.any_marked() {
            self.serve_marked();
        }
        let completions = &self.core.matching.completions;
        if completions.is_empty()
            || (wanted > 1 && completions.len() < wanted)
            || self.core.polls.epoch.is_multiple_of(POLLS_BETWEEN_PROGRESS)
        {
            self.take_events();
        }
    }

    /// Makes progress, and leaves the completions in their queue. It never blocks.
    #[inline]
    pub fn progress(&mut self) {
        self.progress_towards(usize::MAX);
    }

    /// The first half of a poll. Says whether it has completed an operation.
    #[inline]
    fn flush_completes_any(&mut self) -> bool {
        let before = self.core.matching.completions.len();
        if self.core.peers.any_marked() {
            self.core.polls.epoch += 1;
            self.serve_marked();
        }
        self.core.matching.completions.len() > before
    }

    /// Takes the oldest completion, without making progress.
    #[inline(always)]
    pub fn next_completion(&mut self) -> Option<Completion> {
        self.core.matching.completions.pop()
    }

    #[inline(never)]
    fn take_events(&mut self) {
        let sufficed = self.core.polls.fast_polls > 0 && {
            self.core.polls.fast_polls -= 1;
            self.transport.fast_poll(&mut self.core)
        };
        if !sufficed || self.core.map.needs_attention() {
            self.poll_transport();
        }
        if self.core.peers.any_marked() {
            self.serve_marked();
        }
    }

    #[inline(never)]
    fn poll_transport(&mut self) {
        let now = self.transport.now();
        let housekeeping = self.core.polls.housekept.replace(now) != Some(now);
        self.core.now = now;
        if housekeeping {
            self.core.trim_if_calm(now);
        }
        // A program whose polls are far apart gets a whole one each time.
        self.core.polls.fast_polls = if housekeeping { 0 } else { FAST_POLLS };
        let mut polls_left = POLLS_BEFORE_A_DEADLINE;
        loop {
            self.transport.poll(now, housekeeping, &mut self.core);
            if !(housekeeping || self.core.map.needs_attention())
                || self.do_housekeeping(&mut polls_left)
            {
                break;
            }
        }
        if !self.core.deferring.is_empty() {
            self.core.settle_deferred(housekeeping);
        }
    }

    /// Returns `false` if the transport has to be polled again first.
    #[inline(never)]
    fn do_housekeeping(&mut self, polls_left: &mut u32) -> bool {
        self.service_links();
        self.answer_requests();
        #[cfg(feature = "metrics")]
        self.publish_if_due();
        let (now, core) = (self.core.now, &mut self.core);
        let has_passed = |deadline: Option<Duration>| deadline.is_some_and(|due| due <= now);
        let is_due = has_passed(core.map.next_deadline()) || has_passed(core.timers.next_tick());
        *polls_left -= 1;
        if std::mem::take(&mut core.polls.heard) && is_due && *polls_left > 0 {
            return false;
        }
        if is_due || core.map.needs_attention() {
            core.expire_dials();
            self.service_links();
        }
        self.expire_timers();
        self.core.warn_of_silent_listeners();
        self.core.service_quota();
        if self.core.closing.is_some() {
            self.serve_marked();
            self.close_finished_sessions();
        }
        true
    }

    fn expire_timers(&mut self) {
        while let Some(slot) = self.core.timers.take_ack(self.core.now) {
            if self.core.peers[slot].session.receipts.timer_expired() {
                self.core.timers.add_ack(self.core.now, slot);
            }
            self.core.mark_if_due(slot);
        }
        while let Some(slot) = self.core.timers.take_tick(self.core.now) {
            self.core.on_tick(slot);
            self.core.mark_if_due(slot);
            self.service_links();
            // A held request may have waited for that session to end.
            self.answer_requests();
        }
    }
}
