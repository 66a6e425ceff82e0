//! The endpoint, and its table of peers.

use std::collections::VecDeque;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeBounds;
use std::time::Duration;

use rxm_cmap::{ConnectionMap, canonical};
use rxm_queues::Unexpected;
use rxm_transport::os::Waiter;
use rxm_transport::{Link, System, Transport};

use crate::builder::Settings;
use crate::close::Closing;
use crate::connection::{Connection, Connections, LinkSlots};
use crate::events::Events;
use crate::handshake::{Identity, Request};
use crate::ledger::{Ledger, check_peer};
use crate::unexpected::Stored;
use crate::{
    Access, Buffer, Builder, Counter, Domain, Error, ErrorKind, Failure, Grant, Memory, Operation,
    Peer, PeerEvent, TransportKind,
};

/// An IP address and a port from which messages are sent and at which they are received.
///
/// Operations are posted, and later [polled](Self::poll) or [waited](Self::wait) for. Each one
/// that a post accepts completes exactly once; a post that is refused hands its memory back at
/// once. Messages to one peer are matched in the order in which they were sent.
///
/// Nothing happens between calls, so an endpoint that has work must keep polling.
///
/// An endpoint belongs to the process that bound it. A forked child inherits none of its
/// connections, and may drop its copy and bind an endpoint of its own.
pub struct Endpoint<T: Transport = System> {
    pub(crate) transport: T,
    pub(crate) core: Core,
    pub(crate) waiter: Waiter,
}

/// All state but the transport, so that it can take the transport's events while that is
/// borrowed. What it wants from the transport waits in queues until the poll has returned.
pub(crate) struct Core {
    pub(crate) settings: Settings,
    pub(crate) identity: Identity,
    pub(crate) domain: Domain,
    pub(crate) map: ConnectionMap<Link, Error>,
    pub(crate) connections: Connections,
    pub(crate) links: LinkSlots,
    pub(crate) requests: VecDeque<Request>,
    pub(crate) unexpected: Unexpected<Stored>,
    pub(crate) ledger: Ledger,
    pub(crate) events: Events,
    /// The connection map may have actions, or there are requests.
    pub(crate) map_changed: bool,
    /// The transport has reported something since the latest housekeeping.
    pub(crate) heard: bool,
    /// Counts polls.
    pub(crate) epoch: u64,
    /// The time of the latest housekeeping, unless the next poll has to do it regardless.
    pub(crate) housekept: Option<Duration>,
    /// How many more polls may make do with a glance at the transport.
    pub(crate) glances: u32,
    pub(crate) now: Duration,
    pub(crate) closing: Option<Closing>,
}

impl Core {
    pub(crate) fn connection(&self, peer: Peer) -> Option<&Connection> {
        self.map
            .addresses()
            .contains(peer)
            .then(|| &self.connections[peer.slot()])
    }

    #[inline]
    pub(crate) fn check_peer(&self, peer: Peer) -> Result<u32, ErrorKind> {
        check_peer(self.map.addresses(), peer)
    }

    /// The slot of `peer`, if it can take another operation.
    #[inline]
    pub(crate) fn admit(&self, peer: Peer) -> Result<u32, ErrorKind> {
        let slot = self.check_peer(peer)?;
        let used = self.connections[slot].pending() + self.ledger.completions.len();
        self.ledger.check_room(used)?;
        Ok(slot)
    }
}

impl Endpoint {
    /// Listens at `address` with the default settings. Port 0 picks a free one.
    pub fn bind(address: impl std::net::ToSocketAddrs) -> Result<Self, Error> {
        Self::builder().bind(address)
    }

    /// Begins an endpoint with other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl<T: Transport> Endpoint<T> {
    pub(crate) fn new(
        transport: T,
        settings: Settings,
        connections: rxm_cmap::Config,
        incarnation: u32,
    ) -> Self {
        let core = Core {
            identity: Identity::new(&transport, incarnation),
            domain: transport.domain().clone(),
            map: ConnectionMap::new(connections),
            connections: Connections::new(incarnation.into()),
            links: LinkSlots::default(),
            requests: VecDeque::new(),
            unexpected: Unexpected::new(),
            ledger: Ledger::new(settings.queue_depth, settings.unexpected_limit),
            events: Events::new(settings.peer_events),
            map_changed: false,
            heard: false,
            epoch: 1,
            housekept: None,
            glances: 0,
            now: transport.now(),
            closing: None,
            settings,
        };
        Self {
            transport,
            core,
            waiter: Waiter::default(),
        }
    }

    /// The address at which it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.transport.local_addr()
    }

    /// The transports on which it listens, best first.
    pub fn transports(&self) -> &[TransportKind] {
        self.transport.kinds()
    }

    /// The domain that holds its registrations and grants.
    pub fn domain(&self) -> &Domain {
        &self.core.domain
    }

    /// Allocates `len` zeroed bytes, of the kind that this endpoint moves fastest. Any other
    /// [`Buffer`] works too. A large one may be [shareable](Buffer::shareable), so a forked child
    /// must not write to it.
    pub fn buffer(&self, len: usize) -> Result<Buffer, Error> {
        let shares = self.transports().contains(&TransportKind::Shm);
        if shares
            && len > self.core.settings.segment_limit
            && let Ok(buffer) = Buffer::shareable(len)
        {
            return Ok(buffer);
        }
        Buffer::new(len)
            .map_err(|cause| Error::system(format_args!("allocating {len} bytes"), cause))
    }

    /// Lets any peer that has the key reach `part` of a buffer; see [`Domain::grant`].
    pub fn grant(
        &self,
        memory: impl Into<Memory>,
        part: impl RangeBounds<usize>,
        access: Access,
    ) -> Result<Grant, Failure> {
        self.core.domain.grant(memory, part, access)
    }

    /// Names the peer that listens at `address`, without connecting to it. The same address
    /// gives the same handle, also if that peer connected first.
    pub fn peer(&mut self, address: SocketAddr) -> Result<Peer, Error> {
        let address = concrete(address);
        if address.port() == 0 {
            let text = format_args!("{address} names no peer: its port is 0");
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        let peer = self.core.map.addresses_mut().insert(address);
        let peer = peer.map_err(|full| Error::new(ErrorKind::OutOfResources, full))?;
        self.core.connections.assign(peer.slot(), address);
        Ok(peer)
    }

    /// Makes a handle stale, and cancels the receives directed at it. The connection stays, and
    /// so do its other operations and its unexpected messages; the address can be named again.
    pub fn remove_peer(&mut self, peer: Peer) -> Result<(), Error> {
        let slot = self.core.check_peer(peer)?;
        let error = Error::new(ErrorKind::Cancelled, "the receive's source was removed");
        self.core.ledger.fail_receives_from(slot, &error);
        self.core.map.addresses_mut().remove(peer);
        Ok(())
    }

    /// The handle for `address`, if that peer was named or has connected.
    pub fn lookup(&self, address: SocketAddr) -> Option<Peer> {
        self.core.map.addresses().lookup(concrete(address))
    }

    /// Where `peer` listens, unless the handle is stale.
    pub fn peer_addr(&self, peer: Peer) -> Option<SocketAddr> {
        self.core.map.addresses().address(peer)
    }

    /// Whether `peer` was named with [`peer`](Self::peer). The handle of one that only connected
    /// to us goes stale once it has gone and its messages are received.
    pub fn is_inserted(&self, peer: Peer) -> bool {
        let addresses = self.core.map.addresses();
        addresses.contains(peer) && addresses.is_inserted(peer.slot())
    }

    /// What carries the connection to `peer`, while there is one.
    pub fn transport_to(&self, peer: Peer) -> Option<TransportKind> {
        Some(self.core.connection(peer)?.link?.kind())
    }

    /// Starts to connect now, and not on first use. A [`PeerEvent`] tells how it went.
    pub fn connect(&mut self, peer: Peer) -> Result<(), Error> {
        let slot = self.core.check_peer(peer)?;
        self.core.ledger.check_room(0)?;
        self.dial(slot);
        Ok(())
    }

    /// Ends the connection to `peer` at once. Everything pending on it fails with `Cancelled`, and
    /// has completed by the end of the next poll. This is how to give up on a send, a read or a
    /// write. A later operation connects again.
    pub fn disconnect(&mut self, peer: Peer) -> Result<(), Error> {
        let slot = self.core.check_peer(peer)?;
        let error = Error::new(ErrorKind::Cancelled, "this side ended the connection");
        self.core.break_connection(slot, error);
        self.obey_map();
        Ok(())
    }

    /// Counts every later `operation` in `counter`, silent ones too.
    pub fn count(&mut self, operation: Operation, counter: &Counter) {
        self.core
            .ledger
            .completions
            .count(operation, counter.clone());
    }

    /// The oldest unread event, if [events are kept](Builder::peer_events).
    pub fn next_event(&mut self) -> Option<PeerEvent> {
        self.core.events.pop()
    }
}

impl<T: Transport> fmt::Debug for Endpoint<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("address", &self.local_addr())
            .field("transports", &self.transports())
            .field("peers", &self.core.map.addresses().len())
            .finish()
    }
}

/// As for a socket, a wildcard destination means this host.
fn concrete(address: SocketAddr) -> SocketAddr {
    let mut address = canonical(address);
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}
