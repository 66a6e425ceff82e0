//! Lists of ranges in a peer's memory.

use core::ops::Deref;

use crate::Error;
use crate::bytes::{block, get_u64, put, split};

/// A range of remotely accessible memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteBuffer {
    /// Its first byte: a virtual address or an offset, as the key's owner chose.
    pub addr: u64,
    /// Its length in bytes, or in elements in an atomic request.
    pub len: u64,
    /// The key that opens it.
    pub key: u64,
}

/// Up to four [`RemoteBuffer`]s, which it dereferences to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BufferList {
    slots: [RemoteBuffer; Self::CAPACITY],
    count: u8,
}

impl BufferList {
    /// The most entries that a list holds.
    pub const CAPACITY: usize = 4;
    pub(crate) const SLOT_LEN: usize = 24;
    pub(crate) const SLOTS_LEN: usize = Self::CAPACITY * Self::SLOT_LEN;
    /// All slots, the count byte and padding.
    pub(crate) const LEN: usize = Self::SLOTS_LEN + 8;

    /// A list of `buffers`, or `None` if they are more than [`CAPACITY`](Self::CAPACITY).
    #[inline]
    pub fn new(buffers: &[RemoteBuffer]) -> Option<Self> {
        let mut list = Self::default();
        list.slots
            .get_mut(..buffers.len())?
            .copy_from_slice(buffers);
        list.count = buffers.len() as u8;
        Some(list)
    }

    /// The sum of the lengths, saturating.
    #[inline]
    pub fn total_len(&self) -> u64 {
        self.iter()
            .fold(0, |sum, buffer| sum.saturating_add(buffer.len))
    }

    /// Parses the body of a rendezvous packet.
    #[inline]
    pub(crate) fn parse(body: &[u8]) -> Result<Self, Error> {
        let (body, _) = block::<{ Self::LEN }>("the buffer list", body)?;
        Self::parse_slots(body, body[Self::SLOTS_LEN])
    }

    pub(crate) fn parse_slots(bytes: &[u8], count: u8) -> Result<Self, Error> {
        if usize::from(count) > Self::CAPACITY {
            return Err(Error::invalid("the number of listed buffers", count));
        }
        let (used, _) = split(
            "the buffer list",
            bytes,
            u64::from(count) * Self::SLOT_LEN as u64,
        )?;
        let mut list = Self {
            count,
            ..Self::default()
        };
        for (slot, bytes) in list.slots.iter_mut().zip(used.chunks_exact(Self::SLOT_LEN)) {
            *slot = RemoteBuffer {
                addr: get_u64(bytes, 0),
                len: get_u64(bytes, 8),
                key: get_u64(bytes, 16),
            };
        }
        Ok(list)
    }

    /// Writes the body of a rendezvous packet at `at`, and returns its end.
    pub(crate) fn emit(&self, out: &mut [u8], at: usize) -> usize {
        let at = self.emit_slots(Self::CAPACITY, out, at);
        put(out, at, &[self.count, 0, 0, 0, 0, 0, 0, 0])
    }

    /// Writes the first `slots` slots, used or not, at `at`, and returns their end.
    pub(crate) fn emit_slots(&self, slots: usize, out: &mut [u8], at: usize) -> usize {
        self.slots[..slots]
            .iter()
            .flat_map(|slot| [slot.addr, slot.len, slot.key])
            .fold(at, |at, word| put(out, at, &word.to_ne_bytes()))
    }
}

static_assertions::const_assert_eq!(BufferList::LEN, 104);

impl From<RemoteBuffer> for BufferList {
    #[inline]
    fn from(buffer: RemoteBuffer) -> Self {
        let mut list = Self {
            count: 1,
            ..Self::default()
        };
        list.slots[0] = buffer;
        list
    }
}

impl Deref for BufferList {
    type Target = [RemoteBuffer];

    #[inline]
    fn deref(&self) -> &[RemoteBuffer] {
        &self.slots[..usize::from(self.count)]
    }
}
