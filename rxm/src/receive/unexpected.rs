//! Messages that arrived before their receives, and the memory that they hold.

use rxm_buffers::{BytePool, View};
use rxm_queues::{Envelope, UnexpectedId};
use rxm_transport::Ranges;
use rxm_wire::Packet;

use crate::endpoint::Core;
use crate::label::is_call;
use crate::matching::{Early, Receive};
use crate::operation::Reply;
use crate::session::{HEADER_COST, cost};
use crate::{Buffer, Error, Label, Life};

/// A partial message gets room for at most this many times what has arrived, so that naming a
/// size allocates nothing.
const GROWTH: usize = 8;
/// The longest payload that lies in its entry, which has that much room for an RTS anyway.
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
    /// Only the RTS is here.
    Rts {
        source: Ranges,
        msg_id: u64,
        /// The link on which `source` can be read, if that may be the present one.
        link: Option<u32>,
    },
    /// The session ended before the rest came. It keeps its place, so that its receive gets an
    /// error and not the message behind it.
    Failed(Error),
}

impl Body {
    pub(crate) fn whole(payload: View<'_>, pool: &mut BytePool) -> Self {
        let mut short = [0; SHORT];
        let Some(start) = short.get_mut(..payload.len()) else {
            let mut bytes = pool.take(payload.len());
            payload.copy_to(&mut bytes);
            return Self::Bytes {
                bytes,
                unfinished: None,
            };
        };
        payload.copy_to(start);
        Self::Short(short)
    }

    /// Whether some of the message is still with its sender.
    fn needs_sender(&self) -> bool {
        match self {
            Self::Bytes { unfinished, .. } => unfinished.is_some(),
            Self::Rts { .. } => true,
            Self::Short(_) | Self::Failed(_) => false,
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
    life: Option<Life>,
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
    pub(crate) fn fail_unfinished(&mut self, slot: u32, error: &Error) {
        let ids: Vec<_> = self.unexpected.ids_from(slot).collect();
        for id in ids {
            if let Some(Stored { body, held, .. }) = self.unexpected.get_mut(id)
                && body.needs_sender()
                && let Body::Bytes { bytes, .. } =
                    std::mem::replace(body, Body::Failed(error.clone()))
            {
                let freed = std::mem::replace(held, HEADER_COST) - HEADER_COST;
                let tally = &mut self.peers[slot].tally;
                self.matching.unexpected.shrink(tally, freed);
                self.matching.pool.give(bytes);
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
        let is_extended = self.peers[slot].session.is_extended();
        let held = match &body {
            Body::Short(bytes) => HEADER_COST + bytes.len(),
            // The window has paid for all of it, so no later segment can be turned away.
            Body::Bytes { .. } if is_extended => cost(size as usize),
            Body::Bytes { bytes, .. } => HEADER_COST + bytes.capacity(),
            Body::Rts { .. } | Body::Failed(_) => HEADER_COST,
        };
        if !is_extended {
            self.check_limit(slot, held)?;
        }
        let state = &mut self.peers[slot];
        self.matching.unexpected.insert(&mut state.tally, held);
        self.quota.settle(&mut state.session.receive_window);
        self.map.hold(slot);
        let stored = Stored {
            data: label.data,
            size,
            body,
            held,
            life: state.session.life(),
        };
        let envelope = Envelope {
            source: slot,
            tag: label.tag,
        };
        let id = self.unexpected.push(envelope, stored);
        if is_call(label) {
            self.hold_request(slot, label, size, id);
        }
        Ok(id)
    }

    pub(crate) fn append_unexpected(
        &mut self,
        slot: u32,
        id: UnexpectedId,
        bytes: View<'_>,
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
        let grown = append(start, bytes, *size, &mut self.matching.pool);
        let state = &mut self.peers[slot];
        if !state.session.is_extended() {
            *held += grown;
            self.matching.unexpected.grow(&mut state.tally, grown);
        }
        if last {
            *unfinished = None;
        }
        match state.session.is_extended() {
            true => Ok(()),
            false => self.check_limit(slot, 0),
        }
    }

    /// Removes a message from the queue, and from the count of held memory. The caller releases its
    /// hold on the slot.
    #[inline]
    fn remove_unexpected(&mut self, id: UnexpectedId) -> Option<(Envelope, Stored)> {
        let (envelope, stored) = self.unexpected.remove(id)?;
        let state = &mut self.peers[envelope.source];
        self.matching
            .unexpected
            .remove(&mut state.tally, stored.held);
        if state.session.is_extended() {
            state.session.receive_window.freed(stored.held);
            if let Body::Rts { msg_id, .. } = stored.body {
                state.rendezvous.forget_rts(msg_id);
            }
        }
        self.quota.note_held(&self.matching);
        if self.quota.has_recovered(&self.matching) {
            self.polls.request_housekeeping();
        }
        Some((envelope, stored))
    }

    /// Drops a message of which only the RTS is here, and queues the news for its sender.
    pub(crate) fn decline(&mut self, id: UnexpectedId) -> Result<(), Error> {
        let Some((Envelope { source: slot, .. }, stored)) = self.remove_unexpected(id) else {
            return Ok(());
        };
        self.map.release(slot);
        match stored.body {
            Body::Rts { msg_id, .. } => {
                let state = &mut self.peers[slot];
                let conn_id = state.terms.conn_id();
                state
                    .ops
                    .answer(Reply::Answer(Packet::Declined { conn_id, msg_id }))
            }
            _ => Ok(()),
        }
    }

    /// Empties the queue of an endpoint that is closing. A libfabric sender cannot be told that
    /// its RTS was dropped, so that stays until the link ends.
    pub(crate) fn discard_unexpected(&mut self) {
        self.drop_held_requests();
        for id in self.unexpected.ids() {
            let Some((Envelope { source, .. }, stored)) = self.unexpected.get(id) else {
                continue;
            };
            match stored.body {
                // These answers take less room than the messages did.
                Body::Rts { .. } if self.peers[source].session.is_extended() => {
                    _ = self.decline(id);
                    self.mark_if_due(source);
                }
                Body::Rts { .. } => {}
                _ => self.hand_to(id, Receive::discarding()),
            }
        }
    }

    /// Offers the messages from `slot` to the posted receives, which have changed.
    pub(crate) fn match_again(&mut self, slot: u32) {
        for id in Vec::from_iter(self.unexpected.ids_from(slot)) {
            if let Some((envelope, stored)) = self.unexpected.get(id)
                && !self.unexpected.is_claimed(id)
                && let Ok(Some(receive)) = self.matching.match_arrival(envelope, stored.size, || 0)
            {
                self.hand_to(id, receive);
            }
        }
    }

    pub(crate) fn hand_to(&mut self, id: UnexpectedId, receive: Receive) {
        if let Some(slot) = self.take_unexpected(id, receive) {
            self.mark_if_due(slot);
        }
    }

    /// Gives an unexpected message to a receive. Returns the slot of its source if that has to be
    /// served now.
    pub(crate) fn take_unexpected(&mut self, id: UnexpectedId, receive: Receive) -> Option<u32> {
        let (Envelope { source: slot, tag }, stored) = self.remove_unexpected(id)?;
        let Stored {
            data,
            size,
            body,
            life,
            ..
        } = stored;
        let mut pending = receive.matched(self.handle(slot), Label::new(tag, data), size);
        pending.completion.life = life;
        match body {
            Body::Short(bytes) => {
                pending.fill(0, &bytes[..size as usize]);
                self.matching.deliver(pending);
            }
            Body::Bytes { bytes, unfinished } => {
                pending.fill(0, &bytes);
                self.matching.pool.give(bytes);
                match unfinished {
                    Some(msg_id) => self.redirect_assembly(slot, msg_id, pending),
                    None => self.matching.deliver(pending),
                }
            }
            Body::Rts {
                source,
                msg_id,
                link,
            } => {
                let session = &self.peers[slot].session;
                let is_readable =
                    session.is_open() && link == Some(session.receipts.present_link());
                self.begin_fetch(slot, msg_id, is_readable.then_some(source), pending);
            }
            Body::Failed(error) => {
                pending.fail(error);
                self.matching.deliver(pending);
            }
        }
        self.map.release(slot);
        self.peers[slot].has_urgent_work().then_some(slot)
    }
}

/// Returns by how much the buffer's capacity grew.
fn append(start: &mut Buffer, bytes: View<'_>, size: u64, pool: &mut BytePool) -> usize {
    let (len, capacity) = (start.len(), start.capacity());
    let needed = len + bytes.len();
    if needed > capacity {
        let mut larger = pool.take(size.min(needed.saturating_mul(GROWTH) as u64) as usize);
        larger[..len].copy_from_slice(start);
        pool.give(std::mem::replace(start, larger));
    }
    start.set_len(needed);
    bytes.copy_to(&mut start[len..]);
    start.capacity() - capacity
}
