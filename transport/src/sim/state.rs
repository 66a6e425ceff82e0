//! Hosts and the ends of their links.

use std::collections::{BinaryHeap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use hashbrown::{HashMap, HashSet};
use rxm_buffers::Memory;

use super::memory::Exposed;
use super::wire::{Flight, Frame};
use super::{Conditions, Host};
use crate::{Error, ErrorKind, Link, Transfer, TransportKind};

/// One end of a link, anywhere in the network.
#[derive(Clone, Copy, Debug)]
pub(super) struct Port {
    pub(super) node: usize,
    pub(super) link: Link,
}

impl Port {
    /// Whether a device, and not the host's program, serves this link.
    pub(super) fn is_device(self) -> bool {
        self.link.kind() == TransportKind::Verbs
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Dialled,
    Requested,
    Accepted,
    Established,
}

pub(super) struct End {
    link: Link,
    dialled: bool,
    pub(super) stage: Stage,
    /// Unknown to a connector until its request has arrived.
    pub(super) peer: Option<Port>,
    /// Frames that have not left.
    pub(super) staged: VecDeque<Frame>,
    /// A `Ready` is owed, and there is no room until then.
    pub(super) blocked: bool,
    /// Nothing but the news of the link's end arrives any more.
    pub(super) deaf: bool,
    /// Of the frames sent that use a receive: those not polled by the peer, and not yet there.
    pub(super) unpolled: usize,
    pub(super) travelling: usize,
    pub(super) last_arrival: Duration,
    /// Reads and writes that await their replies, oldest first.
    pub(super) transfers: VecDeque<Transfer>,
    pub(super) exposed: Vec<Exposed>,
}

pub(super) struct Node {
    pub(super) host: Host,
    pub(super) alive: bool,
    ends: Vec<Option<End>>,
    free: Vec<u32>,
    generation: u32,
    /// What has arrived and waits for a poll.
    pub(super) inbox: VecDeque<(Link, Frame)>,
    /// Memory that the next poll hands back.
    pub(super) finished: Vec<(u64, Result<(), Error>, Memory)>,
}

impl Node {
    pub(super) fn links(&self) -> impl Iterator<Item = Link> {
        self.ends.iter().flatten().map(|end| end.link)
    }

    pub(super) fn dialled_links(&self) -> usize {
        self.ends.iter().flatten().filter(|end| end.dialled).count()
    }

    pub(super) fn end(&mut self, link: Link) -> Option<&mut End> {
        self.ends
            .get_mut(link.index())?
            .as_mut()
            .filter(|end| end.link == link)
    }
}

pub(super) struct State {
    pub(super) now: Duration,
    pub(super) rng: Rng,
    pub(super) conditions: Conditions,
    pub(super) nodes: Vec<Node>,
    pub(super) flights: BinaryHeap<Flight>,
    /// Counts flights and exposures, to order the first and name the second.
    pub(super) serial: u64,
    pub(super) isolated: HashSet<SocketAddr>,
    listeners: HashMap<SocketAddr, usize>,
}

impl State {
    pub(super) fn new(seed: u64, conditions: Conditions) -> Self {
        Self {
            now: Duration::ZERO,
            rng: Rng::with_seed(seed),
            conditions,
            nodes: Vec::new(),
            flights: BinaryHeap::new(),
            serial: 0,
            isolated: HashSet::new(),
            listeners: HashMap::new(),
        }
    }

    pub(super) fn add_node(&mut self, host: Host) -> usize {
        let taken = self.listeners.insert(host.address, self.nodes.len());
        assert!(taken.is_none(), "{} is in use", host.address);
        self.nodes.push(Node {
            host,
            alive: true,
            ends: Vec::new(),
            free: Vec::new(),
            generation: 0,
            inbox: VecDeque::new(),
            finished: Vec::new(),
        });
        self.nodes.len() - 1
    }

    pub(super) fn node_at(&self, address: SocketAddr) -> Option<usize> {
        self.listeners.get(&address).copied()
    }

    pub(super) fn end(&mut self, port: Port) -> Option<&mut End> {
        self.nodes[port.node].end(port.link)
    }

    /// Fails as often as the conditions say.
    pub(super) fn allocate(&mut self) -> Result<(), Error> {
        if self.rng.u8(..) < self.conditions.failure_rate {
            return Err(ErrorKind::OutOfResources.into());
        }
        Ok(())
    }

    pub(super) fn open(&mut self, node: usize, kind: TransportKind, peer: Option<Port>) -> Port {
        let owner = &mut self.nodes[node];
        let index = owner.free.pop().unwrap_or_else(|| {
            owner.ends.push(None);
            owner.ends.len() as u32 - 1
        });
        owner.generation += 1;
        let link = Link::new(kind, index, owner.generation);
        owner.ends[index as usize] = Some(End {
            link,
            dialled: peer.is_none(),
            stage: if peer.is_some() {
                Stage::Requested
            } else {
                Stage::Dialled
            },
            peer,
            staged: VecDeque::new(),
            blocked: false,
            deaf: false,
            unpolled: 0,
            travelling: 0,
            last_arrival: Duration::ZERO,
            transfers: VecDeque::new(),
            exposed: Vec::new(),
        });
        Port { node, link }
    }

    /// Ends a link on one side, tells the other, and queues its memory for the next poll.
    pub(super) fn close(&mut self, port: Port) {
        self.send(port, Frame::Hangup(ErrorKind::Disconnected));
        let node = &mut self.nodes[port.node];
        let slot = node.ends.get_mut(port.link.index());
        let Some(end) = slot.and_then(|slot| slot.take_if(|end| end.link == port.link)) else {
            return;
        };
        node.free.push(port.link.index() as u32);
        let transfers = end.transfers.into_iter().map(|it| (it.token, it.memory));
        let exposed = end.exposed.into_iter().map(|it| (it.token, it.memory));
        let lost = |(token, memory)| (token, Err(ErrorKind::Disconnected.into()), memory);
        node.finished.extend(transfers.chain(exposed).map(lost));
    }

    /// Closes a link, and may lose what is still travelling, as a reset does.
    pub(super) fn abort(&mut self, port: Port) {
        if let Some(peer) = self.end(port).and_then(|end| end.peer)
            && self.rng.bool()
            && let Some(far) = self.end(peer)
        {
            far.deaf = true;
        }
        self.close(port);
    }

    pub(super) fn kill(&mut self, node: usize) {
        if std::mem::take(&mut self.nodes[node].alive) {
            self.listeners.remove(&self.nodes[node].host.address);
            self.for_each_link(node, Self::abort);
        }
    }

    pub(super) fn break_one_link(&mut self, address: SocketAddr) {
        let Some(node) = self.node_at(address) else {
            return;
        };
        let links: Vec<_> = self.nodes[node].links().collect();
        if let Some(link) = self.rng.choice(links) {
            self.silence(Port { node, link });
        }
    }

    pub(super) fn set_isolated(&mut self, address: SocketAddr, isolated: bool) {
        if !isolated {
            self.isolated.remove(&address);
        } else if self.isolated.insert(address)
            && let Some(node) = self.node_at(address)
        {
            self.for_each_link(node, Self::silence);
        }
    }

    fn for_each_link(&mut self, node: usize, act: fn(&mut Self, Port)) {
        for link in Vec::from_iter(self.nodes[node].links()) {
            act(self, Port { node, link });
        }
    }

    /// Makes both ends deaf, and lets each find out after its own while.
    pub(super) fn silence(&mut self, port: Port) {
        let peer = self.end(port).and_then(|end| end.peer);
        for port in std::iter::once(port).chain(peer) {
            let Some(end) = self.end(port) else { continue };
            end.deaf = true;
            let Conditions {
                max_delay,
                liveness,
                ..
            } = self.conditions;
            let longest = if self.rng.bool() { max_delay } else { liveness };
            let at = self.some_time_within(longest);
            self.launch(at, port, Frame::Silence);
        }
    }
}
