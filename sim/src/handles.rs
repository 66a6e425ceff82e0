//! How a process addresses its peers, and whom its handles and events must stand for.

use std::collections::HashMap;
use std::net::SocketAddr;

use rxm::{Error, Life, Peer, PeerEvent};

use crate::node::MAX_NODES;
use crate::world::World;

/// One way to address a node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub(crate) to: usize,
    pub(crate) handle: Peer,
    /// The handle came from a completion, so it may have gone stale.
    pub(crate) learned: bool,
    pub(crate) only_to: Option<Life>,
    /// The only life of the node that it may lead to.
    pub(crate) bound: Option<u32>,
}

/// The latest message from a node, and the life that sent it.
#[derive(Clone, Copy)]
struct Caller {
    handle: Peer,
    token: Life,
    life: u32,
}

/// What one process has seen of its peers.
#[derive(Default)]
pub(crate) struct Contacts {
    nodes: HashMap<Peer, usize>,
    lives: HashMap<Life, (usize, u32)>,
    callers: [Option<Caller>; MAX_NODES],
    pub(crate) removed: Vec<Peer>,
}

impl Contacts {
    fn note(&mut self, handle: Peer, node: usize) {
        let known = *self.nodes.entry(handle).or_insert(node);
        assert_eq!(known, node, "{handle:?} stands for two nodes");
    }

    pub(crate) fn forget_callers(&mut self) {
        self.callers = Default::default();
    }

    /// Removing a name leaves a stranger that has the messages of all the name's lives.
    fn has_removed(&self, node: usize) -> bool {
        self.removed.iter().any(|handle| self.nodes[handle] == node)
    }
}

impl World {
    /// A way from `node` to `to`. There is none if the table is full, or if `to` is behind NAT and
    /// has not called.
    pub(crate) fn route(&mut self, node: usize, to: usize) -> Option<Route> {
        let can_dial = self.nodes[node].site.can_dial(self.nodes[to].site);
        if !can_dial || self.one_in(4) {
            let reply = self.reply_route(node, to);
            if reply.is_some() || !can_dial {
                return reply;
            }
        }
        Some(Route {
            to,
            handle: self.handle(node, to)?,
            learned: false,
            only_to: None,
            bound: None,
        })
    }

    fn reply_route(&mut self, node: usize, to: usize) -> Option<Route> {
        let (tied, process) = (self.rng.bool(), self.process(node));
        let caller = process.contacts.callers[to]?;
        let is_stranger =
            !(process.endpoint.is_inserted(caller.handle) || process.contacts.has_removed(to));
        Some(Route {
            to,
            handle: caller.handle,
            learned: true,
            only_to: tied.then_some(caller.token),
            bound: (tied || is_stranger).then_some(caller.life),
        })
    }

    /// A handle for one of the addresses of `peer`, which is not always inserted.
    pub(crate) fn handle(&mut self, node: usize, peer: usize) -> Option<Peer> {
        let names = Vec::from_iter(self.nodes[peer].site.names());
        let address = self.rng.choice(names).expect("every node has an address");
        let is_shared = self.nodes_at(node, address).count() > 1;
        let (insert, is_plain) = (self.one_in(4), self.nodes[peer].site.is_plain());
        let endpoint = self.endpoint(node);
        let known = endpoint.lookup(address).filter(|_| !is_shared);
        let handle = match known {
            Some(known) if !insert && endpoint.transport_to(known).is_some() => Some(known),
            _ => endpoint.peer(address).ok(),
        };
        let changed = known.is_some() && known != handle;
        assert!(
            !(changed && is_plain) || self.may_lose(node, peer),
            "inserting changed a handle"
        );
        assert!(
            handle.is_some() || self.nodes[node].is_disturbed(),
            "an insert failed"
        );
        self.process(node).contacts.note(handle?, peer);
        handle
    }

    fn nodes_at(&self, observer: usize, address: SocketAddr) -> impl Iterator<Item = usize> {
        let observer = self.nodes[observer].site;
        (0..self.nodes.len()).filter(move |&node| self.nodes[node].site.goes_by(address, observer))
    }

    /// The handle may have gone stale since, but it must not name anyone else.
    pub(crate) fn check_peer(&mut self, node: usize, handle: Option<Peer>, expected: usize) {
        let handle = handle.expect("a message has a source");
        let Some(process) = &mut self.nodes[node].process else {
            return;
        };
        process.contacts.note(handle, expected);
        if let Some(address) = process.endpoint.peer_addr(handle) {
            let fits = self.nodes_at(node, address).any(|it| it == expected);
            assert!(fits, "{handle:?} is at {address}, unlike node {expected}");
        }
    }

    /// Something has come from `life` of node `from`, to which later operations may reply.
    pub(crate) fn note_caller(
        &mut self,
        node: usize,
        (handle, token): (Option<Peer>, Option<Life>),
        (from, life): (usize, u32),
    ) {
        let (Some(handle), Some(token)) = (handle, token) else {
            panic!("what came from node {from} names no peer or no life");
        };
        let Some(Contacts { lives, callers, .. }) =
            (self.nodes[node].process.as_mut()).map(|it| &mut it.contacts)
        else {
            return;
        };
        let known = *lives.entry(token).or_insert((from, life));
        assert_eq!(known, (from, life), "{token:?} stands for two lives");
        callers[from] = Some(Caller {
            handle,
            token,
            life,
        });
    }

    /// The node that a handle has been seen to stand for.
    pub(crate) fn node_of(&self, node: usize, handle: Peer) -> Option<usize> {
        let process = self.nodes[node].process.as_ref()?;
        process.contacts.nodes.get(&handle).copied()
    }

    /// Counts the losses that the node's latest call has reported.
    pub(crate) fn read_events(&mut self, node: usize) {
        while let Some(event) =
            (self.nodes[node].process.as_mut()).and_then(|it| it.endpoint.next_event())
        {
            self.note(format_args!("{node}: {event:?}"));
            match event {
                PeerEvent::Lost {
                    peer,
                    address,
                    error,
                    ..
                } => {
                    self.check_lost(node, self.node_of(node, peer), address, &error);
                }
                PeerEvent::Refused { .. } => {
                    let unproven = &mut self.process(node).unproven;
                    *unproven = unproven.checked_sub(1).expect("nobody was refused");
                }
                _ => {}
            }
        }
    }

    /// A stranger that has sent no message is known only by its address, which others may share.
    fn check_lost(&mut self, node: usize, known: Option<usize>, address: SocketAddr, why: &Error) {
        let suspects = self.nodes_at(node, address);
        let suspects = Vec::from_iter(suspects.filter(|&it| known.is_none_or(|known| known == it)));
        let explains = |&peer: &usize| {
            self.may_lose(node, peer) || [node, peer].iter().any(|&it| self.nodes[it].is_leaving())
        };
        assert!(
            suspects.iter().any(explains),
            "node {node} lost a peer without a fault: {why:?}"
        );
        for peer in suspects {
            self.process(node).losses[peer] += 1;
        }
    }
}
