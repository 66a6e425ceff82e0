//! Sending a long run of writes or packets from pages of our own.
//!
//! A plain send has the kernel allocate, clear and fill new pages. It takes those of a memfd as they
//! are, so a run is copied to a ring there, which halves the sender's work. It is for what may not
//! go [by reference](super::zero_copy): the ring only ever holds bytes for its peer.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::{Range, RangeInclusive};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicUsize;

use rustix::fs::{self, FallocateFlags, MemfdFlags};
use rustix::io::Errno;
use rxm_base::fork::{Descriptor, Withheld};
use rxm_buffers::FileMap;

use super::busy::{LEAST_RUN, Permit, WhileBusy};
use super::splice;
use super::stores::Stores;
use crate::cache;

/// About what a link has in flight at 50 Gbit/s. What does not fit is sent plainly.
const RING: u64 = 8 << 20;
/// A link gets a ring after so many bytes of runs, since its pages cost as much as sending 20 MiB.
const WARM_UP: usize = 32 << 20;
/// The most rings in a process.
const MAX_RINGS: usize = 16;
/// A shorter part always goes into the cache, since the lines at its ends do anyway.
const LEAST_PAST_CACHE: usize = 8 << 10;

static RINGS: AtomicUsize = AtomicUsize::new(0);

/// What the peer confirms, and so shows how far it has read.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Write,
    PacketByte,
}

/// The numbers that the peer has yet to confirm, up to the end of a run.
type Unread = (Unit, Range<u64>);

/// One link's ring, while the link is busy enough for one.
#[derive(Default)]
pub(super) struct Staging {
    ring: WhileBusy<Ring, WARM_UP>,
    /// A sandbox may refuse `sendfile`.
    is_refused: bool,
}

impl Staging {
    /// Sends the start of `parts`, and returns how many bytes the socket took. `None` leaves them to a
    /// plain send. For `writes`, see [`Pipe::send_parts`](crate::stream::Pipe::send_parts).
    ///
    /// # Safety
    /// The parts are readable during the call.
    pub(super) unsafe fn send_writes(
        &mut self,
        parts: impl Iterator<Item = (*mut u8, usize)> + Clone,
        writes: Option<RangeInclusive<u64>>,
        socket: &OwnedFd,
    ) -> Option<Result<usize, Errno>> {
        let unread = writes.map(|it| (Unit::Write, *it.start()..it.end() + 1));
        // SAFETY: the caller's promise.
        unsafe { self.send(parts, unread, socket) }
    }

    /// The same for packets. What the socket leaves of those may be sent in any way.
    pub(super) fn send_packets(
        &mut self,
        slices: &[IoSlice<'_>],
        unread: Range<u64>,
        socket: &OwnedFd,
    ) -> Option<Result<usize, Errno>> {
        let parts = slices.iter().map(|it| (it.as_ptr().cast_mut(), it.len()));
        // SAFETY: the parts are slices.
        let sent = unsafe { self.send(parts, Some((Unit::PacketByte, unread)), socket) };
        if let Some(ring) = &mut self.ring.held {
            ring.sent = ring.filled;
        }
        sent
    }

    /// # Safety
    /// The parts are readable during the call.
    unsafe fn send(
        &mut self,
        parts: impl Iterator<Item = (*mut u8, usize)> + Clone,
        unread: Option<Unread>,
        socket: &OwnedFd,
    ) -> Option<Result<usize, Errno>> {
        let len = parts.clone().map(|part| part.1).sum();
        let unread = unread.filter(|_| len >= LEAST_RUN && !self.is_refused);
        if unread.is_some() {
            self.ring.note_run(len, Ring::new);
        }
        let ring = self.ring.held.as_mut()?;
        if ring.sent == ring.filled {
            // SAFETY: the caller's promise.
            unsafe { ring.fill(parts, len, unread?) }?;
        }
        match ring.send(len, socket) {
            Err(Errno::NOSYS | Errno::PERM | Errno::INVAL) => {
                (self.ring.held, self.is_refused) = (None, true)
            }
            sent => return Some(sent),
        }
        None
    }

    /// Frees the ring if the link has not been busy since the last call, and says whether one is left. The
    /// kernel keeps those of its pages that it still needs.
    pub(super) fn tend(&mut self) -> bool {
        self.ring.tend()
    }

    /// Whether bytes wait in the ring, which only [`send`](Self::send) may then pass on.
    pub(super) fn has_unsent(&self) -> bool {
        self.ring
            .held
            .as_ref()
            .is_some_and(|it| it.sent < it.filled)
    }
}

/// Its positions count bytes from the start of time.
struct Ring {
    file: Descriptor,
    map: Withheld<FileMap>,
    /// Up to here the peer has read the bytes, which the socket had only by reference.
    read: u64,
    sent: u64,
    /// The bytes from `sent` to here are the next that the stream will offer.
    filled: u64,
    /// Where each unread run ends, and up to which number the peer has confirmed once it has read that.
    runs: VecDeque<(u64, Unit, u64)>,
    stores: Stores,
    _permit: Permit,
}

impl Ring {
    fn new() -> io::Result<Self> {
        let _permit = Permit::take(&RINGS, MAX_RINGS)?;
        let file = Descriptor::open(|| fs::memfd_create("rxm-staging", MemfdFlags::CLOEXEC))?;
        rxm_buffers::set_file_size(&file, RING as usize)?;
        let map = || FileMap::writable(&file, RING as usize);
        let pages = |it: &FileMap| std::ptr::slice_from_raw_parts_mut(it.as_ptr(), it.size());
        // SAFETY: these are the mapping's pages, which are only written.
        let map = unsafe { Withheld::map(map, pages) }?;
        Ok(Self {
            file,
            map,
            read: 0,
            sent: 0,
            filled: 0,
            runs: VecDeque::new(),
            stores: Stores::default(),
            _permit,
        })
    }

    /// Copies in the `len` bytes of `parts`, unless there is no room for them.
    ///
    /// # Safety
    /// The parts are readable during the call.
    unsafe fn fill(
        &mut self,
        parts: impl Iterator<Item = (*mut u8, usize)>,
        len: usize,
        (unit, unread): Unread,
    ) -> Option<()> {
        let is_read = |run: &(_, Unit, u64)| run.1 == unit && run.2 <= unread.start;
        if let Some(last) = self.runs.iter().rposition(is_read) {
            self.read = self.runs[last].0;
            self.runs.drain(..=last);
        }
        // A run does not wrap around.
        let start = match self.filled % RING + len as u64 > RING {
            true => self.filled.next_multiple_of(RING),
            false => self.filled,
        };
        let end = start + len as u64;
        if end - self.read > RING {
            // Runs of the other unit may never be heard of again, but this one's confirmation covers them.
            if self.runs.back().is_some_and(|run| run.1 != unit) {
                self.runs.push_back((self.filled, unit, unread.end));
            }
            return None;
        }
        self.allocate_up_to(end).ok()?;
        let to = self.map.as_ptr().wrapping_add((start % RING) as usize);
        let into_cache = self.stores.choose(len, rxm_base::clock::precise_now());
        // SAFETY: the caller vouches for the parts, and the run ends inside the mapping.
        unsafe { gather(parts, to, into_cache) };
        (self.sent, self.filled) = (start, end);
        self.runs.push_back((end, unit, unread.end));
        Some(())
    }

    /// The kernel's work goes by the page, so the first lap makes each a huge one, if it can. Small
    /// ones are allocated too, since a fault that finds no memory would raise `SIGBUS`.
    fn allocate_up_to(&self, end: u64) -> Result<(), Errno> {
        const PAGE: u64 = FileMap::HUGE_PAGE as u64;
        let pages = |position: u64| position.min(RING).div_ceil(PAGE);
        (pages(self.filled)..pages(end))
            .filter(|&index| self.map.make_huge(index as usize).is_err())
            .try_for_each(|index| {
                fs::fallocate(&self.file, FallocateFlags::empty(), index * PAGE, PAGE)
            })
    }

    /// Offers the socket up to `most` of the bytes that wait.
    fn send(&mut self, most: usize, socket: &OwnedFd) -> Result<usize, Errno> {
        let (mut offset, len) = (self.sent % RING, (self.filled - self.sent) as usize);
        let send = || fs::sendfile(socket, &self.file, Some(&mut offset), len.min(most));
        splice::corked(socket, send).inspect(|&sent| self.sent += sent as u64)
    }
}

/// Copies `parts` to `to`, one behind the other.
///
/// # Safety
/// The parts are readable, and `to` has room for them.
unsafe fn gather(parts: impl Iterator<Item = (*mut u8, usize)>, mut to: *mut u8, into_cache: bool) {
    let mut parts = parts.filter(|part| part.1 > 0).peekable();
    while let Some((from, len)) = parts.next() {
        if let Some(&(next, next_len)) = parts.peek() {
            for offset in [0, 64, next_len / 2, next_len / 2 + 64] {
                cache::prefetch_for_reading(next.wrapping_add(offset));
            }
        }
        let copy = match into_cache || len < LEAST_PAST_CACHE {
            true => cache::copy_into_cache,
            false => cache::copy_past_cache,
        };
        // SAFETY: the caller's promise, and the copies are finished below. The compiler cannot see the
        // call, so whoever writes the part meanwhile changes only which bytes are sent.
        unsafe { std::hint::black_box(copy)(from, to, len) };
        to = to.wrapping_add(len);
    }
    cache::finish_copies();
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::net::UnixStream;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    const RUN: usize = 1_000_003;

    /// A link that has its ring, its socket, and the peer's.
    fn warm() -> (Staging, OwnedFd, UnixStream) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let mut staging = Staging::default();
        staging.ring.note_run(WARM_UP, Ring::new);
        (staging, ours.into(), theirs)
    }

    fn offer(
        staging: &mut Staging,
        bytes: &[u8],
        writes: Option<RangeInclusive<u64>>,
        socket: &OwnedFd,
    ) -> Option<Result<usize, Errno>> {
        let parts = bytes.chunks(50_000);
        // SAFETY: the parts are of a slice.
        unsafe {
            staging.send_writes(
                parts.map(|it| (it.as_ptr().cast_mut(), it.len())),
                writes,
                socket,
            )
        }
    }

    #[test]
    fn a_run_keeps_its_place_in_the_ring_until_it_is_answered() {
        let (mut staging, socket, mut peer) = warm();
        let mut deliver = |writes: RangeInclusive<u64>| {
            let bytes = Vec::from_iter((*writes.end() as u8..=250).cycle().take(RUN));
            let (mut arrived, mut sent, mut writes) = (vec![0; RUN], 0, Some(writes));
            // The socket takes a little at a time, and the rest is not copied again.
            while sent < RUN {
                let taken = offer(&mut staging, &bytes[sent..], writes.take(), &socket)?.unwrap();
                peer.read_exact(&mut arrived[sent..][..taken]).unwrap();
                sent += taken;
            }
            Some(arrived == bytes)
        };
        assert!((0..8).all(|number| deliver(0..=number) == Some(true)));
        assert_eq!(deliver(0..=8), None);
        assert!((8..30).all(|number| deliver(number - 5..=number) == Some(true)));
    }

    #[test]
    fn a_confirmation_frees_earlier_runs_of_either_unit_and_no_later_ones() {
        let (mut ring, mut bytes) = (Ring::new().unwrap(), vec![0; RUN]);
        let mut fits = |unit, unread| {
            let parts = [(bytes.as_mut_ptr(), RUN)].into_iter();
            // SAFETY: the part is a slice.
            unsafe { ring.fill(parts, RUN, (unit, unread)) }.is_some()
        };
        assert!((1..=8).all(|end| fits(Unit::PacketByte, 0..end)));
        assert!(!fits(Unit::PacketByte, 0..9));
        assert!(!fits(Unit::Write, 100..101) && !fits(Unit::Write, 100..102));
        assert!((102..110).all(|end| fits(Unit::Write, 101..end)));
        assert!(!fits(Unit::PacketByte, 1000..1001));
        assert!(fits(Unit::Write, 102..110) && !fits(Unit::Write, 102..111));
    }

    #[test]
    fn a_peer_that_reads_late_sees_what_was_sent() {
        let (mut staging, socket, mut peer) = warm();
        let mut bytes = vec![1; RUN];
        let sent = offer(&mut staging, &bytes, Some(0..=0), &socket);
        bytes.fill(2);
        drop((staging, socket));
        let mut arrived = Vec::new();
        assert_eq!(sent, Some(Ok(peer.read_to_end(&mut arrived).unwrap())));
        assert!(arrived.iter().all(|&byte| byte == 1));
    }

    #[test]
    fn a_broken_socket_raises_no_signal() {
        thread_local!(static SIGNALS: AtomicUsize = const { AtomicUsize::new(0) });
        extern "C" fn count(_signal: i32) {
            SIGNALS.with(|it| it.fetch_add(1, Relaxed));
        }
        let signals = || SIGNALS.with(|it| it.load(Relaxed));
        // SAFETY: the handler only touches a variable of its thread.
        unsafe { libc::signal(libc::SIGPIPE, count as extern "C" fn(i32) as usize) };
        let (mut staging, socket, _peer) = warm();
        rustix::net::shutdown(&socket, rustix::net::Shutdown::Write).unwrap();
        let sent = offer(&mut staging, &[0; LEAST_RUN], Some(0..=0), &socket);
        assert_eq!((sent, signals()), (Some(Err(Errno::PIPE)), 0));
        let plain = rustix::io::write(&socket, b"raises one");
        assert_eq!((plain, signals()), (Err(Errno::PIPE), 1));
    }
}
