//! Recycled heap buffers for copies whose size varies.

use crate::Buffer;

const SMALLEST_CLASS: usize = 64;
/// Classes run from 64 bytes to 1 MiB. Larger buffers are rare and are not kept.
const CLASSES: usize = 15;

/// Buffers in power-of-two sizes that are kept for reuse, so that a steady flow of copies
/// allocates nothing. It starts empty, and never keeps more than its limit.
#[derive(Debug)]
pub struct BytePool {
    free: [Vec<Buffer>; CLASSES],
    kept: usize,
    limit: usize,
}

impl BytePool {
    /// A pool that keeps at most `limit` bytes of idle buffers.
    pub fn new(limit: usize) -> Self {
        Self {
            free: Default::default(),
            kept: 0,
            limit,
        }
    }

    /// The capacity of the buffer that [`take`](BytePool::take) returns for `len`.
    #[inline]
    pub fn capacity_for(len: usize) -> usize {
        if len <= SMALLEST_CLASS {
            return SMALLEST_CLASS;
        }
        len.checked_next_power_of_two().unwrap_or(len)
    }

    /// A buffer of length `len`, holding whatever it held before.
    pub fn take(&mut self, len: usize) -> Buffer {
        let capacity = Self::capacity_for(len);
        let mut buffer = match self.class(capacity).and_then(Vec::pop) {
            Some(buffer) => {
                self.kept -= capacity;
                buffer
            }
            None => vec![0; capacity].into(),
        };
        buffer.set_len(len);
        buffer
    }

    /// A buffer that holds a copy of `bytes`.
    pub fn copy_of(&mut self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.take(bytes.len());
        buffer.copy_from_slice(bytes);
        buffer
    }

    /// Keeps `buffer` for reuse, or frees it if the pool is full or has no class for it.
    pub fn give(&mut self, buffer: Buffer) {
        let capacity = buffer.capacity();
        if capacity > self.limit - self.kept {
            return;
        }
        if let Some(class) = self.class(capacity) {
            class.push(buffer);
            self.kept += capacity;
        }
    }

    /// The bytes in idle buffers.
    pub fn kept(&self) -> usize {
        self.kept
    }

    fn class(&mut self, capacity: usize) -> Option<&mut Vec<Buffer>> {
        if capacity < SMALLEST_CLASS || !capacity.is_power_of_two() {
            return None;
        }
        self.free
            .get_mut((capacity / SMALLEST_CLASS).ilog2() as usize)
    }
}
