//! What a link has yet to send.

use std::collections::VecDeque;

use rxm_wire::tcp::{Frame, FrameKind, Handshake};

use super::memory::{LinkMemory, Place};
use super::pipe::{Pipe, Span};
use crate::{Access, Error, ErrorKind};

/// With this much queued, payloads are no longer copied.
const FULL: usize = 64 << 10;
/// Up to here, a copy into the queue is cheaper than a send from where the bytes lie.
const COPY_LIMIT: u64 = 2048;
/// The most bytes of answers that a peer may leave unread: those to about 65,000 requests.
const MAX_UNREAD: usize = 1 << 20;

/// A payload that is sent from its own memory, between two of the queued bytes.
struct Payload {
    before: usize,
    place: Place,
}

/// Frames in order: headers and packets in one run of bytes, and large payloads by name.
#[derive(Default)]
pub(super) struct Outbox {
    /// Its length is its capacity, so that lending a part needs no clearing.
    bytes: Vec<u8>,
    sent: usize,
    end: usize,
    /// Where the last packet ends.
    packets_end: usize,
    /// Where the last packet's frame starts, until its header is written.
    unsealed: Option<usize>,
    /// How far joinable packets may extend that frame; zero if they may not.
    join_limit: usize,
    sequence: u8,
    payloads: VecDeque<Payload>,
}

impl Outbox {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        // The positions go back to zero whenever everything has left.
        self.end == 0
    }

    #[inline]
    pub(super) fn holds_packets(&self) -> bool {
        self.sent < self.packets_end
    }

    #[inline]
    pub(super) fn packet_bytes(&self) -> usize {
        self.packets_end.saturating_sub(self.sent)
    }

    /// Whether the peer goes on asking and does not read the answers.
    pub(super) fn is_flooded(&self) -> bool {
        self.end - self.sent.max(self.packets_end) > MAX_UNREAD
    }

    pub(super) fn uses_key(&self, key: u64) -> bool {
        self.payloads
            .iter()
            .any(|payload| payload.place.has_key(key))
    }

    #[inline]
    pub(super) fn can_join(&self, len: usize) -> bool {
        self.end + len <= self.join_limit
    }

    /// Lends the place of a packet that starts a frame, which may then grow to `max_len`.
    pub(super) fn start_packet(&mut self, len: usize, max_len: usize) -> &mut [u8] {
        self.seal();
        self.make_room(Frame::MIN_HEADER_LEN + len);
        self.open_frame(max_len);
        self.join_packet(len)
    }

    /// Whether a frame with a packet of `len` bytes fits without growing the queue.
    #[inline]
    pub(super) fn fits(&self, len: usize) -> bool {
        self.end + Frame::MIN_HEADER_LEN + len <= self.bytes.len()
    }

    /// Leaves a place for a header after the last frame, which is sealed.
    #[inline]
    pub(super) fn open_frame(&mut self, max_len: usize) {
        self.unsealed = Some(self.end);
        self.end += Frame::MIN_HEADER_LEN;
        self.join_limit = self.bytes.len().min(self.end + max_len);
    }

    /// Empties the queue by the pipe's short cut, if it holds one packet and nothing else.
    #[inline]
    pub(super) fn transmit_lone_packet(&mut self, pipe: &mut impl Pipe) -> bool {
        // A payload that is under way may have no queued byte before it.
        let sent = self.unsealed == Some(0)
            && self.payloads.is_empty()
            && self
                .bytes
                .get(Frame::MIN_HEADER_LEN..self.end)
                .is_some_and(|packet| pipe.send_packet(&[], packet));
        if sent {
            (self.end, self.packets_end, self.join_limit, self.unsealed) = (0, 0, 0, None);
        }
        sent
    }

    /// Lends the place of a packet at the end of the last frame.
    #[inline]
    pub(super) fn join_packet(&mut self, len: usize) -> &mut [u8] {
        let start = self.end;
        self.end += len;
        self.packets_end = self.end;
        &mut self.bytes[start..start + len]
    }

    /// Writes the header of the last packet's frame, which can then grow no more.
    #[inline]
    pub(super) fn seal(&mut self) {
        if let Some(start) = self.unsealed.take() {
            let len = self.end - start - Frame::MIN_HEADER_LEN;
            let header = &mut self.bytes[start..start + Frame::MIN_HEADER_LEN];
            Frame::new(FrameKind::Packet, len as u64).emit(self.sequence, header);
            self.sequence = self.sequence.wrapping_add(1);
            self.join_limit = 0;
        }
    }

    pub(super) fn push_handshake(&mut self, handshake: Handshake<'_>) {
        self.make_room(handshake.len());
        self.end += handshake.emit(&mut self.bytes[self.end..]);
    }

    pub(super) fn push_header(&mut self, frame: Frame) {
        self.seal();
        self.make_room(frame.header_len());
        self.end += frame.emit(self.sequence, &mut self.bytes[self.end..]);
        self.sequence = self.sequence.wrapping_add(1);
    }

    /// Queues the bytes at `place`, after their header.
    pub(super) fn push_payload(&mut self, mut place: Place, memory: &mut LinkMemory) {
        if place.len() <= COPY_LIMIT && self.end - self.sent < FULL {
            while place.len() > 0
                && let Some(copied) = memory.with(place, Access::Read, |span| self.push_copy(span))
            {
                place.advance(copied);
            }
        }
        match place.len() {
            0 => memory.sent(place),
            _ => self.payloads.push_back(Payload {
                before: self.end,
                place,
            }),
        }
    }

    fn push_copy(&mut self, span: Span<'_>) -> usize {
        self.make_room(span.len);
        let to = &mut self.bytes[self.end..self.end + span.len];
        // SAFETY: `LinkMemory::with` keeps the span readable, and it is no part of this queue.
        unsafe { std::ptr::copy_nonoverlapping(span.start, to.as_mut_ptr(), span.len) };
        self.end += span.len;
        span.len
    }

    #[inline]
    fn make_room(&mut self, len: usize) {
        if self.end + len > self.bytes.len() {
            self.grow(len);
        }
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        if self.sent >= self.end - self.sent {
            self.bytes.copy_within(self.sent..self.end, 0);
            for payload in &mut self.payloads {
                payload.before -= self.sent;
            }
            self.packets_end = self.packets_end.saturating_sub(self.sent);
            self.end -= std::mem::take(&mut self.sent);
        }
        let capacity = (self.end + len)
            .next_power_of_two()
            .max(self.bytes.len())
            .max(256);
        self.bytes.resize(capacity, 0);
    }

    /// Sends as much as the pipe takes. It fails if promised bytes are gone.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        pipe: &mut impl Pipe,
        memory: &mut LinkMemory,
    ) -> Result<(), Error> {
        self.seal();
        if !self.payloads.is_empty() && !self.transmit_payloads(pipe, memory)? {
            return Ok(());
        }
        if self.sent < self.end {
            self.sent += pipe.send(&self.bytes[self.sent..self.end]);
        }
        if self.sent == self.end {
            (self.sent, self.end, self.packets_end) = (0, 0, 0);
        }
        Ok(())
    }

    /// Says whether all payloads have gone.
    fn transmit_payloads(
        &mut self,
        pipe: &mut impl Pipe,
        memory: &mut LinkMemory,
    ) -> Result<bool, Error> {
        while let Some(payload) = self.payloads.front_mut() {
            let head = &self.bytes[self.sent..payload.before];
            // SAFETY: `LinkMemory::with` keeps the span readable.
            let send =
                |span: Span<'_>| (unsafe { pipe.send_span(head, span) }, head.len() + span.len);
            let (taken, offered) =
                memory
                    .with(payload.place, Access::Read, send)
                    .ok_or_else(|| {
                        Error::new(
                            ErrorKind::Disconnected,
                            "a grant was revoked while the peer was reading it",
                        )
                    })?;
            self.sent += taken.min(head.len());
            payload.place.advance(taken.saturating_sub(head.len()));
            if taken < offered {
                return Ok(false);
            }
            if payload.place.len() == 0 {
                memory.sent(payload.place);
                self.payloads.pop_front();
            }
        }
        Ok(true)
    }

    /// Frees the queue's memory if nothing is in it.
    pub(super) fn shrink(&mut self) {
        if self.is_empty() {
            super::pages::release(std::mem::take(&mut self.bytes));
            *self = Self {
                sequence: self.sequence,
                ..Self::default()
            };
        }
    }
}
