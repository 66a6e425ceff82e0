//! A send queue, the work that waits for it, and the work that it has been given.
//!
//! Requests are numbered in the order of posting. They complete in that order, so one signalled
//! request retires all before it, and most need no completion of their own.

use std::collections::VecDeque;
use std::ptr;

use rxm_buffers::Slot;
use rxm_verbs::{
    Completion, CompletionShare, Opcode, PostError, QueuePair, SendFlags, SendRequest, Sge,
};

use super::sizes::MAX_PIECES;
use crate::Link;

/// The most requests in one post, and the most packets that wait for a lane.
pub(super) const CHAIN: usize = 16;
/// Set in the id of every send request. Above it are the lane's index and the request's number.
const SEND_BIT: u64 = 1;

pub(super) struct Packet {
    pub(super) slot: Slot,
    pub(super) len: u32,
    pub(super) joinable: bool,
}

/// Which of the links that share an XRC lane a request is for. Other queue pairs ignore it.
#[derive(Clone, Copy, Default)]
pub(super) struct Route {
    pub(super) receive_queue: u32,
    /// The peer's number for the link.
    pub(super) link: u32,
}

impl Route {
    #[inline]
    pub(super) fn address(self, request: &mut SendRequest) {
        request.remote_srqn = self.receive_queue;
        request.set_immediate(self.link);
    }
}

/// Something that has not been posted. Numbers index the tables of transfers and exposures.
pub(super) enum Work {
    Packet(Packet, Route),
    Transfer(usize),
    Bind {
        exposure: usize,
        part: usize,
    },
    Invalidate {
        exposure: usize,
        part: usize,
    },
    /// A write of nothing, which the peer's device acknowledges by itself.
    Probe(Route),
}

/// What a completion releases.
pub(super) enum Held {
    Slot(Slot),
    Transfer(usize),
    /// The oldest slice of a staged transfer.
    Slice(usize),
    /// One of an exposure's windows is no longer valid.
    Window {
        exposure: usize,
        part: usize,
    },
}

pub(super) struct Lane {
    pub(super) queue_pair: QueuePair,
    pub(super) backlog: VecDeque<Work>,
    /// How many of the backlog are packets.
    pub(super) queued_packets: usize,
    /// Each entry is released by the request with that number, which is signalled or comes before
    /// one that is.
    pub(super) flight: VecDeque<(u32, Held)>,
    pub(super) links: Vec<Link>,
    pub(super) broken: bool,
    /// The first of the backlog needs something that a completion will release.
    pub(super) stalled: bool,
    depth: u32,
    /// Room for a completion of every request.
    _share: CompletionShare,
    pub(super) inline: u32,
    /// Soft-RoCE runs a bind again, and fails it, whenever it repeats an earlier request. So there
    /// a bind is posted only when all before it has been acknowledged.
    fences_binds: bool,
    id: u64,
    posted: u32,
    signalled: u32,
    completed: u32,
    /// The last number that fits the queue and need not be signalled.
    last_quiet: u32,
    last_bind: u32,
    last_probe: u32,
}

impl Lane {
    pub(super) fn new(
        index: usize,
        queue_pair: QueuePair,
        depth: u32,
        share: CompletionShare,
    ) -> Self {
        Self {
            inline: queue_pair.capacity().max_inline_data,
            fences_binds: queue_pair.context().limits().soft_roce,
            queue_pair,
            backlog: VecDeque::new(),
            queued_packets: 0,
            flight: VecDeque::new(),
            links: Vec::new(),
            broken: false,
            stalled: false,
            depth,
            _share: share,
            id: (index as u64) << 1 | SEND_BIT,
            posted: 0,
            signalled: 0,
            completed: 0,
            last_quiet: (depth / 2).saturating_sub(1),
            last_bind: 0,
            last_probe: 0,
        }
    }

    /// The lane and number of the send request that completed; `None` for a receive.
    #[inline]
    pub(super) fn request_of(completion: &Completion) -> Option<(usize, u32)> {
        let id = completion.wr_id;
        (id & SEND_BIT != 0).then_some((id as u32 as usize >> 1, (id >> 32) as u32))
    }

    #[inline]
    pub(super) fn room(&self) -> u32 {
        self.depth - self.posted.wrapping_sub(self.completed)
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
            true if self.awaits_probe() => return None,
            true => Work::Probe(Route::default()),
            false => self.backlog.pop_front()?,
        };
        match work {
            Work::Bind { .. } => self.last_bind = self.posted.wrapping_add(1),
            Work::Probe(_) => self.last_probe = self.posted.wrapping_add(1),
            _ => {}
        }
        Some(work)
    }

    fn awaits_probe(&self) -> bool {
        self.last_probe == self.posted && self.completed != self.posted
    }

    /// Whether a probe would tell something new. It also goes behind a signalled request, because
    /// Soft-RoCE times out a lone packet that only waits for a busy peer to post a receive.
    pub(super) fn wants_probe(&self) -> bool {
        self.signalled == self.completed || (self.backlog.is_empty() && !self.awaits_probe())
    }

    /// Whether the peer's device has acknowledged everything.
    pub(super) fn is_drained(&self) -> bool {
        self.posted == self.completed && self.backlog.is_empty()
    }

    pub(super) fn holds_slots(&self) -> bool {
        self.queued_packets > 0 || self.holds_slots_in_flight()
    }

    pub(super) fn holds_slots_in_flight(&self) -> bool {
        let mut held = self.flight.iter();
        held.any(|(_, held)| matches!(held, Held::Slot(_) | Held::Slice(_)))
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

    /// Asks for a completion of the request that was numbered last.
    #[inline]
    pub(super) fn signal(&mut self, last: &mut SendRequest) {
        last.send_flags |= SendFlags::SIGNALED;
        self.signalled = self.posted;
        self.update_last_quiet();
    }

    #[inline]
    fn update_last_quiet(&mut self) {
        let unsignalled = self.posted.wrapping_sub(self.signalled);
        let quiet = (self.depth / 2).saturating_sub(unsignalled + 1);
        self.last_quiet = self.posted.wrapping_add(quiet.min(self.room()));
    }

    /// Counts an unsignalled request and gives its id, unless it would have to wait or be signalled.
    /// Such a request completes only by failing, so the id needs no number.
    #[inline(always)]
    pub(super) fn number_quietly(&mut self) -> Option<u64> {
        if self.posted == self.last_quiet || !self.backlog.is_empty() {
            return None;
        }
        self.posted = self.posted.wrapping_add(1);
        Some(self.id)
    }

    /// Keeps `held` until the request that was numbered last has completed.
    #[inline]
    pub(super) fn hold(&mut self, held: Held) {
        self.flight.push_back((self.posted, held));
    }

    pub(super) fn complete(&mut self, number: u32) {
        (self.completed, self.stalled) = (number, false);
        self.update_last_quiet();
    }

    /// The oldest thing that completed requests held.
    pub(super) fn release(&mut self) -> Option<Held> {
        let &(number, _) = self.flight.front()?;
        if (self.completed.wrapping_sub(number) as i32) < 0 {
            return None;
        }
        self.flight.pop_front().map(|(_, held)| held)
    }

    /// Makes `request` send `packet`. An inline packet's slot is free once that is posted.
    #[inline]
    pub(super) fn describe(
        &self,
        packet: &Packet,
        request: &mut SendRequest,
        piece: &mut Sge,
    ) -> bool {
        let inline = packet.len <= self.inline;
        *piece = Sge {
            addr: packet.slot.as_ptr().expose_provenance() as u64,
            length: packet.len,
            lkey: packet.slot.key(),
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
    len: usize,
    /// A send of one piece, for the common post of a lone packet.
    pub(super) lone: (SendRequest, Sge),
    /// The slots of the chain's inline packets.
    pub(super) copied: Vec<Slot>,
}

impl Chain {
    /// `send` is the opcode of packets.
    pub(super) fn new(send: Opcode) -> Box<Self> {
        let mut lone = SendRequest::default();
        (lone.opcode, lone.num_sge) = (send, 1);
        Box::new(Self {
            requests: [SendRequest::default(); CHAIN],
            pieces: Default::default(),
            len: 0,
            lone: (lone, Sge::default()),
            copied: Vec::with_capacity(CHAIN),
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.len == CHAIN
    }

    /// Appends a blank request, with the list that it will use.
    pub(super) fn push(&mut self) -> (&mut SendRequest, &mut [Sge; MAX_PIECES]) {
        self.len += 1;
        let request = &mut self.requests[self.len - 1];
        *request = SendRequest::default();
        (request, &mut self.pieces[self.len - 1])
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
