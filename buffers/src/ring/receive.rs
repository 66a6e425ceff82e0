//! The receiving side of a ring.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use rxm_wire::rdm::SlotHeader;

use super::geometry::Geometry;
use crate::Region;

/// Who chooses the slot in which a packet lands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Packets fill the slots in the order of their arrival, as sends do.
    ByArrival,
    /// Each packet is written to the slot that it had in the sender's ring.
    BySender {
        /// Packets of this length may arrive after those behind them. All others come in turn.
        late_len: Option<usize>,
    },
}

/// The sender broke the rules of the ring, or has a ring of another shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RingError {
    /// More packets arrived than the lap has slots.
    #[error("the sender began a lap before the last one was acknowledged")]
    Overrun,
    /// A packet was announced, but no slot shows it.
    #[error("a packet arrived outside the ring's slots")]
    Missing,
    /// A slot holds another slot's packet.
    #[error("slot {slot} holds the packet of slot {sequence}")]
    Sequence {
        /// The slot.
        slot: usize,
        /// The packet's sequence number.
        sequence: u16,
    },
    /// A slot header disagrees with the transfer, or exceeds the slot.
    #[error("a slot claims {claimed} bytes, but {arrived} arrived")]
    Length {
        /// The length in the slot header, with the header's own.
        claimed: usize,
        /// The bytes announced and not yet handed out.
        arrived: usize,
    },
}

/// Slots that a peer fills and that are emptied in order.
///
/// The peer can write them at any time, so bytes are only ever copied out.
#[derive(Debug)]
pub struct ReceiveRing {
    memory: Region,
    geometry: Geometry,
    placement: Placement,
    next: usize,
    /// Transfers that were announced and not yet popped, and their bytes.
    announced: usize,
    announced_bytes: usize,
    /// The checked length of the front transfer.
    front_bytes: Option<usize>,
}

impl ReceiveRing {
    /// An empty ring.
    pub fn new(geometry: Geometry, placement: Placement) -> io::Result<Self> {
        let memory = geometry.map(0)?;
        Ok(Self {
            memory,
            geometry,
            placement,
            next: 0,
            announced: 0,
            announced_bytes: 0,
            front_bytes: None,
        })
    }

    /// The slots, for a device to write.
    pub fn region(&self) -> &Region {
        &self.memory
    }

    /// Writes `bytes` at `offset`, as a device does.
    ///
    /// # Panics
    /// If they do not fit the ring.
    pub fn place(&mut self, offset: usize, bytes: &[u8]) {
        let to = self.memory.part(offset..offset.saturating_add(bytes.len()));
        // SAFETY: `part` checked the range, and no reference into the slots outlives a call.
        unsafe {
            to.start
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        }
    }

    /// Records that a transfer of `len` bytes has arrived in full.
    #[inline]
    pub fn announce(&mut self, len: usize) {
        self.announced += 1;
        self.announced_bytes = self.announced_bytes.saturating_add(len);
    }

    /// The length of the next packet, once it has arrived in full.
    #[inline]
    pub fn front(&mut self) -> Result<Option<usize>, RingError> {
        if self.announced == 0 {
            return Ok(None);
        }
        if self.announced > self.geometry.slots() - self.next {
            return Err(RingError::Overrun);
        }
        let header = self.header(self.next);
        if let Placement::BySender { late_len } = self.placement
            && !self.is_written(header, late_len)?
        {
            return Ok(None);
        }
        let (claimed, arrived) = (SlotHeader::LEN + header.len as usize, self.announced_bytes);
        let accounted = claimed == arrived || (claimed < arrived && self.announced > 1);
        if !accounted || claimed > self.geometry.slot_size() {
            return Err(RingError::Length { claimed, arrived });
        }
        self.front_bytes = Some(claimed);
        Ok(Some(header.len as usize))
    }

    /// The first `N` bytes after the front slot's header, whether the packet fills them or not.
    #[inline]
    pub fn head<const N: usize>(&self) -> [u8; N] {
        let mut head = [0; N];
        self.copy_out(0, &mut head);
        head
    }

    /// Fills `to` from the front packet, starting at its byte `offset`.
    ///
    /// # Panics
    /// If the range is not inside the slot.
    #[inline]
    pub fn copy_out(&self, offset: usize, to: &mut [u8]) {
        assert!(
            offset.saturating_add(to.len()) <= self.geometry.max_packet(),
            "read past the slot"
        );
        // SAFETY: the range is inside the front slot, to which `to` cannot point. A peer that
        // writes out of turn changes which bytes are copied, and any bytes are valid.
        unsafe {
            let from = self.slot(self.next).add(SlotHeader::LEN + offset);
            from.copy_to_nonoverlapping(to.as_mut_ptr(), to.len());
        }
    }

    /// Empties the front slot. True if that completes a lap, which the sender must now be told.
    ///
    /// # Panics
    /// Unless [`front`](Self::front) has returned this packet.
    #[inline]
    pub fn pop(&mut self) -> bool {
        self.announced_bytes -= self
            .front_bytes
            .take()
            .expect("the front packet has arrived");
        self.announced -= 1;
        let empty = u64::from_ne_bytes(SlotHeader::EMPTY.to_bytes());
        self.header_word(self.next).store(empty, Ordering::Release);
        self.next = self.geometry.wrap(self.next + 1);
        self.next == 0
    }

    /// Whether the front slot's transfer is among those announced, which do not name their slots.
    ///
    /// A packet that is sent in turn is: the slots before it account for too few announcements.
    /// One that may be late can show its header while the announcement is a later slot's, so it
    /// counts only once every filled slot has been announced.
    #[inline]
    fn is_written(&self, header: SlotHeader, late_len: Option<usize>) -> Result<bool, RingError> {
        if header.status != SlotHeader::FILLED {
            return if self.filled() < self.announced {
                Err(RingError::Missing)
            } else {
                Ok(false)
            };
        }
        if usize::from(header.sequence) != self.next {
            return Err(RingError::Sequence {
                slot: self.next,
                sequence: header.sequence,
            });
        }
        Ok(Some(header.len as usize) != late_len || self.filled() <= self.announced)
    }

    fn filled(&self) -> usize {
        (self.next..self.geometry.slots())
            .filter(|&slot| self.header(slot).status == SlotHeader::FILLED)
            .count()
    }

    #[inline]
    fn slot(&self, index: usize) -> *mut u8 {
        self.memory
            .start
            .wrapping_add(index * self.geometry.slot_size())
    }

    #[inline]
    fn header(&self, index: usize) -> SlotHeader {
        SlotHeader::from_bytes(
            self.header_word(index)
                .load(Ordering::Acquire)
                .to_ne_bytes(),
        )
    }

    #[inline]
    fn header_word(&self, index: usize) -> &AtomicU64 {
        // SAFETY: callers pass a slot of the ring, and slots start on cache line boundaries. The
        // only plain access to a header is in `place`, which borrows the ring mutably.
        unsafe { AtomicU64::from_ptr(self.slot(index).cast()) }
    }
}
