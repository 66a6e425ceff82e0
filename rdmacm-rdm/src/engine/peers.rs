//! Peers, and what happens to their operations when a connection opens or ends.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use rxm_cmap::Peer;
use rxm_queues::matching::{Injector, Tally, check_peer};
use rxm_queues::{Error, ErrorKind};
use rxm_wire::rdm::RingKeys;

use super::{BATCH, Engine, enlist, find};
use crate::fabric::{Command, Fabric, LinkId, Notice};
use crate::link::{Link, Op};

pub(super) struct PeerState {
    pub(super) address: SocketAddrV4,
    /// The link that carries our operations.
    pub(super) link: Option<LinkId>,
    /// Connected or being dialled, so that a `Lost` is due. The peer's index is held until then.
    engaged: bool,
    /// Operations that wait for the link, and the bytes in their copies.
    pub(super) waiting: VecDeque<Op>,
    pub(super) copied: usize,
    /// All but the traffic of the links that are open.
    pub(super) tally: Tally,
    pub(super) injector: Injector,
}

impl PeerState {
    fn new(address: SocketAddrV4) -> Self {
        let (waiting, injector) = Default::default();
        Self {
            address,
            link: None,
            engaged: false,
            waiting,
            copied: 0,
            tally: Tally::default(),
            injector,
        }
    }
}

impl<F: Fabric> Engine<F> {
    pub(crate) fn insert(&mut self, address: SocketAddrV4) -> Result<Peer, Error> {
        let peer = self
            .addresses
            .insert(address.into())
            .map_err(|full| Error::new(ErrorKind::OutOfResources, full))?;
        self.assign(peer.slot(), address);
        Ok(peer)
    }

    fn assign(&mut self, peer_index: u32, address: SocketAddrV4) {
        let vacant = || PeerState::new(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0));
        self.peers
            .resize_with(self.peers.len().max(peer_index as usize + 1), vacant);
        let peer = &mut self.peers[peer_index as usize];
        if peer.address != address {
            self.departed.absorb(&peer.tally);
            *peer = PeerState::new(address);
        }
    }

    #[inline]
    pub(super) fn check_peer(&self, peer: Peer) -> Result<u32, ErrorKind> {
        check_peer(&self.addresses, peer)
    }

    pub(crate) fn is_connected(&self, peer: Peer) -> bool {
        self.check_peer(peer)
            .is_ok_and(|peer_index| self.peers[peer_index as usize].link.is_some())
    }

    pub(crate) fn connect(&mut self, peer: Peer) -> Result<(), Error> {
        let peer_index = self.check_peer(peer)?;
        self.matching.check_room(0)?;
        self.dial(peer_index);
        Ok(())
    }

    pub(crate) fn disconnect(&mut self, peer: Peer) -> Result<(), Error> {
        let peer_index = self.check_peer(peer)?;
        self.abandon(
            peer_index,
            Error::new(ErrorKind::Cancelled, "this side ended the connection"),
        );
        Ok(())
    }

    fn abandon(&mut self, peer_index: u32, cause: Error) {
        self.fabric.command(Command::Abandon(
            self.peers[peer_index as usize].address,
            cause,
        ));
        self.read_notices();
    }

    pub(super) fn dial(&mut self, peer_index: u32) {
        if self.engage(peer_index) {
            self.fabric
                .command(Command::Dial(self.peers[peer_index as usize].address));
        }
    }

    /// False if it was engaged already.
    fn engage(&mut self, peer_index: u32) -> bool {
        let fresh = !std::mem::replace(&mut self.peers[peer_index as usize].engaged, true);
        if fresh {
            self.addresses.hold(peer_index);
        }
        fresh
    }

    /// Acts on what has happened to connections.
    #[inline(never)]
    pub(crate) fn read_notices(&mut self) {
        let mut notices = std::mem::take(&mut self.notices);
        self.fabric.take_notices(&mut notices);
        self.adopt_links();
        for notice in notices.drain(..) {
            match notice {
                Notice::Connected {
                    link,
                    keys,
                    is_ours,
                    only_answers,
                } => self.on_connected(link, keys, is_ours, only_answers),
                Notice::Keepalive(id) => {
                    if let Some(link) = find(&mut self.links, id) {
                        link.keep_alive();
                        enlist(&mut self.backlog, link);
                    }
                }
                Notice::Closed(id, cause) => self.on_closed(id, &cause),
                Notice::Lost(address, cause) => self.on_lost(address, &cause),
            }
        }
        self.notices = notices;
    }

    #[cold]
    pub(super) fn adopt_links(&mut self) {
        while let Some(opened) = self.fabric.next_opened() {
            let (id, address) = (opened.id, opened.address);
            let peer_index = match self.addresses.hold_address(address.into()) {
                Ok(peer) => peer.slot(),
                Err(full) => {
                    self.fabric.command(Command::Abandon(
                        address,
                        Error::new(ErrorKind::OutOfResources, full),
                    ));
                    drop(opened);
                    self.fabric.command(Command::Release(id));
                    continue;
                }
            };
            self.assign(peer_index, address);
            let len = self.links.len().max(id.index as usize + 1);
            self.links.resize_with(len, || None);
            self.links[id.index as usize] = Some(Link::new(opened, peer_index, &self.settings));
        }
    }

    fn on_connected(&mut self, id: LinkId, keys: RingKeys, is_ours: bool, only_answers: bool) {
        let Some(link) = find(&mut self.links, id) else {
            return;
        };
        link.connect(keys, is_ours);
        if self.settings.is_iwarp() {
            // A card holds back what the acceptor sends until something has come from the connector.
            link.keep_alive();
        }
        let peer_index = link.peer_index;
        if !only_answers {
            let peer = &mut self.peers[peer_index as usize];
            (peer.link, peer.copied, peer.injector) = (Some(id), 0, Injector::default());
            peer.tally.connected();
            tracing::debug!(address = %peer.address, "connected");
            std::mem::take(&mut peer.waiting)
                .into_iter()
                .for_each(|op| link.postpone(op));
            self.engage(peer_index);
        }
        self.serve(id);
    }

    fn on_closed(&mut self, id: LinkId, cause: &Error) {
        let Some(link) = find(&mut self.links, id) else {
            return;
        };
        link.stop(cause.clone());
        // What arrived before the end is still delivered. The queue cannot hold more than this.
        for _ in 0..=self.links.len() * self.settings.completions_per_link() / BATCH {
            if self.reap() < BATCH {
                break;
            }
        }
        let Some(link) = self.links[id.index as usize].take() else {
            return;
        };
        let peer_index = link.peer_index;
        let peer = &mut self.peers[peer_index as usize];
        peer.link.take_if(|current| *current == id);
        peer.tally.absorb(&link.tally);
        if self.matching.is_closing()
            && cause.kind() == ErrorKind::Unreachable
            && !link.is_drained()
        {
            self.unconfirmed.push(peer.address.into());
        }
        link.close(&cause.about(peer.address), &mut self.matching);
        self.fabric.command(Command::Release(id));
        self.addresses.release(peer_index);
    }

    fn on_lost(&mut self, address: SocketAddrV4, cause: &Error) {
        let Some(peer_index) = self.addresses.lookup(address.into()).map(Peer::slot) else {
            return;
        };
        let (peer, cause) = (&mut self.peers[peer_index as usize], cause.about(address));
        tracing::debug!(%address, error = %cause, "lost");
        peer.injector.fail(&cause);
        peer.copied = 0;
        let (waiting, engaged) = (
            std::mem::take(&mut peer.waiting),
            std::mem::take(&mut peer.engaged),
        );
        for mut op in waiting {
            op.pending.fail(cause.clone());
            op.finish(&mut self.matching);
        }
        self.matching.fail_receives_from(peer_index, &cause);
        if engaged {
            self.addresses.release(peer_index);
        }
    }

    /// Refuses posts from now on, and ends the receives that have not matched.
    pub(crate) fn begin_close(&mut self) {
        self.fabric.command(Command::RefuseNewPeers);
        self.matching.begin_close();
    }

    /// Whether every operation is complete and every peer's device has what was sent. If not, asks
    /// the devices that have not said so.
    pub(crate) fn drain(&mut self) -> bool {
        let mut drained = self.peers.iter().all(|peer| peer.waiting.is_empty());
        for link in self
            .links
            .iter_mut()
            .flatten()
            .filter(|link| !link.is_drained())
        {
            drained = false;
            if link.pending() == 0 {
                link.keep_alive();
                enlist(&mut self.backlog, link);
            }
        }
        drained
    }

    /// Ends every connection. Returns the peers that still had something on its way.
    pub(crate) fn finish_close(&mut self) -> Vec<SocketAddr> {
        self.read_notices();
        let mut unfinished = std::mem::take(&mut self.unconfirmed);
        for peer_index in self.addresses.iter().map(Peer::slot).collect::<Vec<_>>() {
            let peer = &self.peers[peer_index as usize];
            let link = peer.link.and_then(|id| find(&mut self.links, id));
            if !peer.waiting.is_empty() || link.is_some_and(|link| !link.is_drained()) {
                unfinished.push(peer.address.into());
            }
            self.abandon(
                peer_index,
                Error::new(ErrorKind::Closed, "this endpoint was closed first"),
            );
        }
        unfinished
    }
}
