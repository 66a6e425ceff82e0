//! The short cut for a small packet that nothing holds up: no slot, and a request made in advance.

use std::ptr;

use rxm_verbs::{Opcode, SendFlags, SendRequest, Sge};

use super::VerbsTransport;
use super::connection::State;
use super::sizes::INLINE;
use crate::Link;

/// An inline send of its own bytes.
pub(super) struct Express {
    request: SendRequest,
    piece: Sge,
    bytes: [u8; INLINE as usize],
}

impl Express {
    pub(super) fn new() -> Self {
        let mut request = SendRequest::default();
        (request.opcode, request.num_sge) = (Opcode::SEND, 1);
        request.send_flags = SendFlags::INLINE;
        Self {
            request,
            piece: Sge::default(),
            bytes: [0; INLINE as usize],
        }
    }
}

impl VerbsTransport {
    #[inline(always)]
    pub(super) fn send_express(&mut self, link: Link, head: &[u8], payload: &[u8]) -> bool {
        let len = head.len() + payload.len();
        let Some(connection) = self.connections.in_state(link, State::Open) else {
            return false;
        };
        if connection.open.is_some() || connection.waiting || len > connection.express_limit.into()
        {
            return false;
        }
        let index = connection.lane;
        let lane = &mut self.lanes[index];
        let Some(id) = lane.number_quietly() else {
            return false;
        };
        let Express {
            request,
            piece,
            bytes,
        } = &mut self.express;
        let (front, back) = bytes[..len].split_at_mut(head.len());
        front.copy_from_slice(head);
        rxm_buffers::copy(payload, back);
        (piece.addr, piece.length) = (bytes.as_ptr().expose_provenance() as u64, len as u32);
        (request.wr_id, request.sg_list) = (id, ptr::from_ref(piece));
        // SAFETY: the request is inline, so the post copies the bytes.
        let posted = unsafe { lane.queue_pair.post_send(request) };
        posted
            .map_err(|error| self.post_failed(index, error))
            .is_ok()
    }
}
