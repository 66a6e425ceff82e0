//! Memory that the endpoint allocates or frees for a message, without stalling its caller.

use rxm_buffers::{Buffer, Memory};

/// From this length on, memory for a message is mapped. That needs no clearing, and can fail without
/// ending the process. Below it, the heap's reuse saves a page fault for every 4 KiB.
const MAPPED: usize = 4 << 20;
/// Freeing this much takes a good part of a millisecond, and starting a thread much less.
const SLOW_TO_FREE: usize = 8 << 20;

/// Nothing if there is no such memory, so that the message is truncated.
pub fn allocate(len: usize) -> Memory {
    match len < MAPPED {
        true => vec![0; len].into(),
        false => Buffer::new(len).map_or(Memory::None, Memory::from),
    }
}

/// Drops memory that nobody is waiting for.
#[inline]
pub fn release(memory: Memory) {
    if memory.len() >= SLOW_TO_FREE && !memory.is_borrowed() {
        // Without a thread, it is dropped here.
        let thread = std::thread::Builder::new().name("rxm-free".into());
        _ = thread.spawn(move || drop(memory));
    }
}
