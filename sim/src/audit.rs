//! What must hold between steps, and once all is quiet.

use rxm::{Counter, Memory};

use crate::book::{Message, Work};
use crate::node::address;
use crate::world::World;

/// What an endpoint counts for an unexpected message besides its payload, with room to spare.
const HEADER_COST: usize = 512;

impl World {
    /// An rxm sender's payloads stay within the budget of its connection.
    pub(crate) fn check_budget(&self, node: usize, peer: usize) {
        let (Some(ours), Some(theirs)) = (&self.nodes[node].process, &self.nodes[peer].process)
        else {
            return;
        };
        let handle = ours.endpoint.lookup(address(peer));
        if let Some(held) = handle.and_then(|handle| ours.endpoint.peer_statistics(handle))
            && ours.extensions
            && theirs.extensions
            && ours.losses[peer] == 0
            && self.nodes[peer].life == 0
        {
            let bound = ours.budget + held.unexpected_messages * HEADER_COST;
            assert!(
                held.unexpected_bytes <= bound,
                "{held:?} is over the budget of {}",
                ours.budget
            );
        }
    }

    /// With no completion unread, the endpoint must still hold whatever it has not answered.
    pub(crate) fn check_nothing_forgotten(&mut self, node: usize) {
        let held = self.endpoint(node).statistics();
        let open = self.book.open_ops(node);
        let owed = open.filter(|(_, op)| !op.silent).count();
        assert!(
            owed <= held.pending_operations + held.posted_receives,
            "node {node} owes {owed} completions, and holds {held:?}"
        );
    }

    /// Lets the round end, and checks that nothing hangs, is missing or is held.
    pub(crate) fn audit(&mut self) {
        self.settle();
        let running: Vec<_> = (0..self.nodes.len())
            .filter(|&node| self.is_running(node))
            .collect();
        for &node in &running {
            self.cancel_receives(node);
            let process = self.process(node);
            let (counter, counted) = (process.counter.clone(), process.counted);
            self.check_all_answered(node, &counter, counted);
            self.check_nothing_held(node);
        }
        let messages = &self.book.messages[self.book.audited_messages..];
        for (at, message) in messages.iter().enumerate() {
            if message.taker.is_none() && !message.failed {
                self.check_loss(message, &messages[at..]);
            }
        }
        for op in &self.book.ops[self.book.audited_ops..] {
            if let (Work::Write { news: 1, .. }, Some((peer, _)), false) =
                (op.work, op.peer, op.failed)
            {
                assert!(
                    self.is_disturbed(op.node, peer),
                    "the target never heard of {op:?}"
                );
            }
        }
        (self.book.audited_ops, self.book.audited_messages) =
            (self.book.ops.len(), self.book.messages.len());
    }

    /// Only a receive may still wait, and one that watches its source only while that is there.
    fn cancel_receives(&mut self, node: usize) {
        let open = self.book.open_ops(node).filter(|(_, op)| op.is_receive());
        for (context, source) in Vec::from_iter(open.map(|(context, op)| (context, op.peer))) {
            let process = self.process(node);
            if let Some((source, _)) = source.filter(|_| process.watches_sources) {
                let handle = process.endpoint.lookup(address(source));
                let connected = handle.and_then(|handle| process.endpoint.transport_to(handle));
                assert!(
                    connected.is_some(),
                    "receive {context} waits for a peer that is gone"
                );
            }
            assert!(
                self.cancel(node, context),
                "receive {context} matched, and hangs"
            );
        }
        self.poll_dry(node);
    }

    /// What is silent and has not failed has succeeded, if the counter agrees.
    pub(crate) fn check_all_answered(&mut self, node: usize, counter: &Counter, counted: u64) {
        for (context, silent) in Vec::from_iter(
            self.book
                .open_ops(node)
                .map(|(context, op)| (context, op.silent)),
        ) {
            let index = context as usize - 1;
            assert!(
                silent,
                "operation {context} hangs: {:?}",
                self.book.ops[index]
            );
            self.check_success(index, &Memory::None);
            self.book.ops[index].done = true;
        }
        assert_eq!(
            counter.successes() + counter.errors(),
            counted,
            "sends and writes that ended"
        );
    }

    fn check_nothing_held(&mut self, node: usize) {
        let count = self.nodes.len();
        let process = self.process(node);
        process.target.check_counter();
        let endpoint = &process.endpoint;
        let held = endpoint.statistics();
        let held = [
            held.pending_operations,
            held.posted_receives,
            held.unexpected_messages,
            held.unexpected_bytes,
        ];
        assert_eq!(
            held, [0; 4],
            "operations, receives, messages and bytes that node {node} holds"
        );

        let mut links = 0;
        for (peer, handle) in
            (0..count).filter_map(|peer| Some((peer, endpoint.lookup(address(peer))?)))
        {
            let connected = endpoint.transport_to(handle).is_some();
            assert!(
                connected || endpoint.is_inserted(handle),
                "node {node} still holds the slot of {peer}"
            );
            links += usize::from(connected) * if peer == node { 2 } else { 1 };
        }
        assert_eq!(
            self.network.links(address(node)),
            links,
            "links of node {node}"
        );
    }

    /// A message that was sent without an error has not arrived. `later` were sent after it.
    fn check_loss(&self, message: &Message, later: &[Message]) {
        assert!(
            self.is_disturbed(message.from, message.to),
            "{message:?} vanished without a fault"
        );
        let (sender, receiver) = (&self.nodes[message.from], &self.nodes[message.to]);
        if let Some(process) = sender
            .process
            .as_ref()
            .filter(|_| sender.life == message.lives.0)
        {
            assert!(
                process.losses[message.to] > message.losses.0,
                "{message:?} vanished unreported"
            );
        }
        assert!(
            !message.confirmed || receiver.life != message.lives.1,
            "{message:?} was not delivered"
        );
        for next in later
            .iter()
            .filter(|next| next.shares_a_stream_with(message))
        {
            let arrived = next.taker.is_some_and(|taker| taker.life == receiver.life);
            assert!(
                !arrived || next.losses.1 > message.losses.0,
                "{next:?} arrived without {message:?}"
            );
        }
    }
}
