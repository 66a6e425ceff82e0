//! Posting sends.

use std::mem::ManuallyDrop;

use rxm_transport::Transport;
use rxm_wire::HEADER_LEN;

use crate::label::envelope_of;
use crate::matching::{MAX_COPIED, PendingCompletion};
use crate::operation::{Posted, Stage};
use crate::session::{HEADER_COST, cost};
use crate::{Buffer, Endpoint, Error, ErrorKind, Failure, Label, Memory, Operation, Options, Peer};

const NO_COMPLETION: Options = Options::new(0).silent();

impl<T: Transport> Endpoint<T> {
    /// Sends a message of any size from a buffer, or from a list of them.
    ///
    /// The first send to a peer after a poll leaves at once. Later ones may wait for the next
    /// poll, to leave together. A large message completes only after a receive has taken it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn send(
        &mut self,
        peer: Peer,
        label: impl Into<Label>,
        memory: impl Into<Memory>,
        options: impl Into<Options>,
    ) -> Result<(), Failure> {
        // Code to drop it on a panic would keep it out of registers.
        let memory = ManuallyDrop::new(memory.into());
        let (label, options) = (label.into(), options.into());
        let Some(slot) = self.core.admit_usual(peer, options.life) else {
            let (label, memory) = (
                Label::new(label.tag, label.data),
                ManuallyDrop::into_inner(memory),
            );
            return self.send_in_turn(peer, label, memory, anew(options));
        };
        let len = memory.len();
        let sent = match memory.as_slice() {
            Some(bytes) => self.try_eager(slot, label, bytes, options),
            None => None,
        };
        let pending = || {
            let memory = ManuallyDrop::into_inner(memory);
            PendingCompletion::outbound(Operation::Send, peer, len, memory, options).labelled(label)
        };
        match sent {
            Some(sent) => self.complete(slot, sent, pending()),
            None => self.enqueue(slot, message(options), pending(), None, anew(options)),
        }
        Ok(())
    }

    #[cold]
    fn send_in_turn(
        &mut self,
        peer: Peer,
        label: Label,
        memory: Memory,
        options: Options,
    ) -> Result<(), Failure> {
        let slot = match self.core.admit(peer, options.life) {
            Ok(slot) => slot,
            Err(error) => return Err(Failure::new(error, memory)),
        };
        let pending =
            PendingCompletion::outbound(Operation::Send, peer, memory.len(), memory, options);
        self.enqueue(
            slot,
            message(options),
            pending.labelled(label),
            None,
            options,
        );
        Ok(())
    }

    /// Sends a copy of `bytes`. There is no completion unless it fails; that one has context 0.
    #[inline]
    pub fn send_copy(
        &mut self,
        peer: Peer,
        label: impl Into<Label>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        self.send_copy_with(peer, label, bytes, NO_COMPLETION)
    }

    /// Sends a copy of `bytes`, and completes as `options` say. Once 64 MiB of copies wait for a
    /// peer, more are refused with `QueueFull`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn send_copy_with(
        &mut self,
        peer: Peer,
        label: impl Into<Label>,
        bytes: &[u8],
        options: impl Into<Options>,
    ) -> Result<(), Error> {
        let (label, options) = (label.into(), options.into());
        if let Some(slot) = self.core.admit_usual(peer, options.life)
            && let Some(sent) = self.try_eager(slot, label, bytes, options)
        {
            self.complete(slot, sent, pending_copy(peer, label, bytes.len(), options));
            return Ok(());
        }
        self.copy_in_turn(
            peer,
            Label::new(label.tag, label.data),
            bytes,
            anew(options),
        )
    }

    #[inline(never)]
    fn copy_in_turn(
        &mut self,
        peer: Peer,
        label: Label,
        bytes: &[u8],
        options: Options,
    ) -> Result<(), Error> {
        let slot = self.core.admit(peer, options.life)?;
        let copy = self.copy_for(slot, &[bytes])?;
        let pending = pending_copy(peer, label, bytes.len(), options);
        self.enqueue(slot, message(options), pending, Some(copy), options);
        Ok(())
    }

    /// Sends a message of at most the eager limit now, or not at all, for a caller that may never
    /// poll again. It is [`send_copy`](Self::send_copy) without the queue.
    ///
    /// While the link is opening or full, or the peer's window is shut, it fails with `QueueFull`:
    /// poll, and try again. Once the attempt to connect has failed, it returns that error.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn inject(
        &mut self,
        peer: Peer,
        label: impl Into<Label>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let label = label.into();
        if let Some(slot) = self.core.admit_usual(peer, None)
            && let Some(sent) = self.try_inject(slot, label, bytes)
        {
            self.complete(
                slot,
                sent,
                pending_copy(peer, label, bytes.len(), NO_COMPLETION),
            );
            return Ok(());
        }
        self.inject_blocked(peer, Label::new(label.tag, label.data), bytes.len())
    }

    #[cold]
    fn inject_blocked(&mut self, peer: Peer, label: Label, len: usize) -> Result<(), Error> {
        let (slot, limit) = (self.core.admit(peer, None)?, self.core.settings.eager_limit);
        if len > limit {
            let text = format_args!("an inject holds at most {limit} bytes, not {len}");
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        self.check_ready(slot)?;
        if let Some(mut sender) = self.sender(slot) {
            if !sender.peer.session.send_window.covers(cost(len)) {
                sender.ask_for_window(cost(len), Some(envelope_of(label)), true);
            }
            sender.flush();
        }
        Err(ErrorKind::QueueFull.into())
    }

    /// Succeeds if `peer` is connected, no earlier operation waits to start, and a packet, a write or an
    /// atomic would leave now. Otherwise it connects if need be and fails as
    /// [`inject`](Self::inject) does.
    pub fn ready(&mut self, peer: Peer) -> Result<(), Error> {
        let slot = self.core.admit(peer, None)?;
        self.check_ready(slot)?;
        let mut sender = self.sender(slot).ok_or(ErrorKind::QueueFull)?;
        // A write with remote data needs window.
        if !sender.peer.session.send_window.covers(HEADER_COST) {
            sender.ask_for_window(HEADER_COST, None, true);
            sender.flush();
        } else if sender.may_ask() && sender.peer.terms.credits.can_send() {
            return Ok(());
        }
        Err(ErrorKind::QueueFull.into())
    }

    fn check_ready(&mut self, slot: u32) -> Result<(), Error> {
        let Some(mut sender) = self.sender(slot) else {
            self.core.peers[slot].outbox.injector.wait()?;
            self.dial(slot);
            return Err(ErrorKind::QueueFull.into());
        };
        let longest = HEADER_LEN + sender.settings.eager_limit;
        match !sender.peer.ops.any_posted() && sender.is_clear_for(longest) {
            true => Ok(()),
            false => Err(ErrorKind::QueueFull.into()),
        }
    }

    /// Puts an operation behind the others for its peer, and starts what can start.
    #[inline(never)]
    pub(crate) fn enqueue(
        &mut self,
        slot: u32,
        posted: Posted,
        pending: PendingCompletion,
        copy: Option<Buffer>,
        options: Options,
    ) {
        let index = self.core.peers[slot]
            .ops
            .begin(Stage::Posted(posted), pending, copy);
        self.enqueue_begun(slot, index, options);
    }

    pub(crate) fn enqueue_begun(&mut self, slot: u32, index: u32, options: Options) {
        let state = &mut self.core.peers[slot];
        state.ops.post(index, options.fenced);
        self.core.cancellable.note(slot, index, state.op(index));
        if state.links.ready().is_some() {
            let flush = !state.may_wait(self.core.polls.epoch(), options);
            state.note_send(self.core.polls.epoch(), options);
            self.serve(slot, flush);
        } else {
            if let Some(suspension) = state
                .session
                .suspension()
                .filter(|_| options.life.is_some())
            {
                suspension.set_idle(false);
            }
            self.dial(slot);
        }
    }

    /// A pool buffer that holds `parts`, one behind the other.
    pub(crate) fn copy_for(&mut self, slot: u32, parts: &[&[u8]]) -> Result<Buffer, ErrorKind> {
        if self.core.peers[slot].ops.copied() >= MAX_COPIED {
            return Err(ErrorKind::QueueFull);
        }
        let mut copy = self
            .core
            .matching
            .pool
            .take(parts.iter().map(|part| part.len()).sum());
        let mut at = 0;
        for part in parts {
            copy[at..at + part.len()].copy_from_slice(part);
            at += part.len();
        }
        Ok(copy)
    }
}

/// Rebuilds the options for a call that is not inlined, so that the fast path need not store them
/// on the stack.
#[inline]
fn anew(options: Options) -> Options {
    let mut copy = Options::new(options.context).only_to(options.life);
    (copy.silent, copy.delivered) = (options.silent, options.delivered);
    (copy.more, copy.fenced) = (options.more, options.fenced);
    copy
}

#[inline]
fn message(options: Options) -> Posted {
    Posted::Message {
        delivered: options.delivered,
    }
}

#[inline]
fn pending_copy(peer: Peer, label: Label, len: usize, options: Options) -> PendingCompletion {
    PendingCompletion::outbound(Operation::Send, peer, len, Memory::None, options).labelled(label)
}
