//! Posted receives, and how they end.

use rxm_buffers::Memory;
use rxm_cmap::Peer;

use super::{CompletionPolicy, MatchState, PendingCompletion};
use crate::{Completion, Envelope, Error, ErrorKind, Label, Life, Operation, Options};

/// The sender of a message.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    /// The slot by which its messages are matched.
    pub slot: u32,
    /// The handle to report, unless the receive named another one of the same peer.
    pub peer: Peer,
    /// Its life.
    pub life: Option<Life>,
}

/// A receive that waits for its message.
#[derive(Debug)]
pub struct Receive {
    /// The number that it was posted with.
    pub(super) context: u64,
    /// Where the message goes.
    pub(super) memory: Memory,
    /// Who hears of it.
    pub(super) policy: CompletionPolicy,
    /// In the posted queue: this stands for that multi-receive buffer. Else: it is a piece of it.
    pub(super) multi: Option<u32>,
    /// The peer that it is directed at.
    pub(super) source: Option<Peer>,
    /// Whether it waits in the posted queue for a tagged message.
    pub(super) tagged: bool,
}

impl Receive {
    /// A receive of one message.
    #[inline]
    pub fn new(source: Option<Peer>, memory: Memory, options: Options) -> Self {
        let (context, policy) = (options.context, CompletionPolicy::of(options));
        Self {
            context,
            memory,
            policy,
            multi: None,
            source,
            tagged: false,
        }
    }

    /// Takes a message and keeps none of it.
    pub fn discarding() -> Self {
        Self {
            policy: CompletionPolicy::Nobody,
            ..Self::new(None, Memory::None, Options::new(0))
        }
    }

    /// Takes a request or a reply.
    pub fn for_calls(memory: Memory, context: u64) -> Self {
        Self {
            policy: CompletionPolicy::Calls,
            ..Self::new(None, memory, Options::new(context))
        }
    }

    /// Sizes the memory for a message of `size` bytes, which has yet to be put there.
    #[inline(always)]
    pub fn matched(mut self, peer: Option<Peer>, label: Label, size: u64) -> PendingCompletion {
        let len = self
            .memory
            .resize(usize::try_from(size).unwrap_or(usize::MAX));
        let mut completion = Completion::new(Operation::Receive, self.context, self.memory);
        (completion.peer, completion.len) = (self.source.or(peer), len);
        if len as u64 != size && self.policy != CompletionPolicy::Nobody {
            completion.error = Some(Error::truncated(size, len));
        }
        PendingCompletion {
            completion,
            policy: self.policy,
            multi: self.multi,
        }
        .labelled(label)
    }
}

impl MatchState {
    /// How many receives wait for a message.
    pub fn posted_receives(&self) -> usize {
        self.posted.len()
    }

    /// Takes the receive for a message of `size` bytes, or cuts it off a multi-receive buffer.
    /// `pending` counts its sender's operations; see [`check_unread`](Self::check_unread).
    #[inline(always)]
    pub fn match_arrival(
        &mut self,
        envelope: Envelope,
        size: u64,
        pending: impl FnOnce() -> usize,
    ) -> Result<Option<Receive>, Error> {
        let Some(mut found) = self.posted.find(envelope) else {
            return Ok(None);
        };
        if found.get_mut().multi.is_none() {
            return Ok(Some(found.remove()));
        }
        self.check_unread(pending())?;
        Ok(self.match_multi(envelope, size))
    }

    /// Ends the receives that are directed at `slot`.
    pub fn fail_receives_from(&mut self, slot: u32, error: &Error) {
        while let Some(receive) = { self.posted.drain_source(slot).next() } {
            self.fail_receive(receive, error.clone());
        }
    }

    /// Ends the receives that name `peer`, whose messages are matched by `slot`.
    pub fn fail_receives_naming(&mut self, peer: Peer, slot: u32, error: &Error) {
        for receive in self
            .posted
            .drain_source_if(slot, |it| it.source == Some(peer))
        {
            self.fail_receive(receive, error.clone());
        }
    }

    /// Has the receives that name `peer` matched by the slot `to`, in place of `from`.
    pub fn redirect_receives(&mut self, peer: Peer, from: u32, to: u32) {
        self.posted.relabel(from, to, |it| it.source == Some(peer));
    }

    /// Whether a receive is directed at `slot`.
    pub fn awaits(&mut self, slot: u32) -> bool {
        self.posted.directed_at(slot).next().is_some()
    }

    /// The context of the receive that would take such a message now.
    pub fn receive_for(&mut self, envelope: Envelope) -> Option<u64> {
        Some(self.posted.find(envelope)?.get_mut().context)
    }

    /// Ends a receive that never matched.
    pub(super) fn fail_receive(&mut self, receive: Receive, error: Error) {
        if let Some(multi) = receive.multi {
            return self.fail_multi(multi, error, receive.tagged);
        }
        let (source, tagged) = (receive.source, receive.tagged);
        let mut pending = receive.matched(source, Label::default(), 0);
        pending.completion.wanted_tag = tagged;
        pending.fail(error);
        self.deliver(pending);
    }

    /// Ends the oldest posted receive that has this context, and says whether there was one.
    pub fn cancel(&mut self, context: u64) -> bool {
        let found = self
            .posted
            .remove_by_context(context, |receive| receive.context);
        let cancel = |receive| self.fail_receive(receive, ErrorKind::Cancelled.into());
        found.map(cancel).is_some()
    }
}

/// Checks memory that the CPU may have to fill.
#[inline(always)]
pub fn check_destination(memory: &Memory) -> Result<(), Error> {
    if memory.is_device() {
        let text = "this would fill device memory with the CPU; read into it, or grant it";
        return Err(Error::new(ErrorKind::Unsupported, text));
    }
    check_writable(memory)
}

/// Checks memory that a device may have to fill.
#[inline(always)]
pub fn check_writable(memory: &Memory) -> Result<(), Error> {
    if memory.is_writable() {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::InvalidInput,
        "read-only memory cannot be filled",
    ))
}
