//! Messages that arrived before their receives, and the memory that they hold.

use rxm_buffers::BytePool;
use rxm_queues::{Envelope, UnexpectedId};
use rxm_transport::Ranges;

use crate::budget::HEADER_COST;
use crate::endpoint::Core;
use crate::ledger::{Early, Receive};
use crate::{Buffer, Error, Label};

/// A partial message gets room for at most this many times what has arrived, so that naming a
/// size allocates nothing.
const GROWTH: usize = 8;
/// The longest payload that lies in its entry, which has that much room for an announcement anyway.
const SHORT: usize = 64;

#[derive(Debug)]
pub(crate) enum Body {
    /// The whole message, padded.
    Short([u8; SHORT]),
    /// What has arrived, with the sender's id for the message while more is to come.
    Bytes {
        bytes: Buffer,
        unfinished: Option<u64>,
    },
    /// Where the sender keeps the message, and its id for it.
    Announced(Ranges, u64),
    /// The connection ended before the rest came. It keeps its place, so that its receive gets an
    /// error and not the message behind it.
    Orphaned(Error),
}

impl Body {
    pub(crate) fn whole(payload: &[u8], pool: &mut BytePool) -> Self {
        let mut short = [0; SHORT];
        let Some(start) = short.get_mut(..payload.len()) else {
            return Self::Bytes {
                bytes: pool.copy_of(payload),
                unfinished: None,
            };
        };
        start.copy_from_slice(payload);
        Self::Short(short)
    }

    /// Whether some of the message is still with its sender.
    fn needs_sender(&self) -> bool {
        match self {
            Self::Bytes { unfinished, .. } => unfinished.is_some(),
            Self::Announced(..) => true,
            Self::Short(_) | Self::Orphaned(_) => false,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Stored {
    data: Option<u64>,
    size: u64,
    body: Body,
    /// The memory that it is counted with.
    held: usize,
    life: u32,
}

impl Early for Stored {
    fn size(&self) -> u64 {
        self.size
    }

    fn data(&self) -> Option<u64> {
        self.data
    }
}

impl Core {
    /// Turns the messages of a lost peer that are not all here into errors.
    pub(crate) fn orphan_unfinished(&mut self, slot: u32, error: &Error) {
        let ids: Vec<_> = self.unexpected.ids_from(slot).collect();
        for id in ids {
            if let Some(Stored { body, held, .. }) = self.unexpected.get_mut(id)
                && body.needs_sender()
                && let Body::Bytes { bytes, .. } =
                    std::mem::replace(body, Body::Orphaned(error.clone()))
            {
                let freed = std::mem::replace(held, HEADER_COST) - HEADER_COST;
                let tally = &mut self.connections[slot].tally;
                self.ledger.unexpected.shrink(tally, freed);
                self.ledger.pool.give(bytes);
            }
        }
    }

    pub(crate) fn keep_unexpected(
        &mut self,
        slot: u32,
        label: Label,
        size: u64,
        body: Body,
    ) -> Result<UnexpectedId, Error> {
        let held = match &body {
            Body::Short(bytes) => HEADER_COST + bytes.len(),
            Body::Bytes { bytes, .. } => HEADER_COST + bytes.capacity(),
            Body::Announced(..) | Body::Orphaned(_) => HEADER_COST,
        };
        let connection = &mut self.connections[slot];
        let (tally, share) = (&mut connection.tally, connection.share);
        self.ledger.unexpected.admit(tally, held, share)?;
        self.map.addresses_mut().hold(slot);
        let stored = Stored {
            data: label.data,
            size,
            body,
            held,
            life: connection.life,
        };
        let envelope = Envelope {
            source: slot,
            tag: label.tag,
        };
        Ok(self.unexpected.push(envelope, stored))
    }

    pub(crate) fn append_unexpected(
        &mut self,
        slot: u32,
        id: UnexpectedId,
        bytes: &[u8],
        last: bool,
    ) -> Result<(), Error> {
        let stored = self.unexpected.get_mut(id);
        let Some(Stored {
            body:
                Body::Bytes {
                    bytes: start,
                    unfinished,
                },
            size,
            held,
            ..
        }) = stored
        else {
            unreachable!("an assembly is redirected when its message is taken");
        };
        let grown = append(start, bytes, *size, &mut self.ledger.pool);
        *held += grown;
        let connection = &mut self.connections[slot];
        let (tally, share) = (&mut connection.tally, connection.share);
        // Past the limit the message stays unfinished, so that the loss frees its bytes.
        self.ledger.unexpected.grow(tally, grown, share)?;
        if last {
            *unfinished = None;
        }
        Ok(())
    }

    /// Gives an unexpected message to a receive. Returns the slot of its source if that has to be
    /// served now.
    pub(crate) fn take_unexpected(&mut self, id: UnexpectedId, receive: Receive) -> Option<u32> {
        let (Envelope { source: slot, tag }, stored) = self.unexpected.remove(id)?;
        let Stored {
            data,
            size,
            body,
            held,
            life,
        } = stored;
        let connection = &mut self.connections[slot];
        self.ledger.unexpected.remove(&mut connection.tally, held);
        if life == connection.life && matches!(body, Body::Short(_) | Body::Bytes { .. }) {
            self.payload_consumed(slot, size);
        }

        let mut report = receive.matched(
            self.map.addresses().peer_at(slot),
            Label::new(tag, data),
            size,
        );
        match body {
            Body::Short(bytes) => {
                report.fill(0, &bytes[..size as usize]);
                self.ledger.deliver(report);
            }
            Body::Bytes { bytes, unfinished } => {
                report.fill(0, &bytes);
                self.ledger.pool.give(bytes);
                match unfinished {
                    Some(msg_id) => self.redirect_assembly(slot, msg_id, report),
                    None => self.ledger.deliver(report),
                }
            }
            Body::Announced(source, msg_id) => self.begin_fetch(slot, msg_id, source, report),
            Body::Orphaned(error) => {
                report.fail(error);
                self.ledger.deliver(report);
            }
        }
        self.map.addresses_mut().release(slot);
        self.connections[slot].has_urgent_work().then_some(slot)
    }
}

/// Returns by how much the buffer's capacity grew.
fn append(start: &mut Buffer, bytes: &[u8], size: u64, pool: &mut BytePool) -> usize {
    let (len, capacity) = (start.len(), start.capacity());
    let needed = len + bytes.len();
    if needed > capacity {
        let mut larger = pool.take(size.min(needed.saturating_mul(GROWTH) as u64) as usize);
        larger[..len].copy_from_slice(start);
        pool.give(std::mem::replace(start, larger));
    }
    start.set_len(needed);
    start[len..].copy_from_slice(bytes);
    start.capacity() - capacity
}
