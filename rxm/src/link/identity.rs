//! What an endpoint says about itself in every request and accept.

use rxm_transport::Transport;
use rxm_wire::Tickets;
use rxm_wire::cm::{
    Accept, ConnId, EndpointId, Flags, FlowControl, Offer, SessionId, route_digest,
};

use crate::{Life, TransportKind};

/// What libfabric states as its receive depth when the queue is shared. Nobody reads it.
const SHARED_RX_SIZE: u32 = 4096;
/// The credits of a peer on a shared verbs queue. They stand for no buffers of its own, and are the
/// only way to hold back a peer that has no window.
const SHARED_CREDITS: u32 = 128;

#[derive(Debug)]
pub(crate) struct Identity {
    endpoint: EndpointId,
    incarnation: u32,
    /// The process that made the endpoint, and so the only one that may speak for it.
    process: u32,
    port: u16,
    flags: Flags,
    /// The kinds of link that have receive queues of their own, and how deep those are.
    receive_depths: Vec<(TransportKind, u32)>,
    random: fastrand::Rng,
    last_life: Option<Life>,
}

impl Identity {
    pub(crate) fn new(transport: &impl Transport, seed: u64, counts_access: bool) -> Self {
        let depth = |&kind| Some((kind, transport.receive_depth(kind)?));
        // Endpoints that were given one seed must not take each other for themselves.
        let address = transport.local_addr();
        let place = u64::from(route_digest(address.ip(), address)) << 32;
        let mut random = fastrand::Rng::with_seed(seed ^ place);
        let mut flags = Flags::empty();
        flags.set(Flags::WILDCARD, address.ip().is_unspecified());
        flags.set(Flags::COUNTS_ACCESS, counts_access);
        Self {
            endpoint: EndpointId(random.u64(..)),
            // Never zero, which libfabric reads as "unknown".
            incarnation: (seed % u64::from(u32::MAX)) as u32 + 1,
            process: std::process::id(),
            port: transport.local_addr().port(),
            flags,
            receive_depths: transport.kinds().iter().filter_map(depth).collect(),
            random,
            last_life: None,
        }
    }

    pub(super) fn endpoint(&self) -> EndpointId {
        self.endpoint
    }

    pub(crate) fn incarnation(&self) -> u32 {
        self.incarnation
    }

    /// A forked child has a copy of the endpoint, but must not speak on its links.
    pub(crate) fn is_this_process(&self) -> bool {
        self.process == std::process::id()
    }

    pub(super) fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn new_tickets(&mut self) -> Tickets {
        let [request, accept] = [(); 2].map(|()| self.random.u64(..));
        Tickets { request, accept }
    }

    /// The name that users see for a new session.
    pub(super) fn new_life(&mut self) -> Life {
        *self.last_life.insert(Life::after(self.last_life))
    }

    pub(super) fn new_session(&mut self) -> SessionId {
        SessionId(self.random.u32(1..))
    }

    /// The part of an offer that is the same on all links of `session`.
    pub(super) fn offer(&self, session: SessionId) -> Offer {
        Offer {
            flags: self.flags,
            endpoint: self.endpoint,
            session,
            ..Offer::default()
        }
    }

    /// Our side of a link of `kind` for the peer in `slot`. A request has the same fields.
    pub(crate) fn side(&self, slot: u32, kind: TransportKind, offer: Option<Offer>) -> Accept {
        let depth = self.receive_depths.iter().find(|entry| entry.0 == kind);
        let (flow_control, rx_size) = match depth {
            Some(entry) => (FlowControl::On, entry.1),
            // `Legacy` leaves the choice to the peer: libfabric then uses credits, and rxm with a
            // shared queue does not.
            None if kind.is_rdma() => (FlowControl::Legacy, SHARED_CREDITS),
            None => (FlowControl::Off, SHARED_RX_SIZE),
        };
        Accept {
            conn_id: ConnId {
                incarnation: self.incarnation,
                index: slot,
            },
            flow_control,
            rx_size,
            offer,
        }
    }
}
