//! No message vanishes without a fault, and none without its sender being told.

use rxm::{Completion, Error, ErrorKind, Operation};

use crate::book::Message;
use crate::node::MAX_NODES;
use crate::world::World;

/// A failed send without a context is known by its label, and this has none.
pub(crate) fn is_gap_report(completion: &Completion) -> bool {
    (completion.operation, completion.context) == (Operation::Send, 0)
        && (completion.tag, completion.data) == (None, None)
}

impl World {
    pub(crate) fn check_gap_report(&mut self, node: usize, report: &Completion) {
        assert!(report.error.is_some() && report.memory.is_empty());
        self.totals.gaps += 1;
        self.nodes[node].counted += 1;
        assert!(self.hear_of_gap(node, report), "{report:?} names no gap");
    }

    /// Every failure of a session that leaves a gap says so. Returns whether this one does.
    pub(crate) fn hear_of_gap(&mut self, node: usize, report: &Completion) -> bool {
        let text = report.error.as_ref().map(ToString::to_string);
        if !text.is_some_and(|text| text.contains("may not have arrived")) {
            return false;
        }
        let handle = report.peer.expect("a gap report names its peer");
        // A removed name, or a stranger's handle that nothing was sent to, may be anyone's.
        let known = self.node_of(node, handle);
        let suspects = (0..self.nodes.len()).filter(|&peer| known.is_none_or(|it| it == peer));
        let suspects = Vec::from_iter(
            suspects.filter(|&peer| self.may_lose(node, peer) || self.may_doubt_close(node, peer)),
        );
        assert!(
            !suspects.is_empty(),
            "node {node} saw a gap without a fault"
        );
        if let Some(process) = &mut self.nodes[node].process {
            suspects.iter().for_each(|&peer| process.gaps[peer] += 1);
        }
        true
    }

    /// Counts a completion that tells of the end of a session.
    pub(crate) fn count_failure(&mut self, node: usize, completion: &Completion) {
        let kind = completion.error.as_ref().map(Error::kind);
        let is_its_own = matches!(
            kind,
            None | Some(ErrorKind::Truncated | ErrorKind::Cancelled)
        );
        let peer = completion
            .peer
            .and_then(|handle| self.node_of(node, handle));
        if let (Some(process), false) = (&mut self.nodes[node].process, is_its_own) {
            // A handle that is new may be anyone's.
            let counts = peer.map_or(0..MAX_NODES, |peer| peer..peer + 1);
            process.failures[counts]
                .iter_mut()
                .for_each(|count| *count += 1);
        }
    }

    /// A message that was sent without an error has not arrived. `later` were sent after it.
    pub(crate) fn check_loss(&self, message: &Message, later: &[Message]) {
        assert!(
            self.may_lose(message.from, message.to),
            "{message:?} vanished without a fault"
        );
        let (sender, receiver) = (&self.nodes[message.from], &self.nodes[message.to]);
        // A receiver that closes drops what it has acknowledged and no receive has taken.
        let was_dropped = receiver
            .last_closed
            .is_some_and(|life| life >= message.lives.1);
        // A libfabric peer that hangs up is taken to have everything, unless TCP or iWARP knows better.
        let (traits, knows) = (sender.traits, self.is_iwarp && !receiver.mishaps.leaks);
        let can_tell = !(traits.met_libfabric && (traits.has_shm || (traits.has_verbs && !knows)));
        let is_reported = !was_dropped && can_tell && sender.life == message.lives.0;
        if let Some(process) = (sender.process.as_ref()).filter(|_| sender.life == message.lives.0)
        {
            assert!(
                process.losses[message.to] > message.losses,
                "{message:?} vanished, and its session goes on"
            );
            assert!(
                process.gaps[message.to] > message.gaps || !is_reported,
                "{message:?} vanished unreported"
            );
        }
        assert!(
            !message.confirmed || was_dropped,
            "{message:?} was not delivered"
        );
        // Another handle may stand for another life, and so for another session.
        let follows =
            |it: &&Message| it.shares_a_stream_with(message) && it.handle == message.handle;
        for next in later.iter().filter(follows) {
            let arrived = next.taker.is_some_and(|taker| taker.life == receiver.life);
            let warned = match is_reported {
                // The session's other failures come first, and any one of them lets posts go on.
                true => next.gaps > message.gaps || next.failures > message.failures,
                false => was_dropped || next.losses > message.losses || next.gaps > message.gaps,
            };
            assert!(!arrived || warned, "{next:?} arrived without {message:?}");
        }
    }
}
