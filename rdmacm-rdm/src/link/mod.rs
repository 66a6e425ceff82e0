//! One connection's rings, and the operations that are under way on it.

mod op;
mod packets;
mod send_queue;
mod transfers;

use std::collections::VecDeque;

use rxm_queues::matching::{MatchState, Tally};
use rxm_queues::{Error, ErrorKind};
use rxm_verbs::{Opcode, Status, release};
use rxm_wire::rdm::RingKeys;
use slab::Slab;

pub(crate) use op::{Direction, Op, Stage};

use self::send_queue::SendQueue;
use crate::fabric::{Fabric, LinkId, Opened, Rings};
use crate::settings::Settings;

/// Offers are named by the low half of a serial number. It wraps almost at once, so that every
/// test sees it do so.
const FIRST_SERIAL: u64 = u32::MAX as u64 - 8;

struct Entry<F: Fabric> {
    /// Lets the peer read an offered message. Declared first, so that it ends before the memory.
    registration: Option<F::Registration>,
    op: Op,
    serial: u64,
}

pub(crate) struct Link<F: Fabric> {
    // Declared first, so that the device stops before any memory is freed.
    queue: SendQueue<F>,
    pub(crate) rings: Rings,
    pub(crate) id: LinkId,
    /// The peer's index in the address vector.
    pub(crate) peer_index: u32,
    keys: Option<RingKeys>,
    send_key: u32,
    bounce_key: u32,
    packet_opcode: Opcode,
    ops: Slab<Entry<F>>,
    serial: u64,
    /// The user's sends, reads and writes that have not been posted in full, in order.
    postponed: VecDeque<usize>,
    /// Receives with bytes left to fetch. They take turns, a segment at a time.
    fetches: VecDeque<usize>,
    acknowledgements: VecDeque<usize>,
    lap_due: bool,
    /// The bytes in its operations' copies.
    pub(crate) copied: usize,
    /// The messages that it has carried. Its peer inherits them when it closes.
    pub(crate) tally: Tally,
    /// Whether it is on the endpoint's list of links that have work.
    pub(crate) listed: bool,
    /// Whether the peer broke the protocol, so that nothing more from it is looked at.
    pub(crate) deaf: bool,
}

impl<F: Fabric> Link<F> {
    pub(crate) fn new(opened: Opened<F::Port>, peer_index: u32, settings: &Settings) -> Self {
        Self {
            queue: SendQueue::new(opened.port, settings.sends_in_flight()),
            rings: opened.rings,
            id: opened.id,
            peer_index,
            keys: None,
            send_key: opened.send_key,
            bounce_key: opened.bounce_key,
            packet_opcode: settings.eager.opcode(),
            ops: Slab::new(),
            serial: FIRST_SERIAL,
            postponed: VecDeque::new(),
            fetches: VecDeque::new(),
            acknowledgements: VecDeque::new(),
            lap_due: false,
            copied: 0,
            tally: Tally::default(),
            listed: false,
            deaf: false,
        }
    }

    pub(crate) fn connect(&mut self, keys: RingKeys, is_ours: bool) {
        self.keys = Some(keys);
        if is_ours {
            self.queue.set_readable(keys.lap);
        }
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.keys.is_some()
    }

    #[inline]
    pub(crate) fn pending(&self) -> usize {
        self.ops.len()
    }

    /// Whether [`serve`](Self::serve) has anything left to do.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.lap_due
            || !(self.postponed.is_empty()
                && self.fetches.is_empty()
                && self.acknowledgements.is_empty())
    }

    /// Whether all that was sent has arrived and nothing is pending.
    pub(crate) fn is_drained(&self) -> bool {
        self.ops.is_empty() && self.queue.is_empty()
    }

    /// Why the link has to end, if it does.
    #[inline]
    pub(crate) fn fault(&self) -> Option<&Error> {
        self.queue.fault()
    }

    pub(crate) fn stop(&mut self, cause: Error) {
        self.queue.stop(cause);
    }

    /// Puts a send, read or write behind the others.
    pub(crate) fn postpone(&mut self, op: Op) {
        let key = self.adopt(op);
        self.postponed.push_back(key);
    }

    /// Begins to fetch an offered message.
    pub(crate) fn fetch(&mut self, op: Op) {
        let nothing_to_read = matches!(op.stage, Stage::Acknowledging { .. });
        let key = self.adopt(op);
        let queue = if nothing_to_read {
            &mut self.acknowledgements
        } else {
            &mut self.fetches
        };
        queue.push_back(key);
    }

    fn adopt(&mut self, op: Op) -> usize {
        self.serial += 1;
        self.copied += op.copy.len();
        self.ops.insert(Entry {
            registration: None,
            op,
            serial: self.serial,
        })
    }

    fn finish(&mut self, key: usize, matching: &mut MatchState) {
        let Entry {
            registration,
            mut op,
            ..
        } = self.ops.remove(key);
        self.copied -= op.copy.len();
        if registration.is_some() {
            op.keep_if(release(registration));
        }
        self.tally.finished(&op.pending.completion);
        op.finish(matching);
    }

    /// Posts all that the ring and the send queue have room for. What the peer waits for goes
    /// first; fetches and the user's operations alternate. Says whether any operation got further.
    pub(crate) fn serve(
        &mut self,
        fabric: &mut F,
        matching: &mut MatchState,
        settings: &Settings,
    ) -> bool {
        self.acknowledge_lap();
        let mut advanced = false;
        while self.acknowledge_offer(matching) {
            advanced = true;
        }
        while self.advance_fetch(fabric, settings)
            | self.advance_postponed(fabric, matching, settings)
        {
            advanced = true;
        }
        advanced
    }

    fn advance_postponed(
        &mut self,
        fabric: &mut F,
        matching: &mut MatchState,
        settings: &Settings,
    ) -> bool {
        let Some(&key) = self.postponed.front() else {
            return false;
        };
        let (advanced, posted_in_full) = match self.ops[key].op.stage {
            Stage::Message { delivered } if self.has_slot() => {
                self.start_message(key, delivered, fabric, matching, settings);
                (true, true)
            }
            Stage::Transfer { .. } => {
                let last = self.post_segment(key, fabric, settings);
                (last.is_some(), last == Some(true))
            }
            _ => (false, false),
        };
        if posted_in_full {
            self.postponed.pop_front();
        }
        advanced
    }

    fn advance_fetch(&mut self, fabric: &mut F, settings: &Settings) -> bool {
        let Some(&key) = self.fetches.front() else {
            return false;
        };
        match self.post_segment(key, fabric, settings) {
            None => return false,
            Some(false) => self.fetches.rotate_left(1),
            Some(true) => drop(self.fetches.pop_front()),
        }
        true
    }

    /// The oldest signalled request has succeeded.
    pub(crate) fn on_sent(&mut self, matching: &mut MatchState) {
        let Some(flight) = self.queue.land() else {
            return;
        };
        let Some((key, last)) = flight.op else { return };
        let op = &mut self.ops[key].op;
        if flight.registration.is_some() {
            op.keep_if(release(flight.registration));
        }
        if let Some((slot, read_to)) = flight.bounce {
            read_to.inspect(|&offset| op.pending.fill(offset, &slot));
            self.rings.bounce.give(slot);
        }
        match op.stage {
            _ if !last => {}
            Stage::Finishing { offer: Some(offer) } => {
                op.stage = Stage::Acknowledging { offer };
                self.acknowledgements.push_back(key);
            }
            _ => self.finish(key, matching),
        }
    }

    /// A request has failed, and so has the link. If the peer refused a key, the operation that
    /// used it is told so, and the others only that the connection ended.
    #[cold]
    pub(crate) fn on_failed(&mut self, status: Status, signalled: bool) {
        let refused = matches!(status, Status::REM_ACCESS_ERR | Status::REM_INV_REQ_ERR);
        if signalled
            && let Some((key, _)) = self.queue.land().and_then(|flight| flight.op)
            && refused
        {
            self.ops[key].op.pending.completion.error =
                Some(Error::new(ErrorKind::RemoteAccess, status));
        }
        if status == Status::RETRY_EXC_ERR {
            self.queue.note_timeout();
        }
        let advice = "both ends need the same slot count, slot size and eager mode";
        self.stop(match status {
            Status::RETRY_EXC_ERR => Error::new(ErrorKind::Unreachable, status),
            _ if status == Status::LOC_LEN_ERR || (refused && !signalled) => {
                Error::new(ErrorKind::Protocol, format_args!("{status}; {advice}"))
            }
            _ => Error::new(ErrorKind::Disconnected, status),
        });
    }

    /// Stops the device, and then frees the memory without answering anything.
    pub(crate) fn discard(mut self) {
        let registrations = self.ops.iter_mut().map(|(_, it)| it.registration.take());
        if release((self.queue, registrations.collect::<Vec<_>>())).is_err() {
            std::mem::forget((self.rings, self.ops));
        }
    }

    /// Stops the device, and then answers every operation, in the order of posting.
    pub(crate) fn close(self, cause: &Error, matching: &mut MatchState) {
        let stopped = release(self.queue);
        if stopped.is_err() {
            std::mem::forget(self.rings);
        }
        let mut ops: Vec<_> = self.ops.into_iter().map(|(_, entry)| entry).collect();
        ops.sort_unstable_by_key(|entry| entry.serial);
        for Entry {
            registration,
            mut op,
            ..
        } in ops
        {
            op.keep_if(release(registration).and(stopped.clone()));
            if !matches!(op.stage, Stage::Acknowledging { .. }) {
                let refusal = op
                    .pending
                    .completion
                    .error
                    .take_if(|own| own.kind() == ErrorKind::RemoteAccess);
                op.pending.fail(refusal.unwrap_or_else(|| cause.clone()));
            }
            op.finish(matching);
        }
    }
}
