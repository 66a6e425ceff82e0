//! Equal-sized buffers, cut from a few large blocks that are each registered once.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::MmapMut;

use crate::Block;

/// Buffers start on cache lines, so that a device filling one never disturbs its neighbour.
const ALIGNMENT: usize = 64;

/// The only handle to one buffer of a [`SlabPool`]. Its memory lives as long as the pool does.
#[derive(Debug)]
pub struct SlabBuffer {
    start: NonNull<u8>,
    key: u32,
}

// SAFETY: a buffer only carries an address, and plain bytes belong to no thread.
unsafe impl Send for SlabBuffer {}

impl SlabBuffer {
    /// The first of the pool's [`buffer_size`](SlabPool::buffer_size) initialised bytes.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// What registering the buffer's block gave.
    #[inline]
    pub fn key(&self) -> u32 {
        self.key
    }
}

/// A pool of equal buffers. It starts empty and grows only when told to; taking and giving allocate
/// nothing, and the buffer that was given last, which is still in the cache, is taken first.
#[derive(Debug)]
pub struct SlabPool {
    free: Vec<SlabBuffer>,
    blocks: Vec<Arc<Block>>,
    buffer_size: usize,
    capacity: usize,
}

impl SlabPool {
    /// An empty pool of buffers of `buffer_size` bytes.
    pub fn new(buffer_size: usize) -> Self {
        Self {
            free: Vec::new(),
            blocks: Vec::new(),
            buffer_size,
            capacity: 0,
        }
    }

    /// Adds a block of `count` buffers, which carry the key that `register` returns for it. After a
    /// failure the pool is as it was.
    pub fn grow<E: From<io::Error>>(
        &mut self,
        count: usize,
        register: impl FnOnce(&Block) -> Result<u32, E>,
    ) -> Result<(), E> {
        let too_large = || io::Error::from(io::ErrorKind::OutOfMemory);
        let stride = self
            .buffer_size
            .max(1)
            .checked_next_multiple_of(ALIGNMENT)
            .ok_or_else(too_large)?;
        let block = Block::mapped(MmapMut::map_anon(
            stride.checked_mul(count).ok_or_else(too_large)?,
        )?);
        let key = register(&block)?;
        self.capacity += count;
        self.free.reserve(self.capacity - self.free.len());
        let starts = (0..count)
            .rev()
            .filter_map(|index| NonNull::new(block.base().wrapping_add(index * stride)));
        self.free
            .extend(starts.map(|start| SlabBuffer { start, key }));
        self.blocks.push(block);
        Ok(())
    }

    /// Moves every block but the first to a new pool, unless a buffer of one is taken.
    pub fn split_off_growth(&mut self) -> Option<Self> {
        let first = self.blocks.first()?.clone();
        let is_growth = |buffer: &SlabBuffer| {
            buffer.as_ptr().addr().wrapping_sub(first.base().addr()) >= first.size()
        };
        let capacity =
            self.capacity - first.size() / self.buffer_size.max(1).next_multiple_of(ALIGNMENT);
        if self.free.iter().filter(|buffer| is_growth(buffer)).count() < capacity {
            return None;
        }
        self.capacity -= capacity;
        Some(Self {
            free: self
                .free
                .extract_if(.., |buffer| is_growth(buffer))
                .collect(),
            blocks: self.blocks.split_off(1),
            buffer_size: self.buffer_size,
            capacity,
        })
    }

    /// Takes over the blocks of a pool with buffers of the same size.
    pub fn absorb(&mut self, mut other: Self) {
        assert_eq!(self.buffer_size, other.buffer_size);
        self.capacity += other.capacity;
        self.free.reserve(self.capacity - self.free.len());
        self.free.append(&mut other.free);
        self.blocks.append(&mut other.blocks);
    }

    /// A free buffer, holding whatever it held before.
    #[inline]
    pub fn take(&mut self) -> Option<SlabBuffer> {
        self.free.pop()
    }

    /// Frees a buffer that was taken from this pool.
    #[inline]
    pub fn give(&mut self, buffer: SlabBuffer) {
        debug_assert!(self.blocks.iter().any(|block| {
            buffer.as_ptr().addr().wrapping_sub(block.base().addr()) < block.size()
        }));
        self.free.push(buffer);
    }

    /// The bytes in each buffer.
    #[inline]
    pub fn buffer_size(&self) -> usize {
        self.buffer_size
    }

    /// How many buffers there are, free or not.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// How many buffers are free.
    #[inline]
    pub fn available(&self) -> usize {
        self.free.len()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn buffers_are_disjoint_registered_and_never_lost(
            size in 1..300usize,
            steps in prop::collection::vec((0..8u8, 1..6usize), 0..60),
        ) {
            let mut pool = SlabPool::new(size);
            let (mut held, mut blocks, mut total) = (Vec::<SlabBuffer>::new(), Vec::new(), 0);
            for (step, number) in steps {
                match step {
                    0 => {
                        pool.grow(number, |block| {
                            blocks.push(block.base().addr()..block.base().addr() + block.size());
                            io::Result::Ok(blocks.len() as u32 - 1)
                        })?;
                        total += number;
                    }
                    1 => prop_assert!(pool.grow(number, |_| Err(io::Error::other("refused"))).is_err()),
                    2 | 3 if !held.is_empty() => pool.give(held.swap_remove(number % held.len())),
                    4 => {
                        let is_growth_held = held.iter().any(|buffer| buffer.key() > 0);
                        let growth = pool.split_off_growth();
                        prop_assert_eq!(growth.is_some(), total > 0 && !is_growth_held);
                        if let Some(growth) = growth {
                            prop_assert!(pool.free.iter().all(|buffer| buffer.key() == 0));
                            pool.absorb(growth);
                        }
                    }
                    _ => match pool.take() {
                        Some(buffer) => {
                            let (start, block) = (buffer.as_ptr().addr(), &blocks[buffer.key() as usize]);
                            prop_assert!(start % ALIGNMENT == 0 && block.start <= start && start + size <= block.end);
                            prop_assert!(held.iter().all(|other| other.as_ptr().addr().abs_diff(start) >= size));
                            held.push(buffer);
                        }
                        None => prop_assert_eq!(held.len(), total),
                    },
                }
                prop_assert_eq!((pool.capacity(), pool.available()), (total, total - held.len()));
            }
        }
    }
}
