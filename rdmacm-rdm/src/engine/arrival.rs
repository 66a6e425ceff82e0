//! What each packet from a peer does.

use std::fmt::Display;

use rxm_buffers::ring::ReceiveRing;
use rxm_buffers::{Buffer, BytePool, Memory};
use rxm_queues::matching::{Early, PendingCompletion, Source};
use rxm_queues::{Envelope, Error, ErrorKind, Label, Tag};
use rxm_transport::RemoteKey;
use rxm_wire::rdm::{HEADER_LEN, Packet, Rts};

use super::{Engine, enlist, find};
use crate::fabric::{Fabric, LinkId};
use crate::link::{Direction, Op, Stage};

/// What the queue and its indexes spend on a message.
const ENTRY_COST: usize = 256;

/// An unexpected message. An offer outlives its link, so that its receive gets an error and not the
/// message behind it.
pub(crate) enum Body {
    Bytes(Buffer),
    Offer(LinkId, Rts),
}

impl Early for Body {
    fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Offer(_, rts) => rts.len,
        }
    }

    fn data(&self) -> Option<u64> {
        None
    }
}

impl Body {
    pub(super) fn cost(&self) -> usize {
        match self {
            Self::Bytes(bytes) => ENTRY_COST + BytePool::capacity_for(bytes.len()),
            Self::Offer(..) => ENTRY_COST,
        }
    }
}

#[cold]
fn violation(what: impl Display) -> Error {
    Error::new(
        ErrorKind::Protocol,
        format_args!("the peer broke the protocol, or has other ring settings: {what}"),
    )
}

impl<F: Fabric> Engine<F> {
    /// `len` bytes have arrived in the ring of a link that exists.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn on_transfer(&mut self, id: LinkId, len: usize) {
        let result = self.empty_ring(id, len);
        let Some(link) = find(&mut self.links, id) else {
            return;
        };
        if let Err(cause) = result {
            link.deaf = true;
            link.stop(cause);
        }
        enlist(&mut self.backlog, link);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn empty_ring(&mut self, id: LinkId, len: usize) -> Result<(), Error> {
        let Some(mut link) = find(&mut self.links, id).filter(|link| !link.deaf) else {
            return Ok(());
        };
        let source = link.peer_index;
        link.rings.receive.announce(len);
        while let Some(len) = link.rings.receive.front().map_err(violation)? {
            let head = link.rings.receive.head();
            match Packet::parse(&head, len).map_err(violation)? {
                Packet::Eager { tag, len } => {
                    link.tally.received(len as u64);
                    let (tag, short) = (tag.map(Tag), head[HEADER_LEN..].get(..len));
                    let taken = match short {
                        Some(payload) => self.deliver_expected(source, tag, payload),
                        None => false,
                    };
                    if !taken {
                        self.on_eager(id, Envelope { source, tag }, len)?;
                    }
                }
                Packet::Rts(rts) => {
                    link.tally.received(rts.len);
                    let tag = rts.tag.map(Tag);
                    self.on_offer(id, Envelope { source, tag }, rts)?;
                }
                Packet::Ack { id } if link.on_acknowledged(id, &mut self.matching) => {}
                Packet::Ack { .. } => {
                    return Err(violation("it acknowledged a message that was not offered"));
                }
                Packet::Reserved => {}
            }
            link = self.links[id.index as usize]
                .as_mut()
                .expect("packets remove no link");
            if link.rings.receive.pop() {
                link.on_lap();
            }
        }
        Ok(())
    }

    /// The short cut for a payload that was copied out along with its header. It saves a fifth of a
    /// message's instructions.
    #[inline(always)]
    fn deliver_expected(&mut self, source: u32, tag: Option<Tag>, payload: &[u8]) -> bool {
        let Some(peer) = self.addresses.peer_at(source) else {
            return false;
        };
        let label = Label::new(tag, None);
        let source = Source {
            slot: source,
            peer,
            life: None,
        };
        self.matching
            .deliver_expected::<false>(&source, label, payload.into())
    }

    #[inline(never)]
    fn on_eager(&mut self, id: LinkId, envelope: Envelope, len: usize) -> Result<(), Error> {
        let matched = self.match_arrival(id, envelope, len as u64)?;
        let ring = &self.links[id.index as usize]
            .as_ref()
            .expect("packets remove no link")
            .rings
            .receive;
        let Some(mut pending) = matched else {
            let mut bytes = self.matching.pool.take(len);
            ring.copy_out(HEADER_LEN, &mut bytes);
            return self.keep(envelope, Body::Bytes(bytes));
        };
        scatter(ring, &mut pending.completion.memory);
        self.matching.deliver(pending);
        Ok(())
    }

    #[inline(never)]
    fn on_offer(&mut self, id: LinkId, envelope: Envelope, rts: Rts) -> Result<(), Error> {
        match self.match_arrival(id, envelope, rts.len)? {
            Some(pending) => self.fetch(id, rts, pending),
            None => self.keep(envelope, Body::Offer(id, rts))?,
        }
        Ok(())
    }

    #[inline(always)]
    fn match_arrival(
        &mut self,
        id: LinkId,
        envelope: Envelope,
        size: u64,
    ) -> Result<Option<PendingCompletion>, Error> {
        let pending = || find(&mut self.links, id).map_or(0, |link| link.pending());
        let receive = self.matching.match_arrival(envelope, size, pending)?;
        let peer = self.addresses.peer_at(envelope.source);
        Ok(receive.map(|receive| receive.matched(peer, Label::new(envelope.tag, None), size)))
    }

    /// Reads as much of an offered message as its receive holds.
    pub(super) fn fetch(&mut self, id: LinkId, rts: Rts, mut pending: PendingCompletion) {
        let Some(link) = find(&mut self.links, id) else {
            let text = "the sender was lost before the message was fetched";
            pending.fail(Error::new(ErrorKind::Disconnected, text));
            return self.matching.deliver(pending);
        };
        let remote = RemoteKey {
            address: rts.address,
            len: pending.completion.len as u64,
            key: rts.key.into(),
        };
        let stage = match remote.len {
            0 => Stage::Acknowledging { offer: rts.id },
            _ => Stage::Transfer {
                direction: Direction::Read,
                remote: remote.into(),
                posted: 0,
                offer: Some(rts.id),
            },
        };
        link.fetch(Op::new(pending, stage));
        self.serve(id);
    }

    #[inline(never)]
    fn keep(&mut self, envelope: Envelope, body: Body) -> Result<(), Error> {
        let tally = &mut self.peers[envelope.source as usize].tally;
        let share = self.settings.unexpected_limit / self.settings.max_peers;
        self.matching.unexpected.admit(tally, body.cost(), share)?;
        self.addresses.hold(envelope.source);
        self.unexpected.push(envelope, body);
        Ok(())
    }
}

/// Fills `memory`, which has been given its length, from the front packet's payload.
#[inline(always)]
fn scatter(ring: &ReceiveRing, memory: &mut Memory) {
    match memory {
        Memory::Buffer(buffer) => ring.copy_out(HEADER_LEN, buffer),
        Memory::List(parts) => {
            let mut offset = HEADER_LEN;
            for part in parts {
                ring.copy_out(offset, part);
                offset += part.len();
            }
        }
        Memory::Raw(_) => scatter_raw(ring, memory),
        _ => {}
    }
}

/// Neither side may be borrowed, so the bytes pass through the stack.
#[inline(never)]
fn scatter_raw(ring: &ReceiveRing, memory: &mut Memory) {
    let (mut room, len) = ([0; 1024], memory.len());
    for offset in (0..len).step_by(room.len()) {
        let bytes = &mut room[..(len - offset).min(1024)];
        ring.copy_out(HEADER_LEN + offset, bytes);
        memory.copy_in(offset, bytes);
    }
}
