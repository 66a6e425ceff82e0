//! The three rounds of a run, and their random steps.

use std::time::Duration;

use fastrand::Rng;

use crate::excuses::Mishaps;
use crate::world::World;

const MAX_STEPS: usize = 120;

#[derive(Clone, Copy)]
enum Step {
    Wait,
    Fault,
    Reset,
    Send,
    Receive,
    Reach,
    Poll,
    Rare,
}

/// How likely each kind of step is. Every round draws its own, since faults hide in lopsided
/// mixes: all sends and no polls, say.
struct Mix([(Step, u8); 8]);

impl Mix {
    fn new(rng: &mut Rng, (fault, reset): (u8, u8)) -> Self {
        let mut weight = |most: u8| rng.u8(most / 8..=most);
        Self([
            (Step::Fault, fault),
            (Step::Reset, reset),
            (Step::Send, weight(32)),
            (Step::Receive, weight(24)),
            (Step::Reach, weight(7)),
            (Step::Poll, weight(64)),
            (Step::Wait, weight(40)),
            (Step::Rare, weight(12)),
        ])
    }

    fn draw(&self, rng: &mut Rng) -> Step {
        let mut lot = rng.u8(..self.0.iter().map(|(_, weight)| weight).sum::<u8>());
        for (step, weight) in self.0 {
            if lot < weight {
                return step;
            }
            lot -= weight;
        }
        unreachable!("the lot is below the sum of the weights")
    }
}

impl World {
    pub(crate) fn storm(&mut self) {
        match self.rng.u8(..8) {
            _ if self.nodes.iter().any(|node| node.site.nat.is_some()) => {}
            0 | 1 => self.cross(),
            2 => self.come_back(),
            3 => self.write_under_shortage(),
            _ => {}
        }
        let mut conditions = self.conditions;
        if self.one_in(8) {
            conditions.failure_rate = self.rng.u8(1..64);
            conditions.leak_rate = self.rng.u8(..) * u8::from(self.rng.bool());
            for node in &mut self.nodes {
                (node.mishaps.disturbed, node.mishaps.leaks) = (true, conditions.leak_rate > 0);
            }
        }
        // Between rxm endpoints this excuses nothing: the bytes must be copied instead.
        if self.one_in(4)
            && self
                .nodes
                .iter()
                .all(|node| !node.traits.met_libfabric && node.traits.extensions)
        {
            (conditions.unpinnable_rate, self.pins_little) = (self.rng.u8(128..), true);
        }
        self.note(format_args!("storm: {conditions:?}"));
        self.network.set_conditions(conditions);
        let faults = [
            (0, 0),
            (0, 2),
            (0, 6),
            (0, 16),
            (1, 0),
            (2, 2),
            (2, 6),
            (6, 0),
        ];
        let faults = faults[self.rng.usize(..faults.len())];
        // Some states take long to reach, but many short storms find more than few long ones.
        let length = if self.one_in(16) { 8 } else { 1 };
        self.take_steps(length * MAX_STEPS, faults);
        self.kill_those_without_devices();
        self.audit();
        self.heal();
    }

    fn heal(&mut self) {
        self.network.set_conditions(self.conditions);
        self.pins_little = false;
        for node in 0..self.nodes.len() {
            self.set_isolated(node, false);
            if self.nodes[node]
                .process
                .as_ref()
                .is_some_and(|process| process.awkward)
            {
                self.kill(node);
            }
        }
        self.start_missing();
        self.settle();
        for node in 0..self.nodes.len() {
            self.nodes[node].mishaps = Mishaps::default();
            self.process(node).contacts.forget_callers();
        }
    }

    pub(crate) fn calm(&mut self) {
        self.note(format_args!("calm"));
        self.take_steps(MAX_STEPS / 3, (0, 0));
        self.audit();
    }

    pub(crate) fn farewell(&mut self) {
        self.note(format_args!("farewell"));
        let count = self.nodes.len();
        let first = self.any_node();
        for turn in 0..count {
            let node = (first + turn) % count;
            for _ in 0..self.rng.usize(..3).min(3 * (count - 1 - turn)) {
                let to = (first + self.rng.usize(turn + 1..count)) % count;
                self.send(node, to);
            }
            self.begin_close(node, Duration::from_secs(10));
            self.poll_dry(node);
            self.audit();
        }
    }

    fn connect(&mut self, node: usize, peer: usize) {
        let handle = self.handle(node, peer).expect("the table has room");
        self.endpoint(node)
            .connect(handle)
            .expect("the endpoint is open");
    }

    /// A host dies without a word and is back at once. Its peer still has the old connection, and
    /// must not make the new process wait until that is found dead.
    fn come_back(&mut self) {
        let node = self.any_node();
        let peer = self.any_peer_of(node);
        self.connect(node, peer);
        self.settle();
        let mut slow_to_notice = self.conditions;
        slow_to_notice.liveness = Duration::from_secs(10);
        self.network.set_conditions(slow_to_notice);
        self.set_isolated(node, true);
        self.kill(node);
        self.set_isolated(node, false);
        self.network.set_conditions(self.conditions);
        self.start(node, false);
        self.connect(node, peer);
        self.settle();
        let losses = self.process(node).losses[peer];
        assert_eq!(losses, 0, "node {node} was turned away after its restart");
        self.nodes[node].mishaps.disturbed = false;
    }

    /// Some of the first writes on a link fail on their own side, and the storm goes on from there.
    fn write_under_shortage(&mut self) {
        let node = self.any_node();
        let peer = self.any_peer_of(node);
        self.connect(node, peer);
        self.settle();
        let mut short = self.conditions;
        short.failure_rate = 64;
        self.network.set_conditions(short);
        self.nodes[node].mishaps.disturbed = true;
        self.write_burst(node, peer);
        self.network.set_conditions(self.conditions);
    }

    /// Two nodes dial each other at the same moment. One link must survive, and with libfabric's
    /// protocol that is the one from the higher address.
    fn cross(&mut self) {
        let high = self.rng.usize(1..self.nodes.len());
        let low = self.rng.usize(..high);
        self.connect(low, high);
        self.connect(high, low);
        self.settle();
        let dialled = [low, high].map(|node| self.network.dialled_links(self.address(node)));
        let by_address = !(self.nodes[low].traits.extensions && self.nodes[high].traits.extensions);
        let links = 1 + self.rails_between(low, high);
        assert!(
            dialled == [0, links] || (dialled == [links, 0] && !by_address),
            "the lower and the higher address have dialled {dialled:?} links"
        );
        self.totals.crossings += 1;
    }

    fn take_steps(&mut self, most: usize, faults: (u8, u8)) {
        let mix = Mix::new(&mut self.rng, faults);
        for _ in 0..self.rng.usize(..=most) {
            self.step(&mix);
        }
    }

    fn step(&mut self, mix: &Mix) {
        let node = self.any_node();
        let peer = self.any_peer_of(node);
        match mix.draw(&mut self.rng) {
            Step::Wait => self.pass_time(),
            Step::Fault => self.inject_fault(false),
            Step::Reset => self.inject_fault(true),
            _ if !self.is_running(node) => {}
            Step::Send => self.send(node, peer),
            Step::Receive => self.receive(node),
            Step::Reach => self.reach(node, peer, false),
            Step::Poll => self.make_progress(node),
            Step::Rare => self.rare_step(node, peer),
        }
        self.note_neglect();
        self.check_budget(node, peer);
        self.check_limits();
    }

    fn pass_time(&mut self) {
        // A long pause stands for programs that compute, and is no fault.
        let longest = if self.one_in(32) {
            Duration::from_secs(2)
        } else {
            2 * self.conditions.max_delay
        };
        let pause = Duration::from_nanos(self.rng.u64(..=longest.as_nanos() as u64));
        self.network
            .advance_to(self.network.now() + pause + Duration::from_nanos(1));
    }

    fn make_progress(&mut self, node: usize) {
        self.note(format_args!("{node}: polls"));
        match self.rng.u8(..4) {
            0 => {
                self.endpoint(node).progress();
                self.read_events(node);
            }
            1 => _ = self.poll(node),
            2 => {
                while self.poll(node) {}
                self.check_nothing_forgotten(node);
                self.finish_closing(node);
            }
            _ => self.exchange(),
        }
    }

    /// Everyone polls, and what they send arrives.
    pub(crate) fn exchange(&mut self) {
        for node in 0..self.nodes.len() {
            if self.is_running(node) {
                self.poll_dry(node);
            }
        }
        self.network
            .advance_to(self.network.now() + self.conditions.max_delay + Duration::from_nanos(1));
    }

    fn rare_step(&mut self, node: usize, peer: usize) {
        match self.rng.u8(..13) {
            11 | 12 => self.write_burst(node, peer),
            10 => self.fail_proof(node, peer),
            6..=8 => self.cancel_outbound(node),
            9 => self.flood(node, peer),
            0 => self.cancel_any(node),
            1 | 2 => self.claim_any(node),
            3 => _ = self.redeem_claim(node),
            4 => self.remove_peer(node, peer),
            _ => self.use_stale_handle(node),
        }
    }
}
