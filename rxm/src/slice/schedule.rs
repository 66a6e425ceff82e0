//! Choosing the next slice for each link, and giving it to the transport.

use std::time::Duration;

use rxm_transport::{Link, Parts, Transfer, Transport};

use super::job::{Job, Reach, Source};
use super::operation::SLICE_BIT;
use super::pace::Pace;

use super::{Flow, Slice, Slicer};
use crate::operation::Cut;
use crate::rail::{Lookup, Path, Rails};
use crate::send::Sender;
use crate::{Access, ErrorKind, RemoteKey};

/// How many jobs a link looks at, if the oldest are not for it.
const LOOKAHEAD: usize = 8;

/// A slice that may start, and the key that works on its link.
struct Choice {
    job: usize,
    from: u64,
    cut: Cut,
    key: u64,
}

impl Flow {
    /// Keeps one pace for each of the `paths`.
    fn follow(&mut self, paths: impl Iterator<Item = Path> + Clone, limit: u64) {
        (self.paces).retain(|(known, _)| paths.clone().any(|path| path == *known));
        for path in paths {
            if self.paces.iter().all(|(known, _)| *known != path) {
                let pace = match path.rail {
                    None if path.link.kind().is_rdma() => Pace::new(limit, true).on_device(),
                    rail => Pace::new(limit, rail.is_none()),
                };
                self.paces.push((path, pace));
            }
        }
    }

    /// Whether the link at `at` would be done with `len` more bytes before the others are with the
    /// whole `backlog`. One that is about as fast as the best is always worth using.
    fn is_worth_using(&self, at: usize, len: u64, backlog: u64, now: Duration) -> bool {
        let own = &self.paces[at].1;
        let Some(own_rate) = own.rate(now) else {
            return own.in_flight() == 0 || self.paces[at].0.rail.is_none();
        };
        let (mut best, mut total_rate, mut bytes) = (0.0, 0.0, backlog);
        let others = self.paces.iter().enumerate();
        for (_, (_, pace)) in others.filter(|&(other, _)| other != at && !self.is_standby(other)) {
            if let Some(rate) = pace.rate(now) {
                (best, total_rate) = (rate.max(best), total_rate + rate);
                bytes += pace.in_flight();
            }
        }
        2.0 * own_rate >= best
            || (own.in_flight() + len) as f64 * total_rate <= bytes as f64 * own_rate
    }

    /// TCP takes slices only while there is no verbs link, which needs no CPU for them.
    fn is_standby(&self, at: usize) -> bool {
        let is_verbs = |(path, _): &(Path, Pace)| path.link.kind().is_rdma();
        !is_verbs(&self.paces[at]) && self.paces.iter().any(is_verbs)
    }
}

impl<T: Transport> Sender<'_, T> {
    /// Starts as many slices as the links have room for.
    #[inline(never)]
    pub(crate) fn start_slices(&mut self) {
        let Some(mut slicer) = self.peer.slicer.take_if(|it| !it.is_idle()) else {
            return;
        };
        let now = self.transport.precise_now();
        for flow in 0..slicer.flows.len() {
            if !slicer.flows[flow].queue.is_empty() {
                let paths = Rails::paths(self.peer.rails.as_deref(), self.link);
                slicer.flows[flow].follow(paths, self.settings.slice_limit as u64);
                self.fill_links(&mut slicer, flow, now);
            }
        }
        self.peer.slicer = Some(slicer);
    }

    /// The links take turns, so that a short transfer is shared too.
    fn fill_links(&mut self, slicer: &mut Slicer, flow: usize, now: Duration) {
        let links = 0..slicer.flows[flow].paces.len();
        let (mut used, mut any) = (0_u128, true);
        while std::mem::take(&mut any) {
            for at in links.clone() {
                if let Some(choice) = self.choose(slicer, flow, at, now) {
                    self.start_slice(slicer, flow, at, choice, now);
                    (used, any) = (used | 1 << at, true);
                }
            }
        }
        for at in links.filter(|at| used & 1 << at != 0) {
            self.flush_if_other(slicer.flows[flow].paces[at].0.link);
        }
    }

    fn choose(
        &mut self,
        slicer: &mut Slicer,
        flow: usize,
        at: usize,
        now: Duration,
    ) -> Option<Choice> {
        let (mut place, mut backlog) = (0, 0);
        while place < LOOKAHEAD {
            let id = *slicer.flows[flow].queue.get(place)?;
            let Some(mut bytes) = slicer.job(id).and_then(Job::next) else {
                slicer.dequeue(flow, place);
                continue;
            };
            let (most, most_parts) = slicer.flows[flow].paces[at].1.room(now)?;
            let (job, links) = (&slicer.jobs[id.0], &slicer.flows[flow]);
            (place, backlog) = (place + 1, backlog + job.unstarted());
            // A short rest is not worth a slice of its own.
            if bytes.end - bytes.start > most + most / 4 {
                bytes.end = bytes.start + most;
            }
            let (from, cut) = (bytes.start, job.source.plan().cut(bytes, most_parts));
            let path = links.paces[at].0;
            let may_start = match job.reach {
                _ if job.is_ordered && links.paces.len() > 1 && slicer.ordered[0] != id => false,
                Reach::AnyLinkAfter(count) if self.peer.ops.unsliced().have_ended(count) => {
                    !links.is_standby(at) && links.is_worth_using(at, cut.len(), backlog, now)
                }
                _ => path.rail.is_none(),
            };
            match may_start.then(|| self.key_on(path, cut.key())) {
                Some(Lookup::Known(key)) => {
                    let job = id.0;
                    return Some(Choice {
                        job,
                        from,
                        cut,
                        key,
                    });
                }
                Some(Lookup::Refused) if path.rail.is_none() => {
                    slicer.stop(id.0, ErrorKind::RemoteAccess.into());
                }
                Some(Lookup::Refused) => slicer.confine(id.0),
                Some(Lookup::Asked) => return None,
                None => {}
            }
        }
        None
    }

    fn start_slice(
        &mut self,
        slicer: &mut Slicer,
        flow: usize,
        at: usize,
        choice: Choice,
        now: Duration,
    ) {
        let (job, index) = (&mut slicer.jobs[choice.job], slicer.slices.vacant_key());
        let (path, pace) = &mut slicer.flows[flow].paces[at];
        let (len, parts) = (
            choice.cut.len(),
            job.source.plan().parts_of(&choice.cut).len(),
        );
        let token = SLICE_BIT | self.token(index as u32);
        job.started(len);
        slicer.slices.insert(Slice {
            job: choice.job,
            path: *path,
            bytes: choice.from..choice.from + len,
            load: pace.start(len, parts, now),
            strikes: self.peer.ops[job.op].strikes(),
            unanswered: self.submit_slice(job, path.link, token, &choice),
            error: None,
        });
    }

    /// Returns how many answers the transport will give.
    fn submit_slice(&mut self, job: &mut Job, link: Link, token: u64, choice: &Choice) -> usize {
        let Choice { cut, key, .. } = choice;
        let whole = job.source.lend(cut.buffer(), None);
        let parts = Parts {
            key: *key,
            list: job.source.plan().parts_of(cut),
            is_extended: self.peer.session.is_extended(),
            // Other memory may go back to the heap after a failure, and hold anything.
            by_reference: matches!(job.source, Source::Pools(..)),
        };
        let count = parts.list.len();
        match (self.transport).transfer_parts(link, (token, job.access), whole, parts) {
            Ok(()) => return 1,
            Err(whole) => job.source.take_back(whole),
        }
        for at in 0..count {
            let part = job.source.plan().parts_of(cut)[at];
            let memory = (job.source).lend(cut.buffer(), Some(part.local..part.local + part.len));
            let remote = RemoteKey {
                address: part.remote,
                len: part.len as u64,
                key: *key,
            };
            let transfer = Transfer::new(token, memory, remote.into());
            match job.access {
                Access::Read => self.transport.read(link, transfer),
                _ => self.transport.write(link, transfer, None),
            }
        }
        count
    }
}

impl Slicer {
    fn dequeue(&mut self, flow: usize, place: usize) {
        let id = self.flows[flow].queue.remove(place);
        if let Some((index, _)) = id.filter(|&id| self.job(id).is_some()) {
            self.jobs[index].is_queued = false;
        }
    }

    /// Leaves a job to the main link, which may have had its turn already.
    fn confine(&mut self, index: usize) {
        self.jobs[index].reach = Reach::MainLink;
        self.ending.push_back((index, self.jobs[index].number));
    }
}
