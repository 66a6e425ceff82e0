//! Opening connections: the private data, and the connection map's orders.

use std::net::SocketAddr;

use rxm_cmap::{Action, canonical};
use rxm_transport::{Event, Link, Transport};
use rxm_wire::cm::{Accept, ConnId, Connect, Features, FlowControl, Offer, Reject, RejectDetail};

use crate::arrival::malformed;
use crate::endpoint::Core;
use crate::ledger::Injector;
use crate::reject::{refusal, reject_for};
use crate::session::{Session, Terms};
use crate::{Endpoint, Error, ErrorKind, PeerEvent, TransportKind, budget};

/// What libfabric states as its receive depth when the queue is shared. Nobody reads it.
const SHARED_RX_SIZE: u32 = 4096;

/// What stays the same in every request and accept of an endpoint.
#[derive(Debug)]
pub(crate) struct Identity {
    pub(crate) incarnation: u32,
    /// The process that made the endpoint, and so the only one that may speak for it.
    pub(crate) process: u32,
    port: u16,
    /// The kinds of link that have receive queues of their own, and how deep those are.
    receive_depths: Vec<(TransportKind, u32)>,
}

impl Identity {
    pub(crate) fn new(transport: &impl Transport, incarnation: u32) -> Self {
        let depth = |&kind| Some((kind, transport.receive_depth(kind)?));
        Self {
            incarnation,
            process: std::process::id(),
            port: transport.local_addr().port(),
            receive_depths: transport.kinds().iter().filter_map(depth).collect(),
        }
    }
}

/// A request that waits for the transport to be free for the answer.
#[derive(Debug)]
pub(crate) struct Request {
    link: Link,
    remote: SocketAddr,
    local: SocketAddr,
    connect: Result<Connect, RejectDetail>,
}

impl Core {
    fn our_terms(&self, slot: u32, kind: TransportKind) -> Terms {
        let depth = self
            .identity
            .receive_depths
            .iter()
            .find(|entry| entry.0 == kind);
        let budget = self.connections[slot].share as u64;
        Terms {
            index: slot,
            flow_control: depth.map_or(FlowControl::Off, |_| FlowControl::On),
            rx_size: depth.map_or(SHARED_RX_SIZE, |entry| entry.1),
            offer: self
                .settings
                .extensions
                .then_some(Offer::new(Features::all(), budget)),
        }
    }

    fn offer_terms(&mut self, slot: u32, kind: TransportKind) -> Terms {
        let peers = self.map.addresses().len();
        self.connections[slot].share = budget::share(self.settings.unexpected_budget, peers);
        self.our_terms(slot, kind)
    }

    fn conn_id(&self, terms: Terms) -> ConnId {
        ConnId {
            incarnation: self.identity.incarnation,
            index: terms.index,
        }
    }

    pub(crate) fn on_link_event(&mut self, link: Link, event: Event<'_>) {
        self.map_changed = true;
        match event {
            Event::Request {
                remote,
                local,
                data,
            } => {
                let connect = Connect::parse(data).map_err(RejectDetail::for_error);
                self.requests.push_back(Request {
                    link,
                    remote,
                    local,
                    connect,
                });
            }
            Event::Reached => self.map.reached(link),
            Event::Established { data } => self.on_established(link, data),
            Event::Rejected { data } => {
                let (reason, error) = self.explain_reject(Reject::parse(data));
                self.map.rejected(link, reason, error, self.now);
            }
            Event::Closed(error) => self.on_closed(link, error),
            _ => {}
        }
    }

    fn on_established(&mut self, link: Link, data: &[u8]) {
        let Some(slot) = self.map.slot_of(link) else {
            return;
        };
        // Only the dialled end has an accept to read; the other agreed when it accepted.
        let mut incarnation = 0;
        if self.connections[slot].inbound != Some(link) {
            let accept = match Accept::parse(data) {
                Ok(accept) => accept,
                Err(cause) => return self.break_connection(slot, malformed(cause)),
            };
            let ours = self.our_terms(slot, link.kind());
            self.connections[slot].session = Session::agree(link.kind(), ours, accept.into());
            incarnation = accept.conn_id.incarnation;
        }
        self.links.insert(link, slot);
        self.map.established(link, incarnation);
    }

    fn on_closed(&mut self, link: Link, mut error: Error) {
        self.requests.retain(|request| request.link != link);
        let slot = self.links.get(link);
        if slot.is_some_and(|slot| self.connections[slot].session.heard_goodbye) {
            error = Error::new(ErrorKind::Disconnected, "the peer closed its endpoint");
        }
        self.map.closed(link, error, self.now);
    }

    fn on_connected(&mut self, slot: u32, link: Link) {
        let connection = &mut self.connections[slot];
        connection.link = Some(link);
        connection.injector = Injector::default();
        connection.tally.connected();
        let (address, transport) = (connection.address, link.kind());
        tracing::debug!(%address, %transport, "connected");
        self.connections.mark(slot);
        if let Some(peer) = self.map.addresses().peer_at(slot) {
            self.events.push(PeerEvent::Connected {
                peer,
                address,
                transport,
            });
        }
    }
}

impl<T: Transport> Endpoint<T> {
    /// Makes sure that the peer in `slot` is connected, or being connected.
    #[cold]
    pub(crate) fn dial(&mut self, slot: u32) {
        self.core.now = self.transport.now();
        self.core.map.connect(slot, self.core.now);
        self.obey_map();
    }

    pub(crate) fn obey_map(&mut self) {
        while let Some(action) = self.core.map.poll_action() {
            match action {
                Action::Dial {
                    slot,
                    address,
                    route,
                } => self.send_request(slot, address, route),
                Action::Close { link } => {
                    self.core.links.remove(link);
                    self.transport.close(link);
                }
                Action::Connected { slot, link } => self.core.on_connected(slot, link),
                Action::Lost { slot, cause } => self.core.on_lost(slot, cause),
            }
        }
        self.core.map_changed = !self.core.requests.is_empty();
    }

    fn send_request(&mut self, slot: u32, address: SocketAddr, route: u8) {
        let kind = self.transport.kinds()[usize::from(route)];
        let ours = self.core.offer_terms(slot, kind);
        let connect = Connect {
            port: self.core.identity.port,
            flow_control: ours.flow_control,
            eager_limit: self.core.settings.eager_limit as u32,
            rx_size: ours.rx_size,
            conn_id: self.core.conn_id(ours),
            offer: ours.offer,
        };
        tracing::trace!(%address, transport = %kind, "dialling");
        match self.transport.connect(kind, address, &connect.to_bytes()) {
            Ok(link) => self.core.map.dialled(slot, link),
            Err(error) => self.core.map.dial_failed(slot, error, self.core.now),
        }
    }

    pub(crate) fn answer_requests(&mut self) {
        while let Some(request) = self.core.requests.pop_front() {
            if let Err(reject) = self.try_accept(&request) {
                tracing::debug!(from = %request.remote, ?reject, "rejected a request");
                self.transport.reject(request.link, &reject.to_bytes());
            }
        }
    }

    fn try_accept(&mut self, request: &Request) -> Result<(), Reject> {
        let Request {
            link,
            mut remote,
            mut local,
            ..
        } = *request;
        let connect = request.connect.map_err(refusal)?;
        remote.set_port(connect.port);
        local.set_port(self.core.identity.port);
        let (address, local) = (canonical(remote), canonical(local));
        self.core.screen(&connect, address).map_err(refusal)?;

        let (incarnation, now) = (connect.conn_id.incarnation, self.core.now);
        let verdict = (self.core.map).request(link, address, local, incarnation, now);
        self.obey_map();
        let slot = verdict.map_err(reject_for)?;
        self.core.connections.assign(slot, address);

        let mut ours = self.core.offer_terms(slot, link.kind());
        ours.offer = connect.offer.and(ours.offer);
        let connection = &mut self.core.connections[slot];
        connection.session = Session::agree(link.kind(), ours, connect.into());
        connection.inbound = Some(link);
        let accept = Accept {
            conn_id: self.core.conn_id(ours),
            rx_size: ours.rx_size,
            flow_control: ours.flow_control,
            offer: ours.offer,
        };
        self.transport.accept(link, &accept.to_bytes());
        Ok(())
    }
}
