//! The size and number of a ring's slots.

use std::io;

use memmap2::MmapMut;
use rxm_wire::rdm::SlotHeader;

use crate::{Block, Region};

pub(super) const CACHE_LINE: usize = 64;
const MAX_SLOTS: usize = 1024;
const MIN_SLOT_SIZE: usize = 128;
const MAX_SLOT_SIZE: usize = 16 << 20;

/// A slot count or slot size that no ring can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GeometryError {
    /// The slot count.
    #[error("the slot count must be a power of two from 1 to {MAX_SLOTS}, not {0}")]
    Slots(usize),
    /// The slot size.
    #[error(
        "the slot size must be a multiple of {CACHE_LINE} from {MIN_SLOT_SIZE} to {MAX_SLOT_SIZE} bytes, not {0}"
    )]
    SlotSize(usize),
}

/// The shape of a ring. Both ends of a connection need the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    slots: usize,
    slot_size: usize,
}

impl Geometry {
    /// `slots` slots of `slot_size` bytes, of which the slot header takes eight.
    pub fn new(slots: usize, slot_size: usize) -> Result<Self, GeometryError> {
        if !slots.is_power_of_two() || slots > MAX_SLOTS {
            return Err(GeometryError::Slots(slots));
        }
        if !slot_size.is_multiple_of(CACHE_LINE)
            || !(MIN_SLOT_SIZE..=MAX_SLOT_SIZE).contains(&slot_size)
        {
            return Err(GeometryError::SlotSize(slot_size));
        }
        Ok(Self { slots, slot_size })
    }

    /// The number of slots.
    #[inline]
    pub fn slots(self) -> usize {
        self.slots
    }

    /// The bytes in a slot.
    #[inline]
    pub fn slot_size(self) -> usize {
        self.slot_size
    }

    /// The longest packet that a slot holds.
    #[inline]
    pub fn max_packet(self) -> usize {
        self.slot_size - SlotHeader::LEN
    }

    /// The bytes in all slots.
    #[inline]
    pub(crate) fn ring_size(self) -> usize {
        self.slots * self.slot_size
    }

    #[inline]
    pub(super) fn wrap(self, index: usize) -> usize {
        index & (self.slots - 1)
    }

    /// Zeroed, page-aligned memory for the slots and `extra` bytes after them.
    pub(super) fn map(self, extra: usize) -> io::Result<Region> {
        let map = MmapMut::map_anon(self.ring_size() + extra)?;
        Ok(Region::whole(Block::mapped(map)))
    }
}
