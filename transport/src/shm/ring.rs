//! One direction of a shared-memory pipe: slots in a ring, and the way each side wakes the other.
//!
//! A slot starts on a cache line with a header word, which is written last. The header is the
//! arrival flag, so a small message reaches the reader in a single line. It carries a stamp of its
//! position, which sets it apart from the header of the lap before; the reader therefore clears
//! nothing and never writes to the ring.
//!
//! Each side keeps its own position in private. Whatever it reads from shared memory is checked,
//! so a peer that scribbles there can garble the stream but cannot make us leave the ring.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;

/// The unit of the ring: a cache line.
pub(super) const LINE: u64 = 64;
pub(super) const HEADER: u64 = 8;
/// Marks a slot that holds a loan, and not bytes of the stream.
const LOAN: u64 = 1 << 31;
/// Marks a slot that holds one whole packet.
const PACKET: u64 = 1 << 30;
/// How far ahead of its position a side fetches lines, so that a run of slots waits only once.
const AHEAD: u64 = 16 * LINE;

/// Values of the words in which a side says whether it must be woken.
mod wish {
    pub(super) const NONE: u64 = 0;
    pub(super) const WAKE: u64 = 1;
    /// Not now, and the wish will come with a fence that covers both sides.
    pub(super) const RELAX: u64 = 2;
}

/// A shared 64-bit word.
pub(super) trait Word {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn swap(&self, value: u64, order: Ordering) -> u64;
}

/// The words of a lane outside its ring.
#[derive(Clone, Copy)]
pub(super) enum Control {
    /// The position up to which the writer may reuse the ring.
    Consumed,
    /// Set by a reader that has stopped looking.
    WantsData,
    /// Set by a writer that has stopped looking.
    WantsRoom,
    /// How many bytes of the last loan the reader took.
    Borrowed,
    /// Set when the writer has taken back what it lent, for good.
    Recalled,
}

/// The memory of one direction. Positions count bytes from the start of time, and wrap around it.
pub(super) trait Lane {
    /// The bytes in the ring: a power of two.
    const SIZE: u64;
    /// The longest slot, and the step in which the reader gives room back. It divides `SIZE`.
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

    /// # Safety
    /// `from` is readable for `len` bytes, which do not pass the end of the ring.
    unsafe fn write(&self, position: u64, from: *const u8, len: usize);

    /// `write`, for bytes that are better kept out of this core's cache.
    ///
    /// # Safety
    /// As for `write`.
    unsafe fn write_past_cache(&self, position: u64, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.write(position, from, len) }
    }

    /// # Safety
    /// `to` is writable for `len` bytes, which do not pass the end of the ring.
    unsafe fn read(&self, position: u64, to: *mut u8, len: usize);
}

/// The upper half of the header of a slot at `position`. It is never zero, as fresh memory is.
#[inline]
fn stamp(position: u64) -> u32 {
    position as u32 | 1
}

#[inline]
fn is_stamped(header: u64, position: u64) -> bool {
    (header >> 32) as u32 == stamp(position)
}

/// Says whether the other side asked to be woken for what was just stored, and withdraws its wish.
///
/// That side stores its wish, fences and looks again; this side has stored, fences and looks for a
/// wish. So at least one of them sees the other's store.
#[inline]
fn take_wish<L: Lane>(lane: &L, wish: Control) -> bool {
    L::fence();
    let word = lane.control(wish);
    word.load(Relaxed) == wish::WAKE && word.swap(wish::NONE, Relaxed) == wish::WAKE
}

pub(super) struct Writer<L> {
    pub(super) lane: L,
    position: u64,
    /// How far there was room when we last looked.
    limit: u64,
    /// Up to here, a line may start with payload of the lap before, and not with a header.
    littered: u64,
}

impl<L: Lane> Writer<L> {
    pub(super) fn new(lane: L) -> Self {
        Self {
            lane,
            position: 0,
            limit: L::SIZE,
            littered: 0,
        }
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// Learns how far the reader has come. An impossible answer frees nothing.
    #[cold]
    #[inline(never)]
    fn refresh(&mut self) {
        let consumed = self.lane.control(Control::Consumed).load(Acquire);
        if consumed <= self.position && consumed.is_multiple_of(LINE) {
            self.limit = self.limit.max(consumed + L::SIZE);
        }
    }

    #[inline]
    pub(super) fn has_room(&mut self) -> bool {
        if self.position == self.limit {
            self.refresh();
        }
        self.position < self.limit
    }

    /// Whether `len` bytes and a short header fit, or all is free that the reader need give back.
    pub(super) fn has_room_for(&mut self, len: usize) -> bool {
        let slots = len as u64 / L::STRIDE + 3;
        let wanted = (len as u64 + slots * LINE).min(L::SIZE - L::STRIDE);
        if self.limit - self.position < wanted {
            self.refresh();
        }
        self.limit - self.position >= wanted
    }

    /// Whether the reader has given back every slot.
    pub(super) fn is_drained(&mut self) -> bool {
        self.refresh();
        self.limit == self.position + L::SIZE
    }

    /// Writes as many of the `len` bytes at `from` as fit, and returns how many did.
    ///
    /// # Safety
    /// They are readable.
    #[inline]
    pub(super) unsafe fn write(&mut self, from: *const u8, len: usize) -> usize {
        let mut written = 0;
        while written < len && self.has_room() {
            let part = (len - written).min((self.room() - HEADER) as usize);
            // SAFETY: these are the caller's bytes, and there is room for them.
            unsafe { self.put(&[], from.add(written), part, 0) };
            written += part;
        }
        written
    }

    /// Writes one slot of a large payload, unless that might leave no room for a loan. Returns how
    /// many of the `len` bytes at `from` it holds.
    ///
    /// # Safety
    /// They are readable.
    pub(super) unsafe fn write_bulk(&mut self, from: *const u8, len: usize) -> usize {
        if self.limit - self.position <= L::STRIDE {
            self.refresh();
        }
        if len == 0 || self.limit - self.position <= L::STRIDE {
            return 0;
        }
        let part = len.min((self.room() - HEADER) as usize);
        let start = self.claim(part);
        // SAFETY: these are the caller's bytes, and there is room for them.
        unsafe { self.lane.write_past_cache(start + HEADER, from, part) };
        self.publish(start, part, 0);
        part
    }

    /// Writes the two parts of a packet as one slot, and says whether there was room.
    #[inline(always)]
    pub(super) fn write_packet(&mut self, head: &[u8], rest: &[u8]) -> bool {
        let len = HEADER + (head.len() + rest.len()) as u64;
        // Any room is at least a line.
        if !self.has_room() || (len > LINE && len > self.room()) {
            return false;
        }
        let start = self.position;
        // SAFETY: a slice is readable, and there is room for it.
        unsafe { self.put(head, rest.as_ptr(), rest.len(), PACKET) };
        // A store that waits for its line holds up all later ones, so each line is sent for.
        self.lane.prepare(start + AHEAD);
        let mut offset = LINE;
        while offset < len.min(AHEAD) {
            self.lane.prepare(start + AHEAD + offset);
            offset += LINE;
        }
        true
    }

    /// The longest slot that fits. Slots end where strides do, so that none wraps.
    #[inline]
    fn room(&self) -> u64 {
        (L::STRIDE - self.position % L::STRIDE).min(self.limit - self.position)
    }

    /// Writes a slot that describes a loan, and says whether there was room.
    pub(super) fn write_loan<const N: usize>(&mut self, description: [u64; N]) -> bool {
        const { assert!(HEADER + 8 * N as u64 <= LINE) };
        let fits = self.has_room();
        if fits {
            // SAFETY: the description is readable, and any room is at least a line.
            unsafe { self.put(&[], description.as_ptr().cast(), 8 * N, LOAN) };
        }
        fits
    }

    /// Writes `head` and the `rest` bytes at `from`.
    ///
    /// # Safety
    /// Those are readable, and the slot ends within the limit and the stride.
    #[inline(always)]
    unsafe fn put(&mut self, head: &[u8], from: *const u8, rest: usize, kind: u64) {
        let len = head.len() + rest;
        let start = self.claim(len);
        // SAFETY: as the caller promised.
        unsafe {
            // In the pieces in which it was stored: a load that spans two would have to wait.
            let (odd, words) = head.as_rchunks::<8>();
            self.lane.write(start + HEADER, odd.as_ptr(), odd.len());
            for (word, at) in words.iter().zip((odd.len()..).step_by(8)) {
                self.lane
                    .write(start + HEADER + at as u64, word.as_ptr(), 8);
            }
            self.lane
                .write(start + HEADER + head.len() as u64, from, rest);
        }
        self.publish(start, len, kind);
    }

    /// Moves past a slot of `len` bytes, and returns where that starts.
    #[inline(always)]
    fn claim(&mut self, len: usize) -> u64 {
        let start = self.position;
        self.position = (start + HEADER + len as u64).next_multiple_of(LINE);
        // The reader looks there next, and a payload of the last lap may happen to look stamped.
        if self.position < self.littered {
            let next = self.lane.header(self.position);
            if is_stamped(next.load(Relaxed), self.position) {
                next.store(0, Relaxed);
            }
        }
        if HEADER + len as u64 > LINE {
            self.littered = self.position + L::SIZE;
        }
        start
    }

    #[inline(always)]
    fn publish(&self, start: u64, len: usize, kind: u64) {
        let header = u64::from(stamp(start)) << 32 | kind | len as u64;
        self.lane.header(start).store(header, Release);
    }

    /// Whether the reader must be woken for what was written.
    #[inline(always)]
    pub(super) fn must_wake(&self) -> bool {
        compiler_fence(SeqCst);
        let relaxed = self.lane.control(Control::WantsData).load(Relaxed) == wish::RELAX;
        !(relaxed && L::can_fence_both()) && take_wish(&self.lane, Control::WantsData)
    }

    /// Asks to be woken when room is given back. The caller then looks for room once more.
    pub(super) fn wish(&self) {
        self.lane
            .control(Control::WantsRoom)
            .store(wish::WAKE, Relaxed);
        L::fence();
    }

    pub(super) fn unwish(&self) {
        self.lane
            .control(Control::WantsRoom)
            .store(wish::NONE, Relaxed);
    }
}

/// What stands at the reader's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Nothing,
    Bytes,
    /// A packet of this length.
    Packet(usize),
    Loan,
    /// A header that no writer of ours makes.
    Damage,
}

pub(super) struct Reader<L> {
    pub(super) lane: L,
    /// The start of the first slot that is not used up.
    position: u64,
    /// The length of that slot's bytes, once its header has been checked.
    len: usize,
    /// How many of them have been read.
    taken: usize,
    /// Whether the writer asked to be woken for room that has been given back.
    owes_wake: bool,
    /// Whether the writer has been told that it need not fence.
    relaxed: bool,
}

impl<L: Lane> Reader<L> {
    pub(super) fn position(&self) -> u64 {
        self.position
    }

    pub(super) fn new(lane: L) -> Self {
        Self {
            lane,
            position: 0,
            len: 0,
            taken: 0,
            owes_wake: false,
            relaxed: false,
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        !is_stamped(self.lane.header(self.position).load(Relaxed), self.position)
    }

    #[inline]
    pub(super) fn next(&mut self) -> Next {
        if self.len > 0 {
            return Next::Bytes;
        }
        let header = self.lane.header(self.position).load(Acquire);
        if !is_stamped(header, self.position) {
            return Next::Nothing;
        }
        let len = u64::from(header as u32);
        if self.fits(len) {
            self.len = len as usize;
            Next::Bytes
        } else if self.fits(len ^ PACKET) {
            Next::Packet((len ^ PACKET) as usize)
        } else if len & LOAN != 0 && len - LOAN <= LINE - HEADER {
            Next::Loan
        } else {
            Next::Damage
        }
    }

    #[inline]
    fn fits(&self, len: u64) -> bool {
        len > 0 && self.position % L::STRIDE + HEADER + len <= L::STRIDE
    }

    /// Takes the next slot if it is a packet that fits `space`.
    #[inline(always)]
    pub(super) fn read_packet<'a>(&mut self, space: &'a mut [u8]) -> Option<&'a [u8]> {
        let header = self.lane.header(self.position).load(Acquire);
        let len = u64::from(header as u32) ^ PACKET;
        if !is_stamped(header, self.position) || !self.fits(len) || self.len > 0 {
            return None;
        }
        let packet = space.get_mut(..len as usize)?;
        if len > LINE {
            // A writer that packs is in full flow, so the next slot is likely to be there too.
            self.lane.expect(self.position + HEADER + len + LINE - 1);
        }
        // SAFETY: a slice is writable, and the slot ends within its stride.
        unsafe {
            self.lane
                .read(self.position + HEADER, packet.as_mut_ptr(), packet.len())
        };
        self.pass(len);
        Some(packet)
    }

    /// Moves past a slot of `len` bytes.
    #[inline]
    fn pass(&mut self, len: u64) {
        self.position = (self.position + HEADER + len).next_multiple_of(LINE);
        if self.position.is_multiple_of(L::STRIDE) {
            self.give_back();
        }
    }

    /// Reads up to `len` bytes from the slot that `next` called `Bytes`, and returns how many.
    ///
    /// # Safety
    /// `len` bytes at `to` are writable.
    #[inline]
    pub(super) unsafe fn read(&mut self, to: *mut u8, len: usize) -> usize {
        let part = len.min(self.len - self.taken);
        // SAFETY: `next` saw that the slot ends within its stride, and so within the ring.
        unsafe {
            self.lane
                .read(self.position + HEADER + self.taken as u64, to, part)
        };
        self.taken += part;
        if self.taken == self.len {
            self.pass(self.len as u64);
            (self.len, self.taken) = (0, 0);
        }
        part
    }

    /// The description in the slot that `next` called a `Loan`.
    pub(super) fn loan<const N: usize>(&self) -> [u64; N] {
        const { assert!(HEADER + 8 * N as u64 <= LINE) };
        let mut description = [0; N];
        // SAFETY: it is as long as the array, and lies in one line.
        unsafe {
            self.lane.read(
                self.position + HEADER,
                description.as_mut_ptr().cast(),
                8 * N,
            )
        };
        description
    }

    /// Passes over a loan, of which we have taken `borrowed` bytes.
    pub(super) fn return_loan(&mut self, borrowed: u64) {
        self.lane
            .control(Control::Borrowed)
            .store(borrowed, Relaxed);
        self.position += LINE;
        self.give_back();
    }

    /// Tells the writer how far we have come.
    #[cold]
    #[inline(never)]
    pub(super) fn give_back(&mut self) {
        self.lane
            .control(Control::Consumed)
            .store(self.position, Release);
        self.owes_wake |= take_wish(&self.lane, Control::WantsRoom);
    }

    /// Whether the writer must be woken for room that has been given back.
    #[inline]
    pub(super) fn must_wake(&mut self) -> bool {
        self.owes_wake && std::mem::take(&mut self.owes_wake)
    }

    /// Asks to be woken when a slot is written. The caller then looks for one once more.
    pub(super) fn wish(&mut self) {
        self.lane
            .control(Control::WantsData)
            .store(wish::WAKE, Relaxed);
        match std::mem::take(&mut self.relaxed) {
            true => L::fence_both(),
            false => L::fence(),
        }
    }

    pub(super) fn unwish(&self) {
        self.lane
            .control(Control::WantsData)
            .store(wish::NONE, Relaxed);
    }

    /// Spares the writer its fence after each slot, at the price of a slow one with our next wish.
    pub(super) fn relax(&mut self) {
        if !self.relaxed && L::can_fence_both() {
            self.relaxed = true;
            self.lane
                .control(Control::WantsData)
                .store(wish::RELAX, Relaxed);
        }
    }
}
