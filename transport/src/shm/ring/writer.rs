//! The side that fills a ring.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;

use super::{Control, HEADER, LINE, LOAN, Lane, PACKET, Word, is_stamped, stamp, take_wish, wish};

/// How far ahead of its position the writer fetches lines, so that a run of slots waits only once.
const AHEAD: u64 = 16 * LINE;

pub(crate) struct Writer<L> {
    pub(crate) lane: L,
    position: u64,
    /// How far there was room when we last looked.
    limit: u64,
    /// Up to here, a line may start with payload of the lap before, and not with a header.
    littered: u64,
}

impl<L: Lane> Writer<L> {
    pub(crate) fn new(lane: L) -> Self {
        Self {
            lane,
            position: 0,
            limit: L::SIZE,
            littered: 0,
        }
    }

    pub(crate) fn position(&self) -> u64 {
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
    pub(crate) fn has_room(&mut self) -> bool {
        if self.position == self.limit {
            self.refresh();
        }
        self.position < self.limit
    }

    /// Whether `len` bytes and a short header fit, or all is free that the reader need give back.
    pub(crate) fn has_room_for(&mut self, len: usize) -> bool {
        let slots = len as u64 / L::STRIDE + 3;
        let wanted = (len as u64 + slots * LINE).min(L::SIZE - L::STRIDE);
        if self.limit - self.position < wanted {
            self.refresh();
        }
        self.limit - self.position >= wanted
    }

    /// Whether the reader has given back every slot.
    pub(crate) fn is_drained(&mut self) -> bool {
        self.refresh();
        self.limit == self.position + L::SIZE
    }

    /// Writes as many of the `len` bytes at `from` as fit, and returns how many did.
    ///
    /// # Safety
    /// They are readable.
    #[inline]
    pub(crate) unsafe fn write(&mut self, from: *const u8, len: usize) -> usize {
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
    pub(crate) unsafe fn write_bulk(&mut self, from: *const u8, len: usize) -> usize {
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
    pub(crate) fn write_packet(&mut self, head: &[u8], rest: &[u8]) -> bool {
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
    pub(crate) fn write_loan<const N: usize>(&mut self, description: [u64; N]) -> bool {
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
    pub(crate) fn must_wake(&self) -> bool {
        compiler_fence(SeqCst);
        let relaxed = self.lane.control(Control::WantsData).load(Relaxed) == wish::RELAX;
        !(relaxed && L::can_fence_both()) && take_wish(&self.lane, Control::WantsData)
    }

    /// Asks to be woken when room is given back. The caller then looks for room once more.
    pub(crate) fn wish(&self) {
        self.lane
            .control(Control::WantsRoom)
            .store(wish::WAKE, Relaxed);
        L::fence();
    }

    pub(crate) fn unwish(&self) {
        self.lane
            .control(Control::WantsRoom)
            .store(wish::NONE, Relaxed);
    }
}
