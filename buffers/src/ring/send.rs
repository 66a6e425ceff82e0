//! The sending side of a ring.

use std::io;
use std::sync::atomic::{AtomicU16, Ordering};

use rxm_wire::rdm::SlotHeader;

use super::geometry::{CACHE_LINE, Geometry};
use crate::Region;

/// A filled slot, ready to travel.
#[derive(Debug)]
pub struct Transfer<'a> {
    /// Where the slot starts, in this ring and in the receiver's.
    pub offset: usize,
    /// The slot header and the packet. They stay in place until the lap is acknowledged.
    pub bytes: &'a [u8],
}

/// Slots that are filled in order, one lap at a time.
///
/// The word that the receiver zeroes after a lap lies outside the slots, so it is all that the
/// receiver needs the right to write.
#[derive(Debug)]
pub struct SendRing {
    /// The slots, a cache line for the lap word, and a cache line of zeros.
    memory: Region,
    geometry: Geometry,
    next: usize,
}

impl SendRing {
    /// An empty ring.
    pub fn new(geometry: Geometry) -> io::Result<Self> {
        Ok(Self {
            memory: geometry.map(2 * CACHE_LINE)?,
            geometry,
            next: 0,
        })
    }

    /// All of the ring's memory, for a device to read.
    pub fn region(&self) -> &Region {
        &self.memory
    }

    /// The two bytes that the receiver overwrites with zeros to acknowledge a lap.
    pub fn lap_word(&self) -> Region {
        let at = self.geometry.ring_size();
        self.memory.part(at..at + size_of::<u16>())
    }

    /// Two bytes of zeros inside [`region`](Self::region), with which to acknowledge the laps of
    /// the opposite direction.
    #[inline]
    pub fn zeros(&self) -> &[u8] {
        let at = self.geometry.ring_size() + CACHE_LINE;
        // SAFETY: the mapping has a cache line at `at`, which nothing writes.
        unsafe { std::slice::from_raw_parts(self.memory.start.add(at), size_of::<u16>()) }
    }

    /// Acknowledges the current lap, as the receiver's write to the lap word does.
    pub fn acknowledge(&self) {
        self.lap().store(SlotHeader::FREE, Ordering::Release);
    }

    /// Whether [`push`](Self::push) would succeed.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.next != 0 || self.lap().load(Ordering::Acquire) == SlotHeader::FREE
    }

    /// How many packets may be pushed before the receiver has to acknowledge a lap.
    pub fn free_slots(&self) -> usize {
        match self.has_room() {
            true => self.geometry.slots() - self.next,
            false => 0,
        }
    }

    /// Takes the next slot for a packet of `len` bytes, which `fill` writes.
    ///
    /// # Panics
    /// If the packet is longer than [`Geometry::max_packet`].
    #[inline(always)]
    pub fn push(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Option<Transfer<'_>> {
        assert!(
            len <= self.geometry.max_packet(),
            "the packet does not fit a slot"
        );
        if !self.has_room() {
            return None;
        }
        let index = self.next;
        if index == 0 {
            self.lap().store(SlotHeader::FILLED, Ordering::Release);
        }
        self.next = self.geometry.wrap(index + 1);
        let offset = index * self.geometry.slot_size();
        // SAFETY: `index` is a slot of the mapping and the length fits it. No other handle to the
        // slots gives safe access, and the receiver has acknowledged the slot's previous packet.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(self.memory.start.add(offset), SlotHeader::LEN + len)
        };
        let (header, packet) = bytes.split_at_mut(SlotHeader::LEN);
        let filled = SlotHeader {
            status: SlotHeader::FILLED,
            sequence: index as u16,
            len: len as u32,
        };
        header.copy_from_slice(&filled.to_bytes());
        fill(packet);
        Some(Transfer { offset, bytes })
    }

    #[inline]
    fn lap(&self) -> &AtomicU16 {
        // SAFETY: the word is inside the mapping, on a cache line boundary, and this process
        // reaches it only through this atomic.
        unsafe { AtomicU16::from_ptr(self.memory.start.add(self.geometry.ring_size()).cast()) }
    }
}
