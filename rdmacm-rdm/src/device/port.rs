//! Queue pairs, and the registration of their rings.

use std::net::SocketAddrV4;
use std::sync::Arc;

use rxm_buffers::Region;
use rxm_queues::{Error, ErrorKind};
use rxm_transport::device::{AckRegion, explain};
use rxm_verbs::cm::Id;
use rxm_verbs::{
    Access, CompletionPool, CompletionQueue, CompletionShare, MemoryRegion, Opcode, PostError,
    ProtectionDomain, QpCapacity, QueuePair, RecvRequest, SendFlags, SendRequest, Sge,
};
use rxm_wire::rdm::{RingKeys, Target};
use slab::Slab;

use crate::Eager;
use crate::fabric::{LinkId, Opened, Port, Rings, Work, WorkKind};
use crate::settings::{POSTED_LAPS, Settings};

const WANTED_INLINE: u32 = 256;

pub(crate) struct VerbsPort {
    // Declared before the registrations that its requests use.
    queue_pair: Arc<QueuePair>,
    _registrations: [MemoryRegion; 4],
    share: CompletionShare,
    id: LinkId,
    inline: u32,
    /// Only on iWARP: where the reads that prove arrival land, and what they read if they can.
    ack_region: Option<Arc<AckRegion>>,
    readable: Option<Target>,
    distrusts_reads: bool,
    /// Reused, so that only what differs is written.
    request: SendRequest,
    /// One lap of receives, chained, and the slots that they point at.
    receives: Vec<RecvRequest>,
    _slots: Vec<Sge>,
}

impl VerbsPort {
    pub(crate) fn queue_pair(&self) -> Arc<QueuePair> {
        self.queue_pair.clone()
    }

    /// On iWARP a send or write completes once TCP has it, and on siw even ahead of an earlier read.
    /// So only reads are signalled, and a short one follows any other request that needs a completion. It is
    /// empty only for libfabric, since siw fails an empty read that comes while it is sending.
    ///
    /// # Safety
    /// As for [`Port::post`], of the prepared request.
    #[cold]
    unsafe fn post_confirmed(&mut self) -> Result<(), Error> {
        let (mut first, mut read) = (self.request, self.request);
        read.set_empty_read();
        let sink = self.ack_region.as_ref().map(|it| it.sink());
        if let Some((sink, byte)) = sink.as_ref().zip(self.readable) {
            (read.sg_list, read.remote_addr, read.rkey) = (sink, byte.address, byte.key);
        }
        if first.num_sge == 0 {
            first = read;
        } else if first.opcode != Opcode::RDMA_READ {
            first.send_flags.remove(SendFlags::SIGNALED);
            (first.wr_id, first.next) = (self.id.work_id(WorkKind::Unsignalled), &raw mut read);
        }
        // SAFETY: the chain is whole, and its memory is the caller's promise.
        unsafe { self.queue_pair.post_send(&mut first) }.map_err(refused)
    }

    /// Posts the prepared read unsignalled, and a signalled empty write behind it. A device that drops the read
    /// breaks the queue pair, and so fails the write. Both keep the id, which a refusal needs.
    ///
    /// # Safety
    /// As for [`Port::post`], of the prepared request.
    #[cold]
    unsafe fn post_distrusted(&mut self) -> Result<(), Error> {
        let (mut read, mut write) = (self.request, self.request);
        (write.opcode, write.num_sge) = (Opcode::RDMA_WRITE, 0);
        (read.send_flags, read.next) = (SendFlags::empty(), &raw mut write);
        // SAFETY: the chain is whole, and its memory is the caller's promise.
        unsafe { self.queue_pair.post_send(&mut read) }.map_err(refused)
    }

    pub(super) fn completions(&self) -> &CompletionQueue {
        self.share.queue()
    }
}

#[cold]
fn refused(cause: PostError) -> Error {
    Error::new(ErrorKind::Disconnected, cause)
}

impl Port for VerbsPort {
    #[inline(always)]
    unsafe fn post(&mut self, work: &Work, signalled: bool) -> Result<(), Error> {
        let request = &mut self.request;
        request.wr_id = self.id.work_id(if signalled {
            WorkKind::Signalled
        } else {
            WorkKind::Unsignalled
        });
        (request.sg_list, request.num_sge) = (&work.local, u32::from(work.local.length > 0));
        (request.opcode, request.remote_addr, request.rkey) =
            (work.opcode, work.remote.address, work.remote.key);
        request.send_flags = SendFlags::empty();
        request.send_flags.set(SendFlags::SIGNALED, signalled);
        request.send_flags.set(
            SendFlags::INLINE,
            work.may_inline && work.local.length <= self.inline,
        );
        if signalled && self.ack_region.is_some() {
            // SAFETY: the caller's promise.
            return unsafe { self.post_confirmed() };
        }
        if work.opcode == Opcode::RDMA_READ && self.distrusts_reads {
            // SAFETY: the caller's promise.
            return unsafe { self.post_distrusted() };
        }
        // SAFETY: the request is whole and alone; its memory is the caller's promise.
        unsafe { self.queue_pair.post_send(request) }.map_err(refused)
    }

    fn set_readable(&mut self, byte: Target) {
        self.readable = Some(byte);
    }

    fn note_timeout(&self) {
        self.queue_pair.note_timeout();
    }

    fn refill(&mut self) -> Result<(), Error> {
        // SAFETY: the chain and its lists never move. They name the receive ring, which outlives
        // the port and is only ever copied from.
        unsafe { self.queue_pair.post_recv(self.receives.as_mut_ptr()) }.map_err(refused)
    }
}

/// Makes links, each with room for a completion of every request.
pub(crate) struct PortFactory {
    domain: ProtectionDomain,
    completions: CompletionPool,
    ack_region: Option<Arc<AckRegion>>,
    links: Slab<()>,
    generation: u32,
    settings: Settings,
}

impl PortFactory {
    pub(super) fn new(
        domain: ProtectionDomain,
        completions: CompletionPool,
        settings: Settings,
    ) -> Result<Self, Error> {
        let ack_region = settings.is_iwarp().then(|| AckRegion::new(&domain));
        Ok(Self {
            ack_region: ack_region.transpose()?.map(Arc::new),
            domain,
            completions,
            links: Slab::new(),
            generation: 0,
            settings,
        })
    }

    pub(crate) fn release(&mut self, link: LinkId) {
        self.links.remove(link.index as usize);
    }

    /// A request has to name a queue pair, even one that is meant to be rejected.
    pub(crate) fn throwaway(&self) -> Result<QueuePair, Error> {
        self.queue_pair(self.completions.first(), 1, 1)
    }

    /// A link that can receive, and the keys that its peer needs.
    pub(crate) fn open(
        &mut self,
        cm_id: &Id,
        address: SocketAddrV4,
    ) -> Result<(Opened<VerbsPort>, RingKeys), Error> {
        let entries = self.settings.completions_per_link() as u32;
        let share = self.completions.share(entries).map_err(explain)?;
        self.generation = self.generation.wrapping_add(1);
        let id = LinkId {
            index: self.links.vacant_key() as u32,
            generation: self.generation,
        };
        let rings = Rings::new(&self.settings)?;
        let registrations = self.register(&rings)?;
        let [send, lap, receive, bounce] = &registrations;
        let target = |region: &Region, registration: &MemoryRegion| Target {
            key: registration.rkey(),
            address: region.as_ptr().expose_provenance() as u64,
        };
        let keys = RingKeys {
            ring: target(rings.receive.region(), receive),
            lap: target(&rings.send.lap_word(), lap),
        };
        let (send_key, bounce_key) = (send.lkey(), bounce.lkey());
        let (receives, slots) = self.receive_chain(id, keys.ring.address, receive.lkey());

        let queue_pair = self.queue_pair(
            share.queue(),
            self.settings.send_requests(),
            self.settings.receive_depth(),
        )?;
        cm_id.prepare(&queue_pair).map_err(explain)?;
        let mut port = VerbsPort {
            inline: queue_pair.capacity().max_inline_data,
            ack_region: self.ack_region.clone(),
            readable: None,
            distrusts_reads: self.settings.distrusts_reads,
            queue_pair: Arc::new(queue_pair),
            _registrations: registrations,
            share,
            id,
            request: SendRequest::default(),
            receives,
            _slots: slots,
        };
        (0..POSTED_LAPS).try_for_each(|_| port.refill())?;
        self.links.insert(());
        Ok((
            Opened {
                port,
                rings,
                id,
                address,
                send_key,
                bounce_key,
            },
            keys,
        ))
    }

    /// Peers may write the lap word, and the receive ring if packets travel by write. On iWARP
    /// they may also read the former. Nothing else.
    fn register(&self, rings: &Rings) -> Result<[MemoryRegion; 4], Error> {
        let register = |region: &Region, access| {
            // SAFETY: the rings outlive the port that holds these registrations, and make no
            // reference to the bytes that a peer may write.
            unsafe { self.domain.register(region.as_ptr(), region.len(), access) }.map_err(explain)
        };
        let remote = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        let receive = if self.settings.eager == Eager::Write {
            remote
        } else {
            Access::LOCAL_WRITE
        };
        let mut lap = remote;
        lap.set(Access::REMOTE_READ, self.settings.is_iwarp());
        Ok([
            register(rings.send.region(), Access::LOCAL_WRITE)?,
            register(&rings.send.lap_word(), lap)?,
            register(rings.receive.region(), receive)?,
            register(rings.bounce.region(), Access::LOCAL_WRITE)?,
        ])
    }

    /// A write with an immediate value uses up a receive but not its memory, so those have none.
    fn receive_chain(&self, id: LinkId, ring: u64, lkey: u32) -> (Vec<RecvRequest>, Vec<Sge>) {
        let (count, length) = (
            self.settings.geometry.slots(),
            self.settings.geometry.slot_size() as u32,
        );
        let slot = |index: usize| Sge {
            addr: ring + index as u64 * u64::from(length),
            length,
            lkey,
        };
        let slots: Vec<_> = (0..count).map(slot).collect();
        let num_sge = u32::from(self.settings.eager == Eager::Send);
        let mut receives = Vec::<RecvRequest>::with_capacity(count);
        let first = receives.as_mut_ptr();
        for (index, slot) in slots.iter().enumerate() {
            let next = if index + 1 < count {
                first.wrapping_add(index + 1)
            } else {
                std::ptr::null_mut()
            };
            receives.push(RecvRequest {
                wr_id: id.work_id(WorkKind::Receive),
                next,
                sg_list: slot,
                num_sge,
            });
        }
        (receives, slots)
    }

    fn queue_pair(
        &self,
        completions: &CompletionQueue,
        sends: usize,
        receives: usize,
    ) -> Result<QueuePair, Error> {
        let capacity = QpCapacity {
            max_send_wr: sends as u32,
            max_recv_wr: receives as u32,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: WANTED_INLINE,
        };
        QueuePair::new(&self.domain, completions, completions, None, capacity).map_err(explain)
    }
}
