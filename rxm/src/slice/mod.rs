//! Large transfers and batches, cut into slices and scheduled over a session's links.
//!
//! A slice is a read or write of its own. Each link has only so many in flight, so packets get their
//! turn between them and each rail takes what it has room for. A slice whose rail is lost starts again
//! on another, but only once the peer has closed that rail too, since it could otherwise land late.
//! When the main link breaks, every job hands its memory back, as a transport would.

mod job;
mod operation;
mod pace;
mod schedule;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use slab::Slab;

use self::job::{Job, Source};
pub(crate) use self::operation::SLICE_BIT;
use self::pace::{Load, Pace};
use crate::error::is_from_link;
use crate::operation::Plan;
use crate::rail::Path;
use crate::{Access, Error, ErrorKind, Memory};

/// The plan of a list with more parts is not kept for the next transfer.
const SPARE_PARTS: usize = 16;
const SPARE_PLANS: usize = 256;

/// A job's index, and its number. An entry may outlive its job.
type JobId = (usize, u64);

#[derive(Debug)]
struct Slice {
    job: usize,
    path: Path,
    bytes: Range<u64>,
    load: Load,
    /// How many of its transfers the transport still has.
    unanswered: usize,
    /// Its operation's strikes when it started.
    strikes: u8,
    error: Option<Error>,
}

/// The reads, or the writes.
#[derive(Debug, Default)]
struct Flow {
    /// The jobs that have bytes to start, oldest first.
    queue: VecDeque<JobId>,
    paces: Vec<(Path, Pace)>,
}

/// A job that is over.
struct Ended {
    op: u32,
    moved: u64,
    result: Result<(), Error>,
    memory: Memory,
}

/// One peer's jobs and their slices.
#[derive(Debug, Default)]
pub(crate) struct Slicer {
    jobs: Slab<Job>,
    slices: Slab<Slice>,
    flows: [Flow; 2],
    /// The user's reads, oldest first.
    ordered: VecDeque<JobId>,
    /// Slices that the transport has finished with.
    back: VecDeque<usize>,
    /// Slices that were lost with their link, which the peer may not have closed yet.
    lost: Vec<usize>,
    /// Jobs that may be over.
    ending: VecDeque<JobId>,
    jobs_begun: u64,
    spare_plans: Vec<Plan>,
}

fn flow_of(access: Access) -> usize {
    usize::from(access != Access::Read)
}

impl Slicer {
    fn begin(&mut self, mut job: Job) -> usize {
        self.jobs_begun += 1;
        job.number = self.jobs_begun;
        let id = (self.jobs.vacant_key(), job.number);
        if job.is_ordered {
            self.ordered.push_back(id);
        }
        job.is_queued = !job.is_over();
        match job.is_queued {
            true => self.flows[flow_of(job.access)].queue.push_back(id),
            false => self.ending.push_back(id),
        }
        self.jobs.insert(job)
    }

    fn job(&self, (index, number): JobId) -> Option<&Job> {
        self.jobs.get(index).filter(|job| job.number == number)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Whether a read of the user's is unfinished.
    pub(crate) fn has_reads(&self) -> bool {
        !self.ordered.is_empty()
    }

    /// Whether there is something to collect.
    pub(crate) fn has_news(&self) -> bool {
        !self.ending.is_empty()
    }

    /// Starts no more of a job's slices. It ends with `error` once the others have settled.
    pub(crate) fn stop(&mut self, index: usize, error: Error) {
        let job = &mut self.jobs[index];
        job.error.get_or_insert(error);
        self.ending.push_back((index, job.number));
    }

    /// The main link is gone, and the rails with it.
    pub(crate) fn interrupt(&mut self) {
        for (index, job) in &mut self.jobs {
            job.error.get_or_insert(ErrorKind::Disconnected.into());
            self.ending.push_back((index, job.number));
        }
    }

    /// The transport has had to leak part of a slice's memory, so its job hands none back.
    fn leak(&mut self, slice: usize, error: Error) {
        let job = &mut self.jobs[self.slices[slice].job];
        (job.error, job.is_leaked) = (Some(error), true);
    }

    /// One transfer of a slice is over. Says whether it was a write on the main link.
    fn transfer_done(&mut self, index: usize, error: Option<Error>, part: Memory) -> bool {
        let slice = &mut self.slices[index];
        let job = &mut self.jobs[slice.job];
        job.source.take_back(part);
        // The transfers behind one that is refused may just report the end of the link.
        if slice.error.as_ref().is_none_or(|it| is_from_link(it, true)) {
            slice.error = error.or(slice.error.take());
        }
        slice.unanswered -= 1;
        if slice.unanswered == 0 {
            self.back.push_back(index);
        }
        job.access == Access::Write && slice.path.rail.is_none()
    }

    /// Takes the next slice that is back, with its operation.
    fn take_back(&mut self, now: Duration) -> Option<(usize, u32)> {
        let index = self.back.pop_front()?;
        let slice = &self.slices[index];
        let job = &self.jobs[slice.job];
        let mut paces = self.flows[flow_of(job.access)].paces.iter_mut();
        if let Some((_, pace)) = paces.find(|(path, _)| path.link == slice.path.link) {
            pace.finish(slice.load, now);
        }
        Some((index, job.op))
    }

    /// Acts on what became of a slice that is back.
    fn judge(&mut self, index: usize, link_has_ended: bool) {
        match self.slices[index].error.clone() {
            Some(error) if is_from_link(&error, link_has_ended) => return self.lost.push(index),
            Some(error) => self.jobs[self.slices[index].job].fail(error),
            None => {}
        }
        self.settle(index);
    }

    /// Lets the lost slices start again whose links the peer `has_closed`.
    fn release_lost(&mut self, has_closed: impl Fn(Path) -> bool) {
        while let Some(at) = (self.lost.iter()).rposition(|&it| has_closed(self.slices[it].path)) {
            let index = self.lost.remove(at);
            self.settle(index);
        }
    }

    fn settle(&mut self, index: usize) {
        let slice = self.slices.remove(index);
        let job = &mut self.jobs[slice.job];
        let id = (slice.job, job.number);
        job.unsettled -= 1;
        if slice.error.is_some() {
            job.repeat(slice.bytes);
            if !std::mem::replace(&mut job.is_queued, true) {
                self.flows[flow_of(job.access)].queue.push_front(id);
            }
        }
        if job.is_over() {
            self.ending.push_back(id);
        }
    }

    fn take_ended(&mut self) -> Option<Ended> {
        let index = loop {
            let id = self.ending.pop_front()?;
            if self.job(id).is_some_and(Job::is_over) {
                break id.0;
            }
        };
        let job = self.jobs.remove(index);
        while (self.ordered.front()).is_some_and(|&id| self.job(id).is_none()) {
            self.ordered.pop_front();
        }
        Some(Ended {
            op: job.op,
            moved: job.moved(),
            result: job.error.map_or(Ok(()), Err),
            memory: match self.recycle(job.source) {
                memory if !job.is_leaked => memory,
                leaked => {
                    std::mem::forget(leaked);
                    Memory::None
                }
            },
        })
    }

    fn recycle(&mut self, source: Source) -> Memory {
        match source {
            Source::Pools(_, notice) => notice,
            Source::Leased(lease, mut plan) => {
                if plan.part_count() <= SPARE_PARTS && self.spare_plans.len() < SPARE_PLANS {
                    plan.clear();
                    self.spare_plans.push(plan);
                }
                lease.end()
            }
        }
    }
}
