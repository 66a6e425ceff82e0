//! Asking for a session, and what its opening means to a peer's handles.

use super::PeerEvent;
use crate::TransportKind;
use crate::endpoint::Core;

impl Core {
    /// Asks for a session for `slot`.
    pub(crate) fn want(&mut self, slot: u32) {
        self.peers[slot].handles.wanted = true;
        self.start_dialling(slot);
    }

    /// The session in `slot` has opened, on its first link or on a later one.
    pub(crate) fn note_open(&mut self, slot: u32, is_first: bool) {
        let state = &mut self.peers[slot];
        (state.handles.wanted, state.handles.has_died) = (false, false);
        state.outbox.note_reached();
        state.tally.connected();
        self.refresh(slot);
        if !is_first {
            return self.peers[slot].tally.resumed();
        }
        self.announce_connected(slot, self.peers[slot].session.kind());
        if !self.is_named(slot) || self.peers[slot].session.is_wildcard() {
            self.introduce_stranger(slot);
        }
    }

    pub(super) fn announce_connected(&mut self, slot: u32, transport: TransportKind) {
        if let Some(peer) = self.map.addresses().peer_at(slot) {
            let address = self.peers[slot].address();
            self.searches.note_connected();
            self.events.push(PeerEvent::Connected {
                peer,
                address,
                transport,
            });
        }
    }
}
