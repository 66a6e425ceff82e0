//! The program's memory for one operation.

use std::slice;

use rxm::{Buffer, Memory, SharedBuffer};
use slab::Slab;

use crate::abi::IoVec;
use crate::arguments::MAX_SIZE;
use crate::arguments::array;
use crate::info::MAX_PARTS;
use crate::state::{Registration, block_for};
use crate::status::{INVALID, Result, require};

/// Parts that stay valid until their operation completes, each with its descriptor if it has one.
/// The operation decides whether they are read or filled.
#[derive(Clone, Copy)]
pub(super) enum Local<'a> {
    One(IoVec, usize),
    Many(&'a [IoVec], &'a [usize]),
}

impl<'a> Local<'a> {
    /// # Safety
    /// The bytes are null, or valid for the operation until it completes.
    #[inline(always)]
    pub(super) unsafe fn one(iov_base: *mut u8, iov_len: usize, descriptor: usize) -> Result<Self> {
        let part = IoVec { iov_base, iov_len };
        part.check()?;
        Ok(Self::One(part, descriptor))
    }

    /// # Safety
    /// Both arrays are null or hold `count` elements, and each part is as for [`one`](Self::one).
    #[inline(always)]
    pub(super) unsafe fn list(
        parts: *const IoVec,
        descriptors: *const usize,
        count: usize,
    ) -> Result<Self> {
        require(count <= MAX_PARTS, INVALID, "a list has more than 4 parts")?;
        // SAFETY: the caller's promise.
        let (parts, descriptors) = unsafe {
            (
                array(parts, count)?,
                array(descriptors, if descriptors.is_null() { 0 } else { count })?,
            )
        };
        parts.iter().try_for_each(IoVec::check)?;
        Ok(match *parts {
            [] => Self::One(IoVec::default(), 0),
            [part] => Self::One(part, descriptors.first().copied().unwrap_or(0)),
            _ => {
                let many = Self::Many(parts, descriptors);
                require(
                    many.len() <= MAX_SIZE,
                    INVALID,
                    "a list is too long to exist",
                )?;
                many
            }
        })
    }

    /// A copy for a function that is not inlined, so that only that path needs it in memory.
    #[inline(always)]
    pub(super) fn anew(self) -> Self {
        match self {
            Self::One(IoVec { iov_base, iov_len }, descriptor) => {
                Self::One(IoVec { iov_base, iov_len }, descriptor)
            }
            Self::Many(parts, descriptors) => Self::Many(parts, descriptors),
        }
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        match self {
            Self::One(part, _) => part.iov_len,
            Self::Many(parts, _) => parts
                .iter()
                .fold(0, |sum, part| sum.saturating_add(part.iov_len)),
        }
    }

    /// The bytes in one run, gathered into `scratch` if they have to be.
    #[inline(always)]
    pub(super) fn bytes<'s>(self, scratch: &'s mut Vec<u8>) -> &'s [u8]
    where
        'a: 's,
    {
        match self {
            Self::One(IoVec { iov_len: 0, .. }, _) => &[],
            // SAFETY: the constructors' promise, and they checked the address and the length.
            Self::One(part, _) => unsafe { slice::from_raw_parts(part.iov_base, part.iov_len) },
            Self::Many(..) => self.gather(scratch),
        }
    }

    /// Like [`bytes`](Self::bytes), but never in the memory of `filled`, which the same operation
    /// is to own. A program may have an atomic's result replace its operand.
    pub(super) fn bytes_outside<'s>(self, filled: Local<'_>, scratch: &'s mut Vec<u8>) -> &'s [u8]
    where
        'a: 's,
    {
        let meets = |ours: &IoVec| filled.parts().iter().any(|theirs| ours.overlaps(theirs));
        if self.parts().iter().any(meets) {
            return self.gather(scratch);
        }
        self.bytes(scratch)
    }

    #[inline(always)]
    fn parts(&self) -> &[IoVec] {
        match self {
            Self::One(part, _) => slice::from_ref(part),
            Self::Many(parts, _) => parts,
        }
    }

    #[inline(always)]
    fn gather(self, scratch: &mut Vec<u8>) -> &[u8] {
        scratch.clear();
        for part in self.parts().iter().filter(|part| part.iov_len > 0) {
            // SAFETY: the constructors' promise, and they checked the address and the length.
            scratch
                .extend_from_slice(unsafe { slice::from_raw_parts(part.iov_base, part.iov_len) });
        }
        scratch
    }

    /// As memory that is only read, and so may be read-only.
    #[inline(always)]
    pub(super) fn source(self, regions: &Slab<Registration>) -> Memory {
        self.memory(|part, descriptor| {
            let block = block_for(regions, descriptor, part, false);
            // SAFETY: the constructors' promise, and the block covers the part.
            unsafe { SharedBuffer::from_raw(part.iov_base, part.iov_len, block) }
        })
    }

    #[inline(always)]
    pub(super) fn destination(self, regions: &Slab<Registration>) -> Memory {
        self.memory(|part, descriptor| {
            let block = block_for(regions, descriptor, part, true);
            // SAFETY: the constructors' promise, and the block covers the part.
            unsafe { Buffer::from_raw(part.iov_base, part.iov_len, block) }
        })
    }

    #[inline(always)]
    fn memory<B>(self, wrap: impl Fn(IoVec, usize) -> B) -> Memory
    where
        Memory: From<B> + From<Vec<B>>,
    {
        match self {
            Self::One(part, descriptor) => wrap(part, descriptor).into(),
            Self::Many(parts, descriptors) => {
                let descriptors = descriptors.iter().copied().chain(std::iter::repeat(0));
                let buffers = parts
                    .iter()
                    .zip(descriptors)
                    .map(|(&part, descriptor)| wrap(part, descriptor));
                buffers.collect::<Vec<B>>().into()
            }
        }
    }
}
