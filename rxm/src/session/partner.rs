//! What a session knows of its peer from the offer that began it.

use std::net::SocketAddr;

use rxm_wire::cm::{EndpointId, Flags, Offer, SessionId};

/// The rxm endpoint at the other end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Partner {
    endpoint: EndpointId,
    session: SessionId,
    /// Where to dial it to resume.
    address: SocketAddr,
    /// We dialled the first link, so our request wins if both sides dial to resume.
    dialled: bool,
    /// Neither NAT nor a proxy lies between us.
    direct: bool,
    /// It listens on every address of its host.
    wildcard: bool,
    /// It wants a report of each read and write of its memory.
    counts_access: bool,
    /// Both sides have more than one listener.
    has_many_ways: bool,
}

impl Partner {
    /// The endpoint that has made `offer`, in a request of its own or in its answer to ours.
    pub(crate) fn new(offer: &Offer, address: SocketAddr, dialled: bool, direct: bool) -> Self {
        Self {
            endpoint: offer.endpoint,
            session: offer.session,
            address,
            dialled,
            direct,
            wildcard: offer.flags.contains(Flags::WILDCARD),
            counts_access: offer.flags.contains(Flags::COUNTS_ACCESS),
            has_many_ways: offer.flags.contains(Flags::MANY_WAYS),
        }
    }

    pub(crate) fn endpoint(&self) -> EndpointId {
        self.endpoint
    }

    pub(crate) fn session(&self) -> SessionId {
        self.session
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    #[inline]
    pub(crate) fn was_dialled(&self) -> bool {
        self.dialled
    }

    #[inline]
    pub(crate) fn is_direct(&self) -> bool {
        self.direct
    }

    /// Whether it can be known by no address but the one that we see.
    pub(crate) fn has_one_address(&self) -> bool {
        self.direct && !self.wildcard
    }

    #[inline]
    pub(crate) fn counts_access(&self) -> bool {
        self.counts_access
    }

    pub(crate) fn has_many_ways(&self) -> bool {
        self.has_many_ways
    }

    pub(super) fn is_wildcard(&self) -> bool {
        self.wildcard
    }

    /// `address` has been seen to lead to it, which beats where its request came from.
    pub(super) fn reached_at(&mut self, address: SocketAddr) {
        if !self.is_at_address() {
            self.address = address;
        }
    }

    /// Whether what answers at `address` says anything about its fate.
    pub(crate) fn is_at_address(&self) -> bool {
        self.dialled || self.direct
    }
}
