//! Read-only host memory with any number of owners.

use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::{Block, Buffer, Region};

/// Read-only bytes. Clones share the bytes and their registration, so one buffer can be in flight
/// to many peers.
#[derive(Debug)]
#[repr(transparent)]
pub struct SharedBuffer(pub(crate) Region);

impl SharedBuffer {
    /// Adopts anything that holds bytes, without a copy: a `&'static [u8]`, an `Arc<[u8]>`, a
    /// `String`, a read-only mapping of a file.
    pub fn new<T: AsRef<[u8]> + Send + Sync + 'static>(owner: T) -> Self {
        Self(Region::whole(Block::read_only(owner)))
    }

    /// Wraps read-only memory that someone else owns, as [`Buffer::from_raw`] does.
    ///
    /// # Safety
    /// The `len` bytes at `start` are valid for reads, and nothing changes them, until this
    /// buffer and all its clones are dropped. They lie inside `block`.
    #[inline]
    pub unsafe fn from_raw(start: *const u8, len: usize, block: Option<Arc<Block>>) -> Self {
        Self(Region::raw(start.cast_mut(), len, block))
    }

    /// Another handle, to part of the bytes.
    ///
    /// # Panics
    /// If `range` is not inside the buffer.
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self(self.0.part(range))
    }

    /// Undoes [`Buffer::freeze`], if no other handle to the allocation is left.
    pub fn thaw(mut self) -> Result<Buffer, Self> {
        match self.0.block.as_mut().and_then(Arc::get_mut) {
            Some(block) if block.is_writable() && !block.is_foreign() => Ok(Buffer(self.0)),
            _ => Err(self),
        }
    }

    /// What [`new`](SharedBuffer::new) adopted, if it is a `T` and no other handle is left.
    pub fn into_owner<T: Send + Sync + 'static>(mut self) -> Result<T, Self> {
        let block = self.0.block.as_mut().and_then(Arc::get_mut);
        block
            .and_then(Block::take_owner::<Arc<T>>)
            .and_then(Arc::into_inner)
            .ok_or(self)
    }
}

impl Clone for SharedBuffer {
    fn clone(&self) -> Self {
        self.slice(0..self.0.len)
    }
}

impl From<Buffer> for SharedBuffer {
    fn from(buffer: Buffer) -> Self {
        buffer.freeze()
    }
}

impl Deref for SharedBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the block, or the caller of `from_raw`, keeps these initialised bytes alive,
        // and no writable handle overlaps a shared one.
        unsafe { std::slice::from_raw_parts(self.0.start, self.0.len) }
    }
}

impl AsRef<[u8]> for SharedBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<T> for SharedBuffer {
    fn eq(&self, other: &T) -> bool {
        **self == *other.as_ref()
    }
}

impl Eq for SharedBuffer {}
