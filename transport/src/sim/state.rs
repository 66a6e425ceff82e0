//! Hosts and the ends of their links.

use std::collections::{BinaryHeap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use fastrand::Rng;
use hashbrown::{HashMap, HashSet};

use super::cables::Cables;
use super::memory::OpenWindow;
use super::routes::Routes;
use super::transfers::{Done, Transfers};
use super::wire::{Flight, Frame};
use super::{Conditions, Host, Path, Paths};
use crate::{Error, ErrorKind, Link, TransportKind};

/// One end of a link, anywhere in the network.
#[derive(Clone, Copy, Debug)]
pub(super) struct Port {
    pub(super) node: usize,
    pub(super) link: Link,
}

impl Port {
    /// Whether a device, and not the host's program, serves this link.
    pub(super) fn is_device(self) -> bool {
        self.link.kind().is_rdma()
    }

    /// Shared memory crosses no network, so it lasts as long as both processes.
    pub(super) fn can_break(self) -> bool {
        self.link.kind().can_break()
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
    /// Its own address and its peer's, from the same moment.
    pub(super) ips: Option<[IpAddr; 2]>,
    pub(super) fails_fast: bool,
    /// Frames that have not left.
    pub(super) staged: VecDeque<Frame>,
    /// A `Ready` is owed, and there is no room until then.
    pub(super) blocked: bool,
    /// Nothing that it sends leaves any more.
    pub(super) mute: bool,
    /// While it is paused: what a poll would have reported.
    pub(super) held: Option<Vec<Frame>>,
    /// How many frames are travelling towards it, and how many more can arrive. The news of the
    /// link's end always does.
    pub(super) incoming: usize,
    pub(super) audible: usize,
    /// Of the frames sent that use a receive: those not polled by the peer, and not yet there.
    pub(super) unpolled: usize,
    pub(super) travelling: usize,
    pub(super) last_arrival: Duration,
    pub(super) transfers: Transfers,
    pub(super) windows: Vec<OpenWindow>,
}

impl End {
    pub(super) fn cut_off(&mut self) {
        (self.mute, self.audible) = (true, 0);
    }

    /// Whether one more packet would leave at once.
    pub(super) fn is_clear(&self, window: usize) -> bool {
        self.staged.is_empty() && !self.blocked && self.unpolled < window
    }
}

pub(super) struct Node {
    pub(super) host: Host,
    pub(super) alive: bool,
    pub(super) listening: bool,
    pub(super) has_lost_devices: bool,
    /// Its latest poll has left packets that its handler has seen.
    pub(super) has_postponed: bool,
    ends: Vec<Option<End>>,
    free: Vec<u32>,
    generation: u32,
    /// What has arrived and waits for a poll.
    pub(super) inbox: VecDeque<(Link, Frame)>,
    /// Memory that the next poll hands back.
    pub(super) finished: Vec<Done>,
    /// The links of the writes among that which failed on this side.
    pub(super) failed_writes: Vec<Link>,
    pub(super) suspicious_ends: u64,
}

/// A link's place among the ends of its host, which all devices share.
fn place_of(link: Link) -> usize {
    match link.is_on_further_device() {
        true => link.split_further().1.index(),
        false => link.index(),
    }
}

impl Node {
    pub(super) fn links(&self) -> impl Iterator<Item = Link> {
        self.ends.iter().flatten().map(|end| end.link)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.inbox.is_empty() && self.finished.is_empty()
    }

    pub(super) fn dialled_links(&self) -> usize {
        self.ends.iter().flatten().filter(|end| end.dialled).count()
    }

    pub(super) fn end(&mut self, link: Link) -> Option<&mut End> {
        self.ends
            .get_mut(place_of(link))?
            .as_mut()
            .filter(|end| end.link == link)
    }
}

pub(super) struct State {
    pub(super) now: Duration,
    pub(super) rng: Rng,
    pub(super) traces: bool,
    pub(super) conditions: Conditions,
    pub(super) nodes: Vec<Node>,
    pub(super) flights: BinaryHeap<Flight>,
    /// Counts flights and rendezvous windows, to order the first and name the second.
    pub(super) serial: u64,
    pub(super) isolated: HashSet<SocketAddr>,
    pub(super) listeners: HashMap<SocketAddr, usize>,
    pub(super) routes: Routes,
    pub(super) cables: Cables,
    pub(super) paths: Paths,
}

impl State {
    pub(super) fn new(seed: u64, conditions: Conditions) -> Self {
        Self {
            now: Duration::ZERO,
            rng: Rng::with_seed(seed),
            traces: false,
            conditions,
            nodes: Vec::new(),
            flights: BinaryHeap::new(),
            serial: 0,
            isolated: HashSet::new(),
            listeners: HashMap::new(),
            routes: Routes::default(),
            cables: Cables::default(),
            paths: Paths::default(),
        }
    }

    pub(super) fn add_node(&mut self, host: Host) -> usize {
        let earlier = self.listeners.insert(host.address, self.nodes.len());
        let taken = earlier.is_some_and(|node| self.nodes[node].listening);
        assert!(!taken, "{} is in use", host.address);
        self.routes.add(&host);
        self.nodes.push(Node {
            host,
            alive: true,
            listening: true,
            has_lost_devices: false,
            has_postponed: false,
            ends: Vec::new(),
            free: Vec::new(),
            generation: 0,
            inbox: VecDeque::new(),
            finished: Vec::new(),
            failed_writes: Vec::new(),
            suspicious_ends: 0,
        });
        self.nodes.len() - 1
    }

    /// Resets the connections whose requests have not been reported, and refuses later ones.
    pub(super) fn stop_listening(&mut self, node: usize) {
        self.paths.take(Path::StoppedListening);
        self.nodes[node].listening = false;
        let inbox = self.nodes[node].inbox.iter();
        let requests = inbox.filter(|(_, frame)| matches!(frame, Frame::Request { .. }));
        for link in Vec::from_iter(requests.map(|&(link, _)| link)) {
            self.close(Port { node, link });
        }
    }

    pub(super) fn node_at(&self, address: SocketAddr) -> Option<usize> {
        self.listeners.get(&address).copied()
    }

    /// The latest process at `address`, also if it has ended.
    pub(super) fn last_node_at(&self, address: SocketAddr) -> Option<&Node> {
        self.nodes.iter().rfind(|it| it.host.address == address)
    }

    pub(super) fn end(&mut self, port: Port) -> Option<&mut End> {
        self.nodes[port.node].end(port.link)
    }

    /// The end of a link that its owner is about to use, unless that has ended.
    pub(super) fn established(&mut self, port: Port) -> Option<&mut End> {
        let end = self.end(port)?;
        assert_eq!(end.stage, Stage::Established, "{port:?} is used too early");
        Some(end)
    }

    /// Fails as often as the conditions say.
    pub(super) fn allocate(&mut self) -> Result<(), Error> {
        if self.rng.u8(..) < self.conditions.failure_rate {
            return Err(ErrorKind::OutOfResources.into());
        }
        Ok(())
    }

    /// Opens an end at the host's address `own`.
    pub(super) fn open(
        &mut self,
        node: usize,
        kind: TransportKind,
        own: IpAddr,
        peer: Option<Port>,
    ) -> Port {
        let owner = &mut self.nodes[node];
        let index = owner.free.pop().unwrap_or_else(|| {
            owner.ends.push(None);
            owner.ends.len() as u32 - 1
        });
        owner.generation += 1;
        let mut link = Link::new(kind, index, owner.generation);
        if kind.is_rdma() && owner.host.device_at(own) > 0 {
            self.paths.take(Path::FurtherDevice);
            link = link.on_further(0);
        }
        owner.ends[index as usize] = Some(End {
            link,
            dialled: peer.is_none(),
            stage: if peer.is_some() {
                Stage::Requested
            } else {
                Stage::Dialled
            },
            peer,
            ips: None,
            fails_fast: false,
            staged: VecDeque::new(),
            blocked: false,
            mute: false,
            held: None,
            incoming: 0,
            audible: usize::MAX,
            unpolled: 0,
            travelling: 0,
            last_arrival: Duration::ZERO,
            transfers: Transfers::default(),
            windows: Vec::new(),
        });
        Port { node, link }
    }

    /// Ends a link on one side, tells the other, and queues its memory for the next poll.
    pub(super) fn close(&mut self, port: Port) {
        self.close_with(port, Frame::Hangup(ErrorKind::Disconnected));
    }

    pub(super) fn close_with(&mut self, port: Port, news: Frame) {
        self.send(port, news);
        let node = &mut self.nodes[port.node];
        let entry = node.ends.get_mut(place_of(port.link));
        let Some(end) = entry.and_then(|entry| entry.take_if(|end| end.link == port.link)) else {
            return;
        };
        node.free.push(place_of(port.link) as u32);
        self.hand_back(port, end);
    }
}
