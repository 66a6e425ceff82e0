//! What iWARP does differently. It runs over TCP, and each difference has its remedy here.
//!
//! | On iWARP | So |
//! |---|---|
//! | A send or write completes once TCP has it, and on siw even ahead of an earlier read | A short read follows each write, and is the keepalive. Nothing completes past a read that has not |
//! | siw answers an empty read from the list of whatever it was sending when that came, and fails | Between rxm peers the read is of one byte, the *ack region*. Another peer gets an empty one only for a proof that the owner needs, and an empty write as keepalive |
//! | There is no time-out for acknowledgements | A keepalive that stays unanswered ends the link. On siw an empty write is unanswered while TCP repeats it |
//! | The acceptor must not send first | Its link opens at the first packet. An rxm connector sends a greeting for that |
//! | A write carries no data | Between rxm peers a packet follows it with the data |
//! | A refusal only ends the connection | The transfers that were under way are blamed. A link's first ones go alone, so that repeating them finds the culprit |
//!
//! An acceptor appends `rxi1`, a random marker and its ack region to its private data. Packets of this
//! module start with the marker. The first is the greeting, with the connector's ack region.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use rxm_verbs::cm::Parameters;
use rxm_verbs::{Opcode, SendFlags, Sge};

use super::VerbsTransport;
use super::ack_region::Target;
use super::connection::Handshake;
use super::errors::no_answer;
use super::handshake::{RELIABLE, Wiring};
use super::retransmits::Retransmits;
use super::send_queue::{Held, SendQueue, Work};
use crate::{Error, ErrorKind, Event, Link};

/// The longest read or write request, so that a long transfer keeps showing progress.
pub const IWARP_REQUEST: usize = 1 << 20;
/// The send queue's depth. A receive queue of the usual depth then outlasts one burst of a sender
/// that has no credits, which is fatal otherwise.
pub(super) const SEND_DEPTH: u32 = 64;

const MAGIC: &[u8; 4] = b"rxi1";
type Marker = [u8; 8];
/// The marker, and then an ack region, or a write's data and its length; both little-endian.
pub(super) type Note = [u8; 20];

pub(super) const WIRING: Wiring = Wiring {
    respond,
    opening,
    ..RELIABLE
};

/// One send queue's state.
pub(super) struct Iwarp {
    marker: Option<Marker>,
    /// The ack region of a peer that knows the marker.
    ack_region: Option<Target>,
    order: Order,
    /// The sweeps since the peer's host last answered.
    silent_sweeps: u32,
    /// Whether the device is siw, on which only a read's completion is an answer.
    is_soft: bool,
    /// How many more transfers go alone.
    on_trial: u32,
    /// The transfer of which only a part has been posted.
    begun: Option<usize>,
}

/// Puts completions back in the order of their requests' numbers.
#[derive(Default)]
struct Order {
    /// The reads that have not completed. They do so in order, and so do all other requests.
    reads: VecDeque<u32>,
    latest: u32,
    completed: u32,
    /// The last read that has completed. The peer has all that came before.
    confirmed: u32,
}

fn is_after(one: u32, other: u32) -> bool {
    one.wrapping_sub(other) as i32 > 0
}

impl Order {
    /// Returns the number up to which all requests have completed now.
    fn complete(&mut self, number: u32) -> u32 {
        if self.reads.pop_front_if(|read| *read == number).is_some() {
            (self.completed, self.confirmed) = (number, number);
        }
        if is_after(number, self.latest) {
            self.latest = number;
        }
        if (self.reads.front()).is_none_or(|&read| is_after(read, self.latest)) {
            self.completed = self.latest;
        }
        self.completed
    }
}

impl Iwarp {
    pub(super) fn new(is_soft: bool) -> Box<Self> {
        Box::new(Self {
            marker: None,
            ack_region: None,
            order: Order::default(),
            silent_sweeps: 0,
            is_soft,
            on_trial: SEND_DEPTH,
            begun: None,
        })
    }

    /// Returns the number up to which all requests have completed now.
    #[cold]
    pub(super) fn complete(&mut self, number: u32) -> u32 {
        // Without a read under way, the keepalive was only waiting for room.
        let is_answer = self.order.reads.front().is_none_or(|&read| read == number);
        if is_answer && !self.relies_on_tcp() {
            self.silent_sweeps = 0;
        }
        self.order.complete(number)
    }

    /// Whether only the state of the kernel's TCP connection tells that the peer's host is there.
    fn relies_on_tcp(&self) -> bool {
        self.is_soft && self.ack_region.is_none()
    }

    /// Each sweep leaves a keepalive under way. Returns how many there have been since an answer.
    fn count_sweep(&mut self) -> u32 {
        self.silent_sweeps += 1;
        self.silent_sweeps
    }

    pub(super) fn confirmed(&self) -> u32 {
        self.order.confirmed
    }

    pub(super) fn awaits_read(&self) -> bool {
        !self.order.reads.is_empty()
    }

    pub(super) fn is_to_rxm(&self) -> bool {
        self.ack_region.is_some()
    }

    /// `None` if the packet is the owner's. Otherwise the event that it stands for, if any.
    #[cold]
    pub(super) fn intercept(&mut self, packet: &[u8]) -> Option<Option<Event<'static>>> {
        let rest = packet.strip_prefix(&self.marker?)?;
        if self.ack_region.is_none() {
            self.ack_region = Target::parse(rest);
            return Some(None);
        }
        Some(rest.split_first_chunk().and_then(|(data, len)| {
            Some(Event::Written {
                data: u32::from_le_bytes(*data).into(),
                len: u64::from_le_bytes(len.try_into().ok()?) as usize,
            })
        }))
    }
}

fn state_of(transport: &mut VerbsTransport, link: Link) -> Option<(usize, &mut Iwarp)> {
    let sq = transport.connections.get(link)?.sq;
    Some((sq, transport.send_queues.get_mut(sq)?.iwarp.as_mut()?))
}

fn respond(
    transport: &mut VerbsTransport,
    link: Link,
    theirs: &Handshake,
    framed: &[u8],
) -> Result<(Parameters, Vec<u8>), Error> {
    let marker = RandomState::new().hash_one(link).to_le_bytes();
    let data = [framed, MAGIC, &marker, &transport.own_ack_region()].concat();
    let response = (RELIABLE.respond)(transport, link, theirs, &data)?;
    if let Some((_, iwarp)) = state_of(transport, link) {
        iwarp.marker = Some(marker);
    }
    Ok(response)
}

/// A connector sends at once. A card holds back what an acceptor sends until something has come,
/// so another program is sent an empty write, which it does not notice.
fn opening(transport: &mut VerbsTransport, link: Link, accept: &[u8]) {
    let Some((sq, iwarp)) = state_of(transport, link).filter(|it| it.1.marker.is_none()) else {
        return;
    };
    let trailer = (accept.split_first()).and_then(|(&len, rest)| rest.get(len.into()..));
    let parts = trailer.and_then(|it| it.strip_prefix(MAGIC)?.split_first_chunk());
    let known = parts.and_then(|(&marker, rest)| Some((marker, Target::parse(rest)?)));
    (iwarp.marker, iwarp.ack_region) = known.unzip();
    let first = match known.is_some() {
        true => Work::Note(None),
        false => Work::Keepalive,
    };
    transport.send_queues[sq].backlog.push_back(first);
    transport.pump(sq);
}

/// The transfers that the peer may have refused.
pub(super) fn suspects(sq: &SendQueue) -> impl Iterator<Item = usize> {
    let begun = sq.iwarp.as_ref().and_then(|iwarp| iwarp.begun);
    posted_transfers(sq).chain(begun)
}

fn posted_transfers(sq: &SendQueue) -> impl Iterator<Item = usize> {
    sq.flight.iter().filter_map(|(_, held)| match held {
        Held::Transfer(id) => Some(*id),
        _ => None,
    })
}

pub(super) fn suspicion() -> Error {
    let text = "the peer ended the connection during this operation, which is how iWARP refuses a \
                key, range or access right";
    Error::new(ErrorKind::RemoteAccess, text)
}

impl VerbsTransport {
    /// Like [`append`](Self::append). Every request that holds a buffer is signalled, since siw
    /// sends from the memory of any other after it has moved on.
    #[cold]
    pub(super) fn append_on_iwarp(&mut self, index: usize, work: Work) {
        let is_ack_request = matches!(work, Work::AckRequest(_));
        let ack_region = self.send_queues[index]
            .iwarp
            .as_ref()
            .and_then(|it| it.ack_region);
        let may_read = match work {
            Work::Keepalive => false,
            _ => ack_region.is_some() || !(is_ack_request && self.is_being_written(index)),
        };
        let (sq, before) = (&mut self.send_queues[index], self.chain.len());
        let transfer = match work {
            Work::Transfer(id) => Some(id),
            _ => None,
        };
        let is_on_trial = sq.iwarp.as_ref().is_some_and(|it| it.on_trial > 0);
        let is_being_read = sq.iwarp.as_ref().is_some_and(|it| it.awaits_read());
        if (transfer.is_some() && is_on_trial && posted_transfers(sq).next().is_some())
            || (is_ack_request && ack_region.is_none() && is_being_read)
        {
            sq.stalled = true;
            return sq.backlog.push_front(work);
        }
        let holds_buffer = self.append(index, work);
        let sq = &mut self.send_queues[index];
        if let (Some(id), Some(iwarp)) = (transfer, &mut sq.iwarp) {
            let goes_on = matches!(sq.backlog.front(), Some(&Work::Transfer(next)) if next == id);
            iwarp.begun = goes_on.then_some(id);
            iwarp.on_trial = iwarp.on_trial.saturating_sub((!goes_on).into());
        }
        // Of a run of writes, only the last needs a read behind it.
        let Some((request, list)) = self.chain.after(self.chain.len().max(before + 1) - 1) else {
            return;
        };
        if request.num_sge == 0 {
            (request.num_sge, list[0]) = (1, Sge::NOTHING);
            if !may_read {
                // An empty write, which proves nothing. Some cards refuse the key 0.
                request.rkey = 1;
            } else if is_ack_request || request.opcode == Opcode::RDMA_READ {
                request.set_empty_read();
                if let Some((theirs, ours)) = ack_region.zip(self.ack_region.as_ref()) {
                    (request.remote_addr, request.rkey) = (theirs.address, theirs.key);
                    list[0] = ours.sink();
                }
            }
        }
        match (request.opcode, transfer) {
            (Opcode::RDMA_READ, _) => {
                sq.signal(request);
                let number = sq.last_number();
                (sq.iwarp.iter_mut()).for_each(|it| it.order.reads.push_back(number));
            }
            (_, Some(id)) if ack_region.is_none() && !self.transfers.running[id].needs_proof() => {
                sq.signal(request)
            }
            (opcode, Some(id)) => {
                request.opcode = Opcode::RDMA_WRITE;
                request.send_flags.remove(SendFlags::SIGNALED);
                sq.backlog.push_front(Work::AckRequest(None));
                if opcode == Opcode::RDMA_WRITE_WITH_IMM {
                    let written = self.transfers.running[id].written();
                    sq.backlog.push_front(Work::Note(written));
                }
            }
            _ if holds_buffer => sq.signal(request),
            _ => {}
        }
    }

    /// Whether the peer has been asked to write a message.
    fn is_being_written(&mut self, index: usize) -> bool {
        let link = self.send_queues[index].links.first();
        let connection = link.and_then(|&link| self.connections.get(link));
        connection.is_some_and(|it| it.windows.iter().any(|&id| self.windows[id].is_sink))
    }

    fn own_ack_region(&self) -> [u8; 12] {
        self.ack_region
            .as_ref()
            .map(|it| it.to_bytes())
            .unwrap_or_default()
    }

    /// Adds the greeting, or the packet for a write's data and length. It is never signalled, since
    /// that would complete the write before it.
    #[cold]
    pub(super) fn append_note(&mut self, index: usize, written: Option<(u32, usize)>) {
        let mut note = Note::default();
        note[8..].copy_from_slice(&self.own_ack_region());
        if let Some((data, len)) = written {
            note[8..12].copy_from_slice(&data.to_le_bytes());
            note[12..].copy_from_slice(&(len as u64).to_le_bytes());
        }
        let sq = &mut self.send_queues[index];
        let marker = sq.iwarp.as_ref().and_then(|it| it.marker);
        note[..8].copy_from_slice(&marker.unwrap_or_default());
        let request = self.chain.push_note(note);
        sq.number(request, false);
        request.send_flags = SendFlags::INLINE;
    }

    /// Ends a link whose keepalives have gone unanswered for some sweeps, or else sends the next.
    #[cold]
    pub(super) fn keep_alive_on_iwarp(&mut self, index: usize, link: Link, tcp: &mut Retransmits) {
        let patience = if self.connections.is_replaceable(link) {
            1
        } else {
            4
        };
        let Some(iwarp) = &mut self.send_queues[index].iwarp else {
            return;
        };
        let is_repeated = |peer| tcp.go_to(peer);
        if iwarp.relies_on_tcp() && !self.manager.peer_addr(link).is_some_and(is_repeated) {
            iwarp.silent_sweeps = 0;
        }
        if iwarp.count_sweep() > patience {
            self.break_sq(index, &no_answer("a keepalive has had no answer"));
        } else if iwarp.is_to_rxm() {
            self.request_ack(link);
        } else if self.seal(link).is_some() && self.send_queues[index].is_clear() {
            self.send_queues[index].backlog.push_back(Work::Keepalive);
            self.pump(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_ends_a_silence() {
        let mut iwarp = Iwarp::new(false);
        iwarp.order.reads.extend([1, 3]);
        assert_eq!(iwarp.count_sweep(), 1);
        iwarp.complete(2);
        assert_eq!(iwarp.count_sweep(), 2);
        iwarp.complete(1);
        assert_eq!(iwarp.count_sweep(), 1);
    }

    #[test]
    fn on_siw_an_empty_write_is_no_answer() {
        let mut iwarp = Iwarp::new(true);
        assert_eq!(iwarp.count_sweep(), 1);
        iwarp.complete(1);
        assert_eq!(iwarp.count_sweep(), 2);
    }

    #[test]
    fn nothing_completes_past_a_read_that_has_not() {
        for base in [0, u32::MAX - 3] {
            let at = |offset: u32| base.wrapping_add(offset);
            let mut order = Order {
                reads: [3, 6].map(at).into(),
                latest: base,
                completed: base,
                confirmed: base,
            };
            let steps = [1, 4, 3, 7, 6, 8].map(|number| order.complete(at(number)));
            assert_eq!(steps, [1, 1, 4, 4, 7, 8].map(at));
            assert_eq!(order.confirmed, at(6));
        }
    }
}
