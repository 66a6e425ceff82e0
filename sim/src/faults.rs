//! What goes wrong, and how processes end.

use std::time::Duration;

use rxm::Memory;

use crate::node::address;
use crate::world::World;

impl World {
    pub(crate) fn inject_fault(&mut self) {
        let (node, fault) = (self.any_node(), self.rng.u8(..10));
        self.nodes[node].disturbed = true;
        self.totals.faults += 1;
        if !self.is_running(node) {
            let awkward = self.one_in(4);
            return self.start(node, awkward);
        }
        let peer = self.any_peer_of(node);
        match fault {
            0..=2 => {
                self.note(format_args!("{node}: a link breaks"));
                self.network.break_link(address(node));
            }
            3 => {
                let isolated = self.rng.bool();
                self.set_isolated(node, isolated);
            }
            4 | 5 => self.disconnect(node, peer),
            6 => self.reach(node, peer, true),
            7 => {
                let patience = Duration::from_millis(self.rng.u64(..400));
                self.begin_close(node, patience);
            }
            _ => self.crash(node),
        }
    }

    pub(crate) fn set_isolated(&mut self, node: usize, isolated: bool) {
        self.note(format_args!("{node}: isolated: {isolated}"));
        self.network.set_isolated(address(node), isolated);
    }

    fn disconnect(&mut self, node: usize, peer: usize) {
        self.note(format_args!("{node}: disconnects from {peer}"));
        if let Some(handle) = self.handle(node, peer) {
            self.endpoint(node)
                .disconnect(handle)
                .expect("the handle is current");
            self.read_events(node);
        }
    }

    /// Ends the process, or its whole host without a word, and mostly starts it again at once.
    fn crash(&mut self, node: usize) {
        let silently = self.rng.bool();
        self.set_isolated(node, silently);
        self.kill(node);
        self.set_isolated(node, false);
        if !self.one_in(3) {
            let awkward = self.one_in(4);
            self.start(node, awkward);
        }
    }

    pub(crate) fn kill(&mut self, node: usize) {
        self.note(format_args!("{node}: is killed"));
        self.nodes[node].disturbed = true;
        self.network.kill(address(node));
        self.end_process(node);
    }

    pub(crate) fn begin_close(&mut self, node: usize, patience: Duration) {
        self.note(format_args!("{node}: begins to close"));
        let deadline = self.network.now() + patience;
        self.process(node).close_by.get_or_insert(deadline);
        self.endpoint(node).begin_close();
        self.read_events(node);
    }

    pub(crate) fn finish_closing(&mut self, node: usize) {
        let (now, process) = (self.network.now(), self.process(node));
        let closed = process.endpoint.is_closed();
        if closed || process.close_by.is_some_and(|deadline| deadline <= now) {
            self.note(format_args!("{node}: has closed; in time: {closed}"));
            assert!(
                closed || self.nodes[node].is_disturbed(),
                "node {node} never finished closing"
            );
            self.end_process(node);
        }
    }

    /// However a process ends, closing its endpoint must answer every operation.
    fn end_process(&mut self, node: usize) {
        let process = self.nodes[node]
            .process
            .take()
            .expect("only a running process ends");
        process.target.check_counter();
        self.nodes[node].departed = true;
        for completion in process.endpoint.close(Duration::ZERO).completions {
            self.check_completion(node, completion);
        }
        self.check_all_answered(node, &process.counter, process.counted);
        self.nodes[node].departed = !self.nodes[node].disturbed;
        self.nodes[node].life += 1;
    }

    /// Not a fault: the connection stays, and only receives directed at the peer end.
    pub(crate) fn remove_peer(&mut self, node: usize, peer: usize) {
        let Some(handle) = self.handle(node, peer) else {
            return;
        };
        self.note(format_args!("{node}: removes {peer}"));
        self.endpoint(node)
            .remove_peer(handle)
            .expect("the handle is current");
        self.process(node).stale.push(handle);
        for (_, op) in self.book.open_ops(node) {
            op.cancelled |= op.is_receive() && op.peer.is_some_and(|(source, _)| source == peer);
        }
    }

    pub(crate) fn use_stale_handle(&mut self, node: usize) {
        let process = self.nodes[node]
            .process
            .as_mut()
            .expect("only running nodes act");
        if let Some(&handle) = self.rng.choice(&process.stale) {
            let refusal = process
                .endpoint
                .send(handle, rxm::Untagged, Memory::None, 0)
                .err();
            let kind = refusal.map(|failure| failure.kind());
            assert_eq!(
                kind,
                Some(rxm::ErrorKind::UnknownPeer),
                "a stale handle was honoured"
            );
        }
    }
}
