//! Peers: what a handle stands for, and the operations on it.
//!
//! A *named* peer is whoever listens at an address now. A *stranger* only connected to us, and is
//! one life of one endpoint. A name that turns out to lead to an endpoint with which another slot
//! has a session becomes an *alias* of that slot, its *home*.
//!
//! Messages are matched by their sender's slot, and not by a handle. A peer that connects first gets
//! its slot then, so naming it later costs its waiting messages nothing. Each endpoint has an address
//! vector of its own, which keeps it free of locks; the provider maps a shared one onto them.

mod alias;
mod cancel;
mod directory;
mod events;
mod handles;
mod loss;
mod open;
mod search;
mod statistics;
mod table;

use std::net::SocketAddr;

pub(crate) use self::cancel::CancelIndex;
pub(crate) use self::directory::Directory;
pub(crate) use self::events::Events;
pub use self::events::PeerEvent;
pub(crate) use self::search::{Search, Searches};
pub use self::statistics::{LinkState, PeerInfo};
pub(crate) use self::table::Peers;
use crate::Error;
use crate::link::PeerLinks;
use crate::matching::{MatchState, Tally};
use crate::operation::{Op, Operations};
use crate::rail::Rails;
use crate::receive::Inbox;
use crate::remote::WriteOrder;
use crate::rendezvous::Handshakes;
use crate::send::Outbox;
use crate::session::{Session, Terms};
use crate::slice::Slicer;

/// A loss of messages that the user may not have heard of.
#[derive(Debug)]
struct Gap {
    error: Error,
    /// Names the first completion that tells of the session's end.
    first_failure: u64,
}

/// Everything that an endpoint keeps for one slot: a part for each folder, which only that folder
/// can open.
#[derive(Debug)]
pub(crate) struct PeerState {
    pub(crate) address: SocketAddr,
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
    /// It is on the list of peers to serve.
    is_marked: bool,
    /// A post has to be checked further: there is no session, or there is a gap to report.
    gated: bool,
    /// The user has asked for a session that has not opened yet.
    wanted: bool,
    /// Its latest life ended without closing, and dead sources are watched.
    has_died: bool,
    gap: Option<Box<Gap>>,
    /// The slots whose home this is.
    aliases: Vec<u32>,
}

impl PeerState {
    fn new(address: SocketAddr, first_serial: u64) -> Self {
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
            is_marked: false,
            gated: true,
            wanted: false,
            has_died: false,
            gap: None,
            aliases: Vec::new(),
        }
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

    pub(crate) fn is_wanted(&self) -> bool {
        self.wanted
    }

    pub(crate) fn has_aliases(&self) -> bool {
        !self.aliases.is_empty()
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
        self.op(index).pending.fail(error);
        self.finish(index, matching);
    }
}
