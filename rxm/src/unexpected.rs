//! Messages that arrived before their receives, and the memory that they hold.

use rxm_buffers::BytePool;
use rxm_queues::{Envelope, Unexpected, UnexpectedId};
use rxm_transport::Ranges;

use crate::budget::HEADER_COST;
use crate::endpoint::Core;
use crate::ledger::Receive;
use crate::{Buffer, Error, ErrorKind, Label};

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
}

#[derive(Debug)]
pub(crate) struct Stored {
    pub(crate) data: Option<u64>,
    pub(crate) size: u64,
    body: Body,
    /// The memory that it is counted with.
    held: usize,
    life: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Store {
    pub(crate) queue: Unexpected<Stored>,
    held: usize,
}

impl Core {
    /// Turns the messages of a lost peer that are not all here into errors.
    pub(crate) fn orphan_unfinished(&mut self, slot: u32, error: &Error) {
        let ids: Vec<_> = self.unexpected.queue.ids_from(slot).collect();
        for id in ids {
            if let Some(Stored { body, held, .. }) = self.unexpected.queue.get_mut(id)
                && matches!(
                    body,
                    Body::Bytes {
                        unfinished: Some(_),
                        ..
                    } | Body::Announced(..)
                )
                && let Body::Bytes { bytes, .. } =
                    std::mem::replace(body, Body::Orphaned(error.clone()))
            {
                let freed = std::mem::replace(held, HEADER_COST) - HEADER_COST;
                self.unexpected.held -= freed;
                self.connections[slot].statistics.unexpected_bytes -= freed;
                self.ledger.pool.give(bytes);
            }
        }
    }

    /// A message past the limit is not kept, or each reconnect would add one.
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
        self.check_unexpected(slot, held)?;
        let connection = &mut self.connections[slot];
        connection.statistics.unexpected_messages += 1;
        connection.statistics.unexpected_bytes += held;
        self.unexpected.held += held;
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
        Ok(self.unexpected.queue.push(envelope, stored))
    }

    pub(crate) fn append_unexpected(
        &mut self,
        slot: u32,
        id: UnexpectedId,
        bytes: &[u8],
        last: bool,
    ) -> Result<(), Error> {
        let stored = self.unexpected.queue.get_mut(id);
        let Some(Stored {
            body: Body::Bytes { bytes: start, .. },
            size,
            held,
            ..
        }) = stored
        else {
            unreachable!("an assembly is redirected when its message is taken");
        };
        let grown = append(start, bytes, *size, &mut self.ledger.pool);
        *held += grown;
        self.unexpected.held += grown;
        self.connections[slot].statistics.unexpected_bytes += grown;
        // Past the limit the message stays unfinished, so that the loss frees its bytes.
        self.check_unexpected(slot, 0)?;
        if last
            && let Some(stored) = self.unexpected.queue.get_mut(id)
            && let Body::Bytes { unfinished, .. } = &mut stored.body
        {
            *unfinished = None;
        }
        Ok(())
    }

    /// A peer that stays within its share is never blamed for what others hold.
    fn check_unexpected(&self, slot: u32, more: usize) -> Result<(), Error> {
        let connection = &self.connections[slot];
        let (held, limit) = (
            connection.statistics.unexpected_bytes + more,
            self.settings.unexpected_limit,
        );
        if self.unexpected.held + more <= limit || held <= connection.share {
            return Ok(());
        }
        let text = format_args!(
            "unexpected messages hold more than the limit of {limit} bytes, {held} of them for \
             this peer; post receives sooner, or raise the unexpected limit"
        );
        Err(Error::new(ErrorKind::LimitExceeded, text))
    }

    /// Gives an unexpected message to a receive. Returns the slot of its source if that has to be
    /// served now.
    pub(crate) fn take_unexpected(&mut self, id: UnexpectedId, receive: Receive) -> Option<u32> {
        let (Envelope { source: slot, tag }, stored) = self.unexpected.queue.remove(id)?;
        let Stored {
            data,
            size,
            body,
            held,
            life,
        } = stored;
        let connection = &mut self.connections[slot];
        connection.statistics.unexpected_messages -= 1;
        connection.statistics.unexpected_bytes -= held;
        self.unexpected.held -= held;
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
