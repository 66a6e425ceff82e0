//! What must hold between steps, and once all is quiet.

use rxm::{Counter, Memory, Rail, RailState};

use crate::book::Work;
use crate::node::EAGER_LIMIT;
use crate::world::World;

/// What an endpoint counts for an unexpected message besides its payload, with room to spare.
const HEADER_COST: usize = 512;

impl World {
    /// No endpoint holds more than its limit, whatever its rxm peers send and wherever they have
    /// gone. A libfabric peer may pass it for as long as its link has to be read for an answer.
    pub(crate) fn check_limits(&mut self) {
        for node in self.nodes.iter().filter(|it| !it.traits.met_libfabric) {
            let Some(process) = &node.process else {
                continue;
            };
            let held = process.endpoint.statistics().unexpected_bytes;
            let awaited = usize::from(process.has_received) * self.nodes.len() * HEADER_COST;
            let bound = process.limit + awaited;
            assert!(
                held <= bound,
                "{held} bytes pass the limit of {}",
                process.limit
            );
            self.totals.crowded += u64::from(held > process.limit / 2);
        }
    }

    /// An rxm sender's payloads stay within the budget of its session, apart from injects.
    pub(crate) fn check_budget(&self, node: usize, peer: usize) {
        let (Some(ours), Some(theirs)) = (&self.nodes[node].process, &self.nodes[peer].process)
        else {
            return;
        };
        let handle = ours.endpoint.lookup(self.address(peer));
        if let Some(held) = handle.and_then(|handle| ours.endpoint.peer_statistics(handle))
            && self.nodes.iter().all(|node| node.site.nat.is_none())
            && self.nodes[node].traits.extensions
            && self.nodes[peer].traits.extensions
            && ours.losses[peer] == 0
            && self.nodes[peer].life == 0
        {
            let injects = theirs.injects[node].min(held.unexpected_messages);
            let bound =
                ours.budget + held.unexpected_messages * HEADER_COST + injects * EAGER_LIMIT;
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
            let counter = self.process(node).counter.clone();
            self.check_all_answered(node, &counter);
            self.check_nothing_held(node);
            self.check_links(node);
        }
        let messages = &self.book.messages[self.book.audited_messages..];
        for (at, message) in messages.iter().enumerate() {
            if message.taker.is_none() && !message.failed {
                self.check_loss(message, &messages[at..]);
            }
        }
        for op in &self.book.ops[self.book.audited_ops..] {
            // If it has that error too, both have it from their session, and may have landed.
            let is_void = !op.lacked_resources
                && (op.follows.iter()).any(|&it| self.book.ops[it].lacked_resources);
            assert!(
                !(op.announced && is_void),
                "{op:?} was announced behind a write that failed"
            );
            if let (Work::Write { news: 1, .. }, Some((peer, _)), false) =
                (op.work, op.peer, op.failed)
            {
                assert!(
                    self.may_lose(op.node, peer),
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
        for (context, source) in Vec::from_iter(open.map(|(context, op)| (context, op.route))) {
            let process = self.process(node);
            if let Some(source) = source.filter(|_| process.watches_sources) {
                let connected = process.endpoint.transport_to(source.handle);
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
    pub(crate) fn check_all_answered(&mut self, node: usize, counter: &Counter) {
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
            self.nodes[node].counted,
            "sends and writes that ended"
        );
    }

    fn check_nothing_held(&mut self, node: usize) {
        let process = self.process(node);
        process.target.check_memory();
        let endpoint = &process.endpoint;
        let held = endpoint.statistics();
        assert_eq!(process.unproven, 0, "a refused connector was not reported");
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
    }

    /// How many rails `node` says that it has to `peer`.
    pub(crate) fn rails_between(&mut self, node: usize, peer: usize) -> usize {
        let (ours, theirs) = (self.nodes[node].site, self.nodes[peer].site);
        let endpoint = &*self.endpoint(node);
        let is_up = |it: &Rail| it.state == RailState::Up && theirs.goes_by(it.remote, ours);
        let counts = endpoint
            .peers()
            .map(|it| endpoint.rails(it).into_iter().filter(is_up).count());
        counts.max().unwrap_or(0)
    }

    /// Every link serves a session, and is the only one between two running nodes, but for the
    /// sentinel of a node behind NAT and for rails. A sentinel that was dialled into a partition has
    /// only one end, since the simulated network never repeats a request as a kernel does.
    fn check_links(&mut self, node: usize) {
        let (mut ends, mut lost_sentinels) = (0, 0);
        for peer in 0..self.nodes.len() {
            let (ours, theirs) = (self.nodes[node].site, self.nodes[peer].site);
            let between = self.network.links_between(ours.address, theirs.address);
            let whole = if peer == node { 2 } else { 1 };
            let sentinel = usize::from(ours.nat.is_some() || theirs.nat.is_some());
            let rails = self.rails_between(node, peer);
            assert!(
                between == 0 || (whole..=whole + sentinel + rails).contains(&between),
                "node {node} has {between} links to {peer}"
            );
            ends += between;
            lost_sentinels += usize::from(ours.nat.is_some() && between == whole + rails);
            if theirs.is_plain() && self.nodes.iter().all(|it| it.site.nat.is_none()) {
                let endpoint = self.endpoint(node);
                let handle = endpoint.lookup(theirs.address);
                let connected = handle.and_then(|handle| endpoint.transport_to(handle));
                assert_eq!(connected.is_some(), between > 0, "from {node} to {peer}");
                assert!(
                    connected.is_some() || handle.is_none_or(|it| endpoint.is_inserted(it)),
                    "node {node} still holds the slot of {peer}"
                );
            }
        }
        let all = self.network.links(self.address(node));
        assert!(
            (ends..=ends + lost_sentinels).contains(&all),
            "node {node} has {all} links, of which {ends} lead to a peer"
        );
    }
}
