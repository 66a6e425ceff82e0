//! Closing an endpoint without losing what it has accepted.

use std::net::SocketAddr;
use std::time::Duration;

use rxm_cmap::Status;
use rxm_transport::Transport;

use crate::endpoint::Core;
use crate::peer_state::PeerState;
use crate::session::Ending;
use crate::{Closed, Endpoint, Error, ErrorKind, Operation, TransportKind};

/// How long a dropped endpoint goes on dialling a peer at whose address nothing listens.
const REFUSALS: Duration = Duration::from_secs(1);

/// How long closing waits for a goodbye to leave.
const GOODBYE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Closing {
    /// The slots whose sessions are not closed yet.
    open: Vec<u32>,
    since: Duration,
    /// The endpoint has been dropped, so nothing that only fills its memory is waited for.
    dropped: bool,
    /// A link has yet to drain, which no event announces.
    draining: Option<TransportKind>,
    /// The unexpected messages have been thrown away.
    swept: bool,
    is_listening: bool,
}

impl Closing {
    /// When to look at the links again. The longer it has taken, the less a delay matters.
    pub(super) fn next_look(&self, now: Duration) -> Option<Duration> {
        let pause = (now.saturating_sub(self.since) / 8).min(Duration::from_millis(50));
        (self.draining.is_some() && !self.open.is_empty()).then_some(now + pause)
    }

    /// Whether a device has yet to confirm what it sent, which needs nothing of the peer's program.
    pub(super) fn awaits_device(&self) -> bool {
        self.draining.is_some_and(TransportKind::is_rdma)
    }

    pub(super) fn set_dropped(&mut self) {
        self.dropped = true;
    }
}

impl PeerState {
    fn has_confirmed(&self) -> bool {
        self.session.resend.is_confirmed() && self.outbox.unflushed().is_empty()
    }

    fn is_finished(&self, dropped: bool) -> bool {
        if dropped {
            let is_inbound = |it| matches!(it, Operation::Receive | Operation::Read);
            let mut operations = self
                .ops
                .iter()
                .map(|(_, op)| op.pending().completion.operation);
            return !self.ops.any_replies() && operations.all(is_inbound);
        }
        // libfabric can crash if it is disconnected while it sends segments.
        self.is_quiet()
    }
}

impl Core {
    /// The peers that may lack something if closing ends now.
    fn unfinished_peers(&self) -> Vec<SocketAddr> {
        let open = self.closing.iter().flat_map(|closing| {
            let peers = closing.open.iter().map(|&slot| &self.peers[slot]);
            peers.filter(|it| !(it.is_finished(closing.dropped) && it.has_confirmed()))
        });
        open.map(|state| state.address()).collect()
    }
}

impl<T: Transport> Endpoint<T> {
    /// Cancels the receives that have not matched, and waits until all other operations are
    /// complete and every peer, or its host, has what was sent to it. What is unfinished after
    /// `timeout` fails with `Closed`.
    pub fn close(mut self, timeout: Duration) -> Closed {
        self.begin_close();
        _ = self.wait_for(timeout, |endpoint| endpoint.is_closed().then_some(()));
        self.end_close()
    }

    pub(crate) fn end_close(&mut self) -> Closed {
        let unconfirmed = self.abort();
        self.core.matching.end_close(unconfirmed)
    }

    /// Starts what [`close`](Self::close) does, for a caller that must not block. Posts are
    /// refused from now on; poll until [`is_closed`](Self::is_closed), or give up with
    /// `close(Duration::ZERO)`.
    pub fn begin_close(&mut self) {
        if self.core.closing.is_some() {
            return;
        }
        let peers = self.core.map.addresses().iter();
        self.core.closing = Some(Closing {
            open: peers.map(|peer| peer.slot()).collect(),
            since: self.transport.now(),
            dropped: false,
            draining: None,
            swept: false,
            is_listening: true,
        });
        self.core.matching.begin_close();
        self.core.calls.note_closing();
        self.serve_marked();
        self.close_finished_sessions();
    }

    /// Whether closing has begun and no session is left.
    pub fn is_closed(&self) -> bool {
        let closing = self.core.closing.as_ref();
        closing.is_some_and(|closing| closing.open.is_empty())
    }

    /// Stops listening, with `after_resuming` only once no session lacks its link. A peer would take
    /// a refusal for our death if we closed that link ourselves.
    pub(super) fn free_address(&mut self, after_resuming: bool) {
        let peers = &self.core.peers;
        if let Some(closing) = self.core.closing.as_mut().filter(|it| it.is_listening)
            && !(after_resuming
                && closing
                    .open
                    .iter()
                    .any(|&slot| peers[slot].session.is_resuming()))
        {
            closing.is_listening = false;
            self.transport.stop_listening();
        }
    }

    pub(super) fn close_finished_sessions(&mut self) {
        let Some(mut closing) = self.core.closing.take() else {
            return;
        };
        closing.draining = None;
        let mut open = std::mem::take(&mut closing.open);
        open.retain(|&slot| !self.try_close(slot, &mut closing));
        // A peer that is closing too may wait for these to be taken, as we wait for it.
        if !open.is_empty() && !std::mem::replace(&mut closing.swept, true) {
            self.core.discard_unexpected();
        }
        let is_dropped = closing.dropped;
        self.core.closing = Some(Closing { open, ..closing });
        if is_dropped {
            self.free_address(true);
        }
        // No event says that a link has drained, so every poll has to look.
        self.core.polls.housekept = None;
    }

    fn try_close(&mut self, slot: u32, closing: &mut Closing) -> bool {
        let (state, status) = (&self.core.peers[slot], self.core.map.status(slot));
        let is_absent = !state.session.exists() && status == Status::BackingOff;
        let mut error = Error::from(ErrorKind::Closed);
        if closing.dropped && is_absent && self.core.now >= closing.since + REFUSALS {
            error = Error::new(ErrorKind::Refused, "nothing listens there");
        } else if !state.is_finished(closing.dropped) {
            return false;
        } else if !state.session.exists() && status == Status::Idle {
            return true;
        } else if !self.has_delivered(slot, closing) {
            return false;
        }
        self.end_session_now(slot, error, Ending::Ours);
        true
    }

    /// Says goodbye, and whether ending the session now would lose nothing.
    fn has_delivered(&mut self, slot: u32, closing: &mut Closing) -> bool {
        let session = &self.core.peers[slot].session;
        let is_confirmed = session.resend.is_confirmed();
        // A proxy's host may have what the peer's has not.
        let is_direct = session.partner().is_none_or(|it| it.is_direct());
        let Some(mut sender) = self.sender(slot) else {
            return self.core.peers[slot].has_confirmed();
        };
        if sender.link.kind().is_ip_stream() {
            // The goodbye must not overtake the answers to the peer's reads.
            sender.transport.drain(sender.link);
        }
        if !sender.try_flush() {
            return false;
        }
        sender.say_goodbye(true);
        let (link, has_left) = (sender.link, sender.try_flush());
        // Only the goodbye is at stake. The kernel sends that after a close, but no queue pair does.
        let is_safe = has_left && !link.kind().is_rdma();
        if is_confirmed && (is_safe || self.core.now >= closing.since + GOODBYE) {
            return true;
        }
        let has_drained = has_left && is_direct && self.transport.drain(link);
        if !has_drained && (is_direct || is_confirmed) && !closing.awaits_device() {
            closing.draining = Some(link.kind());
        }
        has_drained
    }

    /// Ends all sessions and takes all memory back. Returns the peers that were not finished.
    pub(crate) fn abort(&mut self) -> Vec<SocketAddr> {
        let unconfirmed = self.core.unfinished_peers();
        if let Some(closing) = &mut self.core.closing {
            closing.open.clear();
        }
        let error = Error::new(ErrorKind::Closed, "this endpoint was closed first");
        for slot in self.core.peers.slots() {
            if self.core.peers[slot].session.exists() {
                self.core.end_session(slot, error.clone(), Ending::Ours);
            }
        }
        self.core.end_all_dials();
        self.service_links();
        self.progress();
        unconfirmed
    }
}
