//! What a link has yet to send.

mod in_place;

use std::collections::VecDeque;

use rxm_wire::RemoteBuffer;
use rxm_wire::tcp::{Frame, FrameKind, Handshake, ScatterList};

use super::gather::send_many;
use super::memory::{LinkMemory, Place};
use super::pipe::{Pipe, Span};
use super::share::Share;
use crate::{Access, Error, ErrorKind, RemoteKey};

/// With this much queued, payloads are no longer copied.
const FULL: usize = 64 << 10;
/// Up to here, a copy into the queue is cheaper than a send from where the bytes lie.
const COPY_LIMIT: u64 = 2048;
/// The most bytes of answers that a peer may leave unread: those to 26,000 to 65,000 requests.
const MAX_UNREAD: usize = 1 << 20;
/// As a read response's data: an `Ack` or `Denied` frame follows, and decides the read.
pub(super) const STATUS_FOLLOWS: u64 = 1;
/// Sent in place of the rest of a revoked grant, since the response's length has been promised.
static PADDING: [u8; 16 << 10] = [0; 16 << 10];

/// A payload that is sent from its own memory, between two of the queued bytes.
pub(super) struct Payload {
    pub(super) before: usize,
    pub(super) place: Place,
    /// The sequence number of the status frame at `before`, if there is one.
    status: Option<u8>,
    pub(super) revoked: bool,
    /// See [`Chunk::by_reference`](super::pipe::Chunk::by_reference).
    pub(super) by_reference: bool,
}

impl Payload {
    /// Returns how many bytes the pipe took, and how many it would have taken at least if it were
    /// not full. `None` means that the memory is gone.
    fn send<P: Pipe>(
        &self,
        (head, tail): (&[u8], &[u8]),
        most: usize,
        pipe: &mut P,
        memory: &LinkMemory,
    ) -> Option<(usize, usize)> {
        if self.revoked {
            let padding = &PADDING[..self.place.len().min(PADDING.len() as u64) as usize];
            let bytes = if head.is_empty() { padding } else { head };
            return Some((pipe.send(bytes), bytes.len()));
        }
        memory.with(self.place, Access::Read, |mut span| {
            // Shared memory lends a large span, which takes no time.
            let tail = if P::IS_SOCKET && span.clip(most) {
                &[]
            } else {
                tail
            };
            // SAFETY: `LinkMemory::with` keeps the span readable.
            let taken = unsafe { pipe.send_span(head, span, tail) };
            (taken, head.len() + span.len)
        })
    }

    /// Turns its status into a refusal. A peer that takes none can only be told by the link's end.
    #[cold]
    fn revoke(&mut self, queue: &mut [u8]) -> Result<(), Error> {
        let text = "a grant was revoked while the peer was reading it";
        let sequence = self
            .status
            .ok_or_else(|| Error::new(ErrorKind::Disconnected, text))?;
        Frame::new(FrameKind::Denied, 0).emit(sequence, &mut queue[self.before..]);
        self.revoked = true;
        Ok(())
    }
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

    /// Makes [`holds_packets`](Self::holds_packets) true until all that is queued has left, apart from
    /// a payload at its very end.
    pub(super) fn count_as_packets(&mut self) {
        self.packets_end = self.end;
    }

    #[inline]
    pub(super) fn has_payloads(&self) -> bool {
        !self.payloads.is_empty()
    }

    /// Whether the peer goes on asking and does not read the answers.
    pub(super) fn is_flooded(&self) -> bool {
        self.end - self.sent.max(self.packets_end) > MAX_UNREAD
    }

    /// Whether a list of ranges may be queued, which would count towards a flood.
    pub(super) fn takes_list(&self) -> bool {
        self.end - self.sent.max(self.packets_end) < MAX_UNREAD / 4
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
    #[inline]
    pub(super) fn start_packet(&mut self, len: usize, max_len: usize) -> &mut [u8] {
        self.seal();
        self.make_room(Frame::MIN_HEADER_LEN + len);
        // The header is written when the frame is sealed.
        self.unsealed = Some(self.end);
        self.end += Frame::MIN_HEADER_LEN;
        self.join_limit = self.bytes.len().min(self.end + max_len);
        self.join_packet(len)
    }

    /// The packet in the queue, if that holds one and nothing else.
    #[inline]
    pub(super) fn lone_packet(&self) -> Option<&[u8]> {
        // A payload that is under way may have no queued byte before it.
        let is_alone = self.unsealed == Some(0) && self.payloads.is_empty();
        is_alone.then(|| self.bytes.get(Frame::MIN_HEADER_LEN..self.end))?
    }

    /// Sends that packet without a frame, and says whether it did.
    #[inline]
    pub(super) fn transmit_lone_packet(&mut self, pipe: &mut impl Pipe) -> bool {
        let sent = self
            .lone_packet()
            .is_some_and(|it| pipe.send_packet(&[], it));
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

    /// Queues the header and the list of a scatter frame.
    pub(super) fn push_scatter(
        &mut self,
        ranges: impl ExactSizeIterator<Item = RemoteBuffer> + Clone,
    ) {
        let header = ScatterList::header(ranges.len(), ranges.clone().map(|it| it.len).sum());
        let ack_wanted = true;
        self.push_header(Frame {
            ack_wanted,
            ..header
        });
        self.make_room(ScatterList::len_of(ranges.len()));
        self.end += ScatterList::emit(ranges, &mut self.bytes[self.end..]);
    }

    /// Queues the bytes of our own write, after their header.
    pub(super) fn push_payload(
        &mut self,
        place: Place,
        by_reference: bool,
        memory: &mut LinkMemory,
    ) {
        let copies = place.len() == 0 || self.is_better_copied(place.len());
        match copies && self.copy_place(place, memory) {
            true => memory.sent(place, None),
            false => self.push_by_name(place, None, by_reference),
        }
    }

    /// Queues the answer to a read. Returns `false`, and queues nothing, if a range is gone.
    pub(super) fn push_read_response(
        &mut self,
        ranges: impl Iterator<Item = RemoteKey> + Clone,
        takes_status: bool,
        memory: &mut LinkMemory,
    ) -> bool {
        let frame = Frame::new(
            FrameKind::ReadResponse,
            ranges.clone().map(|it| it.len).sum(),
        );
        let mut places = ranges.filter(|range| range.len > 0).map(Place::Named);
        if self.is_better_copied(frame.payload_len) {
            self.seal();
            let (queued, sequence) = (self.end - self.sent, self.sequence);
            self.push_header(frame);
            let copied = places.all(|place| self.copy_place(place, memory));
            if !copied {
                (self.end, self.sequence) = (self.sent + queued, sequence);
            }
            return copied;
        }
        let data = takes_status.then_some(STATUS_FOLLOWS);
        self.push_header(Frame { data, ..frame });
        let status = takes_status.then_some(self.sequence);
        places.for_each(|place| self.push_by_name(place, status, false));
        if takes_status {
            self.push_header(Frame::new(FrameKind::Ack, 0));
        }
        true
    }

    fn is_better_copied(&self, len: u64) -> bool {
        len <= COPY_LIMIT && self.end - self.sent < FULL
    }

    fn push_by_name(&mut self, place: Place, status: Option<u8>, by_reference: bool) {
        self.payloads.push_back(Payload {
            before: self.end,
            place,
            status,
            revoked: false,
            by_reference,
        });
    }

    /// Says whether all of `place` was still there, as the memory of our own write always is.
    fn copy_place(&mut self, mut place: Place, memory: &LinkMemory) -> bool {
        while place.len() > 0
            && let Some(copied) = memory.with(place, Access::Read, |span| self.push_copy(span))
        {
            place.advance(copied);
        }
        place.len() == 0
    }

    fn push_copy(&mut self, span: Span<'_>) -> usize {
        self.make_room(span.len);
        let to = &mut self.bytes[self.end..self.end + span.len];
        // SAFETY: `LinkMemory::with` keeps the span readable, and it is no part of this queue.
        unsafe { rxm_buffers::copy_racing(span.start, to.as_mut_ptr(), span.len) };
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
    #[inline(always)]
    pub(super) fn transmit(
        &mut self,
        pipe: &mut impl Pipe,
        memory: &mut LinkMemory,
        share: &mut Share,
    ) -> Result<(), Error> {
        self.seal();
        if !self.payloads.is_empty() && !self.transmit_payloads(pipe, memory, share)? {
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
    fn transmit_payloads<P: Pipe>(
        &mut self,
        pipe: &mut P,
        memory: &mut LinkMemory,
        share: &mut Share,
    ) -> Result<bool, Error> {
        let (most, mut moved) = (share.to_send(), 0);
        share.set_busy(true);
        while !self.payloads.is_empty() {
            if moved > most / 2 {
                return Ok(false);
            }
            let (first, next) = (&self.payloads[0], self.payloads.get(1));
            let outcome =
                if P::IS_SOCKET && (next.is_some() || first.by_reference) && !first.revoked {
                    send_many(
                        (&self.bytes, self.sent),
                        self.payloads.iter(),
                        most,
                        pipe,
                        memory,
                    )
                } else {
                    let around = &self.bytes[self.sent..next.map_or(self.end, |next| next.before)];
                    first.send(
                        around.split_at(first.before - self.sent),
                        most,
                        pipe,
                        memory,
                    )
                };
            let Some((taken, least)) = outcome else {
                self.payloads[0].revoke(&mut self.bytes)?;
                continue;
            };
            self.advance(taken, pipe.position(), memory);
            moved += taken;
            if taken < least {
                return Ok(false);
            }
        }
        share.set_busy(false);
        Ok(true)
    }

    /// The pipe has taken `len` bytes of the queue and its payloads, and is now at `position`.
    fn advance(&mut self, mut len: usize, position: u64, memory: &mut LinkMemory) {
        while let Some(payload) = self.payloads.front_mut() {
            let of_queue = len.min(payload.before - self.sent);
            let of_payload = ((len - of_queue) as u64).min(payload.place.len()) as usize;
            payload.place.advance(of_payload);
            (self.sent, len) = (self.sent + of_queue, len - of_queue - of_payload);
            if payload.place.len() > 0 {
                return;
            }
            let end = payload
                .by_reference
                .then(|| position.saturating_sub(len as u64));
            memory.sent(payload.place, end);
            self.payloads.pop_front();
        }
        self.sent += len;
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
