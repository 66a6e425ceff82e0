//! The eager path: a message in one packet, which is coalesced or goes straight to the transport.
//!
//! Only inlined code touches the caller's `Memory`, so that it stays in registers. The other
//! functions get its bytes, and are compiled twice: for a plain tag, and for any label.

use std::mem::ManuallyDrop;

use rxm_transport::Transport;
use rxm_wire::{HEADER_LEN, Record};

use crate::label::envelope_of;
use crate::matching::PendingCompletion;
use crate::peer_state::PeerState;
use crate::send::Sender;
use crate::session::{SHORT_LEN, cost};
use crate::{Endpoint, Label, Options};

/// What became of a message that the transport took.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sent {
    Flushed,
    /// It leaves with the next poll, or once the transport says that it is ready.
    Unflushed,
}

/// How soon a message has to leave.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Urgency {
    /// By the next poll.
    MayWait,
    /// At once, or as soon as there is room.
    Now,
    /// At once or never, since its caller may not poll again.
    Inject,
}

/// Calls the instance of a method for a plain tag, or the one for any label. The label is rebuilt
/// in that arm, so that the other arm need not store it on the stack.
macro_rules! by_label {
    ($endpoint:ident.$method:ident$(::<$flag:literal>)?($slot:ident, $label:ident, $($rest:expr),+)) => {
        match ($label.tag, $label.data) {
            (Some(tag), None) => $endpoint.$method$(::<$flag>)?($slot, tag, $($rest),+),
            (tag, data) => $endpoint.$method$(::<$flag>)?($slot, Label::new(tag, data), $($rest),+),
        }
    };
}

impl<T: Transport> Endpoint<T> {
    /// `None` means that nothing has been done, and the message has to join the send queue.
    #[inline(always)]
    pub(crate) fn try_eager(
        &mut self,
        slot: u32,
        label: Label,
        bytes: &[u8],
        options: Options,
    ) -> Option<Sent> {
        if options.delivered | options.fenced {
            return None;
        }
        let state = &mut self.core.peers[slot];
        let urgency = match state.may_wait(self.core.polls.epoch(), options) {
            true if state.coalesce(label, bytes) => return Some(Sent::Unflushed),
            true => Urgency::MayWait,
            false if by_label!(self.send_inline::<false>(slot, label, bytes)) => {
                return Some(Sent::Flushed);
            }
            false => Urgency::Now,
        };
        by_label!(self.queue_eager(slot, label, bytes, urgency))
    }

    /// Like [`try_eager`](Self::try_eager), but only if the transport has room to send it now.
    #[inline(always)]
    pub(crate) fn try_inject(&mut self, slot: u32, label: Label, bytes: &[u8]) -> Option<Sent> {
        match by_label!(self.send_inline::<true>(slot, label, bytes)) {
            true => Some(Sent::Flushed),
            false => by_label!(self.queue_eager(slot, label, bytes, Urgency::Inject)),
        }
    }

    /// A short cut by the transport's inline send. Says whether the message has left. It saves over
    /// 100 instructions, a tenth of a message's.
    #[inline(never)]
    fn send_inline<const INJECT: bool>(
        &mut self,
        slot: u32,
        label: impl Into<Label>,
        bytes: &[u8],
    ) -> bool {
        let (urgency, epoch) = (
            if INJECT {
                Urgency::Inject
            } else {
                Urgency::Now
            },
            self.core.polls.epoch(),
        );
        let Some(mut sender) = self.sender(slot) else {
            return false;
        };
        // Coalesced messages count as unflushed, so this cannot overtake any.
        if !(sender.may_go_next(bytes.len(), urgency) && sender.peer.outbox.unflushed.is_empty()) {
            return false;
        }
        // If this send is declined, the eager path flushes the message or finds the link full.
        if !INJECT {
            sender.peer.outbox.sent_in = epoch;
        }
        sender.eager_now(label.into(), bytes)
    }

    /// The eager path, for any transport and any urgency.
    #[inline(never)]
    fn queue_eager(
        &mut self,
        slot: u32,
        label: impl Into<Label>,
        bytes: &[u8],
        urgency: Urgency,
    ) -> Option<Sent> {
        let (epoch, label) = (self.core.polls.epoch(), label.into());
        let mut sender = self
            .sender(slot)
            .filter(|it| it.may_go_next(bytes.len(), urgency))?;
        let queued = match urgency {
            Urgency::MayWait if sender.start_coalescing(label, bytes) => true,
            Urgency::Inject if !sender.is_clear_for(HEADER_LEN + bytes.len()) => false,
            _ => sender.queue(label, bytes),
        };
        match urgency {
            _ if !queued => return None,
            Urgency::MayWait => {
                self.core.peers.mark(slot);
                return Some(Sent::Unflushed);
            }
            Urgency::Now => sender.peer.outbox.sent_in = epoch,
            Urgency::Inject => {}
        }
        Some(if sender.try_flush() {
            Sent::Flushed
        } else {
            Sent::Unflushed
        })
    }

    #[inline(always)]
    pub(super) fn complete(&mut self, slot: u32, sent: Sent, pending: PendingCompletion) {
        match sent {
            Sent::Flushed => self.core.matching.deliver(pending),
            Sent::Unflushed => {
                // Code to drop it if the index panics would keep it out of registers.
                let pending = ManuallyDrop::new(pending);
                let unflushed = &mut self.core.peers[slot].outbox.unflushed;
                unflushed.push(ManuallyDrop::into_inner(pending));
            }
        }
    }
}

impl<T: Transport> Sender<'_, T> {
    /// Whether a message of `len` bytes is to go in one packet, and next. An inject carries its
    /// payload also past the peer's budget, since nothing could fetch it later.
    #[inline]
    fn may_go_next(&self, len: usize, urgency: Urgency) -> bool {
        let window = &self.peer.session.send_window;
        let goes_whole = len <= SHORT_LEN
            || (len <= self.settings.eager_limit
                && (window.takes_payload(cost(len)) || urgency == Urgency::Inject));
        goes_whole && window.covers(cost(len)) && !self.peer.ops.any_posted()
    }

    /// Sends a whole message by the transport's inline send, and says whether it has left. No
    /// coalesced message may be waiting.
    #[inline(always)]
    fn eager_now(&mut self, label: Label, payload: &[u8]) -> bool {
        let mut head = [0; Record::MAX_HEADER_LEN];
        let head_len = Record::emit_header(envelope_of(label), payload.len(), &mut head);
        let left = self.emit_now(&head[..head_len], payload);
        if left {
            self.peer.charge_eager(payload.len());
        }
        left
    }

    /// Gives the transport a whole message that the window covers, and says whether it had room.
    #[inline(always)]
    pub(super) fn queue(&mut self, label: Label, bytes: &[u8]) -> bool {
        (self.goes_alone(bytes.len()) && self.eager_now(label, bytes))
            || self.queue_with(
                label,
                bytes.len(),
                #[inline(always)]
                |payload| rxm_buffers::copy(bytes, payload),
            )
    }

    /// The same, for a payload that `fill` writes.
    #[inline(always)]
    pub(super) fn queue_with(
        &mut self,
        label: Label,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let terms = &self.peer.terms;
        let (whole, joinable) = (terms.eager_header_len(label) + len, terms.packs());
        let queued = self.emit(
            whole,
            joinable,
            #[inline(always)]
            |peer, out| fill(peer.terms.emit_eager(label, len, out)),
        );
        if queued {
            self.peer.charge_eager(len);
        }
        queued
    }
}

impl PeerState {
    /// Charges a message in one packet. Each of the three writers of such a packet calls this: one call
    /// after them all has to find the peer again, which costs a message 2% more instructions.
    #[inline]
    pub(super) fn charge_eager(&mut self, len: usize) {
        self.charge(len, cost(len));
    }

    /// Coalesce only if the caller will poll again; otherwise the packet would never be flushed.
    #[inline]
    pub(crate) fn may_wait(&self, epoch: u64, options: Options) -> bool {
        options.more || (self.outbox.sent_in == epoch && !options.silent)
    }

    pub(crate) fn note_send(&mut self, epoch: u64, options: Options) {
        if !options.more {
            self.outbox.sent_in = epoch;
        }
    }
}
