//! Reads and writes in software: serving the peer's, and taking the answers to ours.

use arrayvec::ArrayVec;
use rxm_wire::RemoteBuffer;
use rxm_wire::tcp::{Frame, FrameKind, ScatterList};

use super::answers::Read;
use super::connection::Connection;
use super::inbox::{End, Scratch};
use super::memory::{LinkMemory, Place};
use super::outbox::STATUS_FOLLOWS;
use super::pipe::{Pipe, Span};
use crate::{Access, ErrorKind, Event, Handler, MAX_RANGES, RemoteKey};

/// From this length on, a system call for a payload costs less than copying it once more.
pub(super) const LARGE_PAYLOAD: u64 = 12 << 10;
/// Enough for the next payload's header, behind a read's status and a few control packets.
pub(super) const NEXT_HEADER: usize = 512;

/// A payload that is arriving.
pub(super) struct Sink {
    frame: Frame,
    /// The ranges of a scatter frame.
    list: Vec<RemoteBuffer>,
    /// What is left of the range being filled.
    place: Place,
    /// How many of a write's ranges have been begun.
    begun: usize,
    /// Whether the rest is thrown away.
    denied: bool,
}

impl Sink {
    pub(super) fn uses_key(&self, key: u64) -> bool {
        self.ranges().iter().any(|range| range.key == key)
    }

    /// Those of a write. The answer to a read has none.
    fn ranges(&self) -> &[RemoteBuffer] {
        match &self.frame.kind {
            FrameKind::Write(ranges) => ranges,
            _ => &self.list,
        }
    }

    /// The ranges that have not been begun.
    fn later_places(&self) -> impl Iterator<Item = Place> {
        let ranges = self.ranges()[self.begun..].iter();
        ranges.map(|range| Place::Named(key_of(range)))
    }

    /// How much to receive beyond the payload. A large one is often followed by another of its kind,
    /// which can be received in place too if its header comes in the same call.
    fn read_ahead(&self) -> usize {
        match self.frame.kind {
            _ if self.frame.payload_len < LARGE_PAYLOAD => 0,
            FrameKind::Scatter(_) => NEXT_HEADER + ScatterList::len_of(self.list.len()),
            _ => NEXT_HEADER,
        }
    }

    /// Moves on by `len` bytes, and says whether the payload is complete.
    fn advance(&mut self, mut len: usize) -> bool {
        while len as u64 >= self.place.len() {
            len -= self.place.len() as usize;
            let Some(next) = self.later_places().next() else {
                return true;
            };
            (self.place, self.begun) = (next, self.begun + 1);
        }
        self.place.advance(len);
        false
    }

    /// Lets `fill` write to the first `most` bytes that are due, as far as they lie in one grant.
    /// Returns `None` if the next of them are to be thrown away.
    fn fill<R>(
        &mut self,
        mut most: usize,
        memory: &LinkMemory,
        fill: impl FnOnce(&[Span<'_>]) -> R,
    ) -> Option<R> {
        if self.denied {
            return None;
        }
        let filled = memory.with_many(self.place, Access::Write, |find| {
            let places = std::iter::once(self.place).chain(self.later_places());
            let mut spans = ArrayVec::<_, { ScatterList::CAPACITY }>::new();
            for mut span in places.map_while(find) {
                span.clip(most);
                most -= span.total_len();
                spans.push(span);
                // Finding a place in a rendezvous window may take a walk through its parts.
                if most == 0 || (span.region.is_some() && spans.len() >= MAX_RANGES) {
                    break;
                }
            }
            (!spans.is_empty()).then(|| fill(&spans))
        });
        let filled = filled.flatten();
        self.denied = filled.is_none();
        filled
    }
}

pub(super) fn key_of(range: &RemoteBuffer) -> RemoteKey {
    RemoteKey {
        address: range.addr,
        len: range.len,
        key: range.key,
    }
}

impl<P: Pipe> Connection<P> {
    /// Acts on the header of a scatter frame, once the list of its `count` ranges has `arrived`.
    /// Returns the length of that.
    pub(super) fn serve_scatter(
        &mut self,
        (frame, count): (Frame, u8),
        arrived: &[u8],
        handler: &mut impl Handler,
    ) -> Result<Option<usize>, End> {
        let list = ScatterList::parse(count, frame.payload_len, arrived);
        let Some(list) = list.map_err(End::violation)? else {
            return Ok(None);
        };
        self.inbox.list.extend(list.ranges());
        let len = ScatterList::len_of(count.into());
        let payload_len = frame.payload_len - len as u64;
        let frame = Frame {
            payload_len,
            ..frame
        };
        self.serve(frame, handler).map(|()| Some(len))
    }

    /// Acts on the header of a frame that is not a packet.
    pub(super) fn serve(&mut self, frame: Frame, handler: &mut impl Handler) -> Result<(), End> {
        // An answer may overtake our learning that the pipe has finished with a write's memory.
        if self
            .memory
            .oldest()
            .is_some_and(|(oldest, _)| !oldest.may_be_answered())
        {
            self.transmit().map_err(End::Closed)?;
        }
        let oldest = self.memory.oldest().filter(|(it, _)| it.may_be_answered());
        let awaited = oldest.map(|(oldest, place)| (oldest.access, place));
        if matches!(frame.kind, FrameKind::Ack | FrameKind::Denied)
            && let Some(end) = oldest.and_then(|(oldest, _)| oldest.to_release())
            && !self.pipe.release(end)
        {
            return Err(End::violation("it answered a write that had not arrived"));
        }
        let status_due = std::mem::take(&mut self.inbox.status_due);
        let (place, denied) = match (frame.kind, awaited) {
            (FrameKind::Ack, Some(_)) if status_due => {
                self.complete(false, handler);
                return Ok(());
            }
            (kind, _) if status_due && kind != FrameKind::Denied => {
                return Err(End::violation(format_args!(
                    "it sent {kind:?} for a read's status"
                )));
            }
            (FrameKind::ReadRequest(ranges), _) => {
                let takes_status = frame.ack_wanted;
                return self.serve_read(Read {
                    ranges,
                    takes_status,
                });
            }
            (FrameKind::Write(ranges), _) => (
                Place::Named(RemoteKey::default()),
                !self.allows(&ranges, Access::Write),
            ),
            (FrameKind::Scatter(_), _) => (
                Place::Named(RemoteKey::default()),
                !self.allows(&self.inbox.list, Access::Write),
            ),
            (FrameKind::ReadResponse, Some((Access::Read, place)))
                if place.len() == frame.payload_len =>
            {
                (place, false)
            }
            (FrameKind::Ack, Some((Access::Write, _))) => {
                self.complete(false, handler);
                return Ok(());
            }
            (FrameKind::Denied, Some(_)) => {
                self.complete(true, handler);
                return Ok(());
            }
            (kind, _) => {
                let len = frame.payload_len;
                return Err(End::violation(format_args!(
                    "its {kind:?} of {len} bytes answers nothing that was asked"
                )));
            }
        };
        self.inbox.sink = Some(Sink {
            frame,
            list: std::mem::take(&mut self.inbox.list),
            place,
            begun: 0,
            denied,
        });
        self.advance_sink(0, handler)
    }

    pub(super) fn allows(&self, ranges: &[RemoteBuffer], access: Access) -> bool {
        ranges
            .iter()
            .all(|range| self.memory.allows(key_of(range), access))
    }

    fn complete(&mut self, is_denied: bool, handler: &mut impl Handler) {
        if let Some(answered) = self.take_answered(is_denied) {
            let result = match answered.is_denied {
                true => Err(ErrorKind::RemoteAccess.into()),
                false => Ok(()),
            };
            handler.done(answered.token, result, answered.memory);
        }
    }

    /// Receives straight into the sink, and returns how many bytes came. `None` if it wants none.
    #[inline(never)]
    pub(super) fn receive_in_place(
        &mut self,
        most: usize,
        scratch: &mut Scratch,
        handler: &mut impl Handler,
    ) -> Result<Option<usize>, End> {
        let Some(sink) = &mut self.inbox.sink else {
            return Ok(None);
        };
        let (ahead, mut room) = (sink.read_ahead(), 0);
        let receive = |spans: &[Span<'_>]| {
            room = spans.iter().map(Span::total_len).sum();
            let takes_all = room < most && spans.iter().all(|it| it.following_len == 0);
            let tail = scratch.start(if takes_all { ahead } else { 0 });
            // SAFETY: `LinkMemory::with_many` keeps the spans writable.
            unsafe { self.pipe.receive_spans(spans, tail) }
        };
        let Some(received) = sink.fill(most, &self.memory, receive) else {
            return Ok(None);
        };
        let received = received.ok_or_else(|| End::Closed(self.pipe.failure()))?;
        self.advance_sink(received.min(room), handler)?;
        if received > room {
            self.consume_all(received - room, scratch, handler)?;
        }
        Ok(Some(received))
    }

    /// Gives the sink bytes that came with other frames, and returns how many it took.
    pub(super) fn consume_payload(
        &mut self,
        bytes: &[u8],
        handler: &mut impl Handler,
    ) -> Result<usize, End> {
        let Some(sink) = &mut self.inbox.sink else {
            return Ok(0);
        };
        let copied = sink.fill(bytes.len(), &self.memory, |spans| {
            spans.iter().flat_map(Span::parts).fold(0, |at, (to, len)| {
                // SAFETY: `LinkMemory::with_many` keeps the spans writable. They are no longer than
                // `bytes`, which lie in our own receive buffer.
                unsafe { rxm_buffers::copy_racing(bytes[at..].as_ptr(), to, len) };
                at + len
            })
        });
        let used = copied.unwrap_or(sink.place.len().min(bytes.len() as u64) as usize);
        self.advance_sink(used, handler).map(|()| used)
    }

    fn advance_sink(&mut self, len: usize, handler: &mut impl Handler) -> Result<(), End> {
        let Some(sink) = self.inbox.sink.take_if(|sink| sink.advance(len)) else {
            return Ok(());
        };
        let Sink { frame, denied, .. } = sink;
        self.inbox.list = sink.list;
        self.inbox.list.clear();
        if frame.kind == FrameKind::ReadResponse {
            match frame.data {
                Some(STATUS_FOLLOWS) => self.inbox.status_due = true,
                _ => self.complete(false, handler),
            }
            return Ok(());
        }
        if denied {
            handler.event(self.link, Event::Denied);
            return self.answer(FrameKind::Denied);
        }
        if let Some(data) = frame.data {
            handler.event(
                self.link,
                Event::Written {
                    data,
                    len: frame.payload_len as usize,
                },
            );
        }
        if frame.ack_wanted {
            self.answer(FrameKind::Ack)?;
        }
        Ok(())
    }
}
