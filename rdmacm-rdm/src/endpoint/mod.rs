//! The endpoint, and its table of peers.

mod close;
mod operations;
mod progress;
mod wait;

use std::fmt;
use std::net::{SocketAddr, SocketAddrV4, ToSocketAddrs};
use std::ops::RangeBounds;
use std::time::{Duration, Instant};

use rxm_base::wait::Waiter;

use crate::device::{Verbs, ipv4};
use crate::engine::Engine;
use crate::settings::Settings;
use crate::{
    Access, Buffer, Builder, Counter, Domain, Error, ErrorKind, Failure, Grant, Memory, Operation,
    Peer, Statistics, TransportKind,
};

/// An IPv4 address and a port on an RDMA device, from which messages are sent and at which they
/// are received.
///
/// Operations are posted, and later [polled](Self::poll) or [waited](Self::wait) for. Each one
/// that a post accepts completes exactly once; a post that is refused hands its memory back at
/// once. Messages to one peer are matched in the order in which they were sent, and a peer is
/// connected to on first use.
///
/// An endpoint belongs to the process that bound it. A forked child may only drop its copy.
pub struct Endpoint {
    engine: Engine<Verbs>,
    waiter: Waiter,
    process: u32,
    /// Polls since the clock was last read.
    busy_polls: u32,
    /// The time of the latest look at connections, unless the next poll has to look regardless.
    housekept: Option<Duration>,
    /// How long after that look the connection manager has a deadline.
    patience: Option<Duration>,
    next_keepalive: Duration,
    /// The first sleep for a full ring since anything happened.
    idle_since: Option<Instant>,
}

impl Endpoint {
    /// Listens at `address` with the default settings; see [`Builder::bind`].
    pub fn bind(address: impl ToSocketAddrs) -> Result<Self, Error> {
        Self::builder().bind(address)
    }

    /// Begins an endpoint with other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn new(verbs: Verbs, settings: Settings) -> Self {
        Self {
            engine: Engine::new(verbs, settings),
            waiter: Waiter::default(),
            process: std::process::id(),
            busy_polls: 0,
            housekept: None,
            patience: None,
            next_keepalive: Duration::ZERO,
            idle_since: None,
        }
    }

    /// The address at which it listens, and by which peers know it.
    pub fn local_addr(&self) -> SocketAddr {
        self.engine.fabric.address.into()
    }

    /// The domain that holds its registrations and grants.
    pub fn domain(&self) -> &Domain {
        &self.engine.fabric.domain
    }

    /// Allocates `len` zeroed bytes.
    pub fn buffer(&self, len: usize) -> Result<Buffer, Error> {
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
        self.domain().grant(memory, part, access)
    }

    /// Names the peer that listens at `address`, without connecting to it. The same address gives
    /// the same handle, also if that peer connected first. `0.0.0.0` stands for our own IP address.
    pub fn peer(&mut self, address: SocketAddr) -> Result<Peer, Error> {
        if address.port() == 0 {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format_args!("{address} names no peer: its port is 0"),
            ));
        }
        self.engine.insert(self.concrete(address)?)
    }

    fn concrete(&self, address: SocketAddr) -> Result<SocketAddrV4, Error> {
        let mut address = ipv4(address)?;
        if address.ip().is_unspecified() {
            address.set_ip(*self.engine.fabric.address.ip());
        }
        Ok(address)
    }

    /// [Disconnects](Self::disconnect) a peer, which frees its rings, and makes the handle stale.
    /// The messages that have arrived from it stay, and the address can be named again.
    pub fn remove_peer(&mut self, peer: Peer) -> Result<(), Error> {
        self.disconnect(peer)?;
        self.engine.addresses.remove(peer);
        Ok(())
    }

    /// The handle for `address`, if that peer was named or has connected.
    pub fn lookup(&self, address: SocketAddr) -> Option<Peer> {
        self.engine
            .addresses
            .lookup(self.concrete(address).ok()?.into())
    }

    /// Whether `peer` was named with [`peer`](Self::peer). The handle of one that only connected
    /// to us goes stale once it has gone and its messages are received.
    pub fn is_inserted(&self, peer: Peer) -> bool {
        let addresses = &self.engine.addresses;
        addresses.contains(peer) && addresses.is_inserted(peer.slot())
    }

    /// Where `peer` listens, unless the handle is stale.
    pub fn peer_addr(&self, peer: Peer) -> Option<SocketAddr> {
        self.engine.addresses.address(peer)
    }

    /// What carries the connection to `peer`, while there is one. It is always verbs.
    pub fn transport_to(&self, peer: Peer) -> Option<TransportKind> {
        self.engine
            .is_connected(peer)
            .then_some(TransportKind::Verbs)
    }

    /// Starts to connect now, and not on first use.
    pub fn connect(&mut self, peer: Peer) -> Result<(), Error> {
        self.engine.connect(peer)
    }

    /// Ends the connection to `peer` at once. Everything pending on it completes with `Cancelled`.
    /// This is how to give up on a send, a read or a write. A later operation connects again.
    pub fn disconnect(&mut self, peer: Peer) -> Result<(), Error> {
        self.engine.disconnect(peer)
    }

    /// The figures for all peers together, past ones included. It walks the peers.
    pub fn statistics(&self) -> Statistics {
        self.engine.statistics()
    }

    /// The figures for one peer, unless the handle is stale. Its credits are the slots that are
    /// left in the ring's lap. It walks the connections.
    pub fn peer_statistics(&self, peer: Peer) -> Option<Statistics> {
        self.engine.peer_statistics(peer)
    }

    /// Counts every later `operation` in `counter`, silent ones and injects too.
    pub fn count(&mut self, operation: Operation, counter: &Counter) {
        self.engine
            .matching
            .completions
            .count(operation, counter.clone());
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("address", &self.local_addr())
            .field("peers", &self.engine.addresses.len())
            .finish()
    }
}
