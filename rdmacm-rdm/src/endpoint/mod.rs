//! The endpoint, and its table of peers.

mod operations;
mod progress;

use std::fmt;
use std::net::{SocketAddr, SocketAddrV4, ToSocketAddrs};
use std::ops::RangeBounds;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub use self::operations::Claim;
use crate::device::{Verbs, ipv4};
use crate::engine::Engine;
use crate::settings::Settings;
use crate::{
    Access, Buffer, Builder, Counter, Domain, Error, ErrorKind, Failure, Grant, Memory, Operation,
    Peer,
};

/// An IPv4 address and a port on an RDMA device, from which messages are sent and at which they
/// are received.
///
/// Operations are posted, and later [polled](Self::poll) or [waited](Self::wait) for. Each one
/// that a post accepts completes exactly once; a post that is refused hands its memory back at
/// once. Messages to one peer are matched in the order in which they were sent, and a peer is
/// connected to on first use.
pub struct Endpoint {
    engine: Engine<Verbs>,
    /// Tells this endpoint's claims from another's.
    serial: u64,
    process: u32,
    /// Polls since the clock was last read.
    busy_polls: u32,
    /// The time of the latest look at connections, unless the next poll has to look regardless.
    housekept: Option<Duration>,
    /// How long after that look the connection manager has a deadline.
    patience: Option<Duration>,
    next_probe: Duration,
    closed: bool,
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
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Self {
            engine: Engine::new(verbs, settings),
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            process: std::process::id(),
            busy_polls: 0,
            housekept: None,
            patience: None,
            next_probe: Duration::ZERO,
            closed: false,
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

    /// Where `peer` listens, unless the handle is stale. The handle of a peer that was never named
    /// goes stale once it has gone and its messages are received.
    pub fn peer_addr(&self, peer: Peer) -> Option<SocketAddr> {
        self.engine.addresses.address(peer)
    }

    /// Whether there is a connection to `peer`, as of the latest poll.
    pub fn is_connected(&self, peer: Peer) -> bool {
        self.engine.is_connected(peer)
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

    /// Counts every later `operation` in `counter`, silent ones and injects too.
    pub fn count(&mut self, operation: Operation, counter: &Counter) {
        self.engine
            .ledger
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
