//! Lending parts of one operation's memory to several transfers at once.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Block, DeviceBuffer, Memory, Region, SharedBuffer};

/// Memory whose parts are leased out. It is whole again once all of them are back, and is leaked if
/// they never are.
#[derive(Debug)]
pub struct Lease {
    /// Empty, or a block for each region. Declared first, so that registrations end first.
    blocks: Vec<Arc<Block>>,
    memory: Memory,
    id: usize,
    lent: usize,
}

/// A writable part of a [`Lease`].
// Its region holds the lease's id in place of a capacity.
#[derive(Debug)]
#[repr(transparent)]
pub struct LeasedPart(pub(crate) Region);

impl Lease {
    /// Takes `memory`, to lend its parts.
    pub fn new(memory: Memory) -> Self {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self {
            blocks: Vec::new(),
            memory,
            id,
            lent: 0,
        }
    }

    /// Gives each region that has no block one for the time of the lease, so that a device registers
    /// it once for all its parts.
    pub fn describe_borrowed(&mut self) {
        let (regions, is_writable) = (self.memory.regions(), self.memory.is_writable());
        // SAFETY: the bytes stay mapped while the lease has them, and its parts come back before
        // it ends. They are writable if their memory is.
        let describe = |it: &Region| unsafe { Block::foreign(it.start, it.len, is_writable) };
        if regions.iter().any(|it| it.block.is_none() && it.len > 0) {
            let block_of = |it: &Region| it.block.clone().unwrap_or_else(|| describe(it));
            self.blocks = regions.iter().map(block_of).collect();
        }
    }

    /// Where the memory's parts are.
    pub fn regions(&self) -> &[Region] {
        self.memory.regions()
    }

    /// Lends `range` of the region at `index`.
    ///
    /// # Panics
    /// If the memory has no such bytes.
    pub fn lend(&mut self, index: usize, range: Range<usize>) -> Memory {
        let region = &self.memory.regions()[index];
        assert!(range.end <= region.len, "{range:?} is outside {region:?}");
        let start = region.start.wrapping_add(range.start);
        let block = self.blocks.get(index).or(region.block.as_ref());
        let mut part = Region::raw(start, range.len(), block.cloned());
        if self.memory.is_device() {
            return Memory::Device(DeviceBuffer(part));
        }
        if !self.memory.is_writable() {
            return Memory::Shared(SharedBuffer(part));
        }
        (part.capacity, self.lent) = (self.id, self.lent + 1);
        Memory::Leased(LeasedPart(part))
    }

    /// Takes back a part that it lent. Any other memory is just dropped.
    pub fn take_back(&mut self, part: Memory) {
        if matches!(&part, Memory::Leased(part) if part.0.capacity == self.id) {
            self.lent -= 1;
        }
    }

    /// The whole memory, or `Memory::None` if a part is still out.
    pub fn end(mut self) -> Memory {
        match self.lent {
            0 => std::mem::take(&mut self.memory),
            _ => Memory::None,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.lent > 0 {
            std::mem::forget(std::mem::take(&mut self.memory));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Buffer;

    #[test]
    fn memory_is_whole_once_its_parts_are_back() {
        let mut lease = Lease::new(vec![0; 4].into());
        let (mut front, mut back) = (lease.lend(0, 0..1), lease.lend(0, 1..4));
        front.copy_in(0, &[1]);
        back.copy_in(1, &[3, 4]);
        lease.take_back(front);
        lease.take_back(back);
        assert_eq!(lease.end().as_slice(), Some(&[1, 0, 3, 4][..]));
    }

    #[test]
    fn the_parts_of_borrowed_memory_share_a_block_that_ends_with_the_lease() {
        let mut bytes = [0; 4];
        // SAFETY: the array outlives the buffer, and is not used meanwhile.
        let borrowed = unsafe { Buffer::from_raw(bytes.as_mut_ptr(), 4, None) };
        let mut lease = Lease::new(borrowed.into());
        lease.describe_borrowed();
        let parts = [0..1, 1..4].map(|range| lease.lend(0, range));
        let block_of = |it: &Memory| Arc::downgrade(it.regions()[0].block().unwrap());
        let [front, back] = parts.each_ref().map(block_of);
        assert!(front.ptr_eq(&back));
        parts.into_iter().for_each(|part| lease.take_back(part));
        assert!(lease.end().regions()[0].block().is_none());
        assert_eq!(front.strong_count(), 0);
    }

    #[test]
    fn a_part_of_another_lease_does_not_count() {
        let [mut lease, mut other] = [(); 2].map(|_| Lease::new(Buffer::default().into()));
        let _kept = lease.lend(0, 0..0);
        lease.take_back(other.lend(0, 0..0));
        assert!(matches!(lease.end(), Memory::None));
    }
}
