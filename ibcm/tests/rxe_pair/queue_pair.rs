//! A queue pair that sends one message and receives one.

use std::time::{Duration, Instant};

use ibcm::{Id, QpState, Qpn};
use rxm_verbs::{Access, Completion, CompletionQueue, Context, MemoryRegion, ProtectionDomain};
use rxm_verbs::{Opcode, QpCapacity, QueuePair, RecvRequest, SendFlags, SendRequest, Sge, Status};

use crate::support::fixture::PATIENCE;

/// Several packets, so that both sides must agree on the MTU.
pub(crate) const MESSAGE_LEN: u32 = 10_000;

pub(crate) struct End {
    queue_pair: QueuePair,
    sends: CompletionQueue,
    receives: CompletionQueue,
    memory: Sge,
    _region: MemoryRegion,
    /// Declared last, so that it outlives the queue pair and the region.
    _bytes: Vec<u8>,
}

impl End {
    pub(crate) fn new() -> Self {
        let context = Context::open(&crate::support::rxe::device_name()).unwrap();
        let domain = ProtectionDomain::new(&context).unwrap();
        let [sends, receives] = [(); 2].map(|()| CompletionQueue::new(&context, 1, None).unwrap());
        let capacity = QpCapacity {
            max_send_wr: 1,
            max_recv_wr: 1,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let mut bytes = vec![0u8; MESSAGE_LEN as usize];
        let (start, len) = (bytes.as_mut_ptr(), bytes.len());
        // SAFETY: the memory outlives the region, and only the device touches it.
        let region = unsafe { domain.register(start, len, Access::LOCAL_WRITE) }.unwrap();
        Self {
            queue_pair: QueuePair::new(&domain, &sends, &receives, None, capacity).unwrap(),
            sends,
            receives,
            memory: Sge {
                addr: start as u64,
                length: MESSAGE_LEN,
                lkey: region.lkey(),
            },
            _region: region,
            _bytes: bytes,
        }
    }

    pub(crate) fn qpn(&self) -> Qpn {
        Qpn(self.queue_pair.number())
    }

    pub(crate) fn connect(&self, id: &Id) {
        let init = id.qp_attr(QpState::Init).unwrap();
        init.apply(&self.queue_pair).unwrap();
        let mut request = RecvRequest::default();
        (request.sg_list, request.num_sge) = (&self.memory, 1);
        // SAFETY: the request names only memory that outlives the queue pair.
        unsafe { self.queue_pair.post_recv(&mut request) }.unwrap();
        id.connect_qp(&self.queue_pair).unwrap();
    }

    pub(crate) fn send(&self) {
        let mut request = SendRequest::default();
        (request.opcode, request.send_flags) = (Opcode::SEND, SendFlags::SIGNALED);
        (request.sg_list, request.num_sge) = (&self.memory, 1);
        // SAFETY: the request names only memory that outlives the queue pair.
        unsafe { self.queue_pair.post_send(&mut request) }.unwrap();
        success(&self.sends);
    }

    pub(crate) fn receive(&self) {
        assert_eq!(success(&self.receives).byte_len, MESSAGE_LEN);
    }
}

fn success(queue: &CompletionQueue) -> Completion {
    let (start, mut one) = (Instant::now(), [Completion::default()]);
    while queue.poll(&mut one).unwrap() == 0 {
        assert!(start.elapsed() < PATIENCE, "nothing completed");
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(one[0].status, Status::SUCCESS);
    one[0]
}
