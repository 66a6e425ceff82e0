//! How an operation becomes a job, and what follows when that is over.

use rxm_buffers::Lease;
use rxm_transport::{Ranges, Transport, is_issued_key};

use super::job::{Job, Reach, Source};
use super::{Ended, Slicer};
use crate::endpoint::Core;
use crate::operation::{Direction, Lent, Sliced, Stage};
use crate::peer_state::PeerState;
use crate::rail::Rails;
use crate::send::{Sender, Step};
use crate::{Access, Endpoint, Error, ErrorKind, Memory, Operation};

/// More transfers than this delay a packet together, even if each is within the slice limit.
const FEW: u32 = 4;
/// In a token: its index is a slice's, and not an operation's.
pub(crate) const SLICE_BIT: u64 = 1 << 63;

impl PeerState {
    fn has_rails(&self) -> bool {
        self.rails.as_ref().is_some_and(|it| it.any_up())
    }
}

impl<T: Transport> Sender<'_, T> {
    /// Whether an operation is better moved in slices. It is one of `count` such.
    fn is_worth_slicing(&mut self, index: u32, count: u32) -> bool {
        let (peer, limit) = (&mut *self.peer, self.settings.slice_limit);
        let longest_whole = if count > FEW || peer.has_rails() {
            limit / 8
        } else {
            limit
        };
        let is_with_other = peer.session.is_extended() && !peer.links.is_with_itself();
        let op = peer.op(index);
        // A list of tiny parts is far cheaper as one transfer than as one for each.
        op.len() > longest_whole
            && is_with_other
            && op.memory().regions().len() * (limit / 1024) <= op.len()
    }

    /// Starts the read or write of a rendezvous in slices, if that is worth it.
    #[inline]
    pub(crate) fn slice_message(&mut self, index: u32, access: Access, remote: Ranges) -> bool {
        let count = match access {
            Access::Read => self.peer.ops.receives(),
            _ => self.peer.ops.len() as u32,
        };
        // Any other key is that of a rendezvous window, which works on its own link only.
        let is_granted = self.peer.rails.is_some() && remote.iter().all(|it| is_issued_key(it.key));
        let is_sliced = is_granted || self.is_worth_slicing(index, count);
        if is_sliced {
            let mut job = self.lease_job(index, access, remote, 0);
            if is_granted {
                job.reach = Reach::AnyLinkAfter(0);
            }
            self.begin_job(job);
        }
        is_sliced
    }

    /// Starts a read or write of the user's in slices, if that is worth it. A write has to land before
    /// any later message, so only rails make it faster.
    pub(crate) fn slice_transfer(
        &mut self,
        index: u32,
        direction: Direction,
        remote: Ranges,
    ) -> Option<Step> {
        let follows_slices = self.peer.slicer.as_ref().is_some_and(|it| it.has_reads());
        let count = if follows_slices {
            u32::MAX
        } else {
            self.peer.ops.unsliced().in_flight()
        };
        let is_worth_it = self.is_worth_slicing(index, count);
        let (access, step) = match direction {
            Direction::Read if is_worth_it => (Access::Read, Step::Done),
            Direction::Read if follows_slices => return Some(Step::Blocked),
            Direction::Write(None)
                if is_worth_it
                    && self.peer.has_rails()
                    && self.peer.op(index).len() > self.settings.slice_limit =>
            {
                (Access::Write, Step::Blocked)
            }
            _ => return None,
        };
        self.start_sliced(index, access, Sliced::Transfer(remote), 0);
        Some(step)
    }

    /// Starts an operation of the user's, or goes on with it after the first `from` bytes.
    pub(crate) fn start_sliced(
        &mut self,
        index: u32,
        access: Access,
        what: Sliced,
        from: u64,
    ) -> Step {
        let op = self.peer.op(index);
        op.enter(Stage::Sliced { access, what, from });
        let failure = op.pending().completion.error.clone();
        let failure = failure.or(op.is_cancelled().then(|| ErrorKind::Cancelled.into()));
        let mut job = match (what, op.pages().cloned()) {
            (Sliced::Transfer(remote), _) => self.lease_job(index, access, remote, from),
            (_, pages) => {
                let source = Source::Pools(pages.expect("a batch has pages"), op.lend());
                Job::new(index, access, source, from)
            }
        };
        job.reach = Reach::AnyLinkAfter(self.peer.ops.unsliced().begun());
        job.is_ordered = access == Access::Read && matches!(what, Sliced::Transfer(_));
        job.error = failure;
        self.begin_job(job);
        Step::Done
    }

    fn lease_job(&mut self, index: u32, access: Access, remote: Ranges, from: u64) -> Job {
        let mut lease = Lease::new(self.peer.op(index).lend());
        if self.transport.kinds().iter().any(|it| it.is_rdma()) {
            lease.describe_borrowed();
        }
        let slicer = self.peer.slicer.get_or_insert_default();
        let mut plan = slicer.spare_plans.pop().unwrap_or_default();
        plan.pair(lease.regions(), &remote);
        Job::new(index, access, Source::Leased(lease, plan), from)
    }

    fn begin_job(&mut self, job: Job) {
        let index = job.op;
        let job = self.peer.slicer.get_or_insert_default().begin(job);
        self.peer.op(index).begin_job(job);
    }
}

impl Core {
    /// The transport has handed back one transfer of a slice.
    pub(crate) fn on_slice_done(
        &mut self,
        slot: u32,
        index: u32,
        result: Result<(), Error>,
        part: Memory,
    ) {
        let state = &mut self.peers[slot];
        let slicer = state.slicer.as_mut().expect("it stays while it has slices");
        let error = result.err();
        let is_leaked = error
            .as_ref()
            .is_some_and(|it| it.kind() == ErrorKind::System)
            && matches!(part, Memory::None);
        if let Some(error) = error.clone().filter(|_| is_leaked) {
            slicer.leak(index as usize, error);
        }
        let is_denied = error
            .as_ref()
            .is_some_and(|it| it.kind() == ErrorKind::RemoteAccess);
        if slicer.transfer_done(index as usize, error, part) && is_denied {
            state.note_denied_write();
        }
    }

    /// Whether a refusal on iWARP is believed is decided for each slice, since its link may be a rail.
    fn judge_slice(&mut self, slot: u32, slicer: &mut Slicer, (index, op): (usize, u32)) {
        let slice = &mut slicer.slices[index];
        match (slice.error.take(), &mut self.peers[slot].rails) {
            (None, Some(rails)) => rails.count(slice.path, slice.bytes.end - slice.bytes.start),
            (None, None) => {}
            (Some(error), _) => {
                let is_on_verbs = slice.path.link.kind().is_rdma();
                slice.error = Some(if is_on_verbs {
                    self.weigh_refusal(slot, op, slice.strikes, error)
                } else {
                    error
                });
            }
        }
        let (state, path) = (&self.peers[slot], slicer.slices[index].path);
        let is_live = |main| Rails::paths(state.rails.as_deref(), main).any(|it| it == path);
        slicer.judge(index, !state.links.ready().is_some_and(is_live));
    }

    fn end_job(&mut self, slot: u32, ended: Ended) {
        self.peers[slot].op(ended.op).end_job(ended.moved);
        self.on_memory_back(slot, ended.op, ended.result, ended.memory);
    }

    /// The job of an operation of the user's is over. If it is `recalled`, that goes on later.
    pub(crate) fn on_sliced_done(
        &mut self,
        slot: u32,
        index: u32,
        result: Result<(), Error>,
        recalled: bool,
    ) {
        let state = &mut self.peers[slot];
        let op = state.op(index);
        let Stage::Sliced { access, what, .. } = *op.stage() else {
            unreachable!("{:?} has no slices", *op.stage());
        };
        if recalled {
            return result.unwrap_or_else(|error| op.fail(error));
        }
        let is_plain_write =
            op.pending().completion.operation == Operation::Write && op.pages().is_none();
        state.ops.pop_posted(index);
        match (result, what) {
            (Err(error), _) if is_plain_write => {
                state.fail_write(index, &error, &mut self.matching)
            }
            (Err(error), _) => state.fail(index, &error, &mut self.matching),
            (Ok(()), Sliced::Batch { notifies }) => {
                state.finish_batch(index, access, notifies, &mut self.matching)
            }
            (Ok(()), Sliced::Transfer(remote)) => {
                let direction = if is_plain_write {
                    Direction::Write(None)
                } else {
                    Direction::Read
                };
                state
                    .op(index)
                    .enter(Stage::Lent(Lent::Transfer(direction, remote)));
                state.finish_transfer(index, &mut self.matching);
            }
        }
    }
}

impl<T: Transport> Endpoint<T> {
    /// Acts on the slices that have come back, and on the jobs that are over.
    pub(crate) fn collect_slices(&mut self, slot: u32) {
        let core = &mut self.core;
        let Some(mut slicer) = core.peers[slot].slicer.take() else {
            return;
        };
        if !slicer.back.is_empty() {
            let now = self.transport.precise_now();
            while let Some(slice) = slicer.take_back(now) {
                core.judge_slice(slot, &mut slicer, slice);
            }
        }
        let state = &mut core.peers[slot];
        slicer.release_lost(|path| match (path.rail, &state.rails) {
            (Some(_), Some(rails)) => rails.is_closed_by_both(path),
            // The peer closes all links before it accepts another main one.
            _ => state.links.ready() != Some(path.link),
        });
        state.slicer = Some(slicer);
        while let Some(ended) = core.peers[slot]
            .slicer
            .as_mut()
            .and_then(|it| it.take_ended())
        {
            core.end_job(slot, ended);
        }
        let state = &mut core.peers[slot];
        state
            .slicer
            .take_if(|it| it.is_idle() && !state.session.exists());
    }
}
