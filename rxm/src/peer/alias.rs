//! Several handles for one endpoint.
//!
//! Only an answer from an address shows who listens there, so a name becomes an alias when a dial
//! finds an endpoint that we have a session with. It is its own peer again after that session.

use std::net::SocketAddr;

use rxm_cmap::Status;

use crate::endpoint::Core;
use crate::{Error, ErrorKind};

impl Core {
    /// Makes aliases of the names that have been seen to lead to an open session.
    pub(crate) fn resolve_alias_candidates(&mut self) {
        for (slot, endpoint) in self.directory.take_alias_candidates() {
            if self.peers[slot].session.exists() || self.map.status(slot) == Status::Idle {
                continue;
            }
            match self.directory.session_with(endpoint) {
                Some(home) if self.peers[home].session.is_open() => {
                    let address = self.peers[slot].address();
                    self.peers[home].session.reached_at(address);
                    self.make_alias(slot, home);
                }
                _ => self.directory.add_alias_candidate(slot, endpoint),
            }
        }
    }

    /// From now on `slot`, which has no session, stands for the peer in `home`.
    pub(super) fn make_alias(&mut self, slot: u32, home: u32) {
        self.map.hold(slot);
        self.dissolve(slot);
        self.stop_dialling(slot);
        self.move_operations(slot, home);
        self.move_unexpected(slot, home);
        if let Some(peer) = self.map.addresses().peer_at(slot) {
            self.matching.redirect_receives(peer, slot, home);
            if self.is_named(slot) {
                self.map.addresses_mut().set_home(slot, home);
                self.map.hold(home);
                self.peers[home].handles.aliases.push(slot);
            }
            let (address, same_as) = (self.peers[slot].address(), self.peers[home].address());
            tracing::debug!(%address, %same_as, "found an alias");
            self.announce_connected(slot, self.peers[home].session.kind());
        }
        self.refresh(home);
        self.match_again(home);

        self.map.release(slot);
    }

    fn move_operations(&mut self, from: u32, to: u32) {
        let state = &mut self.peers[from];
        state.handles.wanted = false;
        state.outbox.note_reached();
        for op in state.ops.take_posted() {
            self.peers[to].ops.adopt(op);
        }
        self.cancellable.clear();
    }

    fn move_unexpected(&mut self, from: u32, to: u32) {
        let moved = self.unexpected.relabel(from, to);
        let mut tally = self.peers[from].tally;
        self.peers[to].tally.adopt_unexpected(&mut tally);
        self.peers[from].tally = tally;
        for _ in 0..moved {
            self.map.hold(to);
            self.map.release(from);
        }
    }

    pub(super) fn detach_alias(&mut self, slot: u32, home: u32) {
        self.peers[home]
            .handles
            .aliases
            .retain(|&alias| alias != slot);
        self.map.addresses_mut().set_home(slot, slot);
        self.map.release(home);
    }

    /// Makes the aliases of `home`, which has no session, their own peers again. If `home` is a
    /// stranger, the first alias gets its unexpected messages, since no other handle could receive
    /// them.
    pub(crate) fn dissolve(&mut self, home: u32) {
        if let Some(&first) = self.peers[home].handles.aliases.first()
            && !self.is_named(home)
        {
            self.move_unexpected(home, first);
        }
        while let Some(&slot) = self.peers[home].handles.aliases.last() {
            if let Some(peer) = self.map.addresses().peer_at(slot) {
                self.matching.redirect_receives(peer, home, slot);
            }
            self.detach_alias(slot, home);
            if self.matching.awaits(slot) {
                self.await_source(slot);
            }
        }
    }

    /// Gives a new name the messages that earlier lives at its address have left.
    pub(super) fn inherit_from_departed(&mut self, slot: u32) {
        let strangers = self.directory.strangers_at(self.peers[slot].address());
        let in_use = |&other: &u32| self.map.addresses().peer_at(other).is_some();
        let departed = strangers.filter(in_use).filter(|&it| self.has_departed(it));
        for other in departed.collect::<Vec<_>>() {
            self.move_unexpected(other, slot);
        }
    }

    /// The stranger whose open session comes from `address`, unless there are several.
    pub(super) fn sole_stranger_at(&self, address: SocketAddr) -> Option<u32> {
        let strangers = self.directory.strangers_at(address);
        let mut open =
            strangers.filter(|&it| !self.is_named(it) && self.peers[it].session.is_open());
        open.next().filter(|_| open.next().is_none())
    }

    /// Lists a peer that may go by other addresses, and dials the names that may be among them.
    pub(super) fn introduce_stranger(&mut self, slot: u32) {
        let address = self.peers[slot].address();
        let name = self.map.addresses().lookup(address);
        let name = name.filter(|name| name.slot() != slot);
        let partner = self.peers[slot].session.partner();
        if name.is_none() && partner.is_none_or(|it| it.has_one_address()) {
            return;
        }
        self.directory.add_stranger(address, slot);
        let mut names = self.directory.take_awaited(address.port());
        names.retain(|&name| self.matching.awaits(name));
        names.extend(name.and_then(|name| self.check_peer(name).ok()));
        for name in names {
            if self.is_named(name) && !self.peers[name].session.exists() {
                self.want(name);
            }
        }
    }

    /// A receive waits for the peer in `slot`, which has no link to start operations on.
    #[cold]
    pub(crate) fn await_source(&mut self, slot: u32) {
        if self.peers[slot].session.exists() {
            self.peers[slot].handles.wanted |= self.watches(slot);
            return;
        }
        self.map.hold(slot);
        self.dissolve(slot);
        let port = self.peers[slot].address().port();
        let may_be_it = |it| {
            let session = &self.peers[it].session;
            session.is_open() && (!self.is_named(it) || session.is_wildcard())
        };
        if self.has_departed(slot) {
            let error = Error::new(ErrorKind::Disconnected, "the peer has gone");
            let error = error.about(self.peers[slot].address());
            self.matching.fail_receives_from(slot, &error);
        } else if self.watches(slot) || self.directory.strangers_on(port).any(may_be_it) {
            self.want(slot);
        } else {
            self.directory.add_awaited(port, slot);
        }
        self.map.release(slot);
    }
}
