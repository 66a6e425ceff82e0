//! Operations that take more than one step, and each peer's queues of them. No I/O.

mod pages;
mod plan;
mod queues;
mod stage;

use std::sync::Arc;

use rxm_buffers::{Position, View};

pub(crate) use self::pages::Pages;
pub(crate) use self::plan::{Cut, Plan};
pub(crate) use self::queues::{Operations, Reply};
pub(crate) use self::stage::{Awaiting, Direction, Due, Lent, Posted, Sliced, Stage, Then};
use crate::matching::PendingCompletion;
use crate::{Buffer, Error, Memory, Operation};

#[derive(Debug)]
pub(crate) struct Op {
    /// Its place in the peer's order of posting.
    serial: u64,
    /// How much of the session's stream had been sent when it went out.
    position: u64,
    stage: Stage,
    pending: PendingCompletion,
    /// A pool buffer that stands in for the user's memory, or holds an atomic's operands.
    copy: Memory,
    /// The capacity of `copy`, also while that is lent; zero if there is none.
    copied: usize,
    /// Where in a list the last segment or data packet ended.
    cursor: Position,
    lent: bool,
    recalled: bool,
    /// The memory that is lent belongs to someone else.
    lent_borrowed: bool,
    /// The user has asked to cancel it.
    cancelled: bool,
    /// It starts only once all before it have completed.
    fenced: bool,
    /// How many links on iWARP the peer has ended while it was under way.
    strikes: u8,
    /// It is a read or write that has gone to the main link whole.
    is_unsliced: bool,
    /// For a write with remote data: how many denied writes were known when it started.
    denials: u32,
    /// The index of its job, while it has one.
    job: u32,
    /// Only for a batch.
    pages: Option<Arc<Pages>>,
}

impl Op {
    fn new(stage: Stage, pending: PendingCompletion) -> Self {
        Self {
            serial: 0,
            position: 0,
            stage,
            pending,
            copy: Memory::None,
            copied: 0,
            cursor: Position::default(),
            lent: false,
            recalled: false,
            lent_borrowed: false,
            cancelled: false,
            fenced: false,
            strikes: 0,
            is_unsliced: false,
            denials: 0,
            job: 0,
            pages: None,
        }
    }

    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    /// Whether a pool buffer stands in for the user's memory.
    pub(crate) fn has_copy(&self) -> bool {
        self.copied > 0
    }

    /// Whether the transport has the memory.
    pub(crate) fn is_lent(&self) -> bool {
        self.lent
    }

    /// Whether it is lent to a link that the session has left.
    pub(crate) fn is_recalled(&self) -> bool {
        self.recalled
    }

    pub(crate) fn is_receive(&self) -> bool {
        self.pending.completion.operation == Operation::Receive
    }

    /// Its session has ended while its memory is lent.
    pub(crate) fn abandon(&mut self) {
        (self.stage, self.recalled) = (Stage::Abandoned, false);
    }

    /// Whether the transport has memory of it that came from a `from_raw`.
    pub(crate) fn has_lent_borrowed(&self) -> bool {
        self.lent && self.lent_borrowed
    }

    /// Puts memory of its own in place of any that came from a `from_raw` and is not lent.
    pub(crate) fn stop_borrowing(&mut self) {
        let completion = &mut self.pending.completion;
        if completion.memory.is_borrowed() {
            let mut own = vec![0; completion.memory.len()];
            if matches!(completion.operation, Operation::Send | Operation::Write) {
                completion.memory.copy_out(0, &mut own);
            }
            (completion.memory, self.cursor) = (own.into(), Position::default());
        }
    }

    /// The name of the operation at `index` on the wire. It is never a small number, since
    /// libfabric 1.17 confuses equal ids of different peers, and never all ones, its sentinel.
    pub(crate) fn id(&self, index: u32) -> u64 {
        (self.serial & 0x3fff_ffff | 0x4000_0000) << 32 | u64::from(index)
    }

    pub(crate) fn len(&self) -> usize {
        self.pending.completion.len
    }

    /// The memory that the bytes travel from or to.
    pub(crate) fn memory(&mut self) -> &mut Memory {
        if self.copied > 0 {
            &mut self.copy
        } else {
            &mut self.pending.completion.memory
        }
    }

    fn source(&self) -> &Memory {
        match self.copied {
            0 => &self.pending.completion.memory,
            _ => &self.copy,
        }
    }

    /// The bytes to send, if they lie in one piece of host memory.
    pub(crate) fn as_slice(&self) -> Option<&[u8]> {
        self.source().as_slice()
    }

    pub(crate) fn is_device(&self) -> bool {
        self.source().is_device()
    }

    /// Copies a part of the message out. The cursor spares each part a walk from the start of a
    /// list.
    pub(crate) fn copy_out(&mut self, offset: usize, to: &mut [u8]) {
        let mut cursor = self.cursor;
        self.memory().copy_out_from(&mut cursor, offset, to);
        self.cursor = cursor;
    }

    /// Like [`copy_out`](Self::copy_out), into a receive.
    pub(crate) fn copy_in(&mut self, offset: usize, from: &[u8]) {
        let mut cursor = self.cursor;
        self.memory().copy_in_from(&mut cursor, offset, from.into());
        self.cursor = cursor;
    }

    fn set_copy(&mut self, copy: Buffer) -> usize {
        self.copied = copy.capacity();
        (self.copy, self.cursor) = (copy.into(), Position::default());
        self.copied
    }

    pub(crate) fn lend(&mut self) -> Memory {
        (self.lent, self.lent_borrowed) = (true, self.memory().is_borrowed());
        std::mem::take(self.memory())
    }

    pub(crate) fn take_back(&mut self, memory: Memory) {
        self.lent = false;
        *self.memory() = memory;
        // A receive may have failed while its memory was away, and must show no bytes then.
        let completion = &mut self.pending.completion;
        if completion.operation == Operation::Receive {
            completion.memory.resize(completion.len);
        }
    }
}

/// Its way through the stages.
impl Op {
    #[inline]
    pub(crate) fn stage(&self) -> &Stage {
        &self.stage
    }

    /// Moves it on, and leaves its place in a queue to the caller.
    #[inline]
    pub(crate) fn enter(&mut self, stage: Stage) {
        self.stage = stage;
    }

    /// It has taken its place in the session's stream, of which `sent` bytes have gone out.
    #[inline]
    pub(crate) fn went_out(&mut self, sent: u64) {
        self.position = sent;
    }

    #[inline]
    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    #[inline]
    pub(crate) fn is_fenced(&self) -> bool {
        self.fenced
    }

    /// Its next step acts on this, if that is not too late.
    pub(crate) fn cancel(&mut self) {
        self.cancelled = true;
    }

    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled
    }

    /// The peer has ended a link under a transfer that started at `earlier` strikes.
    pub(crate) fn strike(&mut self, earlier: u8) {
        self.strikes = self.strikes.max(earlier.saturating_add(1));
    }

    /// It cannot be repeated, so the next refusal is to be believed.
    pub(crate) fn strike_out(&mut self) {
        self.strikes = u8::MAX;
    }

    #[inline]
    pub(crate) fn strikes(&self) -> u8 {
        self.strikes
    }

    /// Whether a write was denied after this one started, given the count of them now.
    #[inline]
    pub(crate) fn has_met_denial(&self, denied: u64) -> bool {
        self.denials != denied as u32
    }
}

/// Its completion.
impl Op {
    #[inline]
    pub(crate) fn pending(&self) -> &PendingCompletion {
        &self.pending
    }

    /// Has it complete with `error`, once it ends.
    pub(crate) fn fail(&mut self, error: Error) {
        self.pending.fail(error);
    }

    /// Copies a segment into a receive.
    #[inline]
    pub(crate) fn fill_from(&mut self, offset: usize, bytes: View<'_>) {
        self.pending.fill_from(offset, bytes);
    }

    /// The memory that the user gets back, even if a copy stands in for it.
    #[inline]
    pub(crate) fn user_memory(&mut self) -> &mut Memory {
        &mut self.pending.completion.memory
    }

    /// Only for an atomic.
    #[inline]
    pub(crate) fn operands(&self) -> &Memory {
        &self.copy
    }
}

/// Its slices.
impl Op {
    /// Makes it a run of the batch with these pages.
    pub(crate) fn share_pages(&mut self, pages: Arc<Pages>) {
        self.pages = Some(pages);
    }

    #[inline]
    pub(crate) fn pages(&self) -> Option<&Arc<Pages>> {
        self.pages.as_ref()
    }

    #[inline]
    pub(crate) fn begin_job(&mut self, job: usize) {
        self.job = job as u32;
    }

    /// The index of the job that has the memory of a sliced operation.
    pub(crate) fn job(&self) -> Option<usize> {
        self.lent.then_some(self.job as usize)
    }

    /// Its job is over. If it has to go on, it does so after `moved` bytes.
    #[inline]
    pub(crate) fn end_job(&mut self, moved: u64) {
        if let Stage::Sliced { from, .. } = &mut self.stage {
            *from = moved;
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
