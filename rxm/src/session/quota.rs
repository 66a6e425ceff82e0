//! The endpoint's limit on unexpected messages, and its division into windows.
//!
//! What messages hold and what windows promise together stay within the limit. At most half of it
//! is promised unasked, so peers that are idle and do not poll cannot shut out the others.

use std::collections::VecDeque;
use std::time::Duration;

use rxm_queues::Envelope;

use super::window::Room;
use super::{ReceiveWindow, Session, cost};
use crate::Label;
use crate::label::{is_call, label_of, needs_no_room};
use crate::matching::MatchState;

/// Up to this many peers get a whole budget each. More than that divide the same total.
const FULL_SHARES: u64 = 16;
const SMALLEST_SHARE: u64 = 128 << 10;
/// The shortest time between two rounds of asking for unused windows back.
const RECLAIM_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Quota {
    limit: u64,
    budget: u64,
    /// The most that one message that has to go whole can cost.
    dearest: u64,
    promised: u64,
    /// The slots of the peers that wait for room, oldest first.
    stalled: VecDeque<u32>,
    /// The present stall has been logged.
    logged: bool,
    /// A window has grown since unused ones were last asked back.
    has_granted: bool,
    next_reclaim: Duration,
}

impl Quota {
    pub(crate) fn new(limit: usize, budget: usize, eager_limit: usize) -> Self {
        let dearest = cost(eager_limit) as u64;
        let limit = (limit as u64).clamp(2 * dearest, 1 << 60);
        Self {
            limit,
            budget: (budget as u64).min(limit / 2).min(u32::MAX.into()),
            dearest,
            promised: 0,
            stalled: VecDeque::new(),
            logged: false,
            has_granted: false,
            next_reclaim: Duration::ZERO,
        }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit as usize
    }

    /// The budget of one of `peers` peers.
    pub(crate) fn share(&self, peers: usize) -> usize {
        let even = self.budget * FULL_SHARES / peers.max(1) as u64;
        even.max(SMALLEST_SHARE).min(self.budget) as usize
    }

    /// What is left of the limit. Nothing is while the user is far behind with completions.
    #[inline]
    fn free(&self, matching: &MatchState) -> u64 {
        let used = matching.unexpected.held() as u64 + self.promised;
        match matching.is_backlogged() {
            true => 0,
            false => self.limit.saturating_sub(used),
        }
    }

    #[inline]
    pub(crate) fn is_exhausted(&self, matching: &MatchState) -> bool {
        self.free(matching) == 0
    }

    fn spare(&self, matching: &MatchState) -> u64 {
        let unpromised = (self.limit / 2).saturating_sub(self.promised);
        (unpromised / 2).min(self.free(matching))
    }

    /// Promises a first window in place of any earlier one, and returns its size.
    pub(crate) fn open(
        &mut self,
        session: &mut Session,
        peers: usize,
        matching: &MatchState,
    ) -> u32 {
        self.close(session);
        let spare = self.spare(matching) * u64::from(self.stalled.is_empty());
        let size = spare.min(self.share(peers) as u64) as u32;
        session.receive_window = ReceiveWindow::new(size);
        (self.promised, self.has_granted) = (self.promised + u64::from(size), true);
        size
    }

    /// Takes back what was promised.
    pub(crate) fn close(&mut self, session: &mut Session) {
        let window = std::mem::replace(&mut session.receive_window, ReceiveWindow::unlimited());
        self.promised -= window.promised();
    }

    /// Stops counting as promised what has arrived.
    #[inline]
    pub(crate) fn settle(&mut self, window: &mut ReceiveWindow) {
        let (old, new) = window.settle();
        self.promised = self.promised - old + new;
    }

    /// Grants what there is room for to the peer in `slot`, whose unexpected messages hold `held`
    /// of its `share`. Says whether it is left waiting.
    pub(crate) fn refill(
        &mut self,
        slot: u32,
        session: &mut Session,
        (held, share): (usize, usize),
        matching: &mut MatchState,
    ) -> bool {
        let window = &mut session.receive_window;
        self.settle(window);
        let has_turn = self.stalled.is_empty() || window.request().is_some();
        let room = Room {
            share: share as u64,
            unused_share: share.saturating_sub(held) as u64,
            free: self.free(matching),
            spare: self.spare(matching) * u64::from(has_turn),
        };
        let urgent = self.is_awaited(slot, window, matching);
        if window.refill(room, urgent) {
            session.receipts.demand_ack();
            self.has_granted = true;
            self.settle(window);
        }
        window.request().is_some()
    }

    /// Whether a receive is posted for the message that the peer holds back. Such a message needs
    /// no room, so its grant may pass the limit, but only up to twice the limit, since the peer may
    /// spend it on another message.
    fn is_awaited(&self, source: u32, window: &ReceiveWindow, matching: &mut MatchState) -> bool {
        let used = matching.unexpected.held() as u64 + self.promised;
        window.request().is_some_and(|request| {
            let mut has_receive = |label: Label| {
                let tag = label.tag;
                match is_call(label) {
                    true => needs_no_room(label),
                    false => matching.receive_for(Envelope { source, tag }).is_some(),
                }
            };
            (!request.whole || request.need <= self.dearest)
                && used < 2 * self.limit
                && request.envelope.is_some_and(|it| has_receive(label_of(it)))
                && !matching.is_backlogged()
        })
    }

    /// Notes that the peer in `slot` waits for room, which it did not before.
    pub(crate) fn stall(&mut self, slot: u32, matching: &MatchState) {
        self.stalled.push_back(slot);
        let (held, limit) = (matching.unexpected.held() as u64, self.limit);
        if held < limit / 2 && !matching.is_backlogged()
            || std::mem::replace(&mut self.logged, true)
        {
            return;
        }
        match matching.is_backlogged() {
            true => tracing::warn!("senders are held back: millions of completions are unread"),
            false => tracing::warn!(
                held,
                limit,
                "senders are held back: messages that no receive has taken fill the unexpected \
                 limit; post receives for them, or raise the limit"
            ),
        }
    }

    #[inline]
    pub(crate) fn any_stalled(&self) -> bool {
        !self.stalled.is_empty()
    }

    /// Whether so much has come free that those who wait should be served now.
    #[inline]
    pub(crate) fn has_recovered(&self, matching: &MatchState) -> bool {
        self.any_stalled() && self.free(matching) >= self.limit / 4
    }

    /// How many wait. Each is then taken with [`next_stalled`](Self::next_stalled).
    pub(crate) fn stalled(&self) -> usize {
        self.stalled.len()
    }

    /// A stall that follows a real recovery is a new one, and is logged again.
    #[inline]
    pub(crate) fn note_held(&mut self, matching: &MatchState) {
        self.logged &=
            matching.unexpected.held() as u64 > self.limit / 4 || matching.is_backlogged();
    }

    pub(crate) fn next_stalled(&mut self) -> Option<u32> {
        self.stalled.pop_front()
    }

    #[inline]
    pub(crate) fn is_tight(&self) -> bool {
        self.any_stalled() || self.promised > self.limit / 8 * 3
    }

    /// When to ask for unused windows back, if they are wanted.
    pub(crate) fn reclaim_at(&self) -> Option<Duration> {
        (self.is_tight() && self.has_granted && self.promised > 0).then_some(self.next_reclaim)
    }

    pub(crate) fn begin_reclaim(&mut self, now: Duration) {
        (self.has_granted, self.next_reclaim) = (false, now + RECLAIM_INTERVAL);
    }

    /// Asks one peer for its unused window, and says whether it has to be told.
    pub(crate) fn reclaim(&mut self, session: &mut Session) -> bool {
        self.settle(&mut session.receive_window);
        let asks = session.receive_window.reclaim();
        if asks {
            session.receipts.demand_ack();
        }
        asks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_peers_share_the_budget() {
        let quota = Quota::new(1 << 30, 4 << 20, 16 << 10);
        assert_eq!(quota.share(16), 4 << 20);
        assert_eq!(quota.share(64), 1 << 20);
        assert_eq!(quota.share(10_000), 128 << 10);
        assert_eq!(Quota::new(1 << 30, 1000, 256).share(10_000), 1000);
    }

    #[test]
    fn first_windows_promise_at_most_half_of_the_limit() {
        let (mut quota, matching) = (Quota::new(8 << 20, 4 << 20, 256), MatchState::new(1, 0));
        let mut sessions: Vec<_> = std::iter::repeat_with(Session::default)
            .take(1000)
            .collect();
        let windows = sessions.iter_mut().map(|it| quota.open(it, 1, &matching));
        assert!((3 << 20..=4 << 20).contains(&windows.sum::<u32>()));
        sessions.iter_mut().for_each(|it| quota.close(it));
        assert_eq!(quota.promised, 0);
    }
}
