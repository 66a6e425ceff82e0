//! Segments whose copy for resending is put off, since their ack may come first.
//!
//! A burst of long messages outlasts the way to the peer and back. So such a send keeps its memory
//! until a poll: that completes it if it has been acknowledged, and otherwise makes the copy. A poll
//! thus never waits for the peer, and a stream is a quarter faster on TCP.

use std::collections::VecDeque;
use std::ops::Range;

use rxm_wire::HEADER_LEN;

use crate::endpoint::Core;
use crate::matching::MatchState;
use crate::peer_state::PeerState;
use crate::session::Spares;

/// A segment that is counted in the session's stream, and whose payload only its operation has.
#[derive(Debug)]
pub(super) struct Uncopied {
    pub(super) position: u64,
    pub(super) index: u32,
    pub(super) head: [u8; HEADER_LEN],
    pub(super) payload: Range<usize>,
}

/// One peer's uncopied segments, oldest first.
#[derive(Debug, Default)]
pub(super) struct Deferred {
    segments: VecDeque<Uncopied>,
    is_listed: bool,
}

impl Deferred {
    pub(super) fn push(&mut self, segment: Uncopied) {
        self.segments.push_back(segment);
    }

    /// Whether the latest of them belongs to this operation.
    pub(super) fn ends_with(&self, index: u32) -> bool {
        self.segments.back().is_some_and(|it| it.index == index)
    }

    pub(super) fn shrink(&mut self) {
        self.segments.shrink_to_fit();
    }
}

/// The slots that may have uncopied segments.
#[derive(Debug, Default)]
pub(crate) struct Deferring(Vec<u32>);

impl Deferring {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl PeerState {
    /// Lets go of the segments that are acknowledged, and copies the others: those of `all` messages,
    /// or else of one if no message has ended.
    pub(crate) fn settle_deferred(
        &mut self,
        all: bool,
        matching: &mut MatchState,
        spares: &mut Spares,
    ) {
        let mut copies = true;
        while let Some(segment) = self.outbox.deferred.segments.front() {
            let end = segment.position + (HEADER_LEN + segment.payload.len()) as u64;
            let (index, is_acked) = (segment.index, end <= self.session.resend.acked());
            let op = &mut self.ops[index];
            let is_last = segment.payload.end == op.len();
            if !is_acked {
                if !copies {
                    return;
                }
                let bytes = op.memory().as_slice().expect("only a slice is deferred");
                let parts = [&segment.head, &bytes[segment.payload.clone()]];
                self.session.resend.fill(segment.position, parts, spares);
            }
            self.outbox.deferred.segments.pop_front();
            if is_last {
                copies = all;
                let pending = self.ops.end(index, matching);
                match is_acked {
                    true => matching.deliver(pending),
                    false => self.outbox.unflushed.push(pending),
                }
            }
        }
    }
}

impl Core {
    /// Has polls see to the peer's uncopied segments, if it has any.
    #[inline]
    pub(crate) fn note_deferred(&mut self, slot: u32) {
        let deferred = &mut self.peers[slot].outbox.deferred;
        if !deferred.segments.is_empty() && !std::mem::replace(&mut deferred.is_listed, true) {
            self.deferring.0.push(slot);
            self.polls.request_whole_poll();
        }
    }

    /// Follows a poll of the transport, which may have brought acks. A program that polls seldom
    /// gets `all` its completions.
    #[inline(never)]
    pub(crate) fn settle_deferred(&mut self, all: bool) {
        for at in (0..self.deferring.0.len()).rev() {
            let slot = self.deferring.0.swap_remove(at);
            let state = &mut self.peers[slot];
            state.settle_deferred(all, &mut self.matching, &mut self.spares);
            state.outbox.deferred.is_listed = false;
            self.note_deferred(slot);
            self.peers.mark(slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::{Endpoint, Peer, Tag, TransportKind};

    const PATIENCE: Duration = Duration::from_secs(60);
    const LEN: usize = 17_000;

    /// A sender that has posted three messages, of which the last two are deferred, and its receiver.
    fn after_burst() -> (Endpoint, Peer, Endpoint) {
        let builder = Endpoint::builder().transport(TransportKind::Tcp);
        let [mut a, mut b] = [(); 2].map(|()| builder.clone().bind("127.0.0.1:0").unwrap());
        let to_b = a.peer(b.local_addr()).unwrap();
        a.send_copy(to_b, Tag(9), b"").unwrap();
        b.recv(None, Tag(9), vec![0; 8], 0).unwrap();
        while b.poll().is_none() {
            a.progress();
        }
        a.progress();
        for number in 0..3 {
            let message = vec![number as u8; LEN];
            a.send(to_b, Tag(1), message, number).unwrap();
        }
        assert_eq!(a.core.peers[to_b.slot()].outbox.deferred.segments.len(), 4);
        (a, to_b, b)
    }

    fn expect_sent(sender: &mut Endpoint) {
        for number in 0..3 {
            let done = sender.wait(PATIENCE).unwrap();
            assert_eq!(done.context, number);
            done.into_buffer().unwrap().fill(0xff);
        }
    }

    #[test]
    fn a_burst_completes_without_its_receiver_and_leaves_a_whole_copy() {
        let (mut a, to_b, _b) = after_burst();
        expect_sent(&mut a);
        let resend = &a.core.peers[to_b.slot()].session.resend;
        let (mut position, mut kept) = (resend.acked(), Vec::new());
        while position < resend.sent() {
            let packet = resend.packet_at(position, usize::MAX).unwrap();
            position += packet.len() as u64;
            kept.extend(packet.iter().skip(rxm_wire::HEADER_LEN).copied());
        }
        assert!(kept == [[0; LEN], [1; LEN], [2; LEN]].as_flattened());
    }

    #[test]
    fn a_burst_succeeds_if_its_receiver_takes_it_and_closes_before_the_next_poll() {
        let (mut a, to_b, mut b) = after_burst();
        a.serve(to_b.slot(), true);
        for number in 0..3 {
            b.recv(None, Tag(1), vec![0; LEN], 0).unwrap();
            let got = b.wait(PATIENCE).unwrap().into_buffer().unwrap();
            assert!(got[..] == [number; LEN]);
        }
        b.close(PATIENCE).result().unwrap();
        expect_sent(&mut a);
    }
}
