//! The side that fills a ring.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;

use rxm_buffers::View;

use super::{
    Control, EXPORT, HEADER, LINE, PACKET, PADDING, PREFETCHED, REVISION, Ring, Word, is_stamped,
    stamp, take_wake_up, wake_up,
};

/// How far ahead of its position the writer fetches lines, so that a run of cells waits only once.
const AHEAD: u64 = 16 * LINE;

/// From this length on, a cell for a distant reader is written past the cache. That reader then
/// takes it from memory, more than twice as fast as from our cache, but the writer waits for a fence.
const STREAMED: usize = 1500;
/// The highest value of `Writer::distance`, and what a slow load adds to it. A prefetcher can make a
/// load quick, so one slow load in four is enough.
const FARTHEST: u8 = 12;
const SLOW_LOAD: u8 = 3;

pub(crate) struct Writer<R> {
    pub(crate) ring: R,
    position: u64,
    /// How far there was room when we last looked.
    limit: u64,
    /// Up to here, a line may start with payload of the lap before, and not with a header.
    stale_until: u64,
    /// How far past its first line the latest packet went, unless it was written past the cache.
    reach: u64,
    /// The bytes of the long cells that were written since the last idle poll.
    burst: u64,
    /// The part of the ring that idle polls have yet to prefetch for the next such burst.
    unprepared: Range<u64>,
    /// Rises with each slow load of what the reader wrote, and falls with each quick one. The
    /// scheduler or a hypervisor may move either side at any time.
    distance: u8,
}

impl<R: Ring> Writer<R> {
    pub(crate) fn new(ring: R) -> Self {
        Self {
            ring,
            position: 0,
            limit: R::SIZE,
            stale_until: 0,
            reach: 0,
            burst: 0,
            unprepared: 0..0,
            distance: FARTHEST / 2,
        }
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    /// Learns how far the reader has come. An impossible answer frees nothing.
    #[cold]
    #[inline(never)]
    fn refresh(&mut self) {
        let (consumed, is_far) = self.ring.timed_load(Control::Consumed);
        if consumed <= self.position
            && consumed.is_multiple_of(LINE)
            && consumed + R::SIZE > self.limit
        {
            self.limit = consumed + R::SIZE;
            self.distance = match is_far {
                true => FARTHEST.min(self.distance + SLOW_LOAD),
                false => self.distance.saturating_sub(1),
            };
        }
    }

    /// Whether `len` bytes of the ring are free.
    #[inline]
    fn has_free(&mut self, len: u64) -> bool {
        if self.limit - self.position < len {
            self.refresh();
        }
        self.limit - self.position >= len
    }

    #[inline]
    pub(crate) fn has_room(&mut self) -> bool {
        self.position != self.limit || self.has_free(LINE)
    }

    /// Whether `len` bytes and a short header fit, or all is free that the reader need give back.
    pub(crate) fn has_room_for(&mut self, len: usize) -> bool {
        let cells = len as u64 / R::STRIDE + 3;
        self.has_free((len as u64 + cells * LINE).min(R::SIZE - R::STRIDE))
    }

    /// Whether the reader has given back every cell.
    pub(crate) fn is_drained(&mut self) -> bool {
        self.refresh();
        self.limit == self.position + R::SIZE
    }

    /// Writes as many of the bytes as fit, and returns how many did.
    pub(crate) fn write(&mut self, mut bytes: View<'_>) -> usize {
        let len = bytes.len();
        while !bytes.is_empty() && self.has_room() {
            self.write_part(&mut bytes);
        }
        len - bytes.len()
    }

    /// Writes one cell of a large payload, unless that might leave no room for an export. Says whether
    /// it did.
    pub(crate) fn write_bulk(&mut self, bytes: &mut View<'_>) -> bool {
        let fits = self.has_free(R::STRIDE + LINE);
        if fits {
            self.write_part(bytes);
        }
        fits
    }

    /// Writes the start of `bytes`, up to the end of the stride. There is room for a line.
    fn write_part(&mut self, bytes: &mut View<'_>) {
        let room = self.left_of(R::STRIDE).min(self.limit - self.position);
        // SAFETY: the cell ends within the limit and the stride, and so within the ring.
        unsafe { self.put_long(&[], bytes.take_up_to((room - HEADER) as usize), 0) };
    }

    /// The bytes from our position to the next multiple of `unit`.
    #[inline]
    fn left_of(&self, unit: u64) -> u64 {
        unit - self.position % unit
    }

    /// Writes the two parts of a packet as one cell, and says whether there was room.
    #[inline(always)]
    pub(crate) fn write_packet(&mut self, head: &[u8], rest: &[u8]) -> bool {
        let (start, len) = (self.position, head.len() + rest.len());
        if HEADER + len as u64 > LINE || start == self.limit {
            rxm_buffers::cold_path();
            return self.write_long_packet(head, rest);
        }
        // SAFETY: the cell is one line, and any room is at least that.
        unsafe { self.ring.write(start + HEADER, head, rest.into()) };
        self.publish(LINE, PACKET | len as u64);
        self.reach = 0;
        // A store that waits for its line holds up all later ones, so each line is sent for.
        self.ring.prepare(start + AHEAD);
        true
    }

    #[inline(never)]
    fn write_long_packet(&mut self, head: &[u8], rest: &[u8]) -> bool {
        let len = head.len() + rest.len();
        let size = (HEADER + len as u64).next_multiple_of(LINE);
        if !self.make_way(size) {
            return false;
        }
        let start = self.position;
        // SAFETY: `make_way` saw to the limit and the end of the ring.
        unsafe { self.put_long(head, rest.into(), PACKET) };
        self.reach = if self.streams(len) {
            0
        } else {
            size.min(PREFETCHED)
        };
        for offset in (0..self.reach.min(AHEAD)).step_by(LINE as usize) {
            self.ring.prepare(start + size.max(AHEAD) + offset);
        }
        true
    }

    /// Says whether a packet's cell of `size` bytes can start here, after any padding that it needs.
    fn make_way(&mut self, size: u64) -> bool {
        if size <= self.left_of(R::STRIDE) {
            return self.has_free(size);
        }
        if size > R::SIZE / 4 || self.ring.control(Control::Revision).load(Relaxed) < REVISION {
            return false;
        }
        let padding = Some(self.left_of(R::SIZE)).filter(|&left| left < size);
        let fits = self.has_free(size + padding.unwrap_or(0));
        if let Some(padding) = padding.filter(|_| fits) {
            self.publish(padding, PADDING);
            // The lines that were left out still hold what an earlier lap put there.
            self.stale_until = self.position + R::SIZE;
        }
        fits
    }

    /// Takes the lines of an answer from the reader, which is watching the first of them. That is
    /// half of a message's delay. The answer is expected to be as long as the last.
    #[inline]
    pub(crate) fn expect_to_write(&self) {
        self.ring.prepare(self.position);
        let mut offset = 0;
        while offset < self.reach {
            offset += LINE;
            self.ring.prepare(self.position + offset);
        }
    }

    /// Writes a cell that describes an export, and says whether there was room.
    pub(crate) fn write_export<const N: usize>(&mut self, description: [u64; N]) -> bool {
        const { assert!(HEADER + 8 * N as u64 <= LINE) };
        let (fits, words) = (self.has_room(), description.map(u64::to_ne_bytes));
        if fits {
            // SAFETY: the cell is one line, and any room is at least that.
            unsafe { self.put_long(&[], words.as_flattened().into(), EXPORT) };
        }
        fits
    }

    fn streams(&self, len: usize) -> bool {
        len >= STREAMED && self.distance > FARTHEST / 2
    }

    /// Writes a cell of any length. Its first line comes last, since the reader keeps taking that
    /// line back.
    ///
    /// # Safety
    /// The cell ends within the limit and the ring.
    unsafe fn put_long(&mut self, head: &[u8], mut rest: View<'_>, kind: u64) {
        let (start, len) = (self.position + HEADER, head.len() + rest.len());
        let size = (HEADER + len as u64).next_multiple_of(LINE);
        self.ring.expect(self.position + size);
        let first = rest.take_up_to(((LINE - HEADER) as usize).saturating_sub(head.len()));
        let later = start + (head.len() + first.len()) as u64;
        // SAFETY: the caller's promise.
        unsafe {
            match rest.len() {
                0 => {}
                _ if self.streams(len) => self.ring.write_past_cache(later, rest),
                _ => self.ring.write(later, &[], rest),
            }
            self.ring.write(start, head, first);
        }
        self.publish(size, kind | len as u64);
        if size > LINE {
            self.stale_until = self.position + R::SIZE;
        }
        if size > PREFETCHED && !self.streams(len) {
            self.burst += size;
            self.unprepared = self.position..self.position + self.burst.min(R::SIZE / 2);
        }
    }

    /// Prefetches some of the lines that a burst like the last will fill. The reader's cache has them
    /// from the lap before, and taking them during the copy would add a quarter to a message's delay.
    #[inline]
    pub(crate) fn use_idle_poll(&mut self) {
        if !self.unprepared.is_empty() {
            self.prepare_some();
        }
    }

    #[inline(never)]
    fn prepare_some(&mut self) {
        self.burst = 0;
        // The reader keeps looking at the first line.
        let start = self.unprepared.start.max(self.position + LINE);
        let end = self.unprepared.end.min(start + AHEAD);
        if end > start && self.has_free(end - self.position) {
            (start..end)
                .step_by(LINE as usize)
                .for_each(|line| self.ring.prepare(line));
            self.unprepared.start = end;
        } else {
            self.unprepared = 0..0;
        }
    }

    /// Writes the header of a cell of `size` bytes, and moves past it.
    #[inline(always)]
    fn publish(&mut self, size: u64, contents: u64) {
        let (start, end) = (self.position, self.position + size);
        // The reader looks there next, and a payload of the last lap may happen to look stamped.
        if end < self.stale_until {
            let next = self.ring.header(end);
            if is_stamped(next.load(Relaxed), end) {
                next.store(0, Relaxed);
            }
        }
        let header = u64::from(stamp(start)) << 32 | contents;
        self.ring.header(start).store(header, Release);
        self.position = end;
    }

    /// Whether the reader must be woken for what was written.
    #[inline]
    pub(crate) fn must_wake(&self) -> bool {
        compiler_fence(SeqCst);
        let relaxed = self.ring.control(Control::WantsData).load(Relaxed) == wake_up::RELAX;
        !(relaxed && R::can_fence_both()) && take_wake_up(&self.ring, Control::WantsData)
    }

    /// Asks to be woken when room is given back. The caller then looks for room once more.
    pub(crate) fn arm(&self) {
        self.ring
            .control(Control::WantsRoom)
            .store(wake_up::WAKE, Relaxed);
        R::fence();
    }

    pub(crate) fn disarm(&self) {
        self.ring
            .control(Control::WantsRoom)
            .store(wake_up::NONE, Relaxed);
    }
}
