//! Reads and writes in software: serving the peer's, and taking the answers to ours.

use rxm_wire::tcp::{Frame, FrameKind};
use rxm_wire::{BufferList, RemoteBuffer};

use super::answers::Read;
use super::connection::Connection;
use super::inbox::{End, Scratch};
use super::memory::Place;
use super::outbox::STATUS_FOLLOWS;
use super::pipe::{Pipe, Span};
use crate::{Access, Error, ErrorKind, Event, Handler, RemoteKey};

/// From this length on, a system call for a payload costs less than copying it once more.
pub(super) const LARGE_PAYLOAD: u64 = 12 << 10;
/// Enough for the next payload's header, behind a read's status and a few control packets.
pub(super) const NEXT_HEADER: usize = 512;

/// A payload that is arriving.
pub(super) struct Sink {
    frame: Frame,
    /// What is left of the range being filled.
    place: Place,
    /// How many of a write's ranges have been begun.
    begun: usize,
    /// Whether the rest is thrown away.
    denied: bool,
}

impl Sink {
    pub(super) fn uses_key(&self, key: u64) -> bool {
        matches!(&self.frame.kind, FrameKind::Write(ranges) if ranges.iter().any(|range| range.key == key))
    }

    /// Moves on by `len` bytes, and says whether the payload is complete.
    fn advance(&mut self, len: usize) -> bool {
        self.place.advance(len);
        while self.place.len() == 0 {
            let FrameKind::Write(ranges) = &self.frame.kind else {
                return true;
            };
            let Some(range) = ranges.get(self.begun) else {
                return true;
            };
            self.place = Place::Named(key_of(range));
            self.begun += 1;
        }
        false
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
    /// Acts on the header of a frame that is not a packet.
    pub(super) fn serve(&mut self, frame: Frame, handler: &mut impl Handler) -> Result<(), End> {
        // An answer may overtake our learning that the pipe has finished with a write's memory.
        if self
            .memory
            .oldest()
            .is_some_and(|(oldest, _)| oldest.sending)
        {
            self.transmit().map_err(End::Closed)?;
        }
        let oldest = self.memory.oldest().filter(|(oldest, _)| !oldest.sending);
        let awaited = oldest.map(|(oldest, place)| (oldest.access, place));
        let status_due = std::mem::take(&mut self.inbox.status_due);
        let (place, denied) = match (frame.kind, awaited) {
            (FrameKind::Ack, Some(_)) if status_due => {
                self.complete(Ok(()), handler);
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
                !self.allows(ranges, Access::Write),
            ),
            (FrameKind::ReadResponse, Some((Access::Read, place)))
                if place.len() == frame.payload_len =>
            {
                (place, false)
            }
            (FrameKind::Ack, Some((Access::Write, _))) => {
                self.complete(Ok(()), handler);
                return Ok(());
            }
            (FrameKind::Denied, Some(_)) => {
                self.complete(Err(ErrorKind::RemoteAccess.into()), handler);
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
            place,
            begun: 0,
            denied,
        });
        self.advance_sink(0, handler)
    }

    pub(super) fn allows(&self, ranges: BufferList, access: Access) -> bool {
        ranges
            .iter()
            .all(|range| self.memory.allows(key_of(range), access))
    }

    fn complete(&mut self, result: Result<(), Error>, handler: &mut impl Handler) {
        if let Some(answered) = self.take_answered() {
            handler.done(answered.token, result, answered.memory);
        }
    }

    /// Lets `fill` write to the next bytes of the sink, unless they are to be thrown away.
    fn fill_sink<R>(&mut self, fill: impl FnOnce(&mut P, Span<'_>) -> R) -> Option<R> {
        let sink = self.inbox.sink.as_mut().filter(|sink| !sink.denied)?;
        let filled = self
            .memory
            .with(sink.place, Access::Write, |span| fill(&mut self.pipe, span));
        sink.denied = filled.is_none();
        filled
    }

    /// Receives straight into the sink, and returns how many bytes came. `None` if it wants none.
    ///
    /// One large payload is often followed by another. Its header comes in the same call, so that it
    /// can be received in place too.
    #[inline(never)]
    pub(super) fn receive_in_place(
        &mut self,
        most: usize,
        scratch: &mut Scratch,
        handler: &mut impl Handler,
    ) -> Result<Option<usize>, End> {
        let is_large =
            (self.inbox.sink.as_ref()).is_some_and(|it| it.frame.payload_len >= LARGE_PAYLOAD);
        let mut room = 0;
        let receive = |pipe: &mut P, mut span: Span<'_>| {
            let takes_all = !span.clip(most) && span.following_len == 0;
            room = span.len + span.following_len;
            let tail = scratch.start(if is_large && takes_all {
                NEXT_HEADER
            } else {
                0
            });
            // SAFETY: `LinkMemory::with` keeps the span writable.
            unsafe { pipe.receive_span(span, tail) }
        };
        let Some(received) = self.fill_sink(receive) else {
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
        let copied = self.fill_sink(|_, span| {
            let len = span.len.min(bytes.len());
            // SAFETY: `LinkMemory::with` keeps the span writable, and `bytes` lie in our own
            // receive buffer.
            unsafe { rxm_buffers::copy_racing(bytes.as_ptr(), span.start, len) };
            len
        });
        let left = self.inbox.sink.as_ref().map_or(0, |sink| sink.place.len());
        let used = copied.unwrap_or(left.min(bytes.len() as u64) as usize);
        self.advance_sink(used, handler).map(|()| used)
    }

    fn advance_sink(&mut self, len: usize, handler: &mut impl Handler) -> Result<(), End> {
        let Some(Sink { frame, denied, .. }) = self.inbox.sink.take_if(|sink| sink.advance(len))
        else {
            return Ok(());
        };
        if frame.kind == FrameKind::ReadResponse {
            match frame.data {
                Some(STATUS_FOLLOWS) => self.inbox.status_due = true,
                _ => self.complete(Ok(()), handler),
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
