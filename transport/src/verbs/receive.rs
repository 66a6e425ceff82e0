//! The way in: posted buffers, and the delivery of what lands in them.

use std::ptr;

use rxm_buffers::SlabPool;
use rxm_verbs::{Completion, PostError, QueuePair, RecvRequest, Sge, SharedReceiveQueue, Status};

use super::connection::State;
use super::sizes::Sizes;
use super::{VerbsDevice, VerbsTransport};
use crate::{Error, ErrorKind, Event, Handler, Link, Transport};

/// A shared queue gets its buffers back in chains of this many.
const REPOST_BATCH: usize = 16;
/// As many packets as one peer can have on their way.
const BUFFERS_PER_SENDER: usize = 128;

/// Receive buffers, for the shared queue or for one link's. A request's id is the address of its
/// entry in `buffers`, and so is even.
pub(super) struct Receives {
    // Declared first, so that the device lets go of the buffers before they are freed.
    queue: Option<SharedReceiveQueue>,
    buffers: Vec<Sge>,
    /// Linked once, and filled from the end so that the chain is always whole.
    batch: Box<[RecvRequest; REPOST_BATCH]>,
    /// Where the filled part of `batch` starts.
    first: usize,
    limit: usize,
    /// While the queue shrinks, the buffers past the first pool's that have come back.
    withheld: Option<Vec<u64>>,
    buffer_size: usize,
    /// One for each time that it grew.
    pools: Vec<SlabPool>,
}

impl Receives {
    fn new(queue: Option<SharedReceiveQueue>, limit: u32, sizes: &Sizes) -> Self {
        let mut batch = Box::new(
            [RecvRequest {
                num_sge: 1,
                ..RecvRequest::default()
            }; REPOST_BATCH],
        );
        for index in 1..REPOST_BATCH {
            batch[index - 1].next = &raw mut batch[index];
        }
        let limit = limit as usize;
        // Requests point into `buffers`, so it must never move.
        let buffers = Vec::with_capacity(limit);
        Self {
            queue,
            buffers,
            batch,
            first: REPOST_BATCH,
            limit,
            withheld: None,
            buffer_size: sizes.max_packet,
            pools: Vec::new(),
        }
    }

    pub(super) fn shared(
        queue: SharedReceiveQueue,
        device: &VerbsDevice,
        sizes: &Sizes,
    ) -> Result<Self, Error> {
        let mut receives = Self::new(Some(queue), sizes.shared_receives, sizes);
        receives.add(sizes.first_receives, device, None)?;
        Ok(receives)
    }

    /// Buffers for one link. They must outlive its queue pair once they are [added](Self::add).
    pub(super) fn own(sizes: &Sizes) -> Self {
        Self::new(None, sizes.own_receives, sizes)
    }

    pub(super) fn queue(&self) -> Option<&SharedReceiveQueue> {
        self.queue.as_ref()
    }

    /// Registers and posts up to `count` more buffers.
    pub(super) fn add(
        &mut self,
        count: usize,
        device: &VerbsDevice,
        own: Option<&QueuePair>,
    ) -> Result<(), Error> {
        let mut pool = SlabPool::new(self.buffer_size);
        device.grow(&mut pool, count.min(self.limit - self.buffers.len()))?;
        let first = self.buffers.len();
        self.buffers
            .extend(std::iter::from_fn(|| pool.take()).map(|buffer| Sge {
                addr: buffer.as_ptr().expose_provenance() as u64,
                length: self.buffer_size as u32,
                lkey: buffer.key(),
            }));
        self.pools.push(pool);
        for index in first..self.buffers.len() {
            self.recycle(self.id_of(index), own).map_err(refused)?;
        }
        self.post(own).map_err(refused)
    }

    fn id_of(&self, index: usize) -> u64 {
        let entry = self.buffers.as_ptr().wrapping_add(index);
        entry.expose_provenance() as u64
    }

    /// Whether the receive was one of ours. A queue pair that is gone can leave others behind.
    fn owns(&self, completion: &Completion) -> bool {
        (self.id_of(0)..self.id_of(self.buffers.len())).contains(&completion.wr_id)
    }

    #[inline(always)]
    fn recycle(&mut self, id: u64, own: Option<&QueuePair>) -> Result<(), PostError> {
        self.first -= 1;
        let request = &mut self.batch[self.first % REPOST_BATCH];
        (request.wr_id, request.sg_list) = (id, ptr::with_exposed_provenance(id as usize));
        if self.first == 0 {
            self.post(own)
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn post(&mut self, own: Option<&QueuePair>) -> Result<(), PostError> {
        if self.withheld.is_some() {
            self.withhold();
        }
        let first = std::mem::replace(&mut self.first, REPOST_BATCH);
        let Some(first) = self.batch.get_mut(first).map(ptr::from_mut) else {
            return Ok(());
        };
        // SAFETY: the chain ends with the array. Its buffers are registered, are not looked at until
        // their completions, and outlive the queue.
        unsafe {
            match (own, &self.queue) {
                (Some(queue_pair), _) => queue_pair.post_recv(first),
                (None, Some(queue)) => queue.post_recv(first),
                (None, None) => Ok(()),
            }
        }
    }

    /// What a send put in the buffer of a successful receive that has not been recycled.
    #[inline(always)]
    fn packet(&self, completion: &Completion) -> &[u8] {
        debug_assert!(self.owns(completion));
        // SAFETY: the id is an entry's address: every receive is the shared queue's if there is one,
        // and a link's own are checked. The range is inside a buffer that the device has finished
        // with. Posting it again needs `&mut self`.
        unsafe {
            let buffer = &*ptr::with_exposed_provenance::<Sge>(completion.wr_id as usize);
            let start = ptr::with_exposed_provenance(buffer.addr as usize);
            std::slice::from_raw_parts(start, completion.byte_len.min(buffer.length) as usize)
        }
    }

    /// Reports what a successful receive brought.
    fn deliver(&self, link: Link, completion: &Completion, handler: &mut impl Handler) {
        if completion.is_message() {
            handler.packet(link, self.packet(completion));
        } else if let Some(data) = completion.immediate() {
            handler.event(
                link,
                Event::Written {
                    data: data.into(),
                    len: completion.byte_len as usize,
                },
            );
        }
    }

    /// Grows a shared queue that a burst of `taken` packets may soon empty: to twice its size, or
    /// to what `senders` peers can have on their way.
    pub(super) fn keep_ahead_of(&mut self, taken: usize, senders: usize, device: &VerbsDevice) {
        // Errors show again at the next post.
        for id in self.withheld.take().into_iter().flatten() {
            _ = self.recycle(id, None);
        }
        let size = self.buffers.len();
        let more = size.max((senders * BUFFERS_PER_SENDER).saturating_sub(size));
        if 2 * taken >= size && size < self.limit && self.add(more, device, None).is_err() {
            // Senders wait and try again, so a queue that cannot grow is only slower.
            self.limit = self.buffers.len();
        }
    }

    /// How many buffers it has, if that is more than it began with.
    pub(super) fn grown_size(&self) -> Option<usize> {
        (self.pools.len() > 1).then_some(self.buffers.len())
    }

    /// Posts no added buffer again. They are freed when the last has come back.
    pub(super) fn shrink(&mut self) {
        if self.grown_size().is_some() {
            self.withheld.get_or_insert_default();
            _ = self.post(None);
        }
    }

    /// Takes the added buffers out of the batch.
    #[cold]
    fn withhold(&mut self) {
        let kept = self.pools.first().map_or(0, SlabPool::capacity);
        let (first_added, Some(withheld)) = (self.id_of(kept), &mut self.withheld) else {
            return;
        };
        for at in (std::mem::replace(&mut self.first, REPOST_BATCH)..REPOST_BATCH).rev() {
            let RecvRequest { wr_id, sg_list, .. } = self.batch[at];
            if wr_id >= first_added {
                withheld.push(wr_id);
                continue;
            }
            self.first -= 1;
            let request = &mut self.batch[self.first];
            (request.wr_id, request.sg_list) = (wr_id, sg_list);
        }
        if kept + withheld.len() == self.buffers.len() {
            self.withheld = None;
            self.buffers.truncate(kept);
            self.pools.truncate(1);
        }
    }
}

#[cold]
fn refused(error: PostError) -> Error {
    Error::new(ErrorKind::System, error)
}

impl VerbsTransport {
    /// Handles a polled completion if it is the usual kind: a packet in the shared queue, on an
    /// open link. This short cut saves 7% of a small message's instructions.
    #[inline(always)]
    pub(super) fn deliver_plainly(&mut self, index: usize, handler: &mut impl Handler) -> bool {
        let completion = &self.polled[index];
        if completion.is_good_message()
            && let Some(shared) = &mut self.shared
            && let Some(link) = self.connections.open_receiver(completion.qp_num)
        {
            let id = completion.wr_id;
            handler.packet(link, shared.packet(completion));
            if let Err(error) = shared.recycle(id, None) {
                self.die(refused(error));
            }
            return true;
        }
        false
    }

    /// Handles a receive's completion of any kind.
    pub(super) fn received(&mut self, completion: &Completion, handler: &mut impl Handler) {
        let open = self.connections.open_receiver(completion.qp_num);
        let link = match &self.xrc {
            Some(xrc) => xrc.receiver(completion),
            None => open.or_else(|| self.connections.by_queue_pair(completion.qp_num)),
        };
        if let Some(link) = link {
            if completion.status != Status::SUCCESS {
                self.receive_failed(link, completion.status);
            } else if open.is_some() || self.may_deliver(link, handler) {
                self.deliver_to(link, completion, handler);
            }
        }
        if let Some(shared) = &mut self.shared
            && let Err(error) = shared.recycle(completion.wr_id, None)
        {
            self.die(refused(error));
        }
    }

    /// Completes the handshake of a link whose first packet has overtaken it.
    fn may_deliver(&mut self, link: Link, handler: &mut impl Handler) -> bool {
        if self.connections.state(link) == State::Dialling {
            self.take_notices(self.now(), handler);
        }
        if self.connections.state(link) == State::Accepted {
            self.manager.packet_arrived(link);
            self.opened(link, &[], &[], handler);
        }
        matches!(self.connections.state(link), State::Open | State::Broken)
    }

    fn deliver_to(&mut self, link: Link, completion: &Completion, handler: &mut impl Handler) {
        if let Some(shared) = &self.shared {
            return shared.deliver(link, completion, handler);
        }
        let Some(connection) = self.connections.get(link) else {
            return;
        };
        let Some(own) = connection
            .receives
            .as_mut()
            .filter(|it| it.owns(completion))
        else {
            return;
        };
        let iwarp = self.send_queues[connection.sq].iwarp.as_mut();
        match iwarp
            .filter(|_| completion.is_message())
            .and_then(|it| it.intercept(own.packet(completion)))
        {
            Some(event) => event.into_iter().for_each(|it| handler.event(link, it)),
            None => own.deliver(link, completion, handler),
        }
        // Credits promise that the buffer is back before the poll returns.
        let queue_pair = Some(&self.send_queues[connection.sq].queue_pair);
        let posted = own
            .recycle(completion.wr_id, queue_pair)
            .and_then(|()| own.post(queue_pair));
        if let Err(error) = posted {
            self.end(link, Some(Error::new(ErrorKind::Disconnected, error)));
        }
    }
}
