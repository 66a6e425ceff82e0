//! What each packet from a peer does. An error here ends that peer's connection.

use std::fmt::Display;

use rxm_queues::Envelope;
use rxm_transport::Link;
use rxm_wire::{Packet, Record};

use crate::connection::Reply;
use crate::endpoint::Core;
use crate::ledger::Report;
use crate::operation::Stage;
use crate::session::label_of;
use crate::unexpected::Body;
use crate::{Error, ErrorKind, Label, Peer, Tag, budget};

#[cold]
pub(crate) fn violation(what: impl Display) -> Error {
    Error::new(
        ErrorKind::Protocol,
        format_args!("the peer broke the protocol: {what}"),
    )
}

#[cold]
pub(crate) fn malformed(cause: rxm_wire::Error) -> Error {
    violation(cause)
}

impl Core {
    /// The peer at `slot`, if its records may take the short cuts. A connection that packs has no
    /// credits to count.
    #[inline(always)]
    fn packing_peer(&self, slot: u32) -> Option<Peer> {
        let packs = self.connections[slot].session.packs;
        self.map.addresses().peer_at(slot).filter(|_| packs)
    }

    /// The shortest way, for short records with a plain tag that come in the order of their
    /// receives. Returns the rest of the packet, unless nothing at all is left to do.
    #[inline(always)]
    pub(crate) fn take_short_records<'a>(
        &mut self,
        slot: u32,
        mut bytes: &'a [u8],
    ) -> Option<&'a [u8]> {
        let Some(peer) = self.packing_peer(slot) else {
            return Some(bytes);
        };
        let connection = &mut self.connections[slot];
        while let Some((tag, payload, rest)) = Record::parse_tagged(bytes)
            && self.ledger.deliver_short(peer, Tag(tag).into(), payload)
        {
            connection.tally.received(payload.len() as u64);
            bytes = rest;
            if connection
                .session
                .budget
                .consumed(budget::cost(payload.len()))
            {
                break;
            }
            if bytes.is_empty() {
                return None;
            }
        }
        Some(bytes)
    }

    /// The short cut for any records whose receives are next in line. Returns the rest of the packet.
    #[inline(always)]
    pub(crate) fn take_expected_records<'a>(&mut self, slot: u32, mut bytes: &'a [u8]) -> &'a [u8] {
        let Some(peer) = self.packing_peer(slot) else {
            return bytes;
        };
        let connection = &mut self.connections[slot];
        while let Ok((Record { envelope, payload }, rest)) = Record::parse(bytes)
            && self
                .ledger
                .deliver_expected(peer, label_of(envelope), payload)
        {
            connection.tally.received(payload.len() as u64);
            connection
                .session
                .budget
                .consumed(budget::cost(payload.len()));
            bytes = rest;
        }
        if connection.session.budget.return_due().is_some() {
            self.connections.mark(slot);
        }
        bytes
    }

    pub(crate) fn on_records(&mut self, slot: u32, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            let (record, rest) = Record::parse(bytes).map_err(malformed)?;
            self.on_eager(slot, label_of(record.envelope), record.payload)?;
            bytes = rest;
        }
        Ok(())
    }

    /// The link tells who sent a packet, so its connection id is never looked at.
    #[inline(never)]
    pub(crate) fn on_full_packet(
        &mut self,
        slot: u32,
        link: Link,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let connection = &mut self.connections[slot];
        connection.inbound = Some(link);
        match Packet::parse(bytes).map_err(malformed)? {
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
            Packet::Credit { count, .. } if connection.session.credits.in_use() => {
                connection.session.credits.add(count);
            }
            Packet::Credit { .. } => {
                return Err(violation("it sent credits, which were not agreed"));
            }
            Packet::Probe { id, .. } => connection.answer(Reply::ProbeAck(id))?,
            Packet::ProbeAck { id, .. } => self.on_probe_ack(slot, id)?,
            Packet::Budget { bytes, .. } => connection.session.budget.refill(bytes),
            Packet::Goodbye { .. } => connection.session.heard_goodbye = true,
            _ => {
                return Err(violation(
                    "it sent a packet of an extension that was not agreed",
                ));
            }
        }
        // Each of these either needs an answer or frees something that sends may wait for.
        self.connections.mark(slot);
        Ok(())
    }

    fn on_eager(&mut self, slot: u32, label: Label, payload: &[u8]) -> Result<(), Error> {
        let size = payload.len() as u64;
        let Some(mut report) = self.match_arrival(slot, label, size)? else {
            return self.keep_eager(slot, label, payload);
        };
        report.fill(0, payload);
        self.ledger.deliver(report);
        self.payload_consumed(slot, size);
        Ok(())
    }

    #[inline(never)]
    fn keep_eager(&mut self, slot: u32, label: Label, payload: &[u8]) -> Result<(), Error> {
        let body = Body::whole(payload, &mut self.ledger.pool);
        self.keep_unexpected(slot, label, payload.len() as u64, body)?;
        Ok(())
    }

    /// Finds the receive for a message that has begun to arrive.
    #[inline(always)]
    pub(crate) fn match_arrival(
        &mut self,
        slot: u32,
        label: Label,
        size: u64,
    ) -> Result<Option<Report>, Error> {
        let connection = &mut self.connections[slot];
        connection.tally.received(size);
        let envelope = Envelope {
            source: slot,
            tag: label.tag,
        };
        let pending = || connection.pending();
        let Some(receive) = self.ledger.match_arrival(envelope, size, pending)? else {
            return Ok(None);
        };
        let peer = self.map.addresses().peer_at(slot);
        Ok(Some(receive.matched(peer, label, size)))
    }

    /// Gives the peer back the budget that a message of `size` bytes cost it.
    #[inline(always)]
    pub(crate) fn payload_consumed(&mut self, slot: u32, size: u64) {
        if self.connections[slot]
            .session
            .budget
            .consumed(budget::cost(size as usize))
        {
            self.connections.mark(slot);
        }
    }

    fn on_probe_ack(&mut self, slot: u32, id: u64) -> Result<(), Error> {
        let connection = &mut self.connections[slot];
        if let Ok(question) = u32::try_from(id) {
            connection.session.budget.answered(question);
            return Ok(());
        }
        match connection.op_named(id) {
            Some((index, op)) if matches!(op.stage, Stage::Probed) => {
                connection.session.unanswered -= 1;
                connection.finish(index, &mut self.ledger);
                Ok(())
            }
            _ => Err(violation("it answered a probe that was not sent")),
        }
    }
}
