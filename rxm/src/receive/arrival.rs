//! What each packet from a peer does. An error here ends that peer's session.

use rxm_queues::Envelope;
use rxm_wire::{Control, Packet, Record};

use super::Body;
use crate::call::is_call;
use crate::endpoint::Core;
use crate::error::violation;
use crate::ledger::{Receive, Report, Source};
use crate::link::label_of;
use crate::peer::{Reply, Stage};
use crate::session::cost;
use crate::{Error, Label, Tag};

impl Core {
    /// The shortest way, for short records with a plain tag that come in the order of their
    /// receives. A link that packs has no credits to count.
    #[inline(always)]
    pub(super) fn take_records(&mut self, source: Source, packet: &[u8]) {
        let (state, mut bytes) = (&mut self.peers[source.slot], packet);
        state.session.receipts.count(packet.len());
        while let Some((tag, payload, rest)) = Record::parse_tagged(bytes)
            && self.ledger.deliver_short(source, Tag(tag).into(), payload)
        {
            state.tally.received(payload.len() as u64);
            let is_due = state.session.receive_window.count(cost(payload.len()));
            if rest.is_empty() && !is_due && !state.session.receipts.count(0) {
                return;
            }
            bytes = rest;
        }
        self.take_more_records(source.slot, bytes);
    }

    /// Any records whose receives are next in line have a short cut too.
    #[inline(never)]
    fn take_more_records(&mut self, slot: u32, mut bytes: &[u8]) {
        self.count_received(slot, 0);
        let state = &mut self.peers[slot];
        while let Some(source) = state.source
            && let Ok((Record { envelope, payload }, rest)) = Record::parse(bytes)
            && !is_call(label_of(envelope))
            && self
                .ledger
                .deliver_expected(source, label_of(envelope), payload)
        {
            state.tally.received(payload.len() as u64);
            state.session.receive_window.count(cost(payload.len()));
            bytes = rest;
        }
        if state.session.receive_window.is_due() {
            self.peers.mark(slot);
        }
        let outcome = self.on_records(slot, bytes);
        self.check(slot, outcome);
    }

    #[inline(never)]
    pub(super) fn take_other(&mut self, slot: u32, packet: &[u8]) {
        self.receive_used(slot);
        let was_catching_up = self.peers[slot].session.receipts.is_catching_up();
        let outcome = match Record::starts(packet) {
            true => {
                (self.check_open(slot, packet.len())).and_then(|()| self.on_records(slot, packet))
            }
            false => self.on_full_packet(slot, packet),
        };
        let state = &mut self.peers[slot];
        if was_catching_up && !state.session.receipts.is_catching_up() {
            state.unpark();
            self.peers.mark(slot);
            self.refresh(slot);
        }
        self.check(slot, outcome);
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

    fn on_records(&mut self, slot: u32, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            let (record, rest) = Record::parse(bytes).map_err(violation)?;
            self.on_eager(slot, label_of(record.envelope), record.payload)?;
            bytes = rest;
        }
        Ok(())
    }

    /// The link tells who sent a packet, so its connection id is never looked at.
    #[inline(never)]
    fn on_full_packet(&mut self, slot: u32, bytes: &[u8]) -> Result<(), Error> {
        let packet = Packet::parse(bytes).map_err(violation)?;
        match packet {
            Packet::Credit { .. } | Packet::Control(Control::Hello(_)) => {}
            _ if packet.is_sequenced() => self.check_open(slot, bytes.len())?,
            _ => self.check_open(slot, 0)?,
        }
        let state = &mut self.peers[slot];
        match packet {
            Packet::Eager(message, payload) => {
                return self.on_eager(slot, label_of(message.envelope), payload);
            }
            Packet::Segment(segment, payload) => return self.on_segment(slot, segment, payload),
            Packet::Rendezvous {
                message,
                msg_id,
                buffers,
            } => {
                return self.on_announcement(slot, message, msg_id, &buffers);
            }
            Packet::ReadDone { msg_id, .. } => self.on_matched(slot, msg_id, None)?,
            Packet::WriteTargets {
                msg_id, buffers, ..
            } => self.on_matched(slot, msg_id, Some(&buffers))?,
            Packet::WriteDone { msg_id, .. } => self.on_write_done(slot, msg_id)?,
            Packet::AtomicRequest(request, values) => {
                self.on_atomic_request(slot, &request, values)?
            }
            Packet::AtomicResponse(response, values) => {
                self.on_atomic_response(slot, response, values)?
            }
            Packet::Credit { count, .. } if state.terms.credits.in_use() => {
                state.terms.credits.add(count);
            }
            Packet::Credit { .. } => {
                return Err(violation("it sent credits, which were not agreed"));
            }
            _ if state.session.is_extended() => self.on_extension(slot, packet)?,
            _ => return Err(not_agreed()),
        }
        // Each of these either needs an answer or frees something that sends may wait for.
        self.peers.mark(slot);
        Ok(())
    }

    fn on_extension(&mut self, slot: u32, packet: Packet<'_>) -> Result<(), Error> {
        match packet {
            Packet::Probe { id, .. } => self.peers[slot].answer(Reply::DeliveryAck(id)),
            Packet::ProbeAck { id, .. } => self.on_delivery_ack(slot, id),
            Packet::Cancel { msg_id, .. } => self.on_cancel(slot, msg_id),
            Packet::Declined { msg_id, .. } => self.on_declined(slot, msg_id),
            Packet::Slice {
                msg_id,
                offset,
                payload,
            } => self.on_slice(slot, msg_id, offset, payload),
            Packet::WriteTerms(terms) => {
                self.peers[slot].session.write_terms_received = terms;
                Ok(())
            }
            Packet::Accessed(accessed) => self.on_accessed(accessed),
            Packet::Control(control) => self.on_control(slot, control),
            _ => Err(not_agreed()),
        }
    }

    fn on_eager(&mut self, slot: u32, label: Label, payload: &[u8]) -> Result<(), Error> {
        let (size, cost) = (payload.len() as u64, cost(payload.len()));
        let Some(mut report) = self.match_arrival(slot, label, size, cost)? else {
            return self.keep_eager(slot, label, payload);
        };
        report.fill(0, payload);
        self.ledger.deliver(report);
        Ok(())
    }

    #[inline(never)]
    fn keep_eager(&mut self, slot: u32, label: Label, payload: &[u8]) -> Result<(), Error> {
        // No receive will come, and the sender may be waiting for window in order to close too.
        if !self.ledger.is_closing() {
            let body = Body::whole(payload, &mut self.ledger.pool);
            self.keep_unexpected(slot, label, payload.len() as u64, body)?;
        }
        Ok(())
    }

    /// Charges a message that has begun to arrive to the window, and finds its receive.
    #[inline(always)]
    pub(crate) fn match_arrival(
        &mut self,
        slot: u32,
        label: Label,
        size: u64,
        cost: usize,
    ) -> Result<Option<Report>, Error> {
        self.charge_arrival(slot, cost)?;
        let state = &mut self.peers[slot];
        state.tally.received(size);
        let envelope = Envelope {
            source: slot,
            tag: label.tag,
        };
        let receive = match is_call(label) {
            true => self.match_call(slot, label, size),
            false => (self.ledger).match_arrival(envelope, size, || state.pending())?,
        };
        Ok(receive.map(|receive| self.report_for(receive, slot, label, size)))
    }

    #[inline(always)]
    pub(crate) fn report_for(
        &self,
        receive: Receive,
        slot: u32,
        label: Label,
        size: u64,
    ) -> Report {
        let mut report = receive.matched(self.handle(slot), label, size);
        report.completion.life = self.peers[slot].session.life();
        report
    }

    #[inline(always)]
    pub(crate) fn charge_arrival(&mut self, slot: u32, cost: usize) -> Result<(), Error> {
        let session = &mut self.peers[slot].session;
        let needs_serving = match session.is_extended() {
            true => session.receive_window.charge(cost)?,
            false => self.ledger.is_backlogged(),
        };
        if needs_serving {
            self.peers.mark(slot);
        }
        Ok(())
    }

    fn on_delivery_ack(&mut self, slot: u32, id: u64) -> Result<(), Error> {
        let state = &mut self.peers[slot];
        match state.op_named(id) {
            Some((index, op)) if matches!(op.stage, Stage::DeliveryAsked) => {
                state.session.unanswered -= 1;
                self.note_answer(slot, index);
                self.peers[slot].finish(index, &mut self.ledger);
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
        let position = state.op(index).position;
        state.session.resend.confirm(position, &mut self.spares);
    }
}

fn not_agreed() -> Error {
    violation("it sent a packet of an extension that was not agreed")
}
