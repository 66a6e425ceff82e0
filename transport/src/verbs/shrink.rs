//! Giving back the buffers that a burst added to the shared receive queue.
//!
//! A posted receive comes back only by being used. So once the burst is over, a queue pair that is
//! connected to itself sends empty packets until they have all come back.

use std::cell::Cell;
use std::time::Duration;

use rxm_verbs::{Completion, CompletionQueue, Error, Opcode, ProtectionDomain, QpAttributes};
use rxm_verbs::{QpCapacity, QpMask, QpState, QueuePair, SendFlags, SendRequest};
use rxm_verbs::{SharedReceiveQueue, Status};

use super::VerbsTransport;
use super::receive::Receives;

/// Bursts that come more often than this are the steady state.
pub(super) const CALM: Duration = Duration::from_secs(2);
const STEP: Duration = Duration::from_millis(10);
/// Empty packets in one step. They leave most of the smallest queue to real ones.
const BATCH: usize = 32;

type Steps = [(QpAttributes, QpMask); 3];

#[derive(Default)]
pub(super) struct Shrinker {
    loopback: Option<Loopback>,
    /// What took the latest link to INIT, RTR and RTS. The loopback takes the same port and path.
    steps: Box<Cell<Steps>>,
    due: Option<Duration>,
    /// The packets that it may still send, once it has begun.
    left: Option<usize>,
}

impl Shrinker {
    pub(super) fn note_step(&self, attributes: &QpAttributes, mask: QpMask) {
        let mut steps = self.steps.get();
        let states = [QpState::INIT, QpState::RTR, QpState::RTS];
        if let Some(at) = states.iter().position(|&it| it == attributes.qp_state) {
            steps[at] = (*attributes, mask);
        }
        self.steps.set(steps);
    }

    pub(super) fn note_burst(&mut self, shared: &Receives) {
        let calm = || rxm_base::clock::coarse_now() + CALM;
        (self.due, self.left) = (shared.grown_size().map(|_| calm()), None);
    }

    /// Whether a receive was used by one of the empty packets.
    pub(super) fn caused(&self, completion: &Completion) -> bool {
        (self.loopback.as_ref()).is_some_and(|it| it.queue_pair.number() == completion.qp_num)
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.due
    }
}

impl VerbsTransport {
    /// Takes one step. Without a loopback, as with XRC, the queue shrinks as real packets come.
    #[cold]
    pub(super) fn shrink_shared(&mut self, now: Duration) {
        let (shrinker, Some(shared)) = (&mut self.shrinker, &mut self.shared) else {
            return;
        };
        shared.shrink();
        shrinker.due = None;
        let (Some(size), Some(queue), None) = (shared.grown_size(), shared.queue(), &self.xrc)
        else {
            return;
        };
        if shrinker.loopback.is_none() {
            let domain = self.device.protection_domain();
            let opened = Loopback::open(
                domain,
                self.completion_pool.first(),
                queue,
                shrinker.steps.get(),
            );
            shrinker.loopback = (opened.inspect_err(|error| tracing::debug!(%error))).ok();
        }
        let left = shrinker.left.get_or_insert(4 * size);
        match shrinker.loopback.as_mut().and_then(Loopback::send) {
            Some(sent) if sent < *left => (*left, shrinker.due) = (*left - sent, Some(now + STEP)),
            Some(_) => {}
            // It may work again after the next burst, as when the port was down.
            None => shrinker.loopback = None,
        }
    }
}

struct Loopback {
    queue_pair: QueuePair,
    sends: CompletionQueue,
    is_busy: bool,
}

impl Loopback {
    fn open(
        domain: &ProtectionDomain,
        receives: &CompletionQueue,
        shared: &SharedReceiveQueue,
        steps: Steps,
    ) -> Result<Self, Error> {
        let context = domain.context();
        let sends = CompletionQueue::new(context, BATCH as u32, None)?;
        let capacity = QpCapacity {
            max_send_wr: BATCH as u32,
            max_send_sge: 1,
            ..QpCapacity::default()
        };
        let queue_pair = QueuePair::new(domain, &sends, receives, Some(shared), capacity)?;
        for (mut attributes, mask) in steps {
            let path = &mut attributes.ah_attr;
            if mask.contains(QpMask::AV) {
                path.grh.dgid = context.gid(path.port_num, path.grh.sgid_index.into())?;
                path.dlid = context.port(path.port_num)?.lid;
            }
            attributes.dest_qp_num = queue_pair.number();
            (attributes.sq_psn, attributes.rq_psn) = (0, 0);
            attributes.qp_access_flags = rxm_verbs::Access::empty();
            queue_pair.modify(&attributes, mask)?;
        }
        Ok(Self {
            queue_pair,
            sends,
            is_busy: false,
        })
    }

    /// Sends a batch unless the last one is still on its way, and says how many packets that was.
    /// `None` means that the queue pair has failed.
    fn send(&mut self) -> Option<usize> {
        let mut done = [Completion::default()];
        match self.sends.poll(&mut done).ok()? {
            0 if self.is_busy => return Some(0),
            1 if done[0].status != Status::SUCCESS => return None,
            _ => self.is_busy = true,
        }
        for number in 1..=BATCH {
            let mut request = SendRequest::default();
            request.opcode = Opcode::SEND;
            // Some drivers read the first entry of an empty list.
            request.sg_list = &rxm_verbs::Sge::NOTHING;
            request.send_flags.set(SendFlags::SIGNALED, number == BATCH);
            // SAFETY: the request names no memory.
            unsafe { self.queue_pair.post_send(&mut request) }.ok()?;
        }
        Some(BATCH)
    }
}
