//! The list of ranges at the start of a [`Scatter`](FrameKind::Scatter) frame's payload.

use super::{Frame, FrameKind};
use crate::{BufferList, Error, RemoteBuffer};

/// The ranges of a scatter frame. The rest of its payload belongs in them, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScatterList<'a>(&'a [u8]);

impl<'a> ScatterList<'a> {
    /// The most ranges in a list.
    pub const CAPACITY: usize = 128;
    /// The length of the longest list.
    pub const MAX_LEN: usize = Self::len_of(Self::CAPACITY);

    /// The length of a list of `count` ranges.
    pub const fn len_of(count: usize) -> usize {
        count * BufferList::ENTRY_LEN
    }

    /// The header for `count` ranges that hold `len` bytes.
    ///
    /// # Panics
    /// If they are more than [`CAPACITY`](Self::CAPACITY).
    pub fn header(count: usize, len: u64) -> Frame {
        assert!(count <= Self::CAPACITY);
        let kind = FrameKind::Scatter(count as u8);
        Frame::new(kind, Self::len_of(count) as u64 + len)
    }

    /// Parses `count` ranges from what has arrived of a payload of `payload_len` bytes.
    pub fn parse(count: u8, payload_len: u64, arrived: &'a [u8]) -> Result<Option<Self>, Error> {
        if usize::from(count) > Self::CAPACITY {
            return Err(Error::invalid("the number of scattered ranges", count));
        }
        let Some(list) = arrived.get(..Self::len_of(count.into())).map(Self) else {
            return Ok(None);
        };
        let add = |sum: u64, range: RemoteBuffer| sum.checked_add(range.len);
        match list.ranges().try_fold(list.0.len() as u64, add) == Some(payload_len) {
            true => Ok(Some(list)),
            false => Err(Error::invalid("a scatter frame's length", payload_len)),
        }
    }

    /// Its ranges.
    pub fn ranges(self) -> impl Iterator<Item = RemoteBuffer> + 'a {
        (self.0.chunks_exact(BufferList::ENTRY_LEN)).map(RemoteBuffer::parse)
    }

    /// Writes a list, and returns its length.
    ///
    /// # Panics
    /// If `out` is shorter than that.
    pub fn emit(ranges: impl Iterator<Item = RemoteBuffer>, out: &mut [u8]) -> usize {
        ranges.fold(0, |at, range| range.emit(out, at))
    }
}
