//! Which slot a peer's request is for, or why it is turned down.

use std::cmp::Ordering;
use std::net::SocketAddr;

use rxm_cmap::{Reason, Status};
use rxm_transport::Link;
use rxm_wire::cm::{Connect, Flags, Offer, Reject, RejectDetail, RejectReason, route_digest};

use crate::endpoint::Core;
use crate::session::{Ending, Partner};
use crate::{AcceptPolicy, Error, ErrorKind};

/// A request, with the addresses at which its two ends listen.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub(super) link: Link,
    pub(super) address: SocketAddr,
    pub(super) local: SocketAddr,
    pub(super) connect: Connect,
    pub(super) may_be_held: bool,
}

pub(super) enum NotAccepted {
    Reject(Reject),
    Hold,
    /// It is a sentinel, which stays open with no answer.
    Keep,
}

/// The slot for a request, and our answer to its offer.
type Placed = Result<(u32, Option<Offer>), NotAccepted>;

impl Core {
    pub(super) fn place(&mut self, caller: Caller) -> Placed {
        let offer = caller.connect.offer;
        if let Some(offer) = offer.filter(|it| it.flags.contains(Flags::SENTINEL)) {
            return Err(
                match self.is_allowed(caller.address) && self.keep_sentinel(caller.link, offer) {
                    true => NotAccepted::Keep,
                    false => refusal(RejectDetail::NoSession(self.identity.endpoint())),
                },
            );
        }
        if let Some(offer) = offer.filter(|it| it.flags.contains(Flags::RESUME)) {
            return self.place_resumption(&caller, offer);
        }
        // Keys and addresses name a session's first device, so it cannot begin on another.
        if caller.link.is_on_further_device() {
            return Err(refusal(RejectDetail::Policy));
        }
        self.screen(&caller).map_err(refusal)?;
        match offer {
            Some(offer) => self.place_session(caller, offer),
            None => self.place_libfabric(caller),
        }
    }

    fn screen(&self, caller: &Caller) -> Result<(), RejectDetail> {
        if caller.connect.eager_limit as usize != self.settings.eager_limit {
            return Err(RejectDetail::EagerLimit(self.settings.eager_limit as u32));
        }
        let slot = self
            .map
            .addresses()
            .lookup(caller.address)
            .map(|it| it.slot());
        // A closing endpoint still needs the peer's request if that wins the tie-break.
        if self.closing.is_some() && slot.is_none_or(|slot| self.map.status(slot) == Status::Idle) {
            return Err(RejectDetail::Closing);
        }
        self.is_allowed(caller.address)
            .then_some(())
            .ok_or(RejectDetail::Policy)
    }

    /// A rail proves that it belongs to a session, so its address need not have been named.
    pub(super) fn may_be_rail(&self, address: SocketAddr) -> bool {
        matches!(self.settings.accept, AcceptPolicy::Inserted) || self.is_allowed(address)
    }

    fn is_allowed(&self, address: SocketAddr) -> bool {
        match &self.settings.accept {
            AcceptPolicy::Anyone => true,
            AcceptPolicy::Inserted => {
                (self.map.addresses().lookup(address)).is_some_and(|it| self.is_named(it.slot()))
            }
            AcceptPolicy::Callback(allows) => allows(address),
        }
    }

    fn place_resumption(&mut self, caller: &Caller, offer: Offer) -> Placed {
        let link = caller.link;
        let known = self
            .directory
            .session_with(offer.endpoint)
            .and_then(|slot| {
                let (session, rails) = (&self.peers[slot].session, &self.peers[slot].rails);
                let may_change = rails.is_some() && !link.kind().is_host_local();
                let fits = session.can_resume() && (session.kind() == link.kind() || may_change);
                Some((
                    slot,
                    *session
                        .partner()
                        .filter(|it| fits && it.session() == offer.session)?,
                ))
            });
        let Some((slot, partner)) = known else {
            return Err(match self.dialler_of(offer.session) {
                // The peer has accepted a request of ours, and its answer may still come.
                Some(_) => reject_for(Reason::AlreadyConnecting),
                None => refusal(RejectDetail::NoSession(self.identity.endpoint())),
            });
        };
        // The peer is told to try again, since a link that we dial may save the session.
        let is_rail = (self.peers[slot].rails.as_ref()).is_some_and(|it| it.knows(caller.address));
        if caller.address != partner.address() && !is_rail && !self.is_allowed(caller.address) {
            return Err(reject_for(Reason::AlreadyConnecting));
        }
        let rank = match partner.was_dialled() {
            _ if partner.endpoint() == self.identity.endpoint() => Ordering::Equal,
            true => Ordering::Less,
            false => Ordering::Greater,
        };
        if self.peers[slot].links.attached.is_some() {
            if rank == Ordering::Equal || !self.peers[slot].session.is_newer(offer.follows) {
                return Err(reject_for(Reason::AlreadyConnecting));
            }
            let error = Error::new(ErrorKind::Disconnected, "the peer gave up the link");
            if !self.suspend(slot, error) {
                return Err(refusal(RejectDetail::NoSession(self.identity.endpoint())));
            }
        }
        let verdict = self.map.change().request_from(link, slot, rank, self.now);
        let state = &mut self.peers[slot];
        if let Some(rails) = state.rails.as_mut().filter(|_| verdict.is_err()) {
            rails.note_crossing(link.kind(), caller.address);
        }
        verdict.map_err(reject_for)?;
        state.links.attached = Some(link).filter(|_| rank != Ordering::Equal);
        if let Some(rails) = &mut state.rails {
            rails.accept_main(link.kind(), caller.address, offer.window);
        }
        let mut ours = self.identity.offer(partner.session());
        ours.flags |= Flags::RESUME;
        ours.follows = state.session.note_link_number(offer.follows);
        Ok((slot, Some(ours)))
    }

    fn place_session(&mut self, caller: Caller, offer: Offer) -> Placed {
        self.check_no_session(&offer)?;
        let (link, mut ours) = (caller.link, self.identity.offer(offer.session));
        let direct = !link.kind().is_ip_stream()
            || offer.route == route_digest(caller.address.ip(), caller.local);
        ours.flags.set(Flags::INDIRECT, !direct);
        let rank = offer.endpoint.cmp(&ours.endpoint);
        if rank == Ordering::Equal {
            let slot = self.dialler_of(offer.session);
            let slot = slot.ok_or_else(|| reject_for(Reason::AlreadyConnecting))?;
            (self.map.change().request_from(link, slot, rank, self.now)).map_err(reject_for)?;
            ours.window = offer.window;
            return Ok((slot, Some(ours)));
        }
        let has_address = direct && self.make_way(&caller)?;
        let slot = self.hold_slot(caller.address, has_address)?;
        let verdict = self.map.change().request_from(link, slot, rank, self.now);
        if verdict.is_ok() {
            let partner = Partner::new(&offer, caller.address, false, direct);
            let (session, peers) = (&mut self.peers[slot].session, self.map.addresses().len());
            ours.window = self.quota.open(session, peers, &self.matching);
            self.begin_session(slot, link.kind(), Some((partner, offer.window)));
            self.peers[slot].links.attached = Some(link);
        }
        self.map.release(slot);
        verdict.map_err(reject_for)?;
        Ok((slot, Some(ours)))
    }

    /// An endpoint that has a session with us has dialled another of our addresses, or has ended
    /// that session. Only it can tell which.
    fn check_no_session(&mut self, offer: &Offer) -> Result<(), NotAccepted> {
        let Some(slot) = self.directory.session_with(offer.endpoint) else {
            return Ok(());
        };
        match self.peers[slot].session.partner().map(|it| it.session()) {
            Some(session) if session.0 != offer.follows => Err(NotAccepted::Reject(Reject {
                reason: RejectReason::AlreadyConnected,
                detail: Some(RejectDetail::HasSession(self.identity.endpoint(), session)),
            })),
            _ => {
                let error = Error::new(ErrorKind::Disconnected, "the peer ended the session");
                self.end_session(slot, error, Ending::Gone);
                Ok(())
            }
        }
    }

    fn place_libfabric(&mut self, caller: Caller) -> Placed {
        let incarnation = caller.connect.conn_id.incarnation;
        let known = self
            .map
            .addresses()
            .lookup(caller.address)
            .map(|it| it.slot());
        // The connection map itself tells a libfabric peer's repeated requests from its restart.
        let is_for_map = known.is_some_and(|slot| {
            let state = &self.peers[slot];
            !state.session.is_extended()
                && self.map.status(slot) != Status::Idle
                && (self.is_named(slot)
                    || state.links.incarnation == incarnation
                    || !state.session.exists())
        });
        if !is_for_map {
            self.make_way(&caller)?;
        }
        let slot = self.hold_slot(caller.address, true)?;
        let verdict = self.map.change().request(
            caller.link,
            caller.address,
            caller.local,
            incarnation,
            self.now,
        );
        self.map.release(slot);
        verdict.map_err(reject_for)?;
        self.peers[slot].links.incarnation = incarnation;
        Ok((slot, None))
    }

    /// Takes the address at which `caller` listens from the peer that has it, and says whether the
    /// address is free now. A stranger keeps its session, since two live endpoints may seem to have
    /// one address.
    fn make_way(&mut self, caller: &Caller) -> Result<bool, NotAccepted> {
        let Some(handle) = self.map.addresses().lookup(caller.address) else {
            return Ok(true);
        };
        let (slot, home) = (
            handle.slot(),
            self.check_peer(handle).unwrap_or(handle.slot()),
        );
        let newcomer = caller.connect.offer.map(|it| it.endpoint);
        if newcomer.is_some() && self.peers[slot].links.replaced == newcomer {
            return Err(reject_for(Reason::AlreadyConnecting));
        }
        self.map.hold(slot);
        let is_owned = self.is_named(slot) || self.peers[slot].handles.is_wanted();
        if self.peers[home].session.exists() && self.is_succeeded(home, caller, is_owned) {
            self.peers[slot].links.replaced =
                self.peers[home].session.partner().map(|it| it.endpoint());
            let error = Error::new(ErrorKind::Disconnected, "the peer restarted");
            self.end_session(home, error, Ending::Gone);
        }
        let home = self.check_peer(handle).unwrap_or(slot);
        let is_taken = self.peers[home].session.exists();
        if !is_owned {
            self.map.addresses_mut().release_address(slot);
            self.directory.add_stranger(caller.address, slot);
        } else if !is_taken {
            self.dissolve(home);
        } else if caller.may_be_held {
            // A host that has restarted answers the keepalive with a reset.
            self.send_keepalive(home);
        }
        self.map.release(slot);
        match is_owned && is_taken {
            true if caller.may_be_held => Err(NotAccepted::Hold),
            true if newcomer.is_none() => Err(reject_for(Reason::AlreadyConnecting)),
            is_taken => Ok(!is_taken),
        }
    }

    /// Whether `caller` shows that the life with the session in `slot` is over.
    fn is_succeeded(&mut self, slot: u32, caller: &Caller, is_owned: bool) -> bool {
        let session = &mut self.peers[slot].session;
        // No NAT or tunnel carries verbs, and a libfabric peer is its address.
        let is_its_address = session.kind().is_rdma() || !session.is_extended();
        let is_last_try = caller.connect.offer.is_none() && !caller.may_be_held;
        session
            .suspension()
            .is_some_and(|it| it.was_closed_by_host())
            || (is_owned && (is_its_address || is_last_try))
    }

    /// Holds the slot that `address` leads to, or else a new one that it does not lead to.
    fn hold_slot(&mut self, address: SocketAddr, has_address: bool) -> Result<u32, NotAccepted> {
        let addresses = self.map.addresses_mut();
        let is_new = !has_address || addresses.lookup(address).is_none();
        let held = match has_address {
            true => addresses.hold_address(address),
            false => addresses.hold_anonymous(address),
        };
        let slot = held.map_err(|_| reject_for(Reason::TooManyPeers))?.slot();
        if is_new {
            self.assign(slot, address);
        }
        Ok(slot)
    }
}

pub(super) fn refusal(detail: RejectDetail) -> NotAccepted {
    NotAccepted::Reject(Reject {
        reason: RejectReason::Refused,
        detail: Some(detail),
    })
}

fn reject_for(reason: Reason) -> NotAccepted {
    // Every libfabric tries again after this reason.
    let later = |detail| {
        NotAccepted::Reject(Reject {
            reason: RejectReason::AlreadyConnected,
            detail,
        })
    };
    match reason {
        Reason::AlreadyConnecting => later(None),
        Reason::TooManyHalfOpen => later(Some(RejectDetail::TooManyPeers)),
        Reason::TooManyPeers => refusal(RejectDetail::TooManyPeers),
        Reason::ShuttingDown => refusal(RejectDetail::Closing),
        _ => refusal(RejectDetail::Policy),
    }
}
