//! Our own requests, and the answers to them.

use std::fmt::Display;
use std::net::SocketAddr;

use rxm_cmap::{Reason, Status};
use rxm_transport::{Link, Transport};
use rxm_wire::cm::RejectDetail::{KeyNeeded, NoKey, WrongKey};
use rxm_wire::cm::{
    Accept, Connect, EndpointId, Flags, Offer, Reject, RejectDetail, RejectReason, SessionId,
    route_digest,
};

use crate::endpoint::Core;
use crate::error::violation;
use crate::peer_state::PeerState;
use crate::rail::Way;
use crate::session::{Ending, Greeting, Partner, Terms};
use crate::{Endpoint, Error, ErrorKind, TransportKind};

const RESTARTED: &str = "the peer restarted";

impl<T: Transport> Endpoint<T> {
    /// Makes sure that the peer in `slot` is connected, or being connected.
    #[cold]
    pub(crate) fn dial(&mut self, slot: u32) {
        self.core.now = self.transport.now();
        self.core.want(slot);
        self.service_links();
    }

    pub(crate) fn request(
        &mut self,
        slot: u32,
        way: Way,
        mut offer: Option<Offer>,
    ) -> Result<Link, Error> {
        let Way {
            kind,
            own,
            remote: address,
        } = way;
        // A libfabric successor at the address would take a request of a session for a connection,
        // and send messages on it. It refuses this eager limit, and rxm does not look.
        let eager_limit = match self.core.peers[slot].session.exists() {
            true => 0,
            false => self.core.settings.eager_limit as u32,
        };
        if let Some(offer) = offer.as_mut().filter(|_| kind.is_ip_stream()) {
            // Without a digest the link counts as indirect, so the peer does not take a refusal at
            // our address for our death.
            let source =
                (self.transport.source_for(address)).filter(|_| self.core.settings.listens);
            offer.route = source.map_or(0, |source| route_digest(source, address));
        }
        if let Some((offer, device)) = offer.as_mut().zip(own.and_then(|it| it.device)) {
            offer.window = device.into();
        }
        if let Some(offer) = &mut offer {
            (offer.flags).set(Flags::MANY_WAYS, self.has_many_ways(kind, address));
        }
        let ours = self.core.identity.side(slot, kind, offer);
        let connect = Connect {
            port: own.map_or(self.core.identity.port(), |it| it.address.port()),
            flow_control: ours.flow_control,
            eager_limit,
            rx_size: ours.rx_size,
            conn_id: ours.conn_id,
            offer,
        };
        match own {
            Some(own) => self
                .transport
                .connect_from(own, address, &connect.to_bytes()),
            None => self.transport.connect(kind, address, &connect.to_bytes()),
        }
    }

    pub(super) fn send_request(&mut self, slot: u32, named: SocketAddr, route: u8) {
        let (kind, now) = (self.transport.kinds()[usize::from(route)], self.core.now);
        let way = self.core.peers[slot].way(kind, named);
        if way.kind != kind {
            return self
                .core
                .map
                .change()
                .dial_failed(slot, ErrorKind::Unavailable.into(), now);
        }
        let offer = self
            .core
            .settings
            .extensions
            .then(|| self.core.offer_for(slot));
        tracing::trace!(address = %way.remote, transport = %kind, "dialling");
        match self.request(slot, way, offer) {
            Ok(link) => self.core.map.change().dialled(slot, link),
            // A refusal here says that the transport is not on offer, which is ordinary.
            Err(error)
                if error.kind() != ErrorKind::Refused
                    && self.core.on_dial_error(slot, kind, &error) => {}
            Err(error) => {
                self.core.peers[slot].try_next_route();
                self.core.map.change().dial_failed(slot, error, now)
            }
        }
    }
}

impl PeerState {
    /// How to dial its main link. Without a session that is any `kind`, at the `named` address.
    fn way(&self, kind: TransportKind, named: SocketAddr) -> Way {
        match &self.rails {
            Some(rails) if rails.has_choice() => rails.way(),
            _ => Way {
                kind: if self.session.exists() {
                    self.session.kind()
                } else {
                    kind
                },
                own: None,
                remote: self.session.partner().map_or(named, |it| it.address()),
            },
        }
    }

    pub(super) fn has_choice_of_routes(&self) -> bool {
        self.rails.as_ref().is_some_and(|it| it.has_choice())
    }

    /// Whether another route may take over. An acceptor with rails assumes so, since only the
    /// connector knows all routes.
    pub(super) fn may_fail_over(&self) -> bool {
        let is_acceptor = self.session.partner().is_some_and(|it| !it.was_dialled());
        self.has_choice_of_routes() || (is_acceptor && self.rails.is_some())
    }

    pub(super) fn try_next_route(&mut self) {
        self.rails.iter_mut().for_each(|it| it.try_next_route());
    }
}

impl Core {
    /// The dial starts by the next `service_links`.
    pub(crate) fn start_dialling(&mut self, slot: u32) {
        self.map.change().connect(slot, self.now);
    }

    /// Ends the attempt or connection of `slot`, and takes back what its request promised.
    pub(crate) fn stop_dialling(&mut self, slot: u32) {
        self.cancel_proposal(slot);
        self.quota.close(&mut self.peers[slot].session);
        self.map.change().forget(slot);
    }

    pub(super) fn cancel_proposal(&mut self, slot: u32) {
        let proposed = std::mem::take(&mut self.peers[slot].links.proposed);
        self.directory.cancel_proposal(proposed);
    }

    /// The slot whose request for `session` may still be answered.
    pub(super) fn dialler_of(&self, session: SessionId) -> Option<u32> {
        let slot = self.directory.proposer_of(session)?;
        matches!(self.map.status(slot), Status::Dialling | Status::Reached).then_some(slot)
    }

    fn offer_for(&mut self, slot: u32) -> Offer {
        let session = &mut self.peers[slot].session;
        if let Some(partner) = session.partner() {
            let mut offer = self.identity.offer(partner.session());
            offer.flags |= Flags::RESUME;
            offer.follows = session.next_link_number();
            return offer;
        }
        let window = (self.quota).open(session, self.map.addresses().len(), &self.matching);
        self.cancel_proposal(slot);
        let proposed = self.identity.new_session();
        self.peers[slot].links.proposed = proposed;
        self.directory.propose(proposed, slot);
        Offer {
            follows: self.peers[slot].links.superseded.0,
            window,
            ..self.identity.offer(proposed)
        }
    }

    /// The peer has accepted our request on `link`.
    pub(super) fn on_accepted(&mut self, slot: u32, link: Link, data: &[u8]) {
        let mut theirs = match Accept::parse(data) {
            Ok(accept) => accept,
            Err(cause) => return self.end_session(slot, violation(cause), Ending::Fault),
        };
        theirs.offer = theirs.offer.filter(|_| self.settings.extensions);
        let state = &mut self.peers[slot];
        // Only a connection to ourselves has an accepted link too; any other is long gone.
        state
            .links
            .accepted
            .take_if(|it| self.map.slot_of(*it).is_none());
        let greeting = match (state.session.partner().copied(), theirs.offer) {
            (Some(it), Some(offer))
                if (it.endpoint(), it.session()) == (offer.endpoint, offer.session) =>
            {
                self.peers[slot].session.note_link_number(offer.follows);
                Some(Greeting::Exchange)
            }
            (Some(_), _) => return self.on_other_life(slot, link, RESTARTED),
            (None, Some(offer)) if self.yields_to_other_link(slot, link, offer.endpoint) => return,
            (None, Some(offer)) => Some(self.begin_dialled(slot, link, offer)),
            (None, None) => None,
        };
        let is_indirect = self.peers[slot]
            .session
            .partner()
            .is_some_and(|it| it.was_dialled() && !it.is_direct());
        if let Some(offer) = theirs.offer.filter(|_| is_indirect) {
            self.links.sentinels.consider(slot, offer.route);
        }
        let ours = self.identity.side(slot, link.kind(), None);
        self.peers[slot].terms = Terms::agree(link.kind(), &ours, &theirs);
        self.peers[slot].links.incarnation = theirs.conn_id.incarnation;
        self.map
            .change()
            .established(link, theirs.conn_id.incarnation);
        self.attach(slot, link, greeting);
    }

    fn begin_dialled(&mut self, slot: u32, link: Link, offer: Offer) -> Greeting {
        let (state, direct) = (&self.peers[slot], !offer.flags.contains(Flags::INDIRECT));
        let session = state.links.proposed;
        let partner = Partner::new(&Offer { session, ..offer }, state.address(), true, direct);
        self.begin_session(slot, link.kind(), Some((partner, offer.window)));
        // A connection to ourselves sends no hello, since the accepting end would take it for a
        // duplicate.
        match partner.endpoint() == self.identity.endpoint() {
            true => Greeting::None,
            false => Greeting::Say,
        }
    }

    /// Two endpoints keep one session. If each has accepted the other's request, not knowing whom
    /// it had dialled itself, the request of the greater id survives.
    fn yields_to_other_link(&mut self, slot: u32, link: Link, endpoint: EndpointId) -> bool {
        let Some(other) = self.directory.session_with(endpoint) else {
            return false;
        };
        let error = Error::new(
            ErrorKind::Refused,
            RejectDetail::HasSession(endpoint, SessionId(0)),
        );
        if !self.peers[other].session.was_opened() && self.identity.endpoint() > endpoint {
            self.end_session(other, error, Ending::Gone);
            return false;
        }
        self.directory.add_alias_candidate(slot, endpoint);
        self.map
            .change()
            .rejected(link, Reason::AlreadyConnecting, error, self.now);
        true
    }

    pub(super) fn on_rejected(&mut self, link: Link, data: &[u8]) {
        let Some(slot) = self.map.slot_of(link) else {
            return;
        };
        let reject = Reject::parse(data);
        let (reason, error) = explain(reject, self.settings.eager_limit);
        match (self.peers[slot].session.partner(), reject.detail) {
            (Some(partner), Some(RejectDetail::NoSession(it))) if it == partner.endpoint() => {
                let error = Error::new(ErrorKind::Disconnected, "the peer ended the session");
                return self.end_session(slot, error, Ending::Gone);
            }
            (Some(_), Some(it @ (KeyNeeded | WrongKey | NoKey))) => {
                let text = format_args!("another endpoint has the peer's address: {it}");
                return self.on_other_life(slot, link, text);
            }
            (Some(_), _) if reason == Reason::Refused => {
                return self.on_other_life(slot, link, RESTARTED);
            }
            (None, Some(RejectDetail::HasSession(endpoint, session))) => {
                self.directory.add_alias_candidate(slot, endpoint);
                if self.directory.session_with(endpoint).is_none()
                    && self.dialler_of(session).is_none()
                {
                    self.peers[slot].links.superseded = session;
                }
            }
            _ => {}
        }
        self.map.change().rejected(link, reason, error, self.now);
    }

    /// Our request to resume has been answered by another endpoint than the session's.
    fn on_other_life(&mut self, slot: u32, link: Link, text: impl Display) {
        let error = Error::new(ErrorKind::Disconnected, text);
        match self.peers[slot]
            .session
            .partner()
            .is_some_and(Partner::is_at_address)
        {
            true => self.end_session(slot, error, Ending::Gone),
            false => self
                .map
                .change()
                .rejected(link, Reason::AlreadyConnecting, error, self.now),
        }
    }
}

fn explain(reject: Reject, ours: usize) -> (Reason, Error) {
    let (reason, why) = match (reject.reason, reject.detail) {
        (RejectReason::AlreadyConnected, None) => (
            Reason::AlreadyConnecting,
            "it says that it has a connection to us already".into(),
        ),
        (RejectReason::AlreadyConnected, Some(detail)) => {
            (Reason::TooManyHalfOpen, detail.to_string())
        }
        (_, Some(RejectDetail::EagerLimit(theirs))) => (
            Reason::Refused,
            format!("its eager limit is {theirs} bytes and ours is {ours}; make them equal"),
        ),
        (_, Some(detail)) => (Reason::Refused, detail.to_string()),
        (_, None) => (
            Reason::Refused,
            format!(
                "it gave no reason; if it is libfabric, its eager limit \
                 (FI_OFI_RXM_BUFFER_SIZE) must equal ours, {ours} bytes"
            ),
        ),
    };
    let text = format_args!("the peer refused the connection: {why}");
    (reason, Error::new(ErrorKind::Refused, text))
}
