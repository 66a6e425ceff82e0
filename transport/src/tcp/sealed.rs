//! The bytes of an encrypted connection, which travel as sealed records.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::time::{Duration, Instant};

use rxm_wire::key::{SealedLen, TAG_LEN};

use crate::key::Cipher;

/// The most that one record holds. It is copied in and out, which is quickest while two fit the
/// first-level cache.
const RECORD: usize = 16 << 10;
/// How much goes to or comes from the kernel at a time.
const BATCH: usize = 128 << 10;
/// After its first batch, one call seals for this long at most, so that a poll stays short. That suffices for 1 MiB at
/// 1.5 GB/s, and a message that leaves in one poll is a tenth faster than one that takes several.
const LONGEST_SEAL: Duration = Duration::from_micros(550);
const FIRST_BUFFER: usize = 2048;

/// Bytes that wait. The vector's length is its capacity, so that lending a part needs no clearing.
#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    held: Range<usize>,
}

impl Queue {
    fn held(&self) -> &[u8] {
        &self.bytes[self.held.clone()]
    }

    /// All the room behind what is held, which is at least `len` bytes.
    fn room(&mut self, len: usize) -> &mut [u8] {
        if self.held.start > 0 {
            self.bytes.copy_within(self.held.clone(), 0);
            self.held = 0..self.held.len();
        }
        if self.bytes.len() < self.held.end + len {
            self.bytes.resize(self.held.end + len, 0);
        }
        &mut self.bytes[self.held.end..]
    }

    fn shrink(&mut self) {
        if self.held.is_empty() {
            crate::stream::release_pages(std::mem::take(self).bytes);
        }
    }
}

/// The memory of a send or a receive, which others may be using.
struct Parts<I> {
    rest: I,
    current: (*mut u8, usize),
}

impl<I: Iterator<Item = (*mut u8, usize)>> Parts<I> {
    fn new(rest: I) -> Self {
        let current = (std::ptr::null_mut(), 0);
        Self { rest, current }
    }

    /// Passes up to `most` bytes, and returns how many. `visit` gets the offset, start and length
    /// of each piece.
    fn advance(&mut self, most: usize, mut visit: impl FnMut(usize, *mut u8, usize)) -> usize {
        let mut passed = 0;
        while passed < most {
            let (start, left) = self.current;
            if left == 0 {
                let Some(next) = self.rest.next() else { break };
                self.current = next;
                continue;
            }
            let len = left.min(most - passed);
            visit(passed, start, len);
            (self.current, passed) = ((start.wrapping_add(len), left - len), passed + len);
        }
        passed
    }
}

pub(super) struct Sealed {
    cipher: Cipher,
    outgoing: Queue,
    /// While sealed bytes wait for the socket, the last byte in them counts as not taken. So the
    /// stream knows that something has yet to leave, and offers that byte again.
    owes_byte: bool,
    incoming: Queue,
    /// Whether the last read filled its room, so that more is likely to be waiting.
    is_behind: bool,
    /// What is left of a record that has been opened.
    opened: Queue,
    is_damaged: bool,
}

impl Sealed {
    /// `arrived` came right behind the handshake.
    pub(super) fn new(cipher: Cipher, arrived: &[u8]) -> Self {
        Self {
            cipher,
            outgoing: Queue::default(),
            owes_byte: false,
            incoming: Queue {
                bytes: arrived.into(),
                held: 0..arrived.len(),
            },
            is_behind: false,
            opened: Queue::default(),
            is_damaged: false,
        }
    }

    /// Sends the start of `slices` through `write`, and returns how many bytes were taken. Each slice
    /// starts a record, which costs less than joining them.
    pub(super) fn send<'a>(
        &mut self,
        slices: impl IntoIterator<Item = &'a [u8]>,
        write: impl FnMut(&[u8]) -> usize,
    ) -> usize {
        let mut owed = usize::from(self.owes_byte);
        let slices = slices.into_iter().filter(|it| !it.is_empty());
        let mut records = slices.flat_map(|it| it[std::mem::take(&mut owed)..].chunks(RECORD));
        self.send_records(|it| records.next().map_or(0, |next| it.seal(next)), write)
    }

    /// Like `send`, from a list.
    ///
    /// # Safety
    /// The parts are readable during the call.
    pub(super) unsafe fn send_parts(
        &mut self,
        parts: impl Iterator<Item = (*mut u8, usize)>,
        write: impl FnMut(&[u8]) -> usize,
    ) -> usize {
        let mut parts = Parts::new(parts);
        parts.advance(self.owes_byte.into(), |_, _, _| {});
        let mut copy = [const { MaybeUninit::<u8>::uninit() }; RECORD];
        let to = copy.as_mut_ptr().cast::<u8>();
        let seal_next = |it: &mut Self| {
            // SAFETY: the caller vouches for the piece, and `copy` has room for `RECORD` bytes.
            let gather = |at, from: *mut u8, len| unsafe { from.copy_to(to.add(at), len) };
            match parts.advance(RECORD, gather) {
                0 => 0,
                // SAFETY: that many bytes of `copy` have just been written.
                len => it.seal(unsafe { std::slice::from_raw_parts(to, len) }),
            }
        };
        self.send_records(seal_next, write)
    }

    /// `seal_next` seals one record and returns the length of its contents, or zero at the end.
    fn send_records(
        &mut self,
        mut seal_next: impl FnMut(&mut Self) -> usize,
        mut write: impl FnMut(&[u8]) -> usize,
    ) -> usize {
        if !self.flush(&mut write) {
            return 0;
        }
        let (mut taken, mut has_more) = (usize::from(self.owes_byte), true);
        self.owes_byte = false;
        let mut began = None;
        while has_more && !self.owes_byte {
            // A short message is sealed without a look at the clock.
            if taken >= BATCH && began.get_or_insert_with(Instant::now).elapsed() >= LONGEST_SEAL {
                break;
            }
            while has_more && self.outgoing.held.len() < BATCH {
                let len = seal_next(self);
                (taken, has_more) = (taken + len, len > 0);
            }
            self.owes_byte = !self.flush(&mut write);
        }
        taken - usize::from(self.owes_byte)
    }

    fn seal(&mut self, plain: &[u8]) -> usize {
        let sealed = plain.len() + TAG_LEN;
        let len = SealedLen::LEN + sealed;
        let (header, record) = self.outgoing.room(len)[..len].split_at_mut(SealedLen::LEN);
        header.copy_from_slice(&SealedLen(sealed as u16).to_bytes());
        self.cipher.seal(plain, record);
        self.outgoing.held.end += len;
        plain.len()
    }

    /// Says whether all that is sealed has left.
    fn flush(&mut self, write: &mut impl FnMut(&[u8]) -> usize) -> bool {
        if !self.outgoing.held.is_empty() {
            self.outgoing.held.start += write(self.outgoing.held());
        }
        self.outgoing.held.is_empty()
    }

    /// Receives into the start of `to`, and returns how many bytes came. `None` means the end, as it
    /// does from `read`.
    pub(super) fn receive(
        &mut self,
        to: &mut [u8],
        read: impl FnMut(&mut [u8]) -> Option<usize>,
    ) -> Option<usize> {
        // With more at a time, the buffers on the way no longer fit the second-level cache.
        let most = to.len().min(BATCH);
        let deliver = |it: &mut Self, at: usize| {
            let to = &mut to[at..];
            if it.opened.held.is_empty()
                && let Some(record) = it.take_record()
            {
                if record.len() <= to.len() {
                    let len = it.cipher.open(&it.incoming.bytes[record], to);
                    it.is_damaged = len.is_none();
                    return len.unwrap_or(0);
                }
                it.open(record);
            }
            let len = to.len().min(it.opened.held.len());
            to[..len].copy_from_slice(&it.opened.held()[..len]);
            it.opened.held.start += len;
            len
        };
        self.receive_records(most, deliver, read)
    }

    /// Like `receive`, into the first `most` bytes of a list. Only bytes that are genuine get there.
    ///
    /// # Safety
    /// The parts hold at least `most` bytes, and are writable during the call.
    pub(super) unsafe fn receive_parts(
        &mut self,
        parts: impl Iterator<Item = (*mut u8, usize)>,
        most: usize,
        read: impl FnMut(&mut [u8]) -> Option<usize>,
    ) -> Option<usize> {
        let mut parts = Parts::new(parts);
        let deliver = |it: &mut Self, at: usize| {
            if it.opened.held.is_empty()
                && let Some(record) = it.take_record()
            {
                it.open(record);
            }
            let from = it.opened.held();
            // SAFETY: the caller vouches for the piece, and no more is passed than `from` holds.
            let scatter = |at, to: *mut u8, len| unsafe { to.copy_from(from[at..].as_ptr(), len) };
            let len = parts.advance(from.len().min(most - at), scatter);
            it.opened.held.start += len;
            len
        };
        self.receive_records(most, deliver, read)
    }

    /// `deliver` is told how many bytes have been delivered, and returns how many it adds.
    fn receive_records(
        &mut self,
        most: usize,
        mut deliver: impl FnMut(&mut Self, usize) -> usize,
        mut read: impl FnMut(&mut [u8]) -> Option<usize>,
    ) -> Option<usize> {
        let (mut delivered, mut has_ended) = (0, false);
        while delivered < most && !self.is_damaged {
            match deliver(self, delivered) {
                0 if self.is_damaged || (delivered > 0 && !self.is_behind) => break,
                0 => match self.fill(&mut read) {
                    Some(1..) => {}
                    filled => {
                        has_ended = filled.is_none();
                        break;
                    }
                },
                len => delivered += len,
            }
        }
        (delivered > 0 || !(has_ended || self.is_damaged)).then_some(delivered)
    }

    fn fill(&mut self, read: &mut impl FnMut(&mut [u8]) -> Option<usize>) -> Option<usize> {
        let wanted = match self.is_behind {
            true => (2 * self.incoming.bytes.len()).min(BATCH),
            false => FIRST_BUFFER,
        };
        let room = self.incoming.room(wanted);
        let len = read(room)?;
        self.is_behind = len == room.len();
        self.incoming.held.end += len;
        Some(len)
    }

    /// Where the next record lies, if all of it has arrived.
    fn next_record(&self) -> Result<Option<Range<usize>>, Damage> {
        let Some((&header, rest)) = self.incoming.held().split_first_chunk() else {
            return Ok(None);
        };
        let len = usize::from(SealedLen::parse(header).ok_or(Damage)?.0);
        let start = self.incoming.held.start + SealedLen::LEN;
        Ok((len <= rest.len()).then_some(start..start + len))
    }

    fn take_record(&mut self) -> Option<Range<usize>> {
        let record = self.next_record();
        self.is_damaged = record.is_err();
        let record = record.ok()??;
        self.incoming.held.start = record.end;
        Some(record)
    }

    fn open(&mut self, record: Range<usize>) {
        let to = self.opened.room(record.len());
        let len = self.cipher.open(&self.incoming.bytes[record], to);
        self.opened.held.end += len.unwrap_or(0);
        self.is_damaged = len.is_none();
    }

    /// Whether a receive would find something that the socket no longer announces.
    pub(super) fn has_news(&self) -> bool {
        self.is_damaged || !self.opened.held.is_empty() || !matches!(self.next_record(), Ok(None))
    }

    pub(super) fn is_damaged(&self) -> bool {
        self.is_damaged
    }

    /// Frees the buffers that hold nothing.
    pub(super) fn shrink(&mut self) {
        self.is_behind = false;
        for queue in [&mut self.outgoing, &mut self.incoming, &mut self.opened] {
            queue.shrink();
        }
    }
}

struct Damage;
