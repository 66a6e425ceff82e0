//! Sending a message in several packets.

use std::ops::Range;

use rxm_transport::Transport;
use rxm_wire::{HEADER_LEN, Segment, SegmentKind};

use super::deferred::Uncopied;
use super::{Sender, Step, reserve};
use crate::Memory;
use crate::matching::CompletionPolicy;
use crate::operation::{Awaiting, Posted, Stage};
use crate::session::cost;

/// The most segments that the transport is offered at once: a whole message, with default settings.
const RUN: usize = 8;

impl<T: Transport> Sender<'_, T> {
    pub(crate) fn start_segments(&mut self, index: u32, delivered: bool) -> Step {
        let op = self.peer.op(index);
        op.enter(Stage::Posted(Posted::Segments { sent: 0, delivered }));
        let len = op.len();
        self.peer.charge(len, cost(len));
        if self.peer.session.can_resume() {
            self.peer.session.receipts.begin_answer();
            self.send_ack();
        }
        Step::Again
    }

    /// Sends one segment or more, from the byte `sent` on.
    pub(super) fn send_segments(&mut self, index: u32, sent: usize, delivered: bool) -> Step {
        // On a socket, messages that are posted together gain more from sharing a system call.
        let is_alone = self.flushes && self.peer.ops.posted() == 1;
        let is_deferred = self.peer.outbox.deferred.ends_with(index);
        let from_slice = |sender: &mut Self, memory: &Memory| {
            let bytes = memory.as_slice()?;
            let defers = sender.peer.session.can_resume() && !is_alone && !delivered;
            match is_deferred || defers {
                true => Some(sender.defer_segment(index, bytes, sent)),
                false => (sender.segments_in_place(index, bytes, sent, delivered)).map(Some),
            }
        };
        let queued = self.with_memory(index, from_slice);
        let Some(end) = queued.unwrap_or_else(|| self.copy_segment(index, sent, delivered)) else {
            return Step::Blocked;
        };
        // A first segment is never the last, so a message that fits in one gets an empty second.
        let was_first = sent == 0 && end <= self.full_segment();
        let (op, sent) = (self.peer.op(index), end);
        op.enter(Stage::Posted(Posted::Segments { sent, delivered }));
        if sent < op.len() || was_first {
            Step::Again
        } else if self.peer.outbox.deferred.ends_with(index) {
            self.wait_in(index, Stage::Awaiting(Awaiting::Ack))
        } else {
            self.message_queued(index, delivered)
        }
    }

    /// Offers the transport a run of segments from the user's memory, and returns where those end
    /// that it took. Their copy for resending is made afterwards, while they travel.
    fn segments_in_place(
        &mut self,
        index: u32,
        bytes: &[u8],
        sent: usize,
        delivered: bool,
    ) -> Option<usize> {
        // A link that packs needs no credits.
        if !(self.peer.terms.packs() && self.send_coalesced()) {
            return None;
        }
        let size = self.peer.op(index).len();
        let (mut heads, mut run) = ([[0; HEADER_LEN]; RUN], [[&[][..]; 2]; RUN]);
        let (mut end, mut count) = (sent, 0);
        for head in &mut heads {
            if end < size {
                let payload = self.describe_segment(index, end, head);
                (end, run[count]) = (payload.end, [&head[..], &bytes[payload]]);
                count += 1;
            }
        }
        let taken = self.transport.send_in_place(self.link, &run[..count]);
        let mut end = sent;
        for [head, payload] in &run[..taken] {
            self.peer.session.resend.push(head, payload, self.spares);
            self.note_segment(index, end..end + payload.len(), delivered);
            end += payload.len();
        }
        (taken > 0).then_some(end)
    }

    /// Copies one segment into the transport if there is room, and returns where it ends.
    fn copy_segment(&mut self, index: u32, sent: usize, delivered: bool) -> Option<usize> {
        let mut head = [0; HEADER_LEN];
        let payload = self.describe_segment(index, sent, &mut head);
        let queued = self.emit(HEADER_LEN + payload.len(), false, |state, out| {
            out[..HEADER_LEN].copy_from_slice(&head);
            state.op(index).copy_out(sent, &mut out[HEADER_LEN..]);
        });
        queued.then(|| {
            self.note_segment(index, payload.clone(), delivered);
            payload.end
        })
    }

    /// The same, but its copy for resending is [put off](super::deferred).
    fn defer_segment(&mut self, index: u32, bytes: &[u8], sent: usize) -> Option<usize> {
        let mut head = [0; HEADER_LEN];
        let payload = self.describe_segment(index, sent, &mut head);
        let (len, end) = (HEADER_LEN + payload.len(), payload.end);
        let out = reserve(self.transport, self.link, &mut self.peer.terms, len, false)?;
        out[..HEADER_LEN].copy_from_slice(&head);
        out[HEADER_LEN..].copy_from_slice(&bytes[payload.clone()]);
        let position = self.peer.session.resend.skip(len);
        self.note_segment(index, payload.clone(), false);
        self.peer.outbox.deferred.push(Uncopied {
            position,
            index,
            head,
            payload,
        });
        Some(end)
    }

    fn full_segment(&self) -> usize {
        self.settings.eager_limit.min(u16::MAX.into())
    }

    /// Writes the header of the segment that starts at `sent`, and returns the bytes that it holds.
    fn describe_segment(&mut self, index: u32, sent: usize, head: &mut [u8]) -> Range<usize> {
        let full = self.full_segment();
        let op = self.peer.op(index);
        let (label, size, msg_id) = (op.pending().label(), op.len(), op.id(index));
        let len = full.min(size - sent);
        let kind = match sent {
            0 => SegmentKind::First,
            _ if sent + len < size => SegmentKind::Middle,
            _ => SegmentKind::Last,
        };
        let segment = Segment {
            message: self.peer.terms.message(label, size),
            msg_id,
            kind,
            number: (sent / full) as u32,
            len: len as u16,
        };
        segment.emit_header(head);
        sent..sent + len
    }

    /// A segment has been added to the session's stream. Its loss needs a gap report only if it
    /// completes its message, and nothing answers that.
    fn note_segment(&mut self, index: u32, payload: Range<usize>, delivered: bool) {
        let op = self.peer.op(index);
        if delivered || op.pending().policy == CompletionPolicy::Calls || payload.end < op.len() {
            self.peer.session.resend.excuse(HEADER_LEN + payload.len());
        }
    }
}
