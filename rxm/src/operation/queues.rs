//! One peer's operations, and the two queues in which they wait for the link.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use rxm_wire::Packet;
use rxm_wire::atomic::Response;
use slab::Slab;

use super::{Awaiting, Due, Op, Posted, Stage};
use crate::matching::{MatchState, PendingCompletion};
use crate::session::HEADER_COST;
use crate::{Buffer, Error, ErrorKind, Memory};

/// The most memory that answers to a peer may hold while the peer does not read them.
const MAX_ANSWER_BYTES: usize = 64 << 20;

/// Something that may overtake what the user posted.
#[derive(Debug)]
pub(crate) enum Reply {
    /// The next step of an operation.
    Step(u32),
    /// A packet that one of our own operations has caused.
    Notice(Packet<'static>),
    /// A packet that the peer has asked for.
    Answer(Packet<'static>),
    Atomic(Response, Buffer),
}

impl Reply {
    /// The memory held that is not an operation's, which nothing else would bound.
    fn weight(&self) -> usize {
        match self {
            Self::Step(_) | Self::Notice(_) => 0,
            Self::Answer(_) => size_of::<Self>(),
            Self::Atomic(_, values) => HEADER_COST + values.capacity(),
        }
    }
}

/// How many of the user's reads and writes have gone to the main link whole, and how many have ended.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unsliced {
    begun: u64,
    ended: u64,
}

impl Unsliced {
    #[inline]
    pub(crate) fn begun(self) -> u64 {
        self.begun
    }

    /// Whether `count` of them have ended.
    #[inline]
    pub(crate) fn have_ended(self, count: u64) -> bool {
        self.ended >= count
    }

    pub(crate) fn in_flight(self) -> u32 {
        (self.begun - self.ended) as u32
    }
}

#[derive(Debug, Default)]
pub(crate) struct Operations {
    all: Slab<Op>,
    /// The send queue: what the user has posted and has not left, in order.
    posted: VecDeque<u32>,
    replies: VecDeque<Reply>,
    /// How many of `all` are receives.
    receives: u32,
    /// How many wait for an earlier link to hand their memory back.
    recalled: u32,
    /// The memory in their copies.
    copied: usize,
    /// The weight of `replies`.
    answer_bytes: usize,
    unsliced: Unsliced,
    last_serial: u64,
}

/// Beginning and ending operations.
impl Operations {
    pub(crate) fn new(first_serial: u64) -> Self {
        Self {
            last_serial: first_serial,
            ..Self::default()
        }
    }

    pub(crate) fn begin(
        &mut self,
        stage: Stage,
        pending: PendingCompletion,
        copy: Option<Buffer>,
    ) -> u32 {
        let mut op = Op::new(stage, pending);
        if let Some(copy) = copy {
            op.set_copy(copy);
        }
        self.insert(op)
    }

    fn insert(&mut self, mut op: Op) -> u32 {
        self.last_serial += 1;
        op.serial = self.last_serial;
        self.copied += op.copied;
        self.receives += u32::from(op.is_receive());
        self.all.insert(op) as u32
    }

    fn remove(&mut self, index: u32) -> Op {
        let op = self.all.remove(index as usize);
        self.copied -= op.copied;
        self.receives -= u32::from(op.is_receive());
        self.unsliced.ended += u64::from(op.is_unsliced);
        op
    }

    /// Removes an operation, and returns its completion.
    pub(crate) fn end(&mut self, index: u32, matching: &mut MatchState) -> PendingCompletion {
        let mut op = self.remove(index);
        let completion = &mut op.pending.completion;
        // The length is that of the batch's notice by now, and the user expects that of its parts.
        if let Some(pages) = op.pages.as_ref().filter(|_| completion.error.is_none()) {
            completion.len = pages.plan().len() as usize;
        }
        let is_receive = op.is_receive();
        if let Memory::Buffer(copy) = op.copy {
            if is_receive {
                op.pending.fill(0, &copy);
            }
            matching.pool.give(copy);
        }
        op.pending
    }

    pub(crate) fn set_copy(&mut self, index: u32, copy: Buffer) {
        self.copied += self[index].set_copy(copy);
    }

    /// A read or write has gone to the main link whole, when `denied` writes were known of.
    pub(crate) fn note_unsliced(&mut self, index: u32, denied: u64) {
        let op = &mut self[index];
        (op.is_unsliced, op.denials) = (true, denied as u32);
        self.unsliced.begun += 1;
    }

    /// Notes that an operation's memory is being taken back, whatever became of its transfer.
    pub(crate) fn recall(&mut self, index: u32) {
        self[index].recalled = true;
        self.recalled += 1;
    }

    /// Gives an operation its memory back, and says whether that had been recalled.
    pub(crate) fn take_back(&mut self, index: u32, memory: Memory) -> bool {
        self[index].take_back(memory);
        let was_recalled = std::mem::take(&mut self[index].recalled);
        self.recalled -= u32::from(was_recalled);
        was_recalled
    }

    /// Sets every operation back to a step that needs nothing of the link that is gone. Returns the
    /// receives that now wait for the peer's replay.
    pub(crate) fn interrupt(&mut self) -> Vec<u32> {
        let (mut parked, mut decided) = (Vec::new(), Vec::new());
        for (index, op) in &mut self.all {
            if op.lent && !op.recalled && !matches!(op.stage, Stage::Abandoned) {
                op.recalled = true;
                self.recalled += 1;
            }
            op.stage = op.stage.interrupted();
            match op.stage {
                Stage::Awaiting(Awaiting::Replay { .. }) => parked.push(index as u32),
                Stage::Due(Due::Complete) => decided.push(index as u32),
                _ => {}
            }
        }
        self.replies.retain(|reply| match *reply {
            Reply::Step(index) => matches!(
                self.all[index as usize].stage,
                Stage::Due(Due::ReadFin { .. })
            ),
            _ => true,
        });
        let sliced = self.in_order(|op| matches!(op.stage, Stage::Sliced { .. }));
        self.replies
            .extend(decided.into_iter().chain(sliced).map(Reply::Step));
        parked
    }

    /// Empties the queues of a session that has ended. Only abandoned operations are left.
    pub(crate) fn clear_queues(&mut self) {
        self.posted.clear();
        self.replies.clear();
        (self.answer_bytes, self.recalled) = (0, 0);
        self.shrink();
    }

    /// Frees the room that longer queues left behind.
    pub(crate) fn shrink(&mut self) {
        self.all.shrink_to_fit();
        self.posted.shrink_to_fit();
        self.replies.shrink_to_fit();
    }
}

/// Finding and counting them.
impl Operations {
    pub(crate) fn get(&self, index: u32) -> Option<&Op> {
        self.all.get(index as usize)
    }

    /// The index of the operation that the peer calls `id`, and its stage.
    pub(crate) fn named(&self, id: u64) -> Option<(u32, Stage)> {
        let index = id as u32;
        self.get(index)
            .filter(|op| op.id(index) == id)
            .map(|op| (index, op.stage))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &Op)> {
        self.all.iter().map(|(index, op)| (index as u32, op))
    }

    /// The indices of those that are `wanted`, in the order in which they began.
    pub(crate) fn in_order(&self, wanted: impl Fn(&Op) -> bool) -> Vec<u32> {
        let mut indices = Vec::from_iter(self.iter().filter(|it| wanted(it.1)).map(|it| it.0));
        indices.sort_unstable_by_key(|&index| self[index].serial);
        indices
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(crate) fn receives(&self) -> u32 {
        self.receives
    }

    /// Whether any operation has left the send queue, or was never in it.
    pub(crate) fn any_started(&self) -> bool {
        self.len() > self.posted.len()
    }

    /// Whether a send, read, write or atomic has started and is not complete.
    pub(crate) fn any_outbound_in_flight(&self) -> bool {
        self.len() > self.posted.len() + self.receives as usize
    }

    pub(crate) fn any_recalled(&self) -> bool {
        self.recalled > 0
    }

    /// The memory in their copies.
    pub(crate) fn copied(&self) -> usize {
        self.copied
    }

    pub(crate) fn unsliced(&self) -> Unsliced {
        self.unsliced
    }

    pub(crate) fn last_serial(&self) -> u64 {
        self.last_serial
    }

    /// A number that grows whenever an operation ends.
    pub(crate) fn finished(&self) -> u64 {
        self.last_serial - self.len() as u64
    }
}

/// The send queue.
impl Operations {
    #[inline]
    pub(crate) fn post(&mut self, index: u32, is_fenced: bool) {
        self[index].fenced = is_fenced;
        self.posted.push_back(index);
    }

    #[inline]
    pub(crate) fn any_posted(&self) -> bool {
        !self.posted.is_empty()
    }

    pub(crate) fn all_posted(&self) -> impl Iterator<Item = u32> {
        self.posted.iter().copied()
    }

    #[inline]
    pub(crate) fn first_posted(&self) -> Option<u32> {
        self.posted.front().copied()
    }

    /// Takes an operation out of the send queue if it is the first.
    pub(crate) fn pop_posted(&mut self, index: u32) {
        self.posted.pop_front_if(|first| *first == index);
    }

    /// Takes an operation out from anywhere in the send queue, and says whether it was the first.
    pub(crate) fn unpost(&mut self, index: u32) -> bool {
        let order = |&it: &u32| self[it].serial;
        // The notices of batches, at the front, are out of order.
        let at = self.posted.binary_search_by_key(&order(&index), order).ok();
        let at = at.or_else(|| self.posted.iter().position(|&it| it == index));
        at.inspect(|&at| _ = self.posted.remove(at)) == Some(0)
    }

    /// Turns a batch into the send of its message, and says whether that is first in the queue. It
    /// goes behind other notices and behind an operation that has begun to leave, but ahead of all
    /// that was posted after the batch.
    pub(crate) fn post_notice(&mut self, index: u32) -> bool {
        let op = &mut self[index];
        op.pending.completion.len = op.copy.len();
        (op.stage, op.fenced) = (Stage::Posted(Posted::Message { delivered: false }), false);
        let is_notice = |&it: &u32| {
            let op = &self.all[it as usize];
            op.pages.is_some() && !matches!(op.stage, Stage::Posted(Posted::Batch { .. }))
        };
        let begun = self
            .posted
            .pop_front_if(|it| self.all[*it as usize].stage.has_begun());
        let at = self.posted.partition_point(is_notice);
        self.posted.insert(at, index);
        begun.inspect(|&it| self.posted.push_front(it));
        begun.is_none() && at == 0
    }

    /// Empties the send queue, whose operations are to go to another peer.
    pub(crate) fn take_posted(&mut self) -> Vec<Op> {
        let posted = std::mem::take(&mut self.posted);
        posted.into_iter().map(|it| self.remove(it)).collect()
    }

    /// Posts an operation that was another peer's.
    pub(crate) fn adopt(&mut self, op: Op) {
        let index = self.insert(op);
        self.posted.push_back(index);
    }
}

/// The reply queue.
impl Operations {
    /// Has an operation take its next step when the peer is served.
    pub(crate) fn advance(&mut self, index: u32, step: Due) {
        self[index].stage = Stage::Due(step);
        self.reply(Reply::Step(index));
    }

    pub(crate) fn reply(&mut self, reply: Reply) {
        self.answer_bytes += reply.weight();
        self.replies.push_back(reply);
    }

    /// Queues a reply that the peer has asked for, and so must be bounded.
    pub(crate) fn answer(&mut self, reply: Reply) -> Result<(), Error> {
        self.reply(reply);
        if self.answer_bytes > MAX_ANSWER_BYTES {
            let text = "the peer left 64 MiB of answers to its requests unread";
            return Err(Error::new(ErrorKind::LimitExceeded, text));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn any_replies(&self) -> bool {
        !self.replies.is_empty()
    }

    #[inline]
    pub(crate) fn take_reply(&mut self) -> Option<Reply> {
        self.replies
            .pop_front()
            .inspect(|it| self.answer_bytes -= it.weight())
    }

    /// Returns an unfinished reply to the front.
    pub(crate) fn put_back(&mut self, reply: Reply) {
        self.answer_bytes += reply.weight();
        self.replies.push_front(reply);
    }
}

impl Index<u32> for Operations {
    type Output = Op;

    #[inline]
    fn index(&self, index: u32) -> &Op {
        &self.all[index as usize]
    }
}

impl IndexMut<u32> for Operations {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut Op {
        &mut self.all[index as usize]
    }
}
