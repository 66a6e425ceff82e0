//! Slots for small copies.

use std::collections::VecDeque;
use std::io;

use super::geometry::Geometry;
use crate::{Buffer, Region};

/// Slots in one block, so in one registration, that are lent out as [`Buffer`]s and reused in the
/// order of their return.
#[derive(Debug)]
pub struct BounceRing {
    memory: Region,
    free: VecDeque<Buffer>,
    slot_size: usize,
}

impl BounceRing {
    /// A ring whose slots are all free.
    pub fn new(geometry: Geometry) -> io::Result<Self> {
        let (memory, slot_size) = (geometry.map(0)?, geometry.slot_size());
        let slot = |index: usize| Buffer(memory.part(index * slot_size..(index + 1) * slot_size));
        let free = (0..geometry.slots()).map(slot).collect();
        Ok(Self {
            memory,
            free,
            slot_size,
        })
    }

    /// The slots, for a device to read and write.
    pub fn region(&self) -> &Region {
        &self.memory
    }

    /// A slot with the length `len`, unless all are busy or too short.
    pub fn take(&mut self, len: usize) -> Option<Buffer> {
        let mut slot = self.free.pop_front_if(|slot| len <= slot.capacity())?;
        slot.set_len(len);
        Some(slot)
    }

    /// Frees a slot.
    ///
    /// # Panics
    /// If `slot` is not a whole slot of this ring.
    pub fn give(&mut self, slot: Buffer) {
        let offset = slot.as_ptr().addr().wrapping_sub(self.memory.start.addr());
        assert!(
            offset < self.memory.len && slot.capacity() == self.slot_size,
            "not a slot of this ring"
        );
        self.free.push_back(slot);
    }
}
