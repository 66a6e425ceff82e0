//! Keeping unexpected messages within the limit: windows for rxm peers, and the transport's own
//! back-pressure for libfabric peers.

use rxm_transport::Transport;

use crate::endpoint::Core;
use crate::{Endpoint, Error};

/// How far past the limit libfabric peers may go while their links have to be read, for the
/// answers that lie behind their messages, or for what was under way when they were held back.
const OVERDRAFT: usize = 256 << 20;

impl Core {
    fn share(&self) -> usize {
        self.quota.share(self.map.addresses().len())
    }

    /// Grants the peer in `slot` what window there is room for.
    #[inline(never)]
    pub(crate) fn refill(&mut self, slot: u32) {
        let share = self.share();
        let state = &mut self.peers[slot];
        let held = state.tally.unexpected_bytes();
        if (self.quota).refill(slot, &mut state.session, (held, share), &mut self.matching) {
            self.stall(slot);
        }
    }

    fn stall(&mut self, slot: u32) {
        if !std::mem::replace(&mut self.peers[slot].inbox.stalled, true) {
            self.quota.stall(slot, &self.matching);
        }
    }

    /// Gives those who wait for room their turn, and asks for unused windows if room is short.
    #[inline]
    pub(crate) fn service_quota(&mut self) {
        if self.quota.is_tight() {
            self.share_out();
        }
    }

    #[inline(never)]
    fn share_out(&mut self) {
        for _ in 0..self.quota.stalled() {
            let Some(slot) = self.quota.next_stalled() else {
                break;
            };
            let state = &mut self.peers[slot];
            state.inbox.stalled = false;
            let may_go_on = match state.session.is_extended() {
                true => {
                    // An ack that was due already waits for room on the link, and so for `Ready`.
                    let was_due = state.session.receipts.is_ack_due();
                    self.refill(slot);
                    !was_due && self.peers[slot].session.receipts.is_ack_due()
                }
                false if !state.terms.is_held_back() => false,
                false if self.must_hold_back(slot) => {
                    self.stall(slot);
                    false
                }
                false => true,
            };
            if may_go_on {
                self.peers.mark(slot);
            }
        }
        if self.quota.reclaim_at().is_some_and(|due| due <= self.now) {
            self.quota.begin_reclaim(self.now);
            for slot in self.peers.slots() {
                let session = &mut self.peers[slot].session;
                if session.is_extended() && self.quota.reclaim(session) {
                    self.peers.mark(slot);
                }
            }
        }
    }

    /// Whether the libfabric peer in `slot` is to send no more for now. It has to be heard if one of
    /// our operations waits for its answer, and may be if a receive names it and it holds little.
    fn must_hold_back(&mut self, slot: u32) -> bool {
        let state = &self.peers[slot];
        self.quota.is_exhausted(&self.matching)
            && (!state.ops.any_started() || self.matching.is_backlogged())
            && (state.tally.unexpected_bytes() > self.share() || !self.matching.awaits(slot))
    }

    /// A libfabric peer is about to add `more` bytes to its unexpected messages.
    pub(super) fn check_limit(&mut self, slot: u32, more: usize) -> Result<(), Error> {
        if !self.quota.is_exhausted(&self.matching) {
            return Ok(());
        }
        let state = &self.peers[slot];
        let overdraft = if state.terms.lacks_back_pressure() {
            0
        } else {
            OVERDRAFT
        };
        let limit = self.quota.limit().saturating_add(overdraft);
        let held = self.matching.unexpected.held() + more;
        if held <= limit {
            return Ok(());
        }
        // A peer within its budget is spared, but peers that come and go must not add up.
        let spared = self.share() * usize::from(held / 2 < self.quota.limit());
        (self.matching.unexpected).check(&state.tally, more, spared)
    }
}

impl<T: Transport> Endpoint<T> {
    /// Holds the libfabric peer in `slot` back, or lets it go on.
    #[inline(never)]
    pub(crate) fn apply_back_pressure(&mut self, slot: u32) {
        let hold_back = self.core.must_hold_back(slot);
        let state = &mut self.core.peers[slot];
        let Some(link) = state.links.inbound() else {
            return;
        };
        if hold_back != state.terms.is_held_back() {
            let is_paused = self.transport.pause(link, hold_back);
            match hold_back {
                true => state.terms.hold_back(is_paused),
                false => state.terms.let_go(),
            }
        }
        if hold_back {
            self.core.stall(slot);
        }
    }
}
