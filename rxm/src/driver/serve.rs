//! Serving a peer: doing all that its state asks of the transport.
//!
//! Code that acts on a packet, an event or a timer only changes the peer's state. Where that input
//! came in, [`Core::mark_if_due`] then reads from the state whether the peer has to be served.

use rxm_transport::Transport;

use crate::Endpoint;
use crate::endpoint::Core;
use crate::peer_state::PeerState;
use crate::session::Ending;

impl Core {
    /// Has the peer served by the end of this poll or the next, if it has anything to send.
    pub(crate) fn mark_if_due(&mut self, slot: u32) {
        if self.needs_service(slot) {
            self.peers.mark(slot);
        }
    }

    /// It stays true while the peer is blocked, so asking after each service would spin.
    fn needs_service(&self, slot: u32) -> bool {
        let state = &self.peers[slot];
        let (session, terms) = (&state.session, &state.terms);
        if state.links.ready().is_none() {
            return session.has_link() || state.has_bulk();
        }
        let has_flow_control_work = match session.is_extended() {
            true => session.has_packet_due(),
            false => terms.is_held_back() || self.quota.is_exhausted(&self.matching),
        };
        has_flow_control_work
            || terms.credits.is_update_due()
            || state.ops.any_replies()
            || state.ops.any_posted()
            || !state.outbox.unflushed().is_empty()
            || state.has_bulk()
    }
}

impl PeerState {
    /// A window update is made early if it can share the system call of an answer.
    #[inline]
    fn is_refill_due(&self) -> bool {
        let (window, receipts) = (&self.session.receive_window, &self.session.receipts);
        window.is_due()
            || (self.ops.any_posted() && receipts.is_answering() && window.is_nearly_due())
    }
}

impl<T: Transport> Endpoint<T> {
    #[inline(never)]
    pub(crate) fn serve_marked(&mut self) {
        while let Some(slot) = self.core.peers.take_marked() {
            self.serve(slot, true);
        }
    }

    /// Starts what waits for a peer, as far as there is room.
    pub(crate) fn serve(&mut self, slot: u32, flush: bool) {
        let state = &self.core.peers[slot];
        self.core.polls.trim.note_operations(state.pending());
        if state.has_bulk() {
            return self.serve_with_bulk(slot, flush);
        }
        self.serve_queues(slot, flush);
    }

    #[inline(never)]
    fn serve_with_bulk(&mut self, slot: u32, flush: bool) {
        self.collect_bulk(slot);
        self.service_rails(slot);
        self.serve_queues(slot, flush);
    }

    /// Gives operations their memory back from finished jobs and ended grants.
    pub(super) fn collect_bulk(&mut self, slot: u32) {
        // A link that has been given up is closed first, or the peer could meet a revoked key on it.
        self.service_links();
        self.core.revoke_grants(slot);
        self.collect_slices(slot);
    }

    #[inline(always)]
    fn serve_queues(&mut self, slot: u32, flush: bool) {
        let state = &self.core.peers[slot];
        if state.links.ready().is_none() || state.is_refill_due() || !state.session.is_extended() {
            self.service_session(slot);
        }
        let Some(mut sender) = self.sender(slot) else {
            return;
        };
        match sender.start_all(flush) {
            Ok(()) => {
                if flush {
                    sender.flush();
                }
                if !flush || sender.peer.has_bulk_news() {
                    self.core.peers.mark(slot);
                }
                self.core.note_deferred(slot);
            }
            Err(error) => self.end_session_now(slot, error, Ending::Fault),
        }
    }

    /// Sees to the session itself: its window, its greeting and its replay.
    #[inline(never)]
    fn service_session(&mut self, slot: u32) {
        let state = &self.core.peers[slot];
        if !state.session.has_link() {
            return;
        }
        if !state.session.is_extended() {
            return self.apply_back_pressure(slot);
        }
        if let (None, Some(link)) = (state.links.ready(), state.links.attached()) {
            self.catch_up(slot, link);
        }
        if self.core.peers[slot].links.ready().is_some() && self.core.peers[slot].is_refill_due() {
            self.core.refill(slot);
        }
    }
}
