//! The way of a small message that nothing holds up: into a batch, or straight into the transport.
//!
//! The caller's memory stays in the part that is inlined, and so in registers. The functions that
//! are not inlined get only its bytes, and exist twice: for a plain tag, and for any label.

use std::mem::ManuallyDrop;

use rxm_transport::Transport;
use rxm_wire::HEADER_LEN;

use crate::ledger::Report;
use crate::peer::PeerState;
use crate::send::Sender;
use crate::session::cost;
use crate::{Endpoint, Label, Options, Tag};

/// What became of a message that the transport took.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Left,
    /// It leaves with the next poll, or once the transport says that it is ready.
    Leaving,
}

/// A plain tag, which travels in a register, or any label.
pub(crate) trait Labelled: Into<Label> + Copy {}

impl Labelled for Tag {}
impl Labelled for Label {}

/// Calls the copy of a method that suits the label. That is built anew, so that only the call
/// which needs it in memory puts it there.
macro_rules! by_label {
    ($endpoint:ident.$method:ident($slot:ident, $label:ident, $bytes:ident)) => {
        match ($label.tag, $label.data) {
            (Some(tag), None) => $endpoint.$method($slot, tag, $bytes),
            (tag, data) => $endpoint.$method($slot, Label::new(tag, data), $bytes),
        }
    };
}

impl<T: Transport> Endpoint<T> {
    /// `None` means that nothing has been done, and the message has to take its turn.
    #[inline(always)]
    pub(crate) fn try_eager(
        &mut self,
        slot: u32,
        label: Label,
        bytes: &[u8],
        options: Options,
    ) -> Option<Fate> {
        if options.delivered | options.fenced {
            return None;
        }
        let (epoch, state) = (self.core.epoch, &mut self.core.peers[slot]);
        if !state.may_wait(epoch, options) {
            let fate = by_label!(self.send_alone(slot, label, bytes))?;
            self.core.peers[slot].note_send(epoch, options);
            return Some(fate);
        }
        if state.join_batch(label, bytes) {
            return Some(Fate::Leaving);
        }
        by_label!(self.pack(slot, label, bytes))
    }

    /// Like [`try_eager`](Self::try_eager), but only if the transport has room to send it now.
    #[inline(always)]
    pub(crate) fn try_inject(&mut self, slot: u32, label: Label, bytes: &[u8]) -> Option<Fate> {
        by_label!(self.inject_alone(slot, label, bytes))
    }

    #[inline(never)]
    fn inject_alone(&mut self, slot: u32, label: impl Labelled, bytes: &[u8]) -> Option<Fate> {
        // Its caller may never poll again, so it carries its payload also past the peer's budget.
        let mut sender = self.sender(slot).filter(|it| it.may_go_next(bytes.len()))?;
        if sender.eager_now(label.into(), bytes) {
            return Some(Fate::Left);
        }
        self.flush_if_clear(slot, label, bytes)
    }

    #[inline(never)]
    fn flush_if_clear(&mut self, slot: u32, label: impl Labelled, bytes: &[u8]) -> Option<Fate> {
        let mut sender = self.sender(slot)?;
        if !sender.is_clear_for(HEADER_LEN + bytes.len()) {
            return None;
        }
        sender.queue_and_flush(label.into(), bytes)
    }

    #[inline(always)]
    pub(crate) fn complete(&mut self, slot: u32, fate: Fate, report: Report) {
        match fate {
            Fate::Left => self.core.ledger.deliver(report),
            Fate::Leaving => {
                // Not to be dropped should the index panic, which would keep it out of registers.
                let report = ManuallyDrop::new(report);
                let leaving = &mut self.core.peers[slot].leaving;
                leaving.push(ManuallyDrop::into_inner(report));
            }
        }
    }

    #[inline(never)]
    fn pack(&mut self, slot: u32, label: impl Labelled, bytes: &[u8]) -> Option<Fate> {
        let mut sender = self.clear_sender(slot, bytes.len())?;
        if !sender.start_batch(label.into(), bytes) {
            sender.queue(label.into(), bytes)?;
        }
        self.core.peers.mark(slot);
        Some(Fate::Leaving)
    }

    #[inline(never)]
    fn send_alone(&mut self, slot: u32, label: impl Labelled, bytes: &[u8]) -> Option<Fate> {
        let mut sender = self.clear_sender(slot, bytes.len())?;
        if sender.eager_now(label.into(), bytes) {
            return Some(Fate::Left);
        }
        sender.queue_and_flush(label.into(), bytes)
    }

    /// The peer's sender, if a message of `len` bytes is to go in one packet, and next.
    #[inline(always)]
    fn clear_sender(&mut self, slot: u32, len: usize) -> Option<Sender<'_, T>> {
        let sender = self.sender(slot)?;
        let clear =
            sender.may_go_next(len) && sender.peer.session.send_window.takes_payload(cost(len));
        clear.then_some(sender)
    }
}

impl<T: Transport> Sender<'_, T> {
    #[inline(always)]
    fn may_go_next(&self, len: usize) -> bool {
        len <= self.settings.eager_limit
            && self.peer.waiting.is_empty()
            && self.peer.session.send_window.covers(cost(len))
    }

    #[inline(always)]
    fn queue(&mut self, label: Label, bytes: &[u8]) -> Option<()> {
        let queued = self.eager(
            label,
            bytes.len(),
            #[inline(always)]
            |_, payload| rxm_buffers::copy(bytes, payload),
        );
        queued.then_some(())
    }

    #[inline(always)]
    fn queue_and_flush(&mut self, label: Label, bytes: &[u8]) -> Option<Fate> {
        self.queue(label, bytes)?;
        Some(if self.try_flush() {
            Fate::Left
        } else {
            Fate::Leaving
        })
    }
}

impl PeerState {
    /// Coalesce only if the caller will poll again; otherwise the packet would never be flushed.
    #[inline(always)]
    pub(crate) fn may_wait(&self, epoch: u64, options: Options) -> bool {
        options.more || (self.sent_in == epoch && !options.silent)
    }

    #[inline(always)]
    pub(crate) fn note_send(&mut self, epoch: u64, options: Options) {
        if !options.more {
            self.sent_in = epoch;
        }
    }
}
