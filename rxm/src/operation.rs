//! Operations that take more than one step.

use rxm_transport::{Exposure, Ranges};
use rxm_wire::atomic::Action;

use crate::ledger::Report;
use crate::{Buffer, Memory, Operation};

/// What an operation does next, or waits for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stage {
    // In the connection's `waiting` queue.
    /// A send of which nothing has left.
    Message {
        delivered: bool,
    },
    /// A send of which `sent` bytes have left in segments.
    Segments {
        sent: usize,
        delivered: bool,
    },
    /// A send that has left, and must ask whether it arrived.
    Probe,
    /// A send whose memory is exposed, and must be announced.
    Announce(Exposure),
    Read(Ranges),
    Write(Ranges, Option<u32>),
    Atomic(Action, Ranges),

    // In the connection's `replies` queue.
    /// A receive that matched an announcement.
    Fetch {
        msg_id: u64,
        source: Ranges,
    },
    /// A receive whose memory is exposed, for the sender to write.
    AnnounceTargets {
        msg_id: u64,
        exposure: Exposure,
    },
    Withdraw {
        exposure: u32,
        then: Then,
    },
    /// A send that must be written into the peer's receive.
    Push(Ranges),
    SayReadDone {
        msg_id: u64,
    },
    SayWriteDone,

    // Waiting for the peer.
    Probed,
    AtomicSent(Action),
    Announced {
        exposure: u32,
    },
    TargetsAnnounced {
        exposure: u32,
    },
    Assembling,

    // Waiting for the transport to hand the memory back.
    /// A read or write of the user's.
    Transferring {
        /// It carries remote data, and so has spent a credit.
        paid: bool,
    },
    Fetching {
        msg_id: u64,
    },
    Pushing,
    Withdrawing(Then),
    /// The connection is gone, and the report already says how the operation ended.
    Abandoned,
}

/// What follows the end of an exposure.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Then {
    Finish,
    Push(Ranges),
}

impl Stage {
    /// Whether the message has crossed, so that losing the connection cannot fail it any more.
    pub(crate) fn has_succeeded(&self) -> bool {
        matches!(
            self,
            Self::SayReadDone { .. }
                | Self::Withdraw {
                    then: Then::Finish,
                    ..
                }
                | Self::Withdrawing(Then::Finish)
        )
    }
}

#[derive(Debug)]
pub(crate) struct Op {
    /// Its place in the connection's order of posting.
    pub(crate) serial: u64,
    pub(crate) stage: Stage,
    pub(crate) report: Report,
    /// A pool buffer that stands in for the user's memory, or holds an atomic's operands.
    pub(crate) copy: Memory,
    /// The capacity of `copy`, also while that is lent; zero if there is none.
    pub(crate) copied: usize,
    /// The transport has the memory.
    pub(crate) lent: bool,
}

impl Op {
    /// The name of the operation at `index` on the wire. It is never a small number, since
    /// libfabric 1.17 confuses equal ids of different peers, and never all ones, its sentinel.
    pub(crate) fn id(&self, index: u32) -> u64 {
        (self.serial & 0x3fff_ffff | 0x4000_0000) << 32 | u64::from(index)
    }

    pub(crate) fn len(&self) -> usize {
        self.report.completion.len
    }

    /// The memory that the bytes travel from or to.
    pub(crate) fn memory(&mut self) -> &mut Memory {
        if self.copied > 0 {
            &mut self.copy
        } else {
            &mut self.report.completion.memory
        }
    }

    pub(crate) fn set_copy(&mut self, copy: Buffer) -> usize {
        self.copied = copy.capacity();
        self.copy = copy.into();
        self.copied
    }

    pub(crate) fn lend(&mut self) -> Memory {
        self.lent = true;
        std::mem::take(self.memory())
    }

    pub(crate) fn take_back(&mut self, memory: Memory) {
        self.lent = false;
        *self.memory() = memory;
        // A receive may have failed while its memory was away, and must show no bytes then.
        let completion = &mut self.report.completion;
        if completion.operation == Operation::Receive {
            completion.memory.resize(completion.len);
        }
    }
}

/// The transport's name for an operation. It needs no generation, because an operation stays
/// until the transport has handed its memory back.
pub(crate) fn token(slot: u32, index: u32) -> u64 {
    u64::from(slot) << 32 | u64::from(index)
}

/// The slot and index in a [`token`].
pub(crate) fn untoken(token: u64) -> (u32, u32) {
    ((token >> 32) as u32, token as u32)
}
