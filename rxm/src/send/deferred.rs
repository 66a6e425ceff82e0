//! The copy for resending of segments that were sent from a slice, which is put off since their ack
//! may come first.
//!
//! Such a send keeps its memory until a poll completes it: because it has been acknowledged, or after
//! making the copy. A poll that finds nothing to do makes one, so a send never waits for its peer.

use std::collections::VecDeque;

use rxm_wire::{Control, HEADER_LEN, Packet};

use super::segments::Piece;
use crate::endpoint::Core;
use crate::matching::{CompletionPolicy, MatchState};
use crate::peer_state::PeerState;
use crate::session::Spares;

/// The most polls that make no copy because they are busy with the peer's bytes, and bring no ack.
const MOST_BUSY_POLLS: u8 = 8;

/// Of how many messages that are not acknowledged to make the copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Copies {
    None,
    /// Unless an ack has ended another.
    One,
    All,
}

/// One peer's segments that are counted in the session's stream, and whose payloads only their
/// operations have.
#[derive(Debug, Default)]
pub(super) struct Deferred {
    /// Oldest first, each with its position.
    segments: VecDeque<(u64, Piece)>,
    /// How much had come from the peer by the latest poll.
    received: u64,
    /// This poll has left the peer's packets for the next.
    has_postponed: bool,
    /// The polls since a segment was last acknowledged, or there was none.
    polls: u8,
    is_listed: bool,
}

impl Deferred {
    pub(super) fn push(&mut self, position: u64, segment: Piece) {
        if self.segments.is_empty() {
            self.polls = 0;
        }
        self.segments.push_back((position, segment));
    }

    /// Whether the latest of them belongs to this operation.
    pub(super) fn ends_with(&self, index: u32) -> bool {
        self.segments.back().is_some_and(|it| it.1.index == index)
    }

    /// What to copy after a poll that has left us with `received` bytes of the peer's. It was busy if it
    /// brought a `segment` of them. A lone send never waits, since its program may post the next only
    /// after its completion.
    fn plan(&mut self, received: u64, segment: usize, is_seldom: bool) -> Copies {
        let news = received.wrapping_sub(std::mem::replace(&mut self.received, received));
        let is_busy = std::mem::take(&mut self.has_postponed) || news >= segment as u64;
        let is_lone = (self.segments.front()).is_none_or(|it| self.ends_with(it.1.index));
        let weight = if is_seldom { MOST_BUSY_POLLS / 2 } else { 1 };
        self.polls = self.polls.saturating_add(weight);
        match is_busy && !is_lone && self.polls <= MOST_BUSY_POLLS {
            true => Copies::None,
            false if is_seldom => Copies::All,
            false => Copies::One,
        }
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
    /// Takes the acks among `packets` ahead of their turn, if a send of the user's waits for one. Says
    /// whether that has come. The other packets then had better wait for a poll: they may be its answer,
    /// whose receive is posted after the completion, and an unexpected message costs another copy.
    pub(crate) fn take_acks_early(
        &mut self,
        packets: &mut dyn Iterator<Item = &[u8]>,
        spares: &mut Spares,
    ) -> bool {
        let Some(&(position, Piece { index, .. })) = self.outbox.deferred.segments.front() else {
            return false;
        };
        if self.ops[index].pending().policy != CompletionPolicy::User || !self.session.is_open() {
            return false;
        }
        for packet in packets.filter(|it| it.len() <= HEADER_LEN) {
            if let Ok(Packet::Control(Control::Ack(ack))) = Packet::parse(packet) {
                // A bad one ends the session when its turn comes.
                _ = self.session.resend.acknowledge(ack.received, spares);
            }
        }
        self.outbox.deferred.has_postponed = position < self.session.resend.acked();
        self.outbox.deferred.has_postponed
    }

    /// Lets go of the segments that are acknowledged, and copies others.
    pub(crate) fn settle_deferred(
        &mut self,
        mut copies: Copies,
        matching: &mut MatchState,
        spares: &mut Spares,
    ) {
        while let Some((position, segment)) = self.outbox.deferred.segments.front() {
            let end = position + segment.len() as u64;
            let (index, is_acked) = (segment.index, end <= self.session.resend.acked());
            let is_last = segment.payload.end == self.ops[index].len();
            if is_acked {
                self.outbox.deferred.polls = 0;
            } else if copies != Copies::None {
                (self.session.resend).fill(*position, segment.parts(&self.ops), spares);
            } else {
                return;
            }
            self.outbox.deferred.segments.pop_front();
            if is_last {
                if copies == Copies::One {
                    copies = Copies::None;
                }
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

    /// Follows a poll of the transport, which may have brought acks. `is_seldom` says that the program
    /// may not poll again soon.
    #[inline(never)]
    pub(crate) fn settle_deferred(&mut self, is_seldom: bool) {
        for at in (0..self.deferring.0.len()).rev() {
            let slot = self.deferring.0.swap_remove(at);
            let state = &mut self.peers[slot];
            let (received, segment) =
                (state.session.receipts.received(), self.settings.eager_limit);
            let copies = state.outbox.deferred.plan(received, segment, is_seldom);
            state.settle_deferred(copies, &mut self.matching, &mut self.spares);
            state.outbox.deferred.is_listed = false;
            self.note_deferred(slot);
            self.peers.mark(slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{Copies, MOST_BUSY_POLLS};
    use crate::{Endpoint, Options, Peer, Tag, TransportKind};

    const PATIENCE: Duration = Duration::from_secs(60);
    const LEN: usize = 17_000;

    fn linked(eager_limit: usize) -> (Endpoint, Peer, Endpoint) {
        let builder = Endpoint::builder().transport(TransportKind::Tcp);
        let builder = builder.eager_limit(eager_limit);
        let [mut a, mut b] = [(); 2].map(|()| builder.clone().bind("127.0.0.1:0").unwrap());
        let to_b = a.peer(b.local_addr()).unwrap();
        a.send_copy(to_b, Tag(9), b"").unwrap();
        b.recv(None, Tag(9), vec![0; 8], 0).unwrap();
        while b.poll().is_none() {
            a.progress();
        }
        a.progress();
        (a, to_b, b)
    }

    /// A sender that has sent three messages and copied none, and its receiver.
    fn after_burst() -> (Endpoint, Peer, Endpoint) {
        let (mut a, to_b, b) = linked(16 << 10);
        for number in 0..3 {
            let message = vec![number as u8; LEN];
            a.send(to_b, Tag(1), message, number).unwrap();
        }
        a.serve(to_b.slot(), true);
        assert_eq!(a.core.peers[to_b.slot()].outbox.deferred.segments.len(), 6);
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
    fn a_busy_peer_that_sends_no_ack_delays_the_copies_only_so_long() {
        let (mut a, to_b, _b) = after_burst();
        let deferred = &mut a.core.peers[to_b.slot()].outbox.deferred;
        let mut plan = |poll: u64| deferred.plan(poll << 20, LEN, false);
        assert!((1..=MOST_BUSY_POLLS.into()).all(|poll| plan(poll) == Copies::None));
        assert_eq!(plan(100), Copies::One);
        deferred.polls = 0;
        assert_eq!(
            deferred.plan(100 << 20, LEN, true),
            Copies::All,
            "it is idle"
        );
        deferred.segments.truncate(2);
        assert_eq!(
            deferred.plan(101 << 20, LEN, false),
            Copies::One,
            "it is alone"
        );
    }

    #[test]
    fn a_goodbye_in_the_middle_of_a_message_does_not_strand_it() {
        let (mut a, to_b, _b) = linked(256);
        a.send(to_b, Tag(1), vec![1; LEN], Options::new(7).more())
            .unwrap();
        let mut sender = a.sender(to_b.slot()).unwrap();
        let index = sender.peer.ops.first_posted().unwrap();
        sender.send_segments(index, 0, false);
        assert!(sender.peer.outbox.deferred.ends_with(index) && sender.peer.ops.any_posted());
        sender.peer.session.hear_goodbye(true);
        a.serve(to_b.slot(), true);
        a.core.settle_deferred(true);
        assert!(a.core.peers[to_b.slot()].ops.is_empty());
    }

    #[test]
    fn a_long_burst_leaves_over_several_polls() {
        let (mut a, to_b, mut b) = linked(16 << 10);
        for number in 0..12 {
            let options = Options::new(number).more();
            (a.send(to_b, Tag(1), vec![number as u8; 128 << 10], options)).unwrap();
        }
        a.serve(to_b.slot(), true);
        assert!(a.core.peers[to_b.slot()].ops.any_posted());
        std::thread::scope(|scope| {
            scope.spawn(|| (0..12).for_each(|_| _ = a.wait(PATIENCE).unwrap()));
            for number in 0..12 {
                b.recv(None, Tag(1), vec![0; 128 << 10], 0).unwrap();
                let got = b.wait(PATIENCE).unwrap().into_buffer().unwrap();
                assert!(got[..] == [number; 128 << 10]);
            }
        });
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
        let (mut a, _, mut b) = after_burst();
        for number in 0..3 {
            b.recv(None, Tag(1), vec![0; LEN], 0).unwrap();
            let got = b.wait(PATIENCE).unwrap().into_buffer().unwrap();
            assert!(got[..] == [number; LEN]);
        }
        b.close(PATIENCE).result().unwrap();
        expect_sent(&mut a);
    }
}
