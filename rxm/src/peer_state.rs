//! One peer's state, and the few questions and steps that concern several of its parts.

use std::net::SocketAddr;

use crate::Error;
use crate::link::PeerLinks;
use crate::matching::{MatchState, Tally};
use crate::operation::{Op, Operations};
use crate::peer::Handles;
use crate::rail::Rails;
use crate::receive::Inbox;
use crate::remote::WriteOrder;
use crate::rendezvous::Handshakes;
use crate::send::Outbox;
use crate::session::{Session, Terms};
use crate::slice::Slicer;

/// Everything that an endpoint keeps for one slot: a part for each folder, which only that folder
/// can open.
#[derive(Debug)]
pub(crate) struct PeerState {
    address: SocketAddr,
    pub(crate) tally: Tally,
    pub(crate) session: Session,
    pub(crate) terms: Terms,
    pub(crate) links: PeerLinks,
    pub(crate) ops: Operations,
    pub(crate) outbox: Outbox,
    pub(crate) inbox: Inbox,
    pub(crate) rendezvous: Handshakes,
    pub(crate) write_order: WriteOrder,
    /// Only if the session may have more than one way to the peer.
    pub(crate) rails: Option<Box<Rails>>,
    pub(crate) slicer: Option<Box<Slicer>>,
    pub(crate) handles: Handles,
}

impl PeerState {
    pub(crate) fn new(address: SocketAddr, first_serial: u64) -> Self {
        Self {
            address,
            tally: Tally::default(),
            session: Session::default(),
            terms: Terms::default(),
            links: PeerLinks::default(),
            ops: Operations::new(first_serial),
            outbox: Outbox::default(),
            inbox: Inbox::default(),
            rendezvous: Handshakes::default(),
            write_order: WriteOrder::default(),
            rails: None,
            slicer: None,
            handles: Handles::new(),
        }
    }

    #[inline]
    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Frees the room that longer queues left behind.
    pub(crate) fn shrink(&mut self) {
        self.ops.shrink();
        self.slicer.take_if(|it| it.is_idle());
        self.outbox.shrink();
        self.rendezvous.shrink();
    }

    /// Whether it has rails, slices or grants to see to.
    #[inline]
    pub(crate) fn has_bulk(&self) -> bool {
        self.rails.is_some() || self.slicer.is_some() || self.rendezvous.uses_grants()
    }

    /// Whether a job or a grant has ended, and its memory has yet to be collected.
    #[inline]
    pub(crate) fn has_bulk_news(&self) -> bool {
        self.slicer.as_ref().is_some_and(|it| it.has_news()) || self.rendezvous.has_ended_grants()
    }

    /// Operations that have been accepted and are not complete.
    #[inline]
    pub(crate) fn pending(&self) -> usize {
        self.ops.len() + self.outbox.unflushed().len()
    }

    /// Whether nothing is under way in either direction.
    pub(crate) fn is_quiet(&self) -> bool {
        self.pending() == 0 && !self.ops.any_replies() && !self.inbox.is_reassembling()
    }

    /// Charges a message of `len` bytes that begins to leave, at `cost` to the window.
    #[inline]
    pub(crate) fn charge(&mut self, len: usize, cost: usize) {
        self.session.send_window.spend(cost);
        self.tally.sent(len);
    }

    /// Whether the peer waits for something that we could send.
    #[inline]
    pub(crate) fn has_urgent_work(&self) -> bool {
        self.ops.any_replies() || self.session.receive_window.is_due()
    }

    pub(crate) fn op(&mut self, index: u32) -> &mut Op {
        &mut self.ops[index]
    }

    pub(crate) fn finish(&mut self, index: u32, matching: &mut MatchState) {
        let pending = self.ops.end(index, matching);
        matching.deliver(pending);
    }

    pub(crate) fn fail(&mut self, index: u32, error: &Error, matching: &mut MatchState) {
        let error = error.about(self.address);
        self.op(index).fail(error);
        self.finish(index, matching);
    }
}
