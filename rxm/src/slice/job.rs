//! One operation's bytes, and how far their slices have come.

use std::ops::Range;
use std::sync::Arc;

use rxm_buffers::Lease;

use crate::operation::{Pages, Plan};
use crate::{Access, Error, Memory};

/// The local side of a job, and its plan.
#[derive(Debug)]
pub(super) enum Source {
    /// A batch. The memory is that of its notice, which only waits here.
    Pools(Arc<Pages>, Memory),
    Leased(Lease, Plan),
}

impl Source {
    pub(super) fn plan(&self) -> &Plan {
        match self {
            Self::Pools(pages, _) => pages.plan(),
            Self::Leased(_, plan) => plan,
        }
    }

    /// Lends `bytes` of the buffer with this index, or all of it.
    pub(super) fn lend(&mut self, buffer: usize, bytes: Option<Range<usize>>) -> Memory {
        match self {
            Self::Pools(pages, _) => pages.lend(buffer, bytes),
            Self::Leased(lease, _) => {
                let whole = 0..lease.regions()[buffer].len();
                lease.lend(buffer, bytes.unwrap_or(whole))
            }
        }
    }

    pub(super) fn take_back(&mut self, part: Memory) {
        if let Self::Leased(lease, _) = self {
            lease.take_back(part);
        }
    }
}

/// Which links may carry a job's slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    MainLink,
    /// Any, once this many unsliced reads and writes have ended, which a rail could overtake.
    AnyLinkAfter(u64),
}

#[derive(Debug)]
pub(super) struct Job {
    pub(super) op: u32,
    /// Tells it from earlier jobs at its index.
    pub(super) number: u64,
    pub(super) access: Access,
    pub(super) reach: Reach,
    /// It is a read of the user's, and so keeps its order with the others.
    pub(super) is_ordered: bool,
    pub(super) is_queued: bool,
    pub(super) is_leaked: bool,
    pub(super) source: Source,
    /// Its slices that are in flight, or were lost and may still land.
    pub(super) unsettled: u32,
    /// Why no more of its slices start.
    pub(super) error: Option<Error>,
    /// The bytes that have never been given to a link.
    fresh: Range<u64>,
    /// The bytes whose link was lost.
    again: Vec<Range<u64>>,
}

impl Job {
    pub(super) fn new(op: u32, access: Access, source: Source, from: u64) -> Self {
        Self {
            op,
            number: 0,
            access,
            reach: Reach::MainLink,
            is_ordered: false,
            is_queued: false,
            is_leaked: false,
            fresh: from..source.plan().len(),
            source,
            unsettled: 0,
            error: None,
            again: Vec::new(),
        }
    }

    /// The next bytes to start.
    pub(super) fn next(&self) -> Option<Range<u64>> {
        let next = self.again.last().unwrap_or(&self.fresh);
        (self.error.is_none() && !next.is_empty()).then(|| next.clone())
    }

    /// How many bytes have yet to start.
    pub(super) fn unstarted(&self) -> u64 {
        let all = self.again.iter().chain([&self.fresh]);
        all.map(|bytes| bytes.end - bytes.start).sum()
    }

    /// The first `len` of the [`next`](Self::next) bytes have started.
    pub(super) fn started(&mut self, len: u64) {
        self.again.last_mut().unwrap_or(&mut self.fresh).start += len;
        self.again.pop_if(|bytes| bytes.is_empty());
        self.unsettled += 1;
    }

    /// A slice has failed by itself, which tells more than the end of a link or a cancel.
    pub(super) fn fail(&mut self, error: Error) {
        if !self.is_leaked {
            self.error = Some(error);
        }
    }

    pub(super) fn repeat(&mut self, bytes: Range<u64>) {
        self.again.push(bytes);
    }

    pub(super) fn is_over(&self) -> bool {
        self.unsettled == 0 && self.next().is_none()
    }

    /// Once it is over: all bytes before this have been moved.
    pub(super) fn moved(&self) -> u64 {
        let starts = self.again.iter().map(|bytes| bytes.start);
        starts.fold(self.fresh.start, u64::min)
    }
}
