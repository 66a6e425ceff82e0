//! A short cut for a packet that nothing holds up, without the backlog or a chain. It saves a tenth of a
//! small message's instructions.
//!
//! An idle send queue leases its next unsignalled requests to its link, so that an inline send looks
//! at nothing else. Whatever else posts for the link goes through
//! [`for_sending`](super::connection::Connections::for_sending), which ends the lease.

use rxm_verbs::{Opcode, PostError, Poster, SendFlags, SendRequest, Sge};

use super::VerbsTransport;
use super::connection::State;
use super::send_queue::{Held, Packet, SendQueue};
use super::sizes::INLINE;
use crate::Link;

/// A link's right to post inline sends. Only an open link with nothing queued has any `left`.
#[derive(Default)]
pub(super) struct Lease {
    pub(super) left: u32,
    /// The longest packet; 0 where links share the send queue.
    limit: u8,
    /// Such a request completes only by failing, so its id needs no number.
    id: u64,
    poster: Poster,
}

impl Lease {
    pub(super) fn of(sq: &SendQueue) -> Self {
        let limit = if sq.is_shared { 0 } else { sq.inline };
        Self {
            left: 0,
            limit: limit.try_into().unwrap_or(u8::MAX),
            id: sq.id(),
            poster: sq.queue_pair.poster(),
        }
    }
}

/// A request that is made in advance. Between posts it is an inline send of `bytes`.
pub(super) struct Direct {
    request: SendRequest,
    piece: Sge,
    bytes: [u8; INLINE as usize],
}

impl Direct {
    /// It is boxed because it points into itself.
    pub(super) fn new() -> Box<Self> {
        let mut direct = Box::new(Self {
            request: SendRequest::default(),
            piece: Sge::default(),
            bytes: [0; INLINE as usize],
        });
        (direct.request.opcode, direct.request.num_sge) = (Opcode::SEND, 1);
        direct.request.sg_list = &raw const direct.piece;
        direct.reset();
        direct
    }

    #[inline(always)]
    fn reset(&mut self) {
        self.request.send_flags = SendFlags::INLINE;
        self.piece.addr = self.bytes.as_ptr().expose_provenance() as u64;
    }

    #[inline(always)]
    fn fill(&mut self, head: &[u8], payload: &[u8]) {
        let len = head.len() + payload.len();
        self.piece.length = len as u32;
        let (front, back) = self.bytes[..len].split_at_mut(head.len());
        front.copy_from_slice(head);
        rxm_buffers::copy(payload, back);
    }

    /// Posts the request as the next of a send queue that has room.
    ///
    /// # Safety
    /// It is inline, or its memory is registered and held until its completion.
    #[inline(always)]
    unsafe fn post_numbered(&mut self, sq: &mut SendQueue, signal: bool) -> Result<(), PostError> {
        sq.number(&mut self.request, signal);
        // SAFETY: the caller's promise.
        let posted = unsafe { sq.queue_pair.post_send(&mut self.request) };
        self.reset();
        posted
    }
}

impl VerbsTransport {
    #[inline(always)]
    pub(super) fn send_inline(&mut self, link: Link, head: &[u8], payload: &[u8]) -> bool {
        let lease = self.connections.get(link).map(|it| &mut it.lease);
        let Some(lease) = lease.filter(|it| head.len() + payload.len() <= it.limit.into()) else {
            return false;
        };
        self.direct.fill(head, payload);
        let Some(left) = lease.left.checked_sub(1) else {
            return self.post_and_lease(link);
        };
        (lease.left, self.direct.request.wr_id) = (left, lease.id);
        // SAFETY: the link is open, so its queue pair is live. The post copies the bytes.
        let posted = unsafe { lease.poster.post(&mut self.direct.request) };
        self.check_post(link, posted)
    }

    /// Posts the inline send that has been filled in, if nothing holds it up.
    #[cold]
    #[inline(never)]
    fn post_and_lease(&mut self, link: Link) -> bool {
        let connection = self.connections.in_state(link, State::Open);
        let Some(connection) = connection.filter(|it| it.open.is_none() && !it.waiting) else {
            return false;
        };
        let sq = &mut self.send_queues[connection.sq];
        if !sq.is_clear() {
            return false;
        }
        // SAFETY: the request is inline.
        let posted = unsafe { self.direct.post_numbered(sq, false) };
        connection.lease.left = sq.lease();
        self.check_post(link, posted)
    }

    /// Posts a packet on the link's own send queue, which is clear.
    #[inline]
    pub(super) fn post_packet(&mut self, link: Link, index: usize, packet: Packet) -> bool {
        let (sq, direct) = (&mut self.send_queues[index], &mut *self.direct);
        let inline = sq.describe(&packet, &mut direct.request, &mut direct.piece);
        // SAFETY: the buffer is registered, and is copied by the post or held until its completion.
        let posted = unsafe { direct.post_numbered(sq, !inline) };
        match inline {
            true => self.pool.give(packet.buffer),
            false => sq.hold(Held::Buffer(packet.buffer)),
        }
        self.check_post(link, posted)
    }

    #[inline(always)]
    fn check_post(&mut self, link: Link, posted: Result<(), PostError>) -> bool {
        posted.map_err(|it| self.refused_post(link, it)).is_ok()
    }

    #[cold]
    fn refused_post(&mut self, link: Link, error: PostError) {
        if let Some(index) = self.connections.get(link).map(|it| it.sq) {
            self.post_failed(index, error);
        }
    }
}
