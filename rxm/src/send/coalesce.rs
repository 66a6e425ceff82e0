//! Coalescing: short messages are gathered in a buffer, and go to the transport together. Each then
//! costs a few stores, and no call.
//!
//! This is a short cut ahead of the transport, which joins packets too. It saves a fifth of the
//! instructions in a stream of 8-byte messages.
//!
//! The buffer leaves before anything that is posted after it. Its messages already have their
//! completions in the outbox's `unflushed`. While it holds any, the peer is marked, is owed an
//! `Event::Ready` or waits for a link, so it is always flushed.

use rxm_transport::{Link, Transport};
use rxm_wire::Record;

use crate::Label;
use crate::label::envelope_of;
use crate::peer_state::PeerState;
use crate::send::Sender;
use crate::session::{Spares, cost};

/// The longest payload that is coalesced here.
const SHORT: usize = 64;
const LONGEST_RECORD: usize = Record::MAX_HEADER_LEN + SHORT;
/// About sixteen cache lines. Over shared memory, each packet costs the writer a cache miss on the
/// line that the reader polls, so it should be long; but the reader can start only on a whole one.
const CAPACITY: usize = 996 + LONGEST_RECORD;

#[derive(Debug, Default)]
pub(super) struct Coalescer {
    /// Empty until the peer first needs it.
    bytes: Box<[u8]>,
    len: u32,
}

impl Coalescer {
    #[inline]
    fn is_empty(&self) -> bool {
        self.len == 0
    }

    fn records(&self) -> &[u8] {
        &self.bytes[..self.len as usize]
    }
}

impl PeerState {
    /// Adds a message behind those that are being coalesced, unless there are none or it has to
    /// queue.
    #[inline(always)]
    pub(crate) fn coalesce(&mut self, label: Label, payload: &[u8]) -> bool {
        !self.outbox.coalescer.is_empty()
            && payload.len() <= SHORT
            && !self.ops.any_posted()
            && self.session.send_window.covers(cost(payload.len()))
            && self.append_record(label, payload)
    }

    /// Adds a short message that the window covers, and says whether there was room.
    #[inline(always)]
    fn append_record(&mut self, label: Label, payload: &[u8]) -> bool {
        let start = self.outbox.coalescer.len as usize;
        let Some(place) = self
            .outbox
            .coalescer
            .bytes
            .get_mut(start..start + LONGEST_RECORD)
        else {
            return false;
        };
        let at = Record::emit_header(envelope_of(label), payload.len(), place);
        rxm_buffers::copy(payload, &mut place[at..at + payload.len()]);
        self.outbox.coalescer.len = (start + at + payload.len()) as u32;
        self.charge_eager(payload.len());
        true
    }
}

impl<T: Transport> Sender<'_, T> {
    /// Starts a new buffer with a message that may go next, and says whether it did.
    #[inline]
    pub(crate) fn start_coalescing(&mut self, label: Label, payload: &[u8]) -> bool {
        if payload.len() > SHORT || !self.peer.terms.packs() || !self.send_coalesced() {
            return false;
        }
        if self.peer.outbox.coalescer.bytes.is_empty() {
            self.peer.outbox.coalescer.bytes =
                vec![0; CAPACITY.min(self.settings.eager_limit)].into();
        }
        self.peer.append_record(label, payload)
    }

    /// Hands the coalesced messages to the transport, which may send them at once. Says whether none
    /// is left.
    #[inline]
    pub(crate) fn send_coalesced(&mut self) -> bool {
        self.peer.outbox.coalescer.is_empty()
            || hand_to_transport(self.transport, self.link, self.peer, self.spares, true)
    }

    /// The same, but what follows may still join its packet.
    #[inline]
    pub(crate) fn queue_coalesced(&mut self) -> bool {
        self.peer.outbox.coalescer.is_empty()
            || hand_to_transport(self.transport, self.link, self.peer, self.spares, false)
    }
}

/// It takes the fields of a `Sender`, since a reference to one would force that into memory. No
/// credit is spent, because a link that packs has none.
#[inline(never)]
fn hand_to_transport(
    transport: &mut impl Transport,
    link: Link,
    peer: &mut PeerState,
    spares: &mut Spares,
    may_leave: bool,
) -> bool {
    let records = peer.outbox.coalescer.records();
    if !(may_leave && transport.send_now(link, &[], records)) {
        let Some(place) = transport.reserve(link, records.len(), true) else {
            return false;
        };
        place.copy_from_slice(records);
    }
    peer.session.resend.push(&[], records, spares);
    peer.outbox.coalescer.len = 0;
    true
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::{
        Completion, Endpoint, ErrorKind, Label, Operation, Peer, Select, Tag, TransportKind,
    };

    const PATIENCE: Duration = Duration::from_secs(60);

    /// An endpoint that is connected to itself.
    fn connected(kind: TransportKind) -> (Endpoint, Peer) {
        let builder = Endpoint::builder().transport(kind);
        let mut endpoint = builder.bind("127.0.0.1:0").unwrap();
        let peer = endpoint.peer(endpoint.local_addr()).unwrap();
        endpoint.send_copy(peer, Tag(0), b"").unwrap();
        receive(&mut endpoint);
        (endpoint, peer)
    }

    fn receive(endpoint: &mut Endpoint) -> Completion {
        let room = vec![0; 256];
        endpoint.recv(None, Select::ANY_TAG, room, 0).unwrap();
        let mut completions = std::iter::repeat_with(|| endpoint.wait(PATIENCE).unwrap());
        let received = completions.find(|it| it.operation == Operation::Receive);
        received.unwrap().ok().unwrap()
    }

    fn is_coalescing(endpoint: &Endpoint, peer: Peer) -> bool {
        !endpoint.core.peers[peer.slot()].outbox.coalescer.is_empty()
    }

    #[test]
    fn nothing_overtakes_coalesced_messages() {
        let message = |number: u64| {
            let len = if number % 50 == 49 { 65 } else { number % 65 };
            let label = Label::new(Some(Tag(number)), (number % 3 == 1).then_some(!number));
            (label, vec![number as u8; len as usize])
        };
        for kind in [TransportKind::Shm, TransportKind::Tcp] {
            let (mut endpoint, peer) = connected(kind);
            for number in 0..400 {
                let (label, bytes) = message(number);
                match number % 90 {
                    44 => endpoint.send_copy(peer, label, &bytes).unwrap(),
                    88 => endpoint.inject(peer, label, &bytes).unwrap(),
                    _ => endpoint.send(peer, label, bytes, number).unwrap(),
                }
                let waits = number > 0 && number % 50 != 49 && !matches!(number % 90, 44 | 88);
                assert_eq!(is_coalescing(&endpoint, peer), waits, "{number}");
            }
            for number in 0..400 {
                let got = receive(&mut endpoint);
                let label = Label::new(got.tag, got.data);
                assert_eq!(
                    (label, got.into_buffer().unwrap().to_vec()),
                    message(number)
                );
            }
        }
    }

    #[test]
    fn coalesced_messages_end_with_their_session() {
        let (mut endpoint, peer) = connected(TransportKind::Shm);
        let options = crate::Options::new(7).more();
        endpoint.send(peer, Tag(1), vec![1], options).unwrap();
        assert!(is_coalescing(&endpoint, peer));
        endpoint.disconnect(peer).unwrap();
        let failed = endpoint.next_completion().unwrap().ok().unwrap_err();
        assert_eq!(
            (failed.kind(), failed.memory.len()),
            (ErrorKind::Cancelled, 1)
        );
        assert!(!is_coalescing(&endpoint, peer));
    }
}
