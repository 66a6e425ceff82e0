//! The peers by their slots, and which of them have work.

use std::net::SocketAddr;
use std::ops::{Index, IndexMut};

use crate::matching::Tally;
use crate::peer_state::PeerState;

#[derive(Debug)]
pub(crate) struct Peers {
    by_slot: Vec<PeerState>,
    marked: Vec<u32>,
    first_serial: u64,
    /// The traffic of peers whose slots have gone to others.
    departed: Tally,
}

impl Peers {
    pub(crate) fn new(first_serial: u64) -> Self {
        Self {
            by_slot: Vec::new(),
            marked: Vec::new(),
            first_serial,
            departed: Tally::default(),
        }
    }

    /// Gives `slot` to a new peer, and returns what its last one left.
    pub(crate) fn assign(&mut self, slot: u32, address: SocketAddr) -> PeerState {
        let fresh = || PeerState::new(address, self.first_serial);
        // By an eighth: this is most of what a peer costs, and doubling would waste up to half.
        if self.by_slot.capacity() <= slot as usize {
            self.by_slot.reserve_exact(self.by_slot.len() / 8 + 1);
        }
        if self.by_slot.len() <= slot as usize {
            self.by_slot.resize_with(slot as usize + 1, fresh);
        }
        let peer = &mut self.by_slot[slot as usize];
        let old = std::mem::replace(peer, fresh());
        // The slot stays on the lists that it is on, so the new peer inherits the flags that say
        // so.
        peer.handles.is_marked = old.handles.is_marked;
        peer.inbox.keep_place_of(&old.inbox);
        self.departed.absorb(&old.tally);
        old
    }

    /// Has the peer served before the current poll ends, or by the next one.
    #[inline]
    pub(crate) fn mark(&mut self, slot: u32) {
        if !std::mem::replace(&mut self[slot].handles.is_marked, true) {
            self.marked.push(slot);
        }
    }

    #[inline]
    pub(crate) fn any_marked(&self) -> bool {
        !self.marked.is_empty()
    }

    #[inline]
    pub(crate) fn take_marked(&mut self) -> Option<u32> {
        let slot = self.marked.pop()?;
        self[slot].handles.is_marked = false;
        Some(slot)
    }

    /// Every slot that has ever been used.
    pub(crate) fn slots(&self) -> std::ops::Range<u32> {
        0..self.by_slot.len() as u32
    }

    /// For a slot that a peer has named.
    pub(crate) fn get_mut(&mut self, slot: u32) -> Option<&mut PeerState> {
        self.by_slot.get_mut(slot as usize)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &PeerState> {
        self.by_slot.iter()
    }

    pub(crate) fn departed(&self) -> Tally {
        self.departed
    }
}

impl Index<u32> for Peers {
    type Output = PeerState;

    #[inline]
    fn index(&self, slot: u32) -> &PeerState {
        &self.by_slot[slot as usize]
    }
}

impl IndexMut<u32> for Peers {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut PeerState {
        &mut self.by_slot[slot as usize]
    }
}
