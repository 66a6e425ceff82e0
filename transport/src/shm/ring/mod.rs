//! One direction of a shared-memory pipe: cells in a ring, and the way each side wakes the other.
//!
//! A cell starts on a cache line with a header word, which is written last. The header is the
//! arrival flag, so a small message reaches the reader in a single line. It carries a stamp of its
//! position, which sets it apart from the header of the lap before; the reader therefore clears
//! nothing and never writes to the ring.
//!
//! Each side keeps its own position in private. Whatever it reads from shared memory is checked,
//! so a peer that scribbles there can garble the stream but cannot make us leave the ring.

mod reader;
mod writer;

use std::sync::atomic::Ordering::{self, Relaxed};

use rxm_buffers::View;

pub(super) use self::reader::{Next, Reader};
pub(super) use self::writer::Writer;

/// The unit of the ring: a cache line.
pub(super) const LINE: u64 = 64;
pub(super) const HEADER: u64 = 8;
/// Marks a cell that holds an export, and not bytes of the stream.
const EXPORT: u64 = 1 << 31;
/// Marks a cell that holds one whole packet.
const PACKET: u64 = 1 << 30;
/// An empty packet stands for the rest of the ring, which the next packet did not fit.
const PADDING: u64 = PACKET;
/// From this revision on, a reader takes padding and packets that cross from one stride to the next.
const REVISION: u64 = 1;
/// The most lines of a cell that either side prefetches. The processor finds a longer run by itself.
const PREFETCHED: u64 = 17 * LINE;

/// Values of the words in which a side says whether it must be woken.
mod wake_up {
    pub(super) const NONE: u64 = 0;
    pub(super) const WAKE: u64 = 1;
    /// Not now, and the request will come with a fence that covers both sides.
    pub(super) const RELAX: u64 = 2;
}

/// A shared 64-bit word.
pub(crate) trait Word {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn swap(&self, value: u64, order: Ordering) -> u64;
}

/// The control words of a ring.
#[derive(Clone, Copy)]
pub(crate) enum Control {
    /// The position up to which the writer may reuse the ring.
    Consumed,
    /// Set by a reader that has stopped looking.
    WantsData,
    /// Set by a writer that has stopped looking.
    WantsRoom,
    /// How many bytes of the last export the reader took.
    Imported,
    /// Set when the writer has taken back what it exported, for good.
    Recalled,
    /// The reader's [`REVISION`], or zero.
    Revision,
}

/// The memory of one direction. Positions count bytes from the start of time, and wrap around it.
pub(crate) trait Ring {
    /// The bytes in the ring: a power of two.
    const SIZE: u64;
    /// The longest cell of the stream, and the step in which the reader gives room back. It divides `SIZE`.
    const STRIDE: u64;
    type Word: Word;

    /// The first word of the line at `position`.
    fn header(&self, position: u64) -> &Self::Word;

    fn control(&self, which: Control) -> &Self::Word;

    /// A sequentially consistent fence.
    fn fence();

    /// Whether this process can issue `fence_both`, and is covered by the peer's.
    fn can_fence_both() -> bool;

    /// A slow `fence` that also acts as one in the peer, wherever that is in its code.
    fn fence_both();

    /// Hints that the line at `position` will soon be written.
    fn prepare(&self, _position: u64) {}

    /// Hints that the line at `position` will soon be read.
    fn expect(&self, _position: u64) {}

    /// Loads a word that the other side may have changed, and says whether it came from afar.
    fn timed_load(&self, which: Control) -> (u64, bool) {
        (self.control(which).load(Ordering::Acquire), false)
    }

    /// Writes `head`, which is short, and then `rest`.
    ///
    /// # Safety
    /// They do not pass the end of the ring.
    unsafe fn write(&self, position: u64, head: &[u8], rest: View<'_>);

    /// `write`, for bytes that are better kept out of this core's cache.
    ///
    /// # Safety
    /// As for `write`.
    unsafe fn write_past_cache(&self, position: u64, bytes: View<'_>) {
        // SAFETY: the caller's promise.
        unsafe { self.write(position, &[], bytes) }
    }

    /// # Safety
    /// The bytes do not pass the end of the ring.
    unsafe fn view(&self, position: u64, len: usize) -> View<'_>;

    /// # Safety
    /// `to` is writable for `len` bytes, which do not pass the end of the ring.
    #[inline]
    unsafe fn read(&self, position: u64, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.view(position, len).copy_to_raw(to) }
    }
}

/// The upper half of the header of a cell at `position`. It is never zero, as fresh memory is.
#[inline]
fn stamp(position: u64) -> u32 {
    position as u32 | 1
}

#[inline]
fn is_stamped(header: u64, position: u64) -> bool {
    (header >> 32) as u32 == stamp(position)
}

/// Says whether the other side asked to be woken for what was just stored, and clears its request.
///
/// That side stores its request, fences and looks again; this side has stored, fences and looks for a
/// request. So at least one of them sees the other's store.
#[inline]
fn take_wake_up<R: Ring>(ring: &R, which: Control) -> bool {
    R::fence();
    let word = ring.control(which);
    word.load(Relaxed) == wake_up::WAKE && word.swap(wake_up::NONE, Relaxed) == wake_up::WAKE
}
