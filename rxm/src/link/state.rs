//! What an endpoint knows of all its links, and of each peer's.

use std::time::Duration;

use rxm_transport::Link;
use rxm_wire::cm::{EndpointId, SessionId};

use super::requests::ConnRequests;
use super::sentinel::Sentinels;
use super::trouble::Unanswered;
use crate::Error;
use crate::session::Partner;

#[derive(Debug, Default)]
pub(crate) struct Links {
    /// By ordinal, the slot of each link whose packets are wanted.
    slots: Vec<Option<(Link, u32)>>,
    pub(super) requests: ConnRequests,
    pub(super) sentinels: Sentinels,
    pub(super) unanswered: Unanswered,
}

impl Links {
    #[inline]
    pub(crate) fn slot_of(&self, link: Link) -> Option<u32> {
        let (known, slot) = (*self.slots.get(link.ordinal())?)?;
        (known == link).then_some(slot)
    }

    pub(super) fn insert(&mut self, link: Link, slot: u32) {
        if self.slots.len() <= link.ordinal() {
            self.slots.resize(link.ordinal() + 1, None);
        }
        self.slots[link.ordinal()] = Some((link, slot));
    }

    pub(super) fn remove(&mut self, link: Link) {
        if self.slot_of(link).is_some() {
            self.slots[link.ordinal()] = None;
        }
    }

    /// How many requests have been refused.
    pub(crate) fn refused(&self) -> u64 {
        self.requests.refused()
    }

    /// When a held request has to be answered.
    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        self.requests.next_deadline()
    }
}

#[derive(Debug, Default)]
pub(crate) struct PeerLinks {
    pub(super) ready: Option<Link>,
    pub(super) attached: Option<Link>,
    /// The link that we accepted. It differs from `attached` on a connection to ourselves.
    pub(super) accepted: Option<Link>,
    pub(super) proposed: SessionId,
    /// A session that we have ended and the peer may still have.
    pub(super) superseded: SessionId,
    /// The life that a restart replaced, whose requests may still be in flight.
    pub(super) replaced: Option<EndpointId>,
    /// What a libfabric peer said in its latest request.
    pub(super) incarnation: u32,
    /// Why shared memory could not be set up, although the peer offers it.
    pub(super) shm_failure: Option<Box<Error>>,
}

impl PeerLinks {
    /// The link on which operations can start: the session is open, and has caught up.
    #[inline]
    pub(crate) fn ready(&self) -> Option<Link> {
        self.ready
    }

    /// The session's link, in any state.
    pub(crate) fn attached(&self) -> Option<Link> {
        self.attached
    }

    /// The link on which the peer's packets arrive, and which reaches the memory that they name.
    pub(crate) fn inbound(&self) -> Option<Link> {
        self.accepted.or(self.attached)
    }

    pub(crate) fn is_with_itself(&self) -> bool {
        self.inbound() != self.attached
    }

    /// The session that our latest request would begin.
    pub(crate) fn proposed(&self) -> SessionId {
        self.proposed
    }

    pub(crate) fn forget_session(&mut self, partner: Option<&Partner>) {
        self.shm_failure = None;
        self.superseded = partner.map_or(self.superseded, |it| it.session());
    }
}
