//! A seeded network on a virtual clock, whose hosts meet the [`Transport`](crate::Transport)
//! contract.
//!
//! Equal seeds and calls give equal runs. Links behave like their kind: on `Verbs` the target's
//! device serves reads and writes, and an accept is established only once the connector has
//! polled; on the others the target serves them when it polls. No fault of the network touches a
//! link of the `Shm` kind. The seed decides whether a short cut is taken, and [`Paths`] counts what
//! was. A call that breaks the contract panics, and so does a packet for which a peer with per-link
//! queues has no receive posted.
//!
//! ```
//! use rxm_transport::sim::{Conditions, Host, Network};
//! use rxm_transport::{Idle, Transport, TransportKind};
//!
//! let network = Network::new(7, Conditions::default());
//! let mut client = network.listen(Host::new("192.0.2.1:1".parse()?));
//! let mut server = network.listen(Host::new("192.0.2.2:1".parse()?));
//! client.connect(TransportKind::Tcp, server.local_addr(), b"hello")?;
//! assert_eq!(server.arm(), Idle::Until(None));
//! network.advance_to(network.next_arrival().unwrap());
//! assert_eq!(server.arm(), Idle::Busy);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cables;
mod faults;
mod memory;
mod paths;
mod poll;
mod routes;
mod state;
#[cfg(test)]
mod tests;
mod trace;
mod transfers;
mod transport;
mod wire;

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use crate::{Domain, TransportKind};
pub use paths::{Path, Paths};
use state::State;
pub use transport::SimTransport;

/// How the network treats its traffic.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Conditions {
    /// The longest time that a frame travels. Each takes a random share of it, in order per link.
    pub max_delay: Duration,
    /// The longest time until a host notices that a link has gone silent.
    pub liveness: Duration,
    /// How many in 256 connects, accepts, rendezvous windows, reads and writes fail for lack of resources.
    pub failure_rate: u8,
    /// How many in 256 rendezvous windows fail besides, as under a low locked-memory limit.
    pub unpinnable_rate: u8,
    /// How many in 256 attempts to take memory back from a device fail, so that it is leaked.
    pub leak_rate: u8,
}

impl Default for Conditions {
    fn default() -> Self {
        Self {
            max_delay: Duration::from_micros(100),
            liveness: Duration::from_secs(1),
            failure_rate: 0,
            unpinnable_rate: 0,
            leak_rate: 0,
        }
    }
}

/// A router that translates addresses. Only the hosts behind it can dial each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Nat {
    /// From where their connections seem to come. A host outside may have this address too.
    pub public: IpAddr,
    /// Whether it drops the dials that it does not pass on, in place of refusing them.
    pub silent: bool,
}

impl Nat {
    /// A router that refuses dials from outside.
    pub fn new(public: IpAddr) -> Self {
        let silent = false;
        Self { public, silent }
    }
}

/// The settings of one simulated transport.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Host {
    /// Where it listens, and its name in calls to the [`Network`]. This is no wildcard.
    pub address: SocketAddr,
    /// A second address of the host. With one, the transport is bound to the wildcard.
    pub alias: Option<IpAddr>,
    /// Whether that address is on an RDMA device of its own, which needs other keys.
    pub has_second_device: bool,
    /// Whether its `Verbs` links are on iWARP. Hosts that share such links must agree.
    pub is_iwarp: bool,
    /// The steps in which its coarse clock advances.
    pub clock_step: Duration,
    /// The router that it is behind, if its address is private.
    pub nat: Option<Nat>,
    /// The kinds of link that it opens and accepts, best first.
    pub kinds: Vec<TransportKind>,
    /// The receives posted for each `Verbs` link, if links have queues of their own.
    pub receive_depth: Option<u32>,
    /// How many packets a link queues before it has no room.
    pub send_queue: usize,
    /// How many of a link's packets may have left and not been polled by the peer.
    pub window: usize,
    /// The most arrivals that one poll reports.
    pub poll_batch: usize,
    /// The longest packet.
    pub max_packet: usize,
    /// The domain whose grants peers can reach.
    pub domain: Domain,
}

impl Host {
    /// A roomy host with TCP-like links only.
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            alias: None,
            has_second_device: false,
            is_iwarp: false,
            clock_step: Duration::from_nanos(1),
            nat: None,
            kinds: vec![TransportKind::Tcp],
            receive_depth: None,
            send_queue: 64,
            window: 256,
            poll_batch: 64,
            max_packet: crate::Config::new(address).max_packet,
            domain: Domain::new(),
        }
    }
}

/// The clock, the wires and the faults. Clones are the same network.
#[derive(Clone)]
pub struct Network(Rc<RefCell<State>>);

impl std::fmt::Debug for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Network").finish_non_exhaustive()
    }
}

impl Network {
    /// An empty network at time zero.
    pub fn new(seed: u64, conditions: Conditions) -> Self {
        Self(Rc::new(RefCell::new(State::new(seed, conditions))))
    }

    /// Starts a transport. Dropping it is like the death of its process.
    ///
    /// # Panics
    /// If a live transport has the address.
    pub fn listen(&self, host: Host) -> SimTransport {
        let node = self.0.borrow_mut().add_node(host.clone());
        SimTransport::new(self.clone(), node, host)
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        self.0.borrow().now
    }

    /// When the next frame arrives, if any is under way.
    pub fn next_arrival(&self) -> Option<Duration> {
        self.0.borrow().next_arrival()
    }

    /// Moves the clock forward to `time`, handing hosts the frames that arrive until then.
    pub fn advance_to(&self, time: Duration) {
        self.0.borrow_mut().advance_to(time);
    }

    /// Changes the conditions from now on.
    pub fn set_conditions(&self, conditions: Conditions) {
        self.0.borrow_mut().conditions = conditions;
    }

    /// Prints from now on, to standard error, all that a poll finds.
    pub fn trace(&self) {
        self.0.borrow_mut().traces = true;
    }

    /// Silences one random link of `address`, if it has any. Each side finds out in its own time.
    pub fn break_link(&self, address: SocketAddr) {
        self.0.borrow_mut().harm_one_link(address, State::silence);
    }

    /// Resets one random link of `address`, in any state, and says whether it had any. Each side
    /// gets a random start of what was travelling towards it, and is told at once.
    pub fn reset_link(&self, address: SocketAddr) -> bool {
        self.0.borrow_mut().harm_one_link(address, State::reset)
    }

    /// Cuts the host at `address` off, which silences its links, or joins it to the network again.
    pub fn set_isolated(&self, address: SocketAddr, isolated: bool) {
        self.0.borrow_mut().set_isolated(address, isolated);
    }

    /// Pulls the cable of the interface that has `ip`, or puts it back. Dials are lost meanwhile, and
    /// all else arrives late. A device, or a link that fails fast, gives up after 0.6 s.
    pub fn set_pulled(&self, ip: IpAddr, pulled: bool) {
        self.0.borrow_mut().set_pulled(ip, pulled);
    }

    /// Ends the process at `address`: peers are told, the address is free, and nothing that its
    /// transport does has any effect. Isolate it first, and they are not told.
    pub fn kill(&self, address: SocketAddr) {
        let mut state = self.0.borrow_mut();
        if let Some(node) = state.node_at(address) {
            state.kill(node);
        }
    }

    /// Removes the RDMA devices of the process at `address`. Its peers just hear no more of them.
    pub fn remove_devices(&self, address: SocketAddr) {
        self.0.borrow_mut().remove_devices(address);
    }

    /// A connector at `remote` fails to prove the key to the process at `address`.
    pub fn fail_proof(&self, address: SocketAddr, remote: SocketAddr) {
        self.0.borrow_mut().fail_proof(address, remote);
    }

    /// What its hosts have taken so far.
    pub fn paths(&self) -> Paths {
        self.0.borrow().paths
    }

    /// How many iWARP links of the process at `address` were ended by a peer with transfers under way.
    pub fn suspicious_ends(&self, address: SocketAddr) -> u64 {
        let state = self.0.borrow();
        let node = state.last_node_at(address);
        node.map_or(0, |node| node.suspicious_ends)
    }

    /// How many links, in any state, the transport at `address` holds.
    pub fn links(&self, address: SocketAddr) -> usize {
        let state = self.0.borrow();
        state
            .node_at(address)
            .map_or(0, |node| state.nodes[node].links().count())
    }

    /// How many of those lead to the transport at `other`, and are held there too.
    pub fn links_between(&self, address: SocketAddr, other: SocketAddr) -> usize {
        let mut state = self.0.borrow_mut();
        let (Some(node), Some(other)) = (state.node_at(address), state.node_at(other)) else {
            return 0;
        };
        let links = Vec::from_iter(state.nodes[node].links());
        let peers = links.into_iter().filter_map(|link| {
            let peer = state.nodes[node].end(link)?.peer?;
            state.end(peer).map(|_| peer.node)
        });
        peers.filter(|&peer| peer == other).count()
    }

    /// How many of its links it has dialled itself.
    pub fn dialled_links(&self, address: SocketAddr) -> usize {
        let state = self.0.borrow();
        state
            .node_at(address)
            .map_or(0, |node| state.nodes[node].dialled_links())
    }
}
