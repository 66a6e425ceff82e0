//! An operation that could not be finished in the call that posted it.

use rxm_buffers::Memory;
use rxm_queues::ledger::{Ledger, Report};
use rxm_transport::Ranges;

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
    pub(crate) report: Report,
    pub(crate) stage: Stage,
    /// A pool buffer whose bytes stand in for the user's.
    pub(crate) copy: Memory,
}

impl Op {
    pub(crate) fn new(report: Report, stage: Stage) -> Self {
        Self {
            report,
            stage,
            copy: Memory::None,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.report.completion.len
    }

    /// The bytes that the operation moves.
    pub(crate) fn memory(&self) -> &Memory {
        match &self.copy {
            Memory::None => &self.report.completion.memory,
            copy => copy,
        }
    }

    pub(crate) fn finish(self, ledger: &mut Ledger) {
        if let Memory::Buffer(copy) = self.copy {
            ledger.pool.give(copy);
        }
        ledger.deliver(self.report);
    }
}
