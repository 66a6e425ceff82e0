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

impl RemoteBuffer {
    /// Reads a whole entry of a list.
    #[inline]
    pub(crate) fn parse(entry: &[u8]) -> Self {
        Self {
            addr: get_u64(entry, 0),
            len: get_u64(entry, 8),
            key: get_u64(entry, 16),
        }
    }

    /// Writes an entry at `at`, and returns its end.
    #[inline]
    pub(crate) fn emit(&self, out: &mut [u8], at: usize) -> usize {
        let words = [self.addr, self.len, self.key].into_iter();
        words.fold(at, |at, word| put(out, at, &word.to_ne_bytes()))
    }
}

/// Up to four [`RemoteBuffer`]s, which it dereferences to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BufferList {
    entries: [RemoteBuffer; Self::CAPACITY],
    count: u8,
}

impl BufferList {
    /// The most entries that a list holds.
    pub const CAPACITY: usize = 4;
    pub(crate) const ENTRY_LEN: usize = 24;
    pub(crate) const ENTRIES_LEN: usize = Self::CAPACITY * Self::ENTRY_LEN;
    /// All entries, the count byte and padding.
    pub(crate) const LEN: usize = Self::ENTRIES_LEN + 8;

    /// A list of `buffers`, or `None` if they are more than [`CAPACITY`](Self::CAPACITY).
    #[inline]
    pub fn new(buffers: &[RemoteBuffer]) -> Option<Self> {
        let mut list = Self::default();
        list.entries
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
        Self::parse_entries(body, body[Self::ENTRIES_LEN])
    }

    pub(crate) fn parse_entries(bytes: &[u8], count: u8) -> Result<Self, Error> {
        if usize::from(count) > Self::CAPACITY {
            return Err(Error::invalid("the number of listed buffers", count));
        }
        let (used, _) = split(
            "the buffer list",
            bytes,
            u64::from(count) * Self::ENTRY_LEN as u64,
        )?;
        let mut list = Self {
            count,
            ..Self::default()
        };
        for (entry, bytes) in list
            .entries
            .iter_mut()
            .zip(used.chunks_exact(Self::ENTRY_LEN))
        {
            *entry = RemoteBuffer::parse(bytes);
        }
        Ok(list)
    }

    /// Writes the body of a rendezvous packet at `at`, and returns its end.
    pub(crate) fn emit(&self, out: &mut [u8], at: usize) -> usize {
        let at = self.emit_entries(Self::CAPACITY, out, at);
        put(out, at, &[self.count, 0, 0, 0, 0, 0, 0, 0])
    }

    /// Writes the first `count` entries, used or not, at `at`, and returns their end.
    pub(crate) fn emit_entries(&self, count: usize, out: &mut [u8], at: usize) -> usize {
        (self.entries[..count].iter()).fold(at, |at, entry| entry.emit(out, at))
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
        list.entries[0] = buffer;
        list
    }
}

impl Deref for BufferList {
    type Target = [RemoteBuffer];

    #[inline]
    fn deref(&self) -> &[RemoteBuffer] {
        &self.entries[..usize::from(self.count)]
    }
}
