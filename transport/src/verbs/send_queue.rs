//! A send queue, the work that waits for it, and the work that it has been given.
//!
//! Requests are numbered in the order of posting. They complete in that order, so one signalled
//! request retires all before it, and most need no completion of their own.

use std::collections::VecDeque;
use std::ptr;

use rxm_buffers::SlabBuffer;
use rxm_verbs::{
    Completion, CompletionShare, Opcode, PostError, QueuePair, SendFlags, SendRequest, Sge,
};

use super::iwarp::{Iwarp, Note};
use super::sizes::MAX_PIECES;
use crate::Link;

/// The most requests in one post: half of the usual depth.
const CHAIN: usize = 64;
/// The most packets that wait for a send queue.
pub(super) const QUEUED_PACKETS: usize = 16;
/// Set in the id of every send request. Above it are the send queue's index and the request's number.
const SEND_BIT: u64 = 1;

pub(super) struct Packet {
    pub(super) buffer: SlabBuffer,
    pub(super) len: u32,
    pub(super) joinable: bool,
}

/// Something that has not been posted. Numbers index the tables of transfers and rendezvous windows.
pub(super) enum Work {
    Packet(Packet, Link),
    Transfer(usize),
    Bind {
        window: usize,
        part: usize,
    },
    Invalidate {
        window: usize,
        part: usize,
    },
    /// A write of nothing, which the peer's device acknowledges by itself.
    AckRequest(Option<Link>),
    /// The same on iWARP, where it stays a write and proves nothing.
    Keepalive,
    /// One of [`iwarp`](super::iwarp)'s own packets.
    Note(Option<(u32, usize)>),
}

/// What a completion releases.
pub(super) enum Held {
    Buffer(SlabBuffer),
    Transfer(usize),
    /// The oldest slice of a staged transfer.
    Slice(usize),
    /// One of a rendezvous window's MWs is no longer valid.
    Mw {
        window: usize,
        part: usize,
    },
}

pub(super) struct SendQueue {
    pub(super) queue_pair: QueuePair,
    pub(super) backlog: VecDeque<Work>,
    /// How many of the backlog are packets.
    pub(super) queued_packets: usize,
    /// Each entry is released by the request with that number, which is signalled or comes before
    /// one that is.
    pub(super) flight: VecDeque<(u32, Held)>,
    pub(super) links: Vec<Link>,
    pub(super) broken: bool,
    /// Whether a request has completed with an error.
    pub(super) has_failed_request: bool,
    /// The first of the backlog needs something that a completion will release.
    pub(super) stalled: bool,
    depth: u32,
    /// Room for a completion of every request.
    _share: CompletionShare,
    pub(super) inline: u32,
    /// Whether several links may send through it, so that each request has to name its own.
    pub(super) is_shared: bool,
    pub(super) iwarp: Option<Box<Iwarp>>,
    /// Whether it may yet complete a receive of the shared queue.
    pub(super) draws_receives: bool,
    /// Soft-RoCE runs a bind again, and fails it, whenever it repeats an earlier request. So there
    /// a bind is posted only when all before it has been acknowledged.
    fences_binds: bool,
    /// When Soft-RoCE repeats part of a read and an answer comes out of sequence, it breaks the queue
    /// pair but reports the unfinished read as a success. So there a read is done only once a later
    /// request is.
    doubts_reads: bool,
    id: u64,
    posted: u32,
    signalled: u32,
    completed: u32,
    last_bind: u32,
    last_ack_request: u32,
}

impl SendQueue {
    pub(super) fn new(
        index: usize,
        queue_pair: QueuePair,
        depth: u32,
        share: CompletionShare,
    ) -> Self {
        let limits = queue_pair.context().limits();
        Self {
            inline: queue_pair.capacity().max_inline_data,
            is_shared: false,
            iwarp: limits.iwarp.then(|| Iwarp::new(limits.soft_iwarp)),
            draws_receives: false,
            fences_binds: limits.soft_roce,
            doubts_reads: limits.soft_roce,
            queue_pair,
            backlog: VecDeque::new(),
            queued_packets: 0,
            flight: VecDeque::new(),
            links: Vec::new(),
            broken: false,
            has_failed_request: false,
            stalled: false,
            depth,
            _share: share,
            id: (index as u64) << 1 | SEND_BIT,
            posted: 0,
            signalled: 0,
            completed: 0,
            last_bind: 0,
            last_ack_request: 0,
        }
    }

    /// The send queue and number of the send request that completed; `None` for a receive.
    #[inline]
    pub(super) fn request_of(completion: &Completion) -> Option<(usize, u32)> {
        let id = completion.wr_id;
        (id & SEND_BIT != 0).then_some((id as u32 as usize >> 1, (id >> 32) as u32))
    }

    #[inline]
    pub(super) fn room(&self) -> u32 {
        self.depth - self.posted.wrapping_sub(self.completed)
    }

    /// The most requests to [number together](Self::number_last). On iWARP a write is signalled by the
    /// read behind it, so a run that filled the queue by itself would never complete.
    pub(super) fn room_for_run(&self) -> u32 {
        self.room().min((self.depth / 2).max(1))
    }

    /// Whether a request could be posted at once.
    #[inline]
    pub(super) fn is_clear(&self) -> bool {
        self.backlog.is_empty() && self.room() > 0
    }

    pub(super) fn id(&self) -> u64 {
        self.id
    }

    /// Takes the work for the next request, if there is room and it need not wait.
    pub(super) fn next_work(&mut self) -> Option<Work> {
        if self.room() == 0 || self.stalled {
            return None;
        }
        let must_fence = self.fences_binds
            && ![self.completed, self.last_bind].contains(&self.posted)
            && matches!(self.backlog.front(), Some(Work::Bind { .. }));
        let work = match must_fence {
            true if self.awaits_ack_request() => return None,
            true => Work::AckRequest(None),
            false => self.backlog.pop_front()?,
        };
        match work {
            Work::Bind { .. } => self.last_bind = self.posted.wrapping_add(1),
            Work::AckRequest(_) => self.last_ack_request = self.posted.wrapping_add(1),
            _ => {}
        }
        Some(work)
    }

    fn awaits_ack_request(&self) -> bool {
        self.last_ack_request == self.posted && self.completed != self.posted
    }

    /// Whether an ack request would tell something new. It also goes behind a signalled request, because
    /// Soft-RoCE times out a lone packet that only waits for a busy peer to post a receive.
    pub(super) fn wants_ack_request(&self) -> bool {
        let is_ack_request = |work: &Work| matches!(work, Work::AckRequest(_));
        match &self.iwarp {
            Some(iwarp) => !iwarp.awaits_read() && !self.backlog.iter().any(is_ack_request),
            None => {
                self.signalled == self.completed
                    || (self.backlog.is_empty() && !self.awaits_ack_request())
            }
        }
    }

    /// Whether the peer's device has acknowledged everything.
    pub(super) fn is_drained(&self) -> bool {
        let arrived = (self.iwarp.as_ref()).map_or(self.completed, |iwarp| iwarp.confirmed());
        self.posted == arrived && self.backlog.is_empty()
    }

    /// Whether something that was posted to a queue pair which has stopped may not have arrived. A
    /// device flushes what was not acknowledged, but iWARP only what TCP has not taken.
    pub(super) fn may_have_lost(&self) -> bool {
        self.has_failed_request || (self.iwarp.is_some() && !self.is_drained())
    }

    pub(super) fn last_number(&self) -> u32 {
        self.posted
    }

    /// Takes the packets and ack requests of a link that has left out of the backlog.
    pub(super) fn discard_work_of(&mut self, link: Link, mut give_back: impl FnMut(Packet)) {
        for work in std::mem::take(&mut self.backlog) {
            match work {
                Work::Packet(packet, owner) if owner == link => {
                    self.queued_packets -= 1;
                    give_back(packet);
                }
                Work::AckRequest(owner) if owner == Some(link) => {}
                other => self.backlog.push_back(other),
            }
        }
    }

    pub(super) fn holds_buffers(&self) -> bool {
        self.queued_packets > 0 || self.holds_buffers_in_flight()
    }

    pub(super) fn holds_buffers_in_flight(&self) -> bool {
        let mut held = self.flight.iter();
        held.any(|(_, held)| matches!(held, Held::Buffer(_) | Held::Slice(_)))
    }

    /// Numbers `request`. It is signalled if asked, and often enough that a full queue always
    /// awaits a completion.
    #[inline]
    pub(super) fn number(&mut self, request: &mut SendRequest, signal: bool) {
        self.posted = self.posted.wrapping_add(1);
        request.wr_id = u64::from(self.posted) << 32 | self.id;
        if signal || self.posted.wrapping_sub(self.signalled) >= self.depth / 2 {
            self.signal(request);
        }
    }

    /// Counts all of `requests`, and [numbers](Self::number) only the last.
    pub(super) fn number_last(&mut self, requests: &mut [SendRequest]) {
        if let [others @ .., last] = requests {
            self.posted = self.posted.wrapping_add(others.len() as u32);
            self.number(last, false);
        }
    }

    /// Asks for a completion of the request that was numbered last.
    #[inline]
    pub(super) fn signal(&mut self, last: &mut SendRequest) {
        last.send_flags |= SendFlags::SIGNALED;
        self.signalled = self.posted;
    }

    /// Counts as posted all further requests that fit and need no signal, and says how many.
    pub(super) fn lease(&mut self) -> u32 {
        let unsignalled = self.posted.wrapping_sub(self.signalled);
        let count = ((self.depth / 2).saturating_sub(unsignalled + 1)).min(self.room());
        self.posted = self.posted.wrapping_add(count);
        count
    }

    #[inline]
    pub(super) fn end_lease(&mut self, unused: u32) {
        self.posted = self.posted.wrapping_sub(unused);
    }

    /// Keeps `held` until the request that was numbered last has completed.
    #[inline]
    pub(super) fn hold(&mut self, held: Held) {
        self.flight.push_back((self.posted, held));
    }

    /// Keeps all of `held` until the request of a transfer on `link` that was numbered last is known
    /// to be done. What is left of the transfer is in the backlog already.
    #[inline]
    pub(super) fn hold_until_done(
        &mut self,
        link: Link,
        last: &mut SendRequest,
        held: impl IntoIterator<Item = Held>,
    ) {
        let is_doubted = self.doubts_reads && last.opcode == Opcode::RDMA_READ;
        match is_doubted {
            true => self.backlog.push_front(Work::AckRequest(Some(link))),
            false => self.signal(last),
        }
        let number = self.posted.wrapping_add(is_doubted.into());
        held.into_iter()
            .for_each(|it| self.flight.push_back((number, it)));
    }

    pub(super) fn complete(&mut self, number: u32) {
        let number = (self.iwarp.as_mut()).map_or(number, |iwarp| iwarp.complete(number));
        (self.completed, self.stalled) = (number, false);
    }

    /// The oldest thing that completed requests held.
    pub(super) fn release(&mut self) -> Option<Held> {
        let &(number, _) = self.flight.front()?;
        if (self.completed.wrapping_sub(number) as i32) < 0 {
            return None;
        }
        self.flight.pop_front().map(|(_, held)| held)
    }

    /// Makes `request` send `packet`. An inline packet's buffer is free once that is posted.
    #[inline]
    pub(super) fn describe(
        &self,
        packet: &Packet,
        request: &mut SendRequest,
        piece: &mut Sge,
    ) -> bool {
        let inline = packet.len <= self.inline;
        *piece = Sge {
            addr: packet.buffer.as_ptr().expose_provenance() as u64,
            length: packet.len,
            lkey: packet.buffer.key(),
        };
        request.send_flags = if inline {
            SendFlags::INLINE
        } else {
            SendFlags::empty()
        };
        inline
    }
}

/// The requests of one post. It is boxed because the driver is given pointers into it.
pub(super) struct Chain {
    requests: [SendRequest; CHAIN],
    pieces: [[Sge; MAX_PIECES]; CHAIN],
    notes: [Note; CHAIN],
    len: usize,
    /// The buffers of the chain's inline packets.
    pub(super) copied: Vec<SlabBuffer>,
}

impl Chain {
    pub(super) fn new() -> Box<Self> {
        Box::new(Self {
            requests: [SendRequest::default(); CHAIN],
            pieces: [Default::default(); CHAIN],
            notes: [Note::default(); CHAIN],
            len: 0,
            copied: Vec::with_capacity(QUEUED_PACKETS),
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.len == CHAIN
    }

    /// Appends up to `most` requests, with their lists. They hold whatever they last held.
    pub(super) fn extend(&mut self, most: usize) -> (&mut [SendRequest], &mut [[Sge; MAX_PIECES]]) {
        let added = self.len..CHAIN.min(self.len + most);
        self.len = added.end;
        (&mut self.requests[added.clone()], &mut self.pieces[added])
    }

    /// Appends a blank request, with the list that it will use.
    pub(super) fn push(&mut self) -> (&mut SendRequest, &mut [Sge; MAX_PIECES]) {
        self.len += 1;
        let request = &mut self.requests[self.len - 1];
        *request = SendRequest::default();
        (request, &mut self.pieces[self.len - 1])
    }

    /// Appends a request that sends the start of `note`, if it is made inline.
    pub(super) fn push_note(&mut self, note: Note) -> &mut SendRequest {
        self.notes[self.len] = note;
        let addr = self.notes[self.len].as_ptr().expose_provenance() as u64;
        let (request, list) = self.push();
        (request.opcode, request.num_sge) = (Opcode::SEND, 1);
        (list[0].addr, list[0].length) = (addr, note.len() as u32);
        request
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The request that was appended when there were `count`, if one was, with its list.
    pub(super) fn after(
        &mut self,
        count: usize,
    ) -> Option<(&mut SendRequest, &mut [Sge; MAX_PIECES])> {
        Some((
            self.requests[..self.len].get_mut(count)?,
            &mut self.pieces[count],
        ))
    }

    pub(super) fn last(&mut self) -> Option<&mut SendRequest> {
        self.requests[..self.len].last_mut()
    }

    /// Posts a chain that is not empty, and empties it.
    ///
    /// # Safety
    /// The requests meet the demands of [`QueuePair::post_send`].
    pub(super) unsafe fn post(&mut self, queue_pair: &QueuePair) -> Result<(), PostError> {
        let (requests, mut next) = (self.requests.as_mut_ptr(), ptr::null_mut());
        for index in (0..std::mem::take(&mut self.len)).rev() {
            // SAFETY: the index is inside the array.
            unsafe {
                let request = requests.add(index);
                ((*request).next, (*request).sg_list) = (next, self.pieces[index].as_ptr());
                next = request;
            }
        }
        // SAFETY: the chain was just linked, and the rest is the caller's promise.
        unsafe { queue_pair.post_send(next) }
    }
}
