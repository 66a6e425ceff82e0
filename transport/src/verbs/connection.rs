//! The table of links.

use std::net::IpAddr;

use hashbrown::HashMap;
use rxm_verbs::cm::Parameters;
use slab::Slab;

use super::direct::Lease;
use super::receive::Receives;
use super::send_queue::{Packet, SendQueue};
use crate::{Error, Link, TransportKind};

/// No queue pair has this number.
const NO_QUEUE_PAIR: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// We dialled, and look for the path.
    Resolving,
    /// Our request has left.
    Dialling,
    /// The peer's request waits for our owner.
    Requested,
    /// We said yes, and the peer has yet to confirm.
    Accepted,
    Open,
    /// It was open and has failed. Packets that came before are still delivered.
    Broken,
    /// It has ended, and only waits for its resources to be released.
    Ended,
    Vacant,
}

impl State {
    /// Whether the next step is up to the connection manager.
    fn is_half_open(self) -> bool {
        matches!(self, Self::Resolving | Self::Dialling | Self::Accepted)
    }

    pub(super) fn is_live(self) -> bool {
        !matches!(self, Self::Broken | Self::Ended | Self::Vacant)
    }
}

pub(super) struct Connection {
    pub(super) link: Link,
    state: State,
    /// Whether it is owed an `Event::Ready`, and has no room until then.
    pub(super) waiting: bool,
    /// Whether its owner replaces it if it breaks.
    pub(super) is_replaceable: bool,
    pub(super) was_open: bool,
    /// Every open link has one.
    pub(super) sq: usize,
    pub(super) lease: Lease,
    /// The packet being written, which is in no queue yet.
    pub(super) open: Option<Packet>,
    /// Its own receive buffers, when there is no shared queue.
    pub(super) receives: Option<Box<Receives>>,
    pub(super) windows: Vec<usize>,
    pub(super) handshake: Option<Box<Handshake>>,
    /// What to report when its resources have been released.
    pub(super) failure: Option<Error>,
}

/// What must be remembered between the steps of a handshake.
pub(super) struct Handshake {
    pub(super) remote: IpAddr,
    /// The request's private data as it travels, whichever side sent it.
    pub(super) data: Vec<u8>,
    /// What the peer's request stated.
    pub(super) peer: Parameters,
}

/// The value of [`Connection::sq`] before there is one.
pub(super) const NO_SQ: usize = usize::MAX;

impl Connection {
    fn new(link: Link, state: State, handshake: Option<Box<Handshake>>) -> Self {
        Self {
            link,
            state,
            waiting: false,
            is_replaceable: false,
            was_open: false,
            sq: NO_SQ,
            lease: Lease::default(),
            open: None,
            receives: None,
            windows: Vec::new(),
            handshake,
            failure: None,
        }
    }

    pub(super) fn state(&self) -> State {
        self.state
    }
}

pub(super) struct Connections {
    table: Vec<Connection>,
    free: Vec<usize>,
    by_queue_pair: HashMap<u32, Link>,
    /// The open link that received last. Most packets come from the same peer as the one before.
    recent: (u32, Link),
    half_open: usize,
}

impl Default for Connections {
    fn default() -> Self {
        Self {
            table: Vec::new(),
            free: Vec::new(),
            by_queue_pair: HashMap::new(),
            recent: (NO_QUEUE_PAIR, Link::new(TransportKind::Verbs, 0, 0)),
            half_open: 0,
        }
    }
}

impl Connections {
    /// The name that the next [`insert`](Self::insert) gives.
    pub(super) fn vacant(&self) -> Link {
        let unused = Link::new(TransportKind::Verbs, self.table.len() as u32, 0);
        self.free
            .last()
            .map_or(unused, |&index| self.table[index].link)
    }

    pub(super) fn insert(&mut self, state: State, handshake: Handshake) -> Link {
        let link = self.vacant();
        let connection = Connection::new(link, state, Some(Box::new(handshake)));
        match self.free.pop() {
            Some(index) => self.table[index] = connection,
            None => self.table.push(connection),
        }
        self.half_open += usize::from(state.is_half_open());
        link
    }

    pub(super) fn is_replaceable(&self, link: Link) -> bool {
        let connection = self.table.get(link.index());
        connection.is_some_and(|it| it.link == link && it.is_replaceable)
    }

    /// Takes out a link that has ended.
    pub(super) fn remove(&mut self, link: Link) -> Connection {
        let next = Link::new(
            TransportKind::Verbs,
            link.index() as u32,
            link.generation().wrapping_add(1),
        );
        self.free.push(link.index());
        self.recent.0 = NO_QUEUE_PAIR;
        std::mem::replace(
            &mut self.table[link.index()],
            Connection::new(next, State::Vacant, None),
        )
    }

    #[inline]
    pub(super) fn get(&mut self, link: Link) -> Option<&mut Connection> {
        self.table
            .get_mut(link.index())
            .filter(|connection| connection.link == link)
    }

    #[inline]
    pub(super) fn in_state(&mut self, link: Link, state: State) -> Option<&mut Connection> {
        match self.table.get_mut(link.index()) {
            Some(found) if found.link == link && found.state == state => Some(found),
            _ => None,
        }
    }

    /// An open link that is about to queue or post something, with its lease ended.
    #[inline]
    pub(super) fn for_sending(
        &mut self,
        link: Link,
        send_queues: &mut Slab<SendQueue>,
    ) -> Option<&mut Connection> {
        let connection = self.in_state(link, State::Open)?;
        if connection.lease.left > 0 {
            send_queues[connection.sq].end_lease(std::mem::take(&mut connection.lease.left));
        }
        Some(connection)
    }

    pub(super) fn state(&mut self, link: Link) -> State {
        self.get(link)
            .map_or(State::Vacant, |connection| connection.state)
    }

    pub(super) fn set_state(&mut self, link: Link, state: State) {
        let connection = &mut self.table[link.index()];
        let before = std::mem::replace(&mut connection.state, state);
        connection.lease.left = 0;
        connection.was_open |= state == State::Open;
        self.half_open =
            self.half_open + usize::from(state.is_half_open()) - usize::from(before.is_half_open());
        self.recent.0 = NO_QUEUE_PAIR;
    }

    pub(super) fn has_half_open(&self) -> bool {
        self.half_open > 0
    }

    /// The links for which `wanted` holds.
    pub(super) fn links(&self, wanted: impl Fn(&Connection) -> bool) -> Vec<Link> {
        self.table
            .iter()
            .filter(|connection| wanted(connection))
            .map(|connection| connection.link)
            .collect()
    }

    pub(super) fn add_queue_pair(&mut self, number: u32, link: Link) {
        self.by_queue_pair.insert(number, link);
    }

    pub(super) fn remove_queue_pair(&mut self, number: u32) {
        self.by_queue_pair.remove(&number);
    }

    pub(super) fn by_queue_pair(&self, number: u32) -> Option<Link> {
        self.by_queue_pair.get(&number).copied()
    }

    /// The open link that receives through this queue pair.
    #[inline(always)]
    pub(super) fn open_receiver(&mut self, number: u32) -> Option<Link> {
        (self.recent.0 == number || self.make_recent(number).is_some()).then_some(self.recent.1)
    }

    #[inline(never)]
    fn make_recent(&mut self, number: u32) -> Option<()> {
        let link = self.by_queue_pair(number)?;
        self.recent = (number, self.in_state(link, State::Open)?.link);
        Some(())
    }
}
