//! The address range inside every kind of buffer.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::Block;

/// Where a buffer's bytes are. Transports read it through [`Memory::regions`](crate::Memory::regions).
///
/// It gives no safe access to the bytes: the buffer around it decides who may touch them.
#[repr(C)]
pub struct Region {
    pub(crate) start: *mut u8,
    pub(crate) len: usize,
    pub(crate) capacity: usize,
    pub(crate) block: Option<Arc<Block>>,
}

// SAFETY: a region only carries an address. The buffer types dereference it under Rust's
// borrowing rules, and plain bytes belong to no thread.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    pub(crate) fn whole(block: Arc<Block>) -> Self {
        Self {
            start: block.base(),
            len: block.size(),
            capacity: block.size(),
            block: Some(block),
        }
    }

    /// A null pointer is fine for an empty range in C, but not for an empty slice in Rust.
    #[inline]
    pub(crate) fn raw(start: *mut u8, len: usize, block: Option<Arc<Block>>) -> Self {
        Self {
            start: if len == 0 {
                std::ptr::dangling_mut()
            } else {
                start
            },
            len,
            capacity: len,
            block,
        }
    }

    /// A second region over `range`. The caller keeps unique handles from overlapping.
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        assert!(
            range.start <= range.end && range.end <= self.capacity,
            "{range:?} is outside a buffer of {} bytes",
            self.capacity
        );
        Self {
            start: self.start.wrapping_add(range.start),
            len: range.len(),
            capacity: range.len(),
            block: self.block.clone(),
        }
    }

    pub(crate) fn split_to(&mut self, at: usize) -> Self {
        let mut front = self.part(0..at);
        front.len = self.len.min(at);
        self.start = self.start.wrapping_add(at);
        self.len -= front.len;
        self.capacity -= at;
        front
    }

    /// The block, if this is its only handle and begins where it does.
    pub(crate) fn sole_block(&mut self) -> Option<&mut Block> {
        Arc::get_mut(self.block.as_mut()?).filter(|block| block.base() == self.start)
    }

    /// The first byte. For device memory this is an offset in the dma-buf, and no CPU address.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The allocation around the region. Memory without one is foreign: nothing says how long it
    /// stays mapped, so no registration of it may outlive the operation.
    #[inline]
    pub fn block(&self) -> Option<&Arc<Block>> {
        self.block.as_ref()
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} bytes", self.len, self.capacity)
    }
}
