//! What each packet from a peer does. An error here ends that peer's session.

use rxm_buffers::View;
use rxm_queues::Envelope;
use rxm_transport::Link;
use rxm_wire::{Control, HEADER_LEN, Packet, Record};

use super::Body;
use crate::endpoint::Core;
use crate::error::{not_agreed, violation};
use crate::label::{is_call, label_of};
use crate::matching::{PendingCompletion, Receive};
use crate::operation::{Awaiting, Reply, Stage};
use crate::session::cost;
use crate::{Error, Label};

impl Core {
    /// Copies a packet into `space` to be parsed there, apart from the payload of a segment.
    #[inline(never)]
    pub(super) fn take_other_shared(&mut self, link: Link, packet: View<'_>, space: &mut [u8]) {
        let (copy, mut body) = (&mut space[..packet.len()], packet);
        let header = body.take_up_to(HEADER_LEN);
        header.copy_to(&mut copy[..header.len()]);
        if !matches!(Packet::parse(copy), Ok(Packet::Segment(..))) {
            body.copy_to(&mut copy[header.len()..]);
        }
        self.take_other(link, copy, packet);
    }

    /// A segment's payload is read from `original`, and everything else from `packet`.
    #[inline(never)]
    pub(super) fn take_other(&mut self, link: Link, packet: &[u8], original: View<'_>) {
        let Some(slot) = self.links.slot_of(link) else {
            return;
        };
        self.peers[slot].terms.credits.receive_used();
        let was_catching_up = self.peers[slot].session.receipts.is_catching_up();
        let outcome = match Record::starts(packet) {
            true => (self.check_open(slot, packet.len()))
                .and_then(|()| self.on_records(slot, packet.into())),
            false => self.on_full_packet(slot, packet, original),
        };
        let state = &mut self.peers[slot];
        if was_catching_up && !state.session.receipts.is_catching_up() {
            state.unpark();
            self.refresh(slot);
        }
        self.end_input(slot, outcome);
    }

    /// Counts `len` bytes of the peer's stream, if it may be sending that.
    #[inline]
    pub(crate) fn check_open(&mut self, slot: u32, len: usize) -> Result<(), Error> {
        if !self.peers[slot].session.is_open() {
            return Err(violation("it sent a packet before its hello"));
        }
        self.count_received(slot, len);
        Ok(())
    }

    /// The link tells who sent a packet, so its connection id is never looked at.
    #[inline(never)]
    fn on_full_packet(
        &mut self,
        slot: u32,
        bytes: &[u8],
        mut original: View<'_>,
    ) -> Result<(), Error> {
        let packet = Packet::parse(bytes).map_err(violation)?;
        match packet {
            Packet::Credit { .. } | Packet::Control(Control::Hello(_)) => {}
            _ if packet.is_sequenced() => self.check_open(slot, bytes.len())?,
            _ => self.check_open(slot, 0)?,
        }
        let state = &mut self.peers[slot];
        match packet {
            Packet::Eager(message, payload) => {
                self.on_eager(slot, label_of(message.envelope), payload.into())
            }
            Packet::Segment(segment, payload) => {
                original.take_up_to(HEADER_LEN);
                self.on_segment(slot, segment, original.take_up_to(payload.len()))
            }
            Packet::Rendezvous {
                message,
                msg_id,
                buffers,
            } => self.on_rts(slot, message, msg_id, &buffers),
            Packet::ReadDone { msg_id, .. } => self.on_matched(slot, msg_id, None),
            Packet::WriteTargets {
                msg_id, buffers, ..
            } => self.on_matched(slot, msg_id, Some(&buffers)),
            Packet::WriteDone { msg_id, .. } => self.on_write_fin(slot, msg_id),
            Packet::AtomicRequest(request, values) => {
                self.on_atomic_request(slot, &request, values)
            }
            Packet::AtomicResponse(response, values) => {
                self.on_atomic_response(slot, response, values)
            }
            Packet::Credit { count, .. } if state.terms.credits.in_use() => {
                state.terms.credits.add(count);
                Ok(())
            }
            Packet::Credit { .. } => Err(violation("it sent credits, which were not agreed")),
            _ if state.session.is_extended() => self.on_extension(slot, packet),
            _ => Err(not_agreed()),
        }
    }

    fn on_extension(&mut self, slot: u32, packet: Packet<'_>) -> Result<(), Error> {
        match packet {
            Packet::DeliveryRequest { id, .. } => {
                let state = &mut self.peers[slot];
                let conn_id = state.terms.conn_id();
                state
                    .ops
                    .answer(Reply::Answer(Packet::DeliveryAck { conn_id, id }))
            }
            Packet::DeliveryAck { id, .. } => self.on_delivery_ack(slot, id),
            Packet::Cancel { msg_id, .. } => self.on_cancel(slot, msg_id),
            Packet::Declined { msg_id, .. } => self.on_declined(slot, msg_id),
            Packet::Slice {
                msg_id,
                offset,
                payload,
            } => self.on_data_packet(slot, msg_id, offset, payload),
            Packet::WriteTerms(terms) => {
                self.peers[slot].session.hear_write_terms(terms);
                Ok(())
            }
            Packet::Accessed(accessed) => self.on_accessed(accessed),
            Packet::Control(control) => self.on_control(slot, control),
            _ => Err(not_agreed()),
        }
    }

    pub(super) fn on_eager(
        &mut self,
        slot: u32,
        label: Label,
        payload: View<'_>,
    ) -> Result<(), Error> {
        let (size, cost) = (payload.len() as u64, cost(payload.len()));
        let Some(mut pending) = self.match_arrival(slot, label, size, cost)? else {
            return self.keep_eager(slot, label, payload);
        };
        pending.fill_from(0, payload);
        self.matching.deliver(pending);
        Ok(())
    }

    #[inline(never)]
    fn keep_eager(&mut self, slot: u32, label: Label, payload: View<'_>) -> Result<(), Error> {
        // No receive will come, and the sender may be waiting for window in order to close too.
        if !self.matching.is_closing() {
            let body = Body::whole(payload, &mut self.matching.pool);
            self.keep_unexpected(slot, label, payload.len() as u64, body)?;
        }
        Ok(())
    }

    /// Charges a message that has begun to arrive to the window, and finds its receive.
    #[inline]
    pub(crate) fn match_arrival(
        &mut self,
        slot: u32,
        label: Label,
        size: u64,
        cost: usize,
    ) -> Result<Option<PendingCompletion>, Error> {
        self.charge_arrival(slot, cost)?;
        let state = &mut self.peers[slot];
        state.tally.received(size);
        let envelope = Envelope {
            source: slot,
            tag: label.tag,
        };
        let receive = match is_call(label) {
            true => self.match_call(slot, label, size),
            false => (self.matching).match_arrival(envelope, size, || state.pending())?,
        };
        Ok(receive.map(|receive| self.pending_for(receive, slot, label, size)))
    }

    #[inline]
    pub(crate) fn pending_for(
        &self,
        receive: Receive,
        slot: u32,
        label: Label,
        size: u64,
    ) -> PendingCompletion {
        let mut pending = receive.matched(self.handle(slot), label, size);
        pending.completion.life = self.peers[slot].session.life();
        pending
    }

    #[inline]
    pub(crate) fn charge_arrival(&mut self, slot: u32, cost: usize) -> Result<(), Error> {
        let session = &mut self.peers[slot].session;
        match session.is_extended() {
            true => session.receive_window.charge(cost),
            false => Ok(()),
        }
    }

    fn on_delivery_ack(&mut self, slot: u32, id: u64) -> Result<(), Error> {
        let state = &mut self.peers[slot];
        match state.ops.named(id) {
            Some((index, Stage::Awaiting(Awaiting::DeliveryAck))) => {
                state.session.answered();
                self.note_answer(slot, index);
                self.peers[slot].finish(index, &mut self.matching);
                Ok(())
            }
            _ => Err(violation(
                "it confirmed a delivery that it was not asked about",
            )),
        }
    }

    /// An answer to an operation shows that the peer has all that was sent up to it.
    pub(crate) fn note_answer(&mut self, slot: u32, index: u32) {
        let state = &mut self.peers[slot];
        let position = state.op(index).position();
        state.session.resend.confirm(position, &mut self.spares);
    }
}
