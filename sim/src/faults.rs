//! What goes wrong, and how processes end.

use std::time::Duration;

use rxm::Memory;

use crate::world::World;

/// Long enough for a session to find another link, or to end.
const FAILING_OVER: Duration = Duration::from_secs(5);

impl World {
    /// With `links_only`, it is a fault that rxm endpoints have to hide.
    pub(crate) fn inject_fault(&mut self, links_only: bool) {
        let node = self.any_node();
        let (peer, fault) = (
            self.any_peer_of(node),
            self.rng.u8(..if links_only { 5 } else { 14 }),
        );
        self.totals.faults += 1;
        if !self.is_running(node) {
            let awkward = self.one_in(4);
            return self.start(node, awkward);
        }
        match fault {
            0..=3 => self.reset_link(node),
            4 => self.silence_link(node),
            5 => {
                self.nodes[node].mishaps.trespassed[peer] = true;
                self.reach(node, peer, true);
            }
            6 => {
                let isolated = self.rng.bool();
                self.nodes[node].mishaps.disturbed |= isolated;
                self.set_isolated(node, isolated);
            }
            7..=9 => self.disconnect(node, peer),
            10 => {
                let patience = Duration::from_millis(self.rng.u64(..400));
                self.nodes[node].mishaps.disturbed = true;
                self.begin_close(node, patience);
            }
            11 => self.remove_devices(node),
            _ => self.crash(node),
        }
    }

    fn reset_link(&mut self, node: usize) {
        self.note(format_args!("{node}: a link is reset"));
        if self.network.reset_link(self.address(node)) {
            self.totals.resets += 1;
            self.nodes[node]
                .mishaps
                .note_broken_link(self.network.now());
        }
    }

    fn silence_link(&mut self, node: usize) {
        self.note(format_args!("{node}: a link falls silent"));
        self.network.break_link(self.address(node));
        self.nodes[node]
            .mishaps
            .note_broken_link(self.network.now());
    }

    fn remove_devices(&mut self, node: usize) {
        self.note(format_args!("{node}: loses its devices"));
        self.network.remove_devices(self.address(node));
        self.nodes[node].mishaps.disturbed = true;
        self.process(node).has_lost_devices = true;
    }

    /// A rail that once worked is dialled for as long as its session lasts, so such a process would
    /// never come to rest.
    pub(crate) fn kill_those_without_devices(&mut self) {
        for node in 0..self.nodes.len() {
            let has_lost = |world: &Self| {
                (world.nodes[node].process.as_ref()).is_some_and(|it| it.has_lost_devices)
            };
            if has_lost(self) {
                self.run_for(FAILING_OVER);
            }
            // It may have finished closing meanwhile.
            if has_lost(self) {
                self.kill(node);
            }
        }
    }

    /// Not a fault: the connector is counted, and harms no session, whatever its address.
    pub(crate) fn fail_proof(&mut self, node: usize, peer: usize) {
        self.note(format_args!("{node}: turns a connector away"));
        self.network
            .fail_proof(self.address(node), self.address(peer));
        self.process(node).unproven += 1;
    }

    pub(crate) fn set_isolated(&mut self, node: usize, isolated: bool) {
        self.note(format_args!("{node}: isolated: {isolated}"));
        self.network.set_isolated(self.address(node), isolated);
    }

    fn disconnect(&mut self, node: usize, peer: usize) {
        let Some(route) = self.route(node, peer) else {
            return;
        };
        self.note(format_args!("{node}: disconnects from {route:?}"));
        let done = self.endpoint(node).disconnect(route.handle).is_ok();
        assert!(done || route.learned, "the handle is current");
        self.nodes[node].mishaps.parted[peer] |= done;
        self.process(node).gaps[peer] += u32::from(done);
        self.read_events(node);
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
        self.nodes[node].mishaps.disturbed = true;
        self.network.kill(self.address(node));
        // What it has not got by now it cannot have acknowledged, so its senders must hear of that.
        self.claim_what_waits(node, false);
        self.end_process(node);
    }

    pub(crate) fn begin_close(&mut self, node: usize, patience: Duration) {
        let is_dropped = self.rng.bool();
        self.note(format_args!(
            "{node}: begins to close; as if dropped: {is_dropped}"
        ));
        let deadline = self.network.now() + patience;
        self.process(node).close_by.get_or_insert(deadline);
        self.nodes[node].last_closed = Some(self.nodes[node].life);
        match is_dropped {
            true => _ = self.endpoint(node).begin_linger(),
            false => self.endpoint(node).begin_close(),
        }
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
        process.target.check_memory();
        self.nodes[node].departed = true;
        for completion in process.endpoint.close(Duration::ZERO).completions {
            self.check_completion(node, completion);
        }
        self.check_all_answered(node, &process.counter);
        self.nodes[node].departed = !self.nodes[node].mishaps.disturbed;
        self.nodes[node].life += 1;
    }

    /// Not a fault: the connection stays, and only receives directed at the peer end.
    pub(crate) fn remove_peer(&mut self, node: usize, peer: usize) {
        let Some(route) = self.route(node, peer) else {
            return;
        };
        self.note(format_args!("{node}: removes {route:?}"));
        if self.endpoint(node).remove_peer(route.handle).is_err() {
            return assert!(route.learned, "the handle is current");
        }
        self.process(node).contacts.removed.push(route.handle);
        for (_, op) in self.book.open_ops(node) {
            op.cancelled |= op.is_receive() && op.route.is_some_and(|it| it.handle == route.handle);
        }
    }

    pub(crate) fn use_stale_handle(&mut self, node: usize) {
        let process = self.nodes[node]
            .process
            .as_mut()
            .expect("only running nodes act");
        if let Some(&handle) = self.rng.choice(&process.contacts.removed) {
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
