//! What an operation carries: any kind of buffer, or a list of them.

use std::ops::Range;

use crate::{Buffer, DeviceBuffer, LeasedPart, RawBuffer, Region, SharedBuffer, View, copy_racing};

/// The memory of one operation, seen as one run of bytes.
///
/// `Buffer::try_from(memory)` takes a buffer out again, or returns the memory if it holds
/// something else. The same goes for the other variants.
#[derive(Debug, Default)]
#[non_exhaustive]
pub enum Memory {
    /// No bytes.
    #[default]
    None,
    /// One writable buffer.
    Buffer(Buffer),
    /// One read-only buffer.
    Shared(SharedBuffer),
    /// Device memory.
    Device(DeviceBuffer),
    /// A gather or scatter list.
    List(Vec<Buffer>),
    /// A gather list of read-only buffers.
    SharedList(Vec<SharedBuffer>),
    /// Bytes that others may use too.
    Raw(RawBuffer),
    /// Part of the memory of an operation that travels in slices.
    #[doc(hidden)]
    Leased(LeasedPart),
}

/// Where in a list the last [`Memory::seek`] ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    part: usize,
    /// The bytes in the parts before it.
    before: usize,
}

impl Memory {
    /// Where the parts are, in order.
    #[inline]
    pub fn regions(&self) -> &[Region] {
        let (first, count): (*const Region, usize) = match self {
            Self::None => return &[],
            Self::Buffer(Buffer(region))
            | Self::Shared(SharedBuffer(region))
            | Self::Raw(RawBuffer(region))
            | Self::Leased(LeasedPart(region))
            | Self::Device(DeviceBuffer(region)) => return std::slice::from_ref(region),
            Self::List(parts) => (parts.as_ptr().cast(), parts.len()),
            Self::SharedList(parts) => (parts.as_ptr().cast(), parts.len()),
        };
        // SAFETY: both element types are `repr(transparent)` over `Region`, and the vector is
        // borrowed for as long as the result.
        unsafe { std::slice::from_raw_parts(first, count) }
    }

    /// The parts that hold the `len` bytes at `offset`, each with its own share of that range.
    /// Empty shares are left out, and so is whatever lies past the end.
    #[inline]
    pub fn pieces(
        &self,
        offset: usize,
        len: usize,
    ) -> impl Iterator<Item = (&Region, Range<usize>)> {
        let (mut skip, mut left) = (offset, len);
        let shares = self.regions().iter().map_while(move |region| {
            (left > 0).then_some(())?;
            let start = skip.min(region.len);
            let share = left.min(region.len - start);
            skip -= start;
            left -= share;
            Some((region, start..start + share))
        });
        shares.filter(|(_, share)| !share.is_empty())
    }

    /// The parts from the one that holds the byte at `offset`, and where in the first that is. It
    /// goes on from `position`, so one pass over a list takes linear time.
    #[inline]
    pub fn seek(&self, offset: usize, position: &mut Position) -> Option<(&[Region], usize)> {
        if offset < position.before {
            *position = Position::default();
        }
        let parts = self.regions();
        while offset - position.before >= parts.get(position.part)?.len {
            position.before += parts[position.part].len;
            position.part += 1;
        }
        Some((&parts[position.part..], offset - position.before))
    }

    /// The total length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.regions().iter().map(Region::len).sum()
    }

    /// Whether the total length is zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the bytes may be overwritten.
    #[inline]
    pub fn is_writable(&self) -> bool {
        !matches!(self, Self::Shared(_) | Self::SharedList(_))
    }

    /// Whether the bytes are out of the CPU's reach.
    #[inline]
    pub fn is_device(&self) -> bool {
        matches!(self, Self::Device(_))
    }

    /// Whether someone else owns any of the bytes, because a part came from a `from_raw`.
    pub fn is_borrowed(&self) -> bool {
        self.regions().iter().any(|region| match &region.block {
            Some(block) => block.is_foreign(),
            None => region.capacity > 0,
        })
    }

    /// The bytes, if they are one run in host memory that nobody else writes.
    #[inline]
    pub fn as_slice(&self) -> Option<&[u8]> {
        match self {
            Self::None => Some(&[]),
            Self::Buffer(buffer) => Some(buffer),
            Self::Shared(buffer) => Some(buffer),
            _ => None,
        }
    }

    #[inline]
    fn buffers_mut(&mut self) -> &mut [Buffer] {
        match self {
            Self::Buffer(buffer) => std::slice::from_mut(buffer),
            Self::List(parts) => parts,
            _ => &mut [],
        }
    }

    /// Lays `len` bytes over the writable host buffers, filling each to its capacity before the
    /// next, and returns how many fitted.
    #[inline]
    pub fn resize(&mut self, len: usize) -> usize {
        let mut left = len;
        if let Self::Raw(RawBuffer(region)) = self {
            region.len = len.min(region.capacity);
            return region.len;
        }
        for buffer in self.buffers_mut() {
            buffer.0.len = left.min(buffer.0.capacity);
            left -= buffer.0.len;
        }
        len - left
    }

    /// Fills `to` with the bytes at `offset`.
    ///
    /// # Panics
    /// If the range is not inside the memory, or this is device memory.
    pub fn copy_out(&self, offset: usize, to: &mut [u8]) {
        self.copy_out_from(&mut Position::default(), offset, to);
    }

    /// Like [`copy_out`](Self::copy_out), going on from `position` as [`seek`](Self::seek) does.
    #[inline]
    pub fn copy_out_from(&self, position: &mut Position, mut offset: usize, mut to: &mut [u8]) {
        assert!(!self.is_device(), "the CPU cannot read device memory");
        while !to.is_empty() {
            let Some(([region, ..], start)) = self.seek(offset, position) else {
                panic!("read past the end of the memory");
            };
            let (now, later) = to.split_at_mut(to.len().min(region.len - start));
            // SAFETY: the bytes lie inside host memory that `self` keeps alive.
            unsafe { copy_racing(region.start.add(start), now.as_mut_ptr(), now.len()) };
            offset += now.len();
            to = later;
        }
    }

    /// Overwrites the bytes at `offset` with `from`.
    ///
    /// # Panics
    /// If the range is not inside writable host memory.
    pub fn copy_in(&mut self, offset: usize, from: &[u8]) {
        self.copy_in_from(&mut Position::default(), offset, from.into());
    }

    /// Like [`copy_in`](Self::copy_in), for bytes that may be changing. It goes on from `position`
    /// as [`seek`](Self::seek) does.
    #[inline]
    pub fn copy_in_from(&mut self, position: &mut Position, mut offset: usize, mut from: View<'_>) {
        let is_writable = self.is_writable() && !self.is_device();
        while !from.is_empty() {
            let Some(([region, ..], start)) = self.seek(offset, position).filter(|_| is_writable)
            else {
                panic!("write outside writable host memory");
            };
            let now = from.take_up_to(region.len - start);
            // SAFETY: the bytes lie inside writable host memory. `self` keeps it alive, and is
            // borrowed alone, so nothing dereferences it.
            unsafe { copy_racing(now.as_ptr(), region.start.add(start), now.len()) };
            offset += now.len();
        }
    }
}

macro_rules! conversions {
    ($($variant:ident($inner:ty) $(.$moved:ident())?),*) => {$(
        impl From<$inner> for Memory {
            #[inline]
            fn from(inner: $inner) -> Self {
                Self::$variant(inner$(.$moved())?)
            }
        }

        impl TryFrom<Memory> for $inner {
            type Error = Memory;

            #[inline]
            fn try_from(memory: Memory) -> Result<Self, Memory> {
                match memory {
                    Memory::$variant(inner) => Ok(inner$(.$moved())?),
                    other => Err(other),
                }
            }
        }
    )*};
}

conversions!(
    Buffer(Buffer).by_words(),
    Shared(SharedBuffer),
    Device(DeviceBuffer),
    Raw(RawBuffer),
    List(Vec<Buffer>),
    SharedList(Vec<SharedBuffer>)
);

impl From<Vec<u8>> for Memory {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Buffer(bytes.into())
    }
}

impl From<Box<[u8]>> for Memory {
    fn from(bytes: Box<[u8]>) -> Self {
        Self::Buffer(bytes.into())
    }
}
