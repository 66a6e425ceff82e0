//! Sending a message in several packets.

use std::ops::Range;

use arrayvec::ArrayVec;
use rxm_transport::Transport;
use rxm_wire::{HEADER_LEN, Segment, SegmentKind};

use super::{Sender, Step, reserve};
use crate::matching::CompletionPolicy;
use crate::operation::{Awaiting, Operations, Posted, Stage};
use crate::session::cost;

/// The most segments that the transport is offered at once: 512 KiB, with default settings.
const RUN: usize = 32;
/// After so many bytes, a socket waits for the next poll, so that each stays short.
const MOST_AT_ONCE: usize = 1 << 20;

/// One segment of the operation at `index`.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    pub(super) index: u32,
    pub(super) head: [u8; HEADER_LEN],
    pub(super) payload: Range<usize>,
}

impl<T: Transport> Sender<'_, T> {
    pub(crate) fn start_segments(&mut self, index: u32, delivered: bool) -> Step {
        self.charge_segments(index, delivered);
        if self.peer.session.can_resume() {
            self.peer.session.receipts.begin_answer();
            self.send_ack();
        }
        Step::Again
    }

    fn charge_segments(&mut self, index: u32, delivered: bool) {
        let op = self.peer.op(index);
        op.enter(Stage::Posted(Posted::Segments { sent: 0, delivered }));
        let len = op.len();
        self.peer.charge(len, cost(len));
    }

    /// Sends one segment or more, from the byte `sent` on.
    pub(super) fn send_segments(&mut self, index: u32, sent: usize, delivered: bool) -> Step {
        // On a socket, messages that are posted together wait for the flush, to share a system call.
        if !self.flushes && self.link.kind().is_ip_stream() {
            return Step::Blocked;
        }
        if self.peer.ops[index].as_slice().is_some() {
            return self.send_from_slice(index, sent, delivered);
        }
        let piece = self.piece(index, sent);
        let queued = self.emit(piece.len(), false, |state, out| {
            out[..HEADER_LEN].copy_from_slice(&piece.head);
            state.op(index).copy_out(sent, &mut out[HEADER_LEN..]);
        });
        match queued {
            true => self.segment_queued(&piece, delivered),
            false => Step::Blocked,
        }
    }

    /// A short piece for a message in one slice, whose segments are sent and kept where they lie. That
    /// saves up to two of their three copies. It may send later messages too.
    fn send_from_slice(&mut self, index: u32, sent: usize, delivered: bool) -> Step {
        let mut run = ArrayVec::new();
        self.offer_in_place(&mut run, index, sent, delivered);
        if run.is_empty() {
            run.push(self.piece(index, sent));
            if !self.queue_segment(&run[0]) {
                return Step::Blocked;
            }
        }
        for piece in &run {
            if piece.index != index && piece.payload.start == 0 {
                self.charge_segments(piece.index, delivered);
            }
            self.keep_segment(piece, delivered);
            if self.segment_queued(piece, delivered) == Step::Done {
                self.peer.ops.pop_posted(piece.index);
            }
        }
        // On shared memory they have left, and a flush only completes their send.
        if self.link.kind().shares_memory() {
            self.flush();
        }
        // The next poll serves a peer that has uncopied segments.
        match self.deferred >= MOST_AT_ONCE && self.link.kind().is_ip_stream() {
            true => Step::Blocked,
            false => Step::Again,
        }
    }

    /// Offers the transport segments from the user's memory, and leaves in `run` those that it took.
    fn offer_in_place(
        &mut self,
        run: &mut ArrayVec<Piece, RUN>,
        index: u32,
        sent: usize,
        delivered: bool,
    ) {
        // A link that packs needs no credits.
        if !(self.peer.terms.packs() && sent < self.peer.ops[index].len()) {
            return;
        }
        let goes_on = self.link.kind().is_ip_stream() && !delivered;
        let followers = self.followers().take_while(|_| goes_on);
        for (index, mut sent) in [(index, sent)]
            .into_iter()
            .chain(followers.map(|it| (it, 0)))
        {
            while sent < self.peer.ops[index].len() && !run.is_full() {
                run.push(self.piece(index, sent));
                sent += self.full_segment();
            }
        }
        let packets: ArrayVec<_, RUN> = run.iter().map(|it| it.parts(&self.peer.ops)).collect();
        let session = &self.peer.session;
        let unread = session.can_resume().then(|| {
            let len: usize = run.iter().map(Piece::len).sum();
            session.resend.acked()..session.resend.sent() + len as u64
        });
        let taken = self.transport.send_in_place(self.link, &packets, unread);
        drop(packets);
        run.truncate(taken);
    }

    /// The messages right behind the first in the queue that would start as segments too.
    fn followers(&self) -> impl Iterator<Item = u32> {
        let (ops, mut costs) = (&self.peer.ops, 0);
        let follows = move |&index: &u32| {
            let op = &ops[index];
            costs += cost(op.len());
            matches!(
                op.stage(),
                Stage::Posted(Posted::Message { delivered: false })
            ) && !(op.is_cancelled() || op.is_fenced())
                && op.as_slice().is_some()
                && op.len() > self.settings.eager_limit
                && self.can_copy(index)
                && self.peer.session.send_window.covers(costs)
        };
        ops.all_posted().skip(1).take(RUN / 2).take_while(follows)
    }

    /// Copies a segment into the transport, and says whether there was room.
    fn queue_segment(&mut self, piece: &Piece) -> bool {
        let terms = &mut self.peer.terms;
        let place = reserve(self.transport, self.link, terms, piece.len(), false);
        let [head, payload] = piece.parts(&self.peer.ops);
        place.is_some_and(|out| {
            out[..HEADER_LEN].copy_from_slice(head);
            out[HEADER_LEN..].copy_from_slice(payload);
            true
        })
    }

    /// Adds a segment to the session's stream. Its copy for resending is [put off](super::deferred),
    /// unless its operation has further steps.
    fn keep_segment(&mut self, piece: &Piece, delivered: bool) {
        let session = &mut self.peer.session;
        // A goodbye ends the resuming, but a message that has begun to wait needs its last piece listed.
        if (session.can_resume() && !delivered) || self.peer.outbox.deferred.ends_with(piece.index)
        {
            let position = session.resend.skip(piece.len());
            self.peer.outbox.deferred.push(position, piece.clone());
            self.deferred += piece.payload.len();
        } else {
            let [head, payload] = piece.parts(&self.peer.ops);
            session.resend.push(head, payload, self.spares);
        }
    }

    fn full_segment(&self) -> usize {
        self.settings.eager_limit.min(u16::MAX.into())
    }

    /// The segment that starts at `sent`.
    fn piece(&self, index: u32, sent: usize) -> Piece {
        let (op, full) = (&self.peer.ops[index], self.full_segment());
        let len = full.min(op.len() - sent);
        let kind = match sent {
            0 => SegmentKind::First,
            _ if sent + len < op.len() => SegmentKind::Middle,
            _ => SegmentKind::Last,
        };
        let segment = Segment {
            message: self.peer.terms.message(op.pending().label(), op.len()),
            msg_id: op.id(index),
            kind,
            number: (sent / full) as u32,
            len: len as u16,
        };
        let (mut head, payload) = ([0; HEADER_LEN], sent..sent + len);
        segment.emit_header(&mut head);
        Piece {
            index,
            head,
            payload,
        }
    }

    /// A segment has been added to the session's stream. Its loss needs a gap report only if it
    /// completes its message, and nothing answers that.
    fn segment_queued(&mut self, piece: &Piece, delivered: bool) -> Step {
        let Piece { index, payload, .. } = piece;
        let (op, sent) = (self.peer.op(*index), payload.end);
        op.enter(Stage::Posted(Posted::Segments { sent, delivered }));
        let has_more = sent < op.len();
        if delivered || op.pending().policy == CompletionPolicy::Calls || has_more {
            self.peer.session.resend.excuse(piece.len());
        }
        // A first segment is never the last, so a message that fits in one gets an empty second.
        if has_more || payload.start == 0 {
            Step::Again
        } else if self.peer.outbox.deferred.ends_with(*index) {
            self.wait_in(*index, Stage::Awaiting(Awaiting::Ack))
        } else {
            self.message_queued(*index, delivered)
        }
    }
}

impl Piece {
    /// The length of its packet.
    pub(super) fn len(&self) -> usize {
        HEADER_LEN + self.payload.len()
    }

    /// Its header and its payload. The operation's memory has to be a slice.
    pub(super) fn parts<'a>(&'a self, ops: &'a Operations) -> [&'a [u8]; 2] {
        let bytes = ops[self.index].as_slice().expect("the caller has checked");
        [&self.head, &bytes[self.payload.clone()]]
    }
}
