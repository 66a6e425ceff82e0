//! Naming peers, and what a handle admits.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rxm_cmap::{Status, canonical};
use rxm_transport::Transport;

use crate::endpoint::Core;
use crate::matching::{Source, check_peer};
use crate::peer_state::PeerState;
use crate::session::Ending;
use crate::{Endpoint, Error, ErrorKind, Life, Peer, TransportKind};

impl Core {
    /// The slot that `peer` stands for.
    #[inline]
    pub(crate) fn check_peer(&self, peer: Peer) -> Result<u32, ErrorKind> {
        check_peer(self.map.addresses(), peer)
    }

    pub(crate) fn state_of(&self, peer: Peer) -> Option<&PeerState> {
        Some(&self.peers[self.check_peer(peer).ok()?])
    }

    pub(crate) fn is_named(&self, slot: u32) -> bool {
        self.map.addresses().is_inserted(slot)
    }

    /// Whether `slot` is a stranger that has gone. Its address may be another life's by now.
    pub(crate) fn has_departed(&self, slot: u32) -> bool {
        !(self.is_named(slot) || self.peers[slot].session.exists())
            && self.map.status(slot) == Status::Idle
    }

    /// The handle to report for `slot`: a name, if it has one.
    pub(crate) fn handle(&self, slot: u32) -> Option<Peer> {
        let alias = self.peers[slot].handles.aliases.first().copied();
        let name = alias.filter(|_| !self.is_named(slot));
        self.map.addresses().peer_at(name.unwrap_or(slot))
    }

    /// Follows a change of a peer's session or names: updates what the short cuts know, and its mark.
    pub(crate) fn refresh(&mut self, slot: u32) {
        let handle = self.handle(slot);
        let state = &mut self.peers[slot];
        let (session, life) = (&state.session, state.session.life());
        let is_plain =
            state.terms.packs() && session.is_open() && !session.receipts.is_catching_up();
        state.handles.gated = !session.exists() || state.handles.gap.is_some();
        let source = handle.filter(|_| is_plain);
        state
            .inbox
            .set_source(source.map(|peer| Source { slot, peer, life }));
        self.mark_if_due(slot);
    }

    /// Resets the state of a slot that the address vector has just handed out.
    pub(crate) fn assign(&mut self, slot: u32, address: SocketAddr) {
        let mut old = self.peers.assign(slot, address);
        self.quota.close(&mut old.session);
        self.directory.cancel_proposal(old.links.proposed());
        self.directory.forget(slot, old.address());
    }

    /// The usual case of [`admit`](Self::admit), which makes no call.
    #[inline(always)]
    pub(crate) fn admit_usual(&self, peer: Peer, life: Option<Life>) -> Option<u32> {
        let slot = self.check_peer(peer).ok()?;
        let state = &self.peers[slot];
        let used = state.pending() + self.matching.completions.len();
        let is_for_this_life = life.is_none() || life == state.session.life();
        (self.matching.check_room(used).is_ok() && !state.handles.gated && is_for_this_life)
            .then_some(slot)
    }

    /// The slot of `peer`, if it can take another operation, which is meant for `life`.
    #[inline]
    pub(crate) fn admit(&mut self, peer: Peer, life: Option<Life>) -> Result<u32, Error> {
        match self.admit_usual(peer, life) {
            Some(slot) => Ok(slot),
            None => self.admit_unusual(peer, life),
        }
    }

    #[cold]
    fn admit_unusual(&mut self, peer: Peer, life: Option<Life>) -> Result<u32, Error> {
        let home = self.check_peer(peer)?;
        let session = &self.peers[home].session;
        (self.matching).check_room(self.peers[home].pending() + self.matching.completions.len())?;
        if life.is_some() && life != session.life() {
            let text = "the session with the life of the peer that this was meant for has ended";
            return Err(Error::new(ErrorKind::UnknownPeer, text));
        }
        let slot = self.slot_to_dial(peer, home)?;
        let gap = self.peers[slot].handles.gap.take();
        if let Some(gap) = gap {
            self.refresh(slot);
            if self.settings.hides_completions()
                || !self.matching.completions.has_taken(gap.first_failure)
            {
                return Err(gap.error);
            }
        }
        Ok(slot)
    }

    /// Without a session a name stands only for its own address, and a stranger for nobody.
    fn slot_to_dial(&mut self, peer: Peer, home: u32) -> Result<u32, Error> {
        if self.peers[home].session.exists() {
            return Ok(home);
        }
        if self.has_departed(peer.slot()) {
            let text = "the peer only connected to us, and has gone";
            return Err(Error::new(ErrorKind::UnknownPeer, text));
        }
        self.dissolve(home);
        Ok(peer.slot())
    }
}

impl<T: Transport> Endpoint<T> {
    /// Names the peer that listens at `address`, without connecting to it. The same address
    /// gives the same handle, also if that peer connected first.
    ///
    /// An endpoint may be named by several of its addresses. Once it has answered at them, the
    /// handles stand for [the same peer](Self::is_same_peer).
    pub fn peer(&mut self, address: SocketAddr) -> Result<Peer, Error> {
        (self.insert_peer(address)).inspect(|&peer| self.core.searches.keep(peer))
    }

    pub(super) fn insert_peer(&mut self, address: SocketAddr) -> Result<Peer, Error> {
        let address = concrete(address);
        if address.port() == 0 {
            let text = format_args!("{address} names no peer: its port is 0");
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        let known = self.core.map.addresses().lookup(address);
        if let Some(peer) = known.filter(|peer| self.core.is_named(peer.slot())) {
            return Ok(peer);
        }
        let peer = self.core.map.addresses_mut().insert(address);
        let peer = peer.map_err(|full| Error::new(ErrorKind::OutOfResources, full))?;
        if known.is_none() {
            self.core.assign(peer.slot(), address);
        }
        self.core.inherit_from_departed(peer.slot());
        self.core.refresh(peer.slot());
        Ok(peer)
    }

    /// Makes a handle stale, and cancels the receives directed at it. The session stays, and
    /// so do its other operations and its unexpected messages; the address can be named again.
    pub fn remove_peer(&mut self, peer: Peer) -> Result<(), Error> {
        let home = self.core.check_peer(peer)?;
        let error = Error::new(ErrorKind::Cancelled, "the receive's source was removed");
        self.core.matching.fail_receives_naming(peer, home, &error);
        self.core.searches.note_lost(peer, &error);
        if home != peer.slot() {
            self.core.detach_alias(peer.slot(), home);
        }
        self.core.map.addresses_mut().remove(peer);
        self.core.refresh(home);
        Ok(())
    }

    /// The handle for `address`, if that peer was named or has connected.
    pub fn lookup(&self, address: SocketAddr) -> Option<Peer> {
        let (address, addresses) = (concrete(address), self.core.map.addresses());
        let stranger = || addresses.peer_at(self.core.sole_stranger_at(address)?);
        addresses.lookup(address).or_else(stranger)
    }

    /// Where `peer` listens, unless the handle is stale. For one that came through NAT, it is the
    /// address that we see, with the port that it listens on.
    pub fn peer_addr(&self, peer: Peer) -> Option<SocketAddr> {
        self.core.map.addresses().address(peer)
    }

    /// Whether `peer` was named with [`peer`](Self::peer). The handle of one that only connected
    /// to us never leads to a later life: posts to it are refused once it has gone.
    pub fn is_inserted(&self, peer: Peer) -> bool {
        self.core.map.addresses().contains(peer) && self.core.is_named(peer.slot())
    }

    /// Whether two current handles are known to stand for one endpoint.
    pub fn is_same_peer(&self, one: Peer, other: Peer) -> bool {
        let home = self.core.check_peer(one);
        home.is_ok() && home == self.core.check_peer(other)
    }

    /// What carries the session with `peer`, while one is open or being resumed.
    pub fn transport_to(&self, peer: Peer) -> Option<TransportKind> {
        let session = &self.core.state_of(peer)?.session;
        session.was_opened().then(|| session.kind())
    }

    /// Starts to connect now, and not on first use. A [`PeerEvent`](crate::PeerEvent) tells how it
    /// went.
    pub fn connect(&mut self, peer: Peer) -> Result<(), Error> {
        let home = self.core.check_peer(peer)?;
        self.core.matching.check_room(0)?;
        let slot = self.core.slot_to_dial(peer, home)?;
        if self.core.peers[slot].links.ready().is_none() {
            self.dial(slot);
        }
        Ok(())
    }

    /// Ends the session with `peer` at once. Everything pending on it fails with `Cancelled`, and
    /// has completed by the end of the next poll; messages that are on their way may not arrive.
    /// A later operation on a named peer connects again.
    pub fn disconnect(&mut self, peer: Peer) -> Result<(), Error> {
        let slot = self.core.check_peer(peer)?;
        if self.core.peers[slot].session.exists() || self.core.map.status(slot) != Status::Idle {
            if let Some(mut sender) = self.sender(slot) {
                sender.say_goodbye(false);
                sender.transport.flush(sender.link);
            }
            let error = Error::new(ErrorKind::Cancelled, "this side ended the connection");
            self.end_session_now(slot, error, Ending::Ours);
        }
        Ok(())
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
