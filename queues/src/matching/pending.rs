//! The completion of an operation in flight, and the policy for reporting it.

use rxm_buffers::{Memory, Position, View};
use rxm_cmap::Peer;

use crate::{Completion, Error, Label, Operation, Options};

/// Who gets an operation's completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompletionPolicy {
    /// The user, always.
    User,
    /// The user, if it fails.
    UserOnError,
    /// The endpoint began it by itself, to discard a message.
    Nobody,
    /// The endpoint's layer for request and reply.
    Calls,
}

impl CompletionPolicy {
    /// The policy that `options` ask for.
    #[inline]
    pub fn of(options: Options) -> Self {
        if options.silent {
            Self::UserOnError
        } else {
            Self::User
        }
    }
}

/// The completion of an operation in flight, which is filled in as it goes. MPI calls it a request.
#[derive(Debug)]
pub struct PendingCompletion {
    /// What will be reported.
    pub completion: Completion,
    /// Who gets it.
    pub policy: CompletionPolicy,
    /// The multi-receive buffer that the memory was cut from.
    pub(super) multi: Option<u32>,
}

impl PendingCompletion {
    /// For an operation that we start.
    #[inline]
    pub fn outbound(
        operation: Operation,
        peer: Peer,
        len: usize,
        memory: Memory,
        options: Options,
    ) -> Self {
        let mut completion = Completion::new(operation, options.context, memory);
        (completion.peer, completion.len) = (Some(peer), len);
        Self {
            policy: CompletionPolicy::of(options),
            ..Self::for_user(completion)
        }
    }

    #[inline]
    pub(super) fn for_user(completion: Completion) -> Self {
        Self {
            completion,
            policy: CompletionPolicy::User,
            multi: None,
        }
    }

    /// Notes the message's tag and remote data.
    #[inline]
    pub fn labelled(mut self, label: Label) -> Self {
        (self.completion.tag, self.completion.data) = (label.tag, label.data);
        self
    }

    /// The message's tag and remote data.
    pub fn label(&self) -> Label {
        Label::new(self.completion.tag, self.completion.data)
    }

    /// Puts the bytes that lie at `offset` in a message into its receive, as far as they fit.
    #[inline]
    pub fn fill(&mut self, offset: usize, bytes: &[u8]) {
        self.fill_from(offset, bytes.into());
    }

    /// The same, for bytes that a peer may be changing.
    #[inline]
    pub fn fill_from(&mut self, offset: usize, mut bytes: View<'_>) {
        let bytes = bytes.take_up_to(self.completion.len.saturating_sub(offset));
        (self.completion.memory).copy_in_from(&mut Position::default(), offset, bytes);
    }

    /// Makes it a failure that moved nothing.
    pub fn fail(&mut self, error: Error) {
        if self.completion.operation == Operation::Receive {
            self.completion.memory.resize(0);
        }
        (self.completion.len, self.completion.error) = (0, Some(error));
    }
}
