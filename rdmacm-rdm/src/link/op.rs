//! An operation that could not be finished in the call that posted it.

use rxm_buffers::Memory;
use rxm_queues::matching::{MatchState, PendingCompletion};
use rxm_transport::Ranges;
use rxm_transport::device::leak;

/// What an operation does next.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stage {
    /// A send waits for a slot.
    Message { delivered: bool },
    /// A send waits for the receiver to fetch it and say so.
    Offered,
    /// The bytes from `posted` on have yet to be asked for. A rendezvous ends by acknowledging
    /// `offer`.
    Transfer {
        direction: Direction,
        remote: Ranges,
        posted: usize,
        offer: Option<u64>,
    },
    /// All is posted; the device has to finish.
    Finishing { offer: Option<u64> },
    /// A receive has its message, and waits for a slot in which to tell the sender.
    Acknowledging { offer: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

#[derive(Debug)]
pub(crate) struct Op {
    pub(crate) pending: PendingCompletion,
    pub(crate) stage: Stage,
    /// A pool buffer whose bytes stand in for the user's.
    pub(crate) copy: Memory,
    /// Why the device may still reach the memory, which then never goes back.
    kept: Option<Box<rxm_verbs::Error>>,
}

impl Op {
    pub(crate) fn new(pending: PendingCompletion, stage: Stage) -> Self {
        Self {
            pending,
            stage,
            copy: Memory::None,
            kept: None,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.pending.completion.len
    }

    /// The bytes that the operation moves.
    pub(crate) fn memory(&self) -> &Memory {
        match &self.copy {
            Memory::None => &self.pending.completion.memory,
            copy => copy,
        }
    }

    /// Takes note of a driver's refusal to end its access.
    pub(crate) fn keep_if(&mut self, released: Result<(), rxm_verbs::Error>) {
        if let Err(cause) = released {
            self.kept = Some(Box::new(cause));
        }
    }

    pub(crate) fn finish(mut self, matching: &mut MatchState) {
        if let Some(cause) = self.kept.take() {
            let memory = match self.copy {
                Memory::None => &mut self.pending.completion.memory,
                _ => &mut self.copy,
            };
            let error = leak(std::mem::take(memory), &cause);
            self.pending.fail(error);
        }
        if let Memory::Buffer(copy) = self.copy {
            matching.pool.give(copy);
        }
        matching.deliver(self.pending);
    }
}
