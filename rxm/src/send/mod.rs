//! Turning a peer's queues into packets, as far as credits, window and room allow.

mod coalesce;
mod control;
mod deferred;
mod eager;
mod outbox;
mod post;
mod replay;
mod segments;

use rxm_transport::{Link, Transport};
use rxm_wire::Packet;

pub(crate) use self::deferred::{Copies, Deferring};
pub(crate) use self::outbox::Outbox;
use crate::label::envelope_of;
use crate::matching::{CompletionPolicy, MatchState};
use crate::operation::{Awaiting, Posted, Reply, Sliced, Stage, token};
use crate::peer_state::PeerState;
use crate::session::{HEADER_COST, Spares, Terms, cost};
use crate::settings::Settings;
use crate::{Endpoint, Error, ErrorKind, Memory};

/// What came of trying an operation's next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// It has another step to take at once.
    Again,
    /// It has left its queue.
    Done,
    /// It stays first in its queue. It is tried again when room, window or an answer arrives.
    Blocked,
}

/// One established link, with all that it takes to send on it.
pub(crate) struct Sender<'a, T> {
    pub(crate) transport: &'a mut T,
    pub(crate) peer: &'a mut PeerState,
    pub(crate) matching: &'a mut MatchState,
    spares: &'a mut Spares,
    pub(crate) settings: &'a Settings,
    pub(crate) link: Link,
    slot: u32,
    /// Whether a flush follows what is started now.
    flushes: bool,
    /// The bytes of the segments that it has sent without a copy for resending.
    deferred: usize,
}

/// Lends the place of a packet if there is a credit and room for it.
#[inline(always)]
fn reserve<'a>(
    transport: &'a mut impl Transport,
    link: Link,
    terms: &mut Terms,
    len: usize,
    joinable: bool,
) -> Option<&'a mut [u8]> {
    if !terms.credits.can_send() {
        return None;
    }
    let out = transport.reserve(link, len, joinable)?;
    terms.credits.spend();
    Some(out)
}

impl<T: Transport> Sender<'_, T> {
    /// `flushes` says whether the caller will flush. An error means that the session must end.
    #[inline]
    pub(crate) fn start_all(&mut self, flushes: bool) -> Result<(), Error> {
        self.flushes = flushes;
        self.send_credits();
        if self.send_ack() && self.send_replies()? {
            self.start_posted();
            // The report of a write that has just started must not wait for another poll.
            self.send_replies()?;
            self.release_window();
        }
        if self.peer.has_bulk() {
            self.start_slices();
            self.send_rail_packets();
        }
        Ok(())
    }

    /// Starts the queued packets, and says whether they have all left.
    #[inline(always)]
    pub(crate) fn try_flush(&mut self) -> bool {
        let left = self.send_coalesced() && self.transport.flush(self.link);
        if left && !self.peer.outbox.unflushed.is_empty() {
            self.peer.outbox.unflushed.deliver(self.matching);
        }
        left
    }

    pub(crate) fn flush(&mut self) {
        self.try_flush();
    }

    /// Whether a packet of `len` bytes would leave now.
    pub(crate) fn is_clear_for(&mut self, len: usize) -> bool {
        self.send_coalesced() && self.transport.is_clear_for(self.link, len)
    }

    /// Adds a packet to the session's stream if there is a credit and room for it. `write` fills it.
    #[inline(always)]
    pub(crate) fn emit(
        &mut self,
        len: usize,
        joinable: bool,
        write: impl FnOnce(&mut PeerState, &mut [u8]),
    ) -> bool {
        if !self.queue_coalesced() {
            return false;
        }
        let Some(out) = reserve(
            self.transport,
            self.link,
            &mut self.peer.terms,
            len,
            joinable,
        ) else {
            return false;
        };
        write(self.peer, out);
        self.peer.session.resend.push(&[], out, self.spares);
        true
    }

    /// Like [`emit`](Self::emit), for a packet whose loss needs no gap report.
    pub(crate) fn packet(&mut self, packet: &Packet<'_>) -> bool {
        let sent = !self.peer.session.resend.is_full()
            && self.emit(packet.len(), false, |_, out| _ = packet.emit(out));
        if sent {
            self.peer.session.resend.excuse(packet.len());
        }
        sent
    }

    /// Adds a packet in two parts to the session's stream if the transport can send it at once,
    /// without queueing a copy. A link that packs needs no credits.
    #[inline(always)]
    fn emit_now(&mut self, head: &[u8], payload: &[u8]) -> bool {
        let left = self.peer.terms.packs() && self.transport.send_now(self.link, head, payload);
        if left {
            self.peer.session.resend.push(head, payload, self.spares);
        }
        left
    }

    /// Whether a payload is too long to gain from sharing a packet, and all that was ahead of it has
    /// left. On shared memory, the inline send then saves one of its three copies.
    #[inline]
    fn goes_alone(&mut self, len: usize) -> bool {
        len >= self.settings.eager_limit / 2 && self.link.kind().shares_memory() && self.try_flush()
    }

    /// Takes an operation's memory out for `work`, which can then borrow the sender too.
    fn with_memory<R>(&mut self, index: u32, work: impl FnOnce(&mut Self, &Memory) -> R) -> R {
        let memory = std::mem::take(self.peer.op(index).memory());
        let outcome = work(self, &memory);
        *self.peer.op(index).memory() = memory;
        outcome
    }

    /// The transport's name for an operation of this peer.
    #[inline]
    pub(crate) fn token(&self, index: u32) -> u64 {
        token(self.slot, index)
    }

    pub(crate) fn conn_id(&self) -> u32 {
        self.peer.terms.conn_id()
    }

    #[inline]
    fn send_replies(&mut self) -> Result<bool, Error> {
        while let Some(reply) = self.peer.ops.take_reply() {
            let step = self.send_reply(&reply)?;
            if step != Step::Done {
                self.peer.ops.put_back(reply);
                if step == Step::Blocked {
                    return Ok(false);
                }
                continue;
            }

            if let Reply::Atomic(_, values) = reply {
                self.matching.pool.give(values);
            }
        }
        Ok(true)
    }

    #[inline(never)]
    fn send_reply(&mut self, reply: &Reply) -> Result<Step, Error> {
        let packet = match *reply {
            Reply::Step(index) => return self.continue_operation(index),
            Reply::Notice(packet) | Reply::Answer(packet) => packet,
            Reply::Atomic(response, ref values) => Packet::AtomicResponse(response, values),
        };
        Ok(if self.packet(&packet) {
            Step::Done
        } else {
            Step::Blocked
        })
    }

    fn continue_operation(&mut self, index: u32) -> Result<Step, Error> {
        match *self.peer.op(index).stage() {
            Stage::Due(step) => self.continue_rendezvous(index, step),
            Stage::Sliced { access, what, from } => {
                Ok(self.start_sliced(index, access, what, from))
            }
            stage => unreachable!("{stage:?} is in the reply queue"),
        }
    }

    #[inline]
    fn start_posted(&mut self) {
        while let Some(index) = self.peer.ops.first_posted()
            && self.queue_coalesced()
        {
            match self.start(index) {
                Step::Again => {}
                Step::Done => self.peer.ops.pop_posted(index),
                Step::Blocked => return,
            }
        }
    }

    #[inline(never)]
    fn start(&mut self, index: u32) -> Step {
        if self.peer.op(index).is_fenced() && self.peer.ops.any_outbound_in_flight() {
            return Step::Blocked;
        }
        let posted = match *self.peer.op(index).stage() {
            Stage::Posted(posted) => posted,
            // A sliced write stays first in the queue, since nothing may overtake it.
            Stage::Sliced { .. } => return Step::Blocked,
            stage => unreachable!("{stage:?} is in the send queue"),
        };
        match posted {
            Posted::Message { delivered } => self.start_message(index, delivered),
            Posted::Segments { sent, delivered } => self.send_segments(index, sent, delivered),
            Posted::AckRequest => self.ask_delivery(index),
            Posted::Rts { window, .. } => self.send_rts(index, window),
            Posted::Transfer(direction, remote) => self.start_transfer(index, direction, remote),
            Posted::Atomic(action, targets) => self.send_atomic(index, action, targets),
            Posted::Batch { access, notifies } => {
                self.start_sliced(index, access, Sliced::Batch { notifies }, 0)
            }
        }
    }

    fn start_message(&mut self, index: u32, delivered: bool) -> Step {
        let op = self.peer.op(index);
        let (len, envelope) = (op.len(), envelope_of(op.pending().label()));
        if op.is_cancelled() {
            return self.refuse(index, &ErrorKind::Cancelled.into());
        }
        // Without acknowledgements, only the end of a rendezvous shows that a message arrived.
        let needs_rendezvous = delivered && !self.peer.session.is_extended();
        if len == 0 && needs_rendezvous {
            let text = "a libfabric peer cannot confirm the delivery of an empty message";
            return self.refuse(index, &Error::new(ErrorKind::Unsupported, text));
        }
        let has_payload = len == 0 || (!needs_rendezvous && self.can_copy(index));
        let need = if has_payload { cost(len) } else { HEADER_COST };
        if !self.peer.session.send_window.covers(need) {
            return self.ask_for_window(need, Some(envelope), false);
        }
        match has_payload {
            true if len <= self.settings.eager_limit => self.send_whole(index, delivered),
            true => self.start_segments(index, delivered),
            false => self.open_send_window(index, delivered),
        }
    }

    /// Whether a message may travel inside packets.
    fn can_copy(&self, index: u32) -> bool {
        let mut limit = self.settings.eager_limit;
        if self.peer.terms.takes_segments() {
            limit = limit.max(self.settings.segment_limit);
        }
        let op = &self.peer.ops[index];
        let (len, is_device) = (op.len(), op.is_device());
        len <= limit && !is_device && self.peer.session.send_window.takes_payload(cost(len))
    }

    fn send_whole(&mut self, index: u32, delivered: bool) -> Step {
        let op = self.peer.op(index);
        let (label, len) = (op.pending().label(), op.len());
        let queued = self.with_memory(index, |sender, memory| match memory.as_slice() {
            Some(bytes) => sender.queue(label, &bytes[..len]),
            // Even device memory can be sent, if it is empty.
            None if len == 0 => sender.queue(label, &[]),
            None => sender.queue_with(label, len, |payload| memory.copy_out(0, payload)),
        });
        if !queued {
            return Step::Blocked;
        }

        if delivered || self.peer.op(index).pending().policy == CompletionPolicy::Calls {
            let whole = self.peer.terms.eager_header_len(label) + len;
            self.peer.session.resend.excuse(whole);
        }
        self.message_queued(index, delivered)
    }

    /// The last packet of a message is with the transport.
    fn message_queued(&mut self, index: u32, delivered: bool) -> Step {
        if delivered {
            self.peer.op(index).enter(Stage::Posted(Posted::AckRequest));
            return Step::Again;
        }
        self.finish_on_flush(index)
    }

    fn ask_delivery(&mut self, index: u32) -> Step {
        if !self.peer.session.is_extended() {
            return self.confirm_segments(index);
        }
        let (conn_id, id) = (self.conn_id(), self.peer.op(index).id(index));
        if !self.may_ask() || !self.packet(&Packet::DeliveryRequest { conn_id, id }) {
            return Step::Blocked;
        }
        self.await_answer(index, Awaiting::DeliveryAck)
    }

    pub(crate) fn may_ask(&self) -> bool {
        self.peer.session.may_ask()
    }

    pub(crate) fn await_answer(&mut self, index: u32, answer: Awaiting) -> Step {
        self.peer.session.asked();
        self.went_out(index, Stage::Awaiting(answer))
    }

    /// Like [`wait_in`](Self::wait_in), for an operation that has just taken its place in the stream.
    pub(crate) fn went_out(&mut self, index: u32, stage: Stage) -> Step {
        let sent = self.peer.session.resend.sent();
        self.peer.op(index).went_out(sent);
        self.wait_in(index, stage)
    }

    /// Takes an operation out of its queue, to wait for the peer or the transport.
    pub(crate) fn wait_in(&mut self, index: u32, stage: Stage) -> Step {
        self.peer.op(index).enter(stage);
        Step::Done
    }

    pub(crate) fn finish_on_flush(&mut self, index: u32) -> Step {
        let pending = self.peer.ops.end(index, self.matching);
        self.peer.outbox.unflushed.push(pending);
        Step::Done
    }

    /// Fails one operation of which nothing has left.
    pub(crate) fn refuse(&mut self, index: u32, error: &Error) -> Step {
        self.peer.fail(index, error, self.matching);
        Step::Done
    }
}

impl<T: Transport> Endpoint<T> {
    /// The peer's sender, if its operations can start.
    #[inline]
    pub(crate) fn sender(&mut self, slot: u32) -> Option<Sender<'_, T>> {
        Some(self.sender_on(slot, self.core.peers[slot].links.ready()?))
    }

    #[inline]
    pub(crate) fn sender_on(&mut self, slot: u32, link: Link) -> Sender<'_, T> {
        Sender {
            link,
            peer: &mut self.core.peers[slot],
            slot,
            flushes: true,
            deferred: 0,
            transport: &mut self.transport,
            matching: &mut self.core.matching,
            spares: &mut self.core.spares,
            settings: &self.core.settings,
        }
    }
}
