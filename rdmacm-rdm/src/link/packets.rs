//! What a link sends through its ring, and the two bytes that it sends beside it.

use rxm_buffers::Memory;
use rxm_queues::matching::MatchState;
use rxm_queues::{Error, ErrorKind, Tag};
use rxm_verbs::{Opcode, Sge};
use rxm_wire::rdm::{HEADER_LEN, Packet, Rts, Target};

use super::send_queue::Flight;
use super::{Link, Op, Stage};
use crate::fabric::{Fabric, Work};
use crate::settings::Settings;

impl<F: Fabric> Link<F> {
    #[inline]
    pub(super) fn has_slot(&self) -> bool {
        self.keys.is_some() && self.queue.has_room() && self.rings.send.has_room()
    }

    /// Sends a message that fits a slot, unless that would overtake something or has to wait.
    #[inline(always)]
    pub(crate) fn try_eager(&mut self, tag: Option<Tag>, bytes: &[u8]) -> bool {
        let possible =
            self.postponed.is_empty() && self.acknowledgements.is_empty() && self.has_slot();
        if possible {
            let packet = Packet::Eager {
                tag: tag.map(|tag| tag.0),
                len: bytes.len(),
            };
            self.send_packet(packet, None, |_, payload| rxm_buffers::copy(bytes, payload));
        }
        possible
    }

    /// Sends `packet` through a slot, which has to be free. `fill` writes an eager payload.
    #[inline(always)]
    fn send_packet(
        &mut self,
        packet: Packet,
        flight: Option<Flight<F>>,
        fill: impl FnOnce(&slab::Slab<super::Entry<F>>, &mut [u8]),
    ) {
        let transfer = self.rings.send.push(packet.wire_len(), |slot| {
            packet.emit(slot);
            fill(&self.ops, &mut slot[HEADER_LEN..]);
        });
        let (Some(transfer), Some(keys)) = (transfer, self.keys) else {
            // Only a peer that overwrites the lap word can take back a slot that was free.
            return self.stop(Error::new(
                ErrorKind::Protocol,
                "the peer withdrew a lap's acknowledgement",
            ));
        };
        match packet {
            Packet::Eager { len, .. } => self.tally.sent(len),
            Packet::Rts(rts) => self.tally.sent(rts.len as usize),
            Packet::Ack { .. } | Packet::Reserved => {}
        }
        let work = Work {
            opcode: self.packet_opcode,
            local: piece(transfer.bytes, self.send_key),
            remote: Target {
                address: keys.ring.address.wrapping_add(transfer.offset as u64),
                ..keys.ring
            },
            may_inline: true,
        };
        // SAFETY: the ring is registered, outlives the port, and leaves the slot alone until the
        // peer has acknowledged the lap.
        unsafe { self.queue.post(&work, flight) };
    }

    /// Sends a postponed message, or an offer of it, through a slot that is free.
    pub(super) fn start_message(
        &mut self,
        key: usize,
        delivered: bool,
        fabric: &mut F,
        matching: &mut MatchState,
        settings: &Settings,
    ) {
        let op = &mut self.ops[key].op;
        let (tag, len) = (op.pending.completion.tag.map(|tag| tag.0), op.len());
        if len > settings.eager_limit() || (op.memory().is_device() && len > 0) {
            if let Err(cause) = self.offer(key, tag, fabric, matching) {
                self.ops[key].op.pending.fail(cause);
                self.finish(key, matching);
            }
            return;
        }
        op.stage = Stage::Finishing { offer: None };
        let flight = delivered.then(|| Flight::of(Some((key, true))));
        self.send_packet(Packet::Eager { tag, len }, flight, |ops, payload| {
            if len > 0 {
                ops[key].op.memory().copy_out(0, payload);
            }
        });
        if !delivered && self.fault().is_none() {
            self.finish(key, matching);
        }
    }

    fn offer(
        &mut self,
        key: usize,
        tag: Option<u64>,
        fabric: &mut F,
        matching: &mut MatchState,
    ) -> Result<(), Error> {
        let entry = &mut self.ops[key];
        self.copied += gather(&mut entry.op, matching);
        let region = &entry.op.memory().regions()[0];
        // SAFETY: the operation owns the buffer, and the registration ends before the operation does.
        let (remote_key, registration) = unsafe { fabric.open_window(region) }?;
        let rts = Rts {
            tag,
            address: region.as_ptr().expose_provenance() as u64,
            key: remote_key,
            len: region.len() as u64,
            id: offer_id(key, entry.serial),
        };
        (entry.registration, entry.op.stage) = (Some(registration), Stage::Offered);
        self.send_packet(Packet::Rts(rts), None, |_, _| {});
        Ok(())
    }

    /// The receiver is done with the offer `id`. False if we made no such offer.
    pub(crate) fn on_acknowledged(&mut self, id: u64, matching: &mut MatchState) -> bool {
        let key = id as u32 as usize;
        let offered = self.ops.get(key).is_some_and(|entry| {
            matches!(entry.op.stage, Stage::Offered) && offer_id(key, entry.serial) == id
        });
        if offered {
            self.finish(key, matching);
        }
        offered
    }

    /// A receive completes only now, so that a program which stops polling leaves no sender waiting.
    pub(super) fn acknowledge_offer(&mut self, matching: &mut MatchState) -> bool {
        let Some(&key) = self.acknowledgements.front().filter(|_| self.has_slot()) else {
            return false;
        };
        self.acknowledgements.pop_front();
        if let Stage::Acknowledging { offer } = self.ops[key].op.stage {
            self.send_packet(Packet::Ack { id: offer }, None, |_, _| {});
        }
        self.finish(key, matching);
        true
    }

    /// The receive ring has been emptied once more.
    pub(crate) fn on_lap(&mut self) {
        self.lap_due = true;
        self.acknowledge_lap();
        self.queue.refill();
    }

    #[inline]
    pub(super) fn acknowledge_lap(&mut self) {
        if let Some(keys) = self.keys.filter(|_| self.lap_due && self.queue.has_room()) {
            self.lap_due = false;
            let local = piece(self.rings.send.zeros(), self.send_key);
            let work = Work {
                opcode: Opcode::RDMA_WRITE,
                local,
                remote: keys.lap,
                may_inline: true,
            };
            // SAFETY: the zeros are in the send ring's registration, and never change.
            unsafe { self.queue.post(&work, None) };
        }
    }

    /// Makes sure that a completion is coming, which tells whether the peer's device is there and
    /// has all that was posted.
    pub(crate) fn keep_alive(&mut self) {
        if self.queue.has_room() && !self.queue.expects_completion() {
            self.post_nothing(None);
        }
    }

    /// Called for each round of keepalives where the device has no time-out of its own.
    pub(crate) fn count_silence(&mut self) {
        self.queue.count_silence();
    }

    /// Writes no bytes, which the peer's program does not notice.
    pub(super) fn post_nothing(&mut self, op: Option<(usize, bool)>) {
        let Some(keys) = self.keys else { return };
        let work = Work {
            opcode: Opcode::RDMA_WRITE,
            local: Sge::default(),
            remote: keys.lap,
            may_inline: false,
        };
        // SAFETY: there is no local memory.
        unsafe { self.queue.post(&work, Some(Flight::of(op))) };
    }
}

#[inline]
pub(super) fn piece(bytes: &[u8], lkey: u32) -> Sge {
    Sge {
        addr: bytes.as_ptr().expose_provenance() as u64,
        length: bytes.len() as u32,
        lkey,
    }
}

fn offer_id(key: usize, serial: u64) -> u64 {
    serial << 32 | key as u64
}

/// An offer has one address, so a list is copied into one buffer. Returns the bytes copied.
fn gather(op: &mut Op, matching: &mut MatchState) -> usize {
    if op.memory().regions().len() == 1 {
        return 0;
    }
    let mut copy = matching.pool.take(op.len());
    op.memory().copy_out(0, &mut copy);
    op.copy = Memory::Buffer(copy);
    op.len()
}
