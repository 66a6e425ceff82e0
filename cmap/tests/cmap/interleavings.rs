//! Two maps joined by a network that delivers in any order, and fails at any moment.

use crate::support::{Map, host, seeded};
use proptest::prelude::*;
use rxm_cmap::{Action, Config, Reason, Status};
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
enum Signal {
    Request { from: usize, incarnation: u32 },
    Reached,
    Established { incarnation: u32 },
    Rejected(Reason),
    Closed,
}

/// One end of a connection. Its index is its link, and `link ^ 1` is the other end.
struct End {
    side: usize,
    inbox: VecDeque<Signal>,
}

struct Side {
    map: Map,
    incarnation: u32,
    /// The links that the map still has to close.
    open: BTreeSet<u32>,
    /// By slot, which is the other side's index: whether a `connect` awaits its answer.
    waiting: [bool; 2],
    /// By slot: the link announced as connected, and not lost since.
    connected: [Option<u32>; 2],
    losses: usize,
}

impl Side {
    fn new(incarnation: u32, routes: u8) -> Self {
        let mut map = Map::new(Config::default().routes(routes).seed(incarnation.into()));
        for side in 0..2 {
            map.addresses_mut().insert(host(side)).unwrap();
        }
        let (open, waiting, connected) = Default::default();
        Self {
            map,
            incarnation,
            open,
            waiting,
            connected,
            losses: 0,
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Connect(usize, usize),
    Deliver(usize),
    Break(usize),
    Disconnect(usize, usize),
    Restart(usize),
    Wait(u64),
}

struct World {
    sides: [Side; 2],
    ends: Vec<End>,
    routes: u8,
    now: Duration,
}

impl World {
    fn new(routes: u8) -> Self {
        let sides = [Side::new(1, routes), Side::new(2, routes)];
        Self {
            sides,
            ends: Vec::new(),
            routes,
            now: Duration::ZERO,
        }
    }

    fn signal(&mut self, link: u32, signal: Signal) {
        self.ends[link as usize].inbox.push_back(signal);
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Connect(side, to) => {
                let side = &mut self.sides[side];
                side.waiting[to] = side.connected[to].is_none();
                side.map.connect(to as u32, self.now);
            }
            Step::Deliver(choice) => drop(self.deliver(choice)),
            Step::Break(age) => {
                if let Some(link) = self.ends.len().checked_sub(age + 1) {
                    self.signal(link as u32, Signal::Closed);
                    self.signal(link as u32 ^ 1, Signal::Closed);
                }
            }
            Step::Disconnect(side, to) => self.sides[side].map.disconnect(to as u32, "ours"),
            Step::Restart(side) => {
                let next = Side::new(self.sides[side].incarnation + 2, self.routes);
                for link in std::mem::replace(&mut self.sides[side], next).open {
                    self.signal(link ^ 1, Signal::Closed);
                }
            }
            Step::Wait(millis) => self.advance(self.now + Duration::from_millis(millis)),
        }
        self.act();
    }

    fn advance(&mut self, now: Duration) {
        self.now = now;
        self.sides.iter_mut().for_each(|side| side.map.timeout(now));
    }

    /// Delivers the oldest signal of one end, if any end has one.
    fn deliver(&mut self, choice: usize) -> Option<()> {
        let ready: Vec<_> = (0..self.ends.len())
            .filter(|&at| !self.ends[at].inbox.is_empty())
            .collect();
        let at = ready[choice.checked_rem(ready.len())?];
        let (link, index) = (at as u32, self.ends[at].side);
        let side = &mut self.sides[index];
        match self.ends[at].inbox.pop_front()? {
            Signal::Request { from, incarnation } => {
                let (peer, local) = (host(from as u8), host(index as u8));
                match side.map.request(link, peer, local, incarnation, self.now) {
                    Ok(_) => {
                        side.open.insert(link);
                        let established = Signal::Established {
                            incarnation: side.incarnation,
                        };
                        self.signal(link, established);
                        self.signal(link ^ 1, established);
                    }
                    Err(reason) => self.signal(link ^ 1, Signal::Rejected(reason)),
                }
            }
            Signal::Reached => side.map.reached(link),
            Signal::Established { incarnation } => side.map.established(link, incarnation),
            Signal::Rejected(reason) => side.map.rejected(link, reason, "rejected", self.now),
            Signal::Closed => side.map.closed(link, "closed", self.now),
        }
        Some(())
    }

    fn act(&mut self) {
        for index in 0..2 {
            while let Some(action) = self.sides[index].map.poll_action() {
                self.carry_out(index, action);
            }
        }
    }

    fn carry_out(&mut self, index: usize, action: Action<u32, &str>) {
        let side = &mut self.sides[index];
        match action {
            Action::Dial { slot, .. } => {
                let link = self.ends.len() as u32;
                let request = Signal::Request {
                    from: index,
                    incarnation: side.incarnation,
                };
                self.ends.push(End {
                    side: index,
                    inbox: [Signal::Reached].into(),
                });
                self.ends.push(End {
                    side: slot as usize,
                    inbox: [request].into(),
                });
                side.open.insert(link);
                side.map.dialled(slot, link);
            }
            Action::Close { link } => {
                assert!(side.open.remove(&link), "link {link} is closed twice");
                self.signal(link ^ 1, Signal::Closed);
            }
            Action::Connected { slot, link } => {
                assert_eq!(
                    side.connected[slot as usize].replace(link),
                    None,
                    "no loss between"
                );
                side.waiting[slot as usize] = false;
            }
            Action::Lost { slot, .. } => {
                let link = side.connected[slot as usize].take();
                assert!(
                    link.is_none_or(|link| !side.open.contains(&link)),
                    "lost before closed"
                );
                side.waiting[slot as usize] = false;
                side.losses += 1;
            }
        }
    }

    /// Lets everything in flight arrive and every deadline pass, then checks what is left.
    fn settle(&mut self) {
        for _ in 0..10_000 {
            if self.deliver(0).is_none() {
                match self
                    .sides
                    .iter()
                    .filter_map(|side| side.map.next_deadline())
                    .min()
                {
                    Some(due) => self.advance(due.max(self.now)),
                    None => return self.check_settled(),
                }
            }
            self.act();
        }
        panic!("the maps never settle");
    }

    fn check_settled(&self) {
        let [low, high] = &self.sides;
        assert_eq!(low.connected[1], high.connected[0].map(|link| link ^ 1));
        for (index, side) in self.sides.iter().enumerate() {
            assert_eq!(side.waiting, [false; 2], "a connect has no answer");
            let mut links = BTreeSet::from_iter(side.connected.into_iter().flatten());
            links.extend(side.connected[index].map(|link| link ^ 1));
            assert_eq!(side.open, links);
            for slot in 0..2 {
                assert!(matches!(
                    side.map.status(slot),
                    Status::Idle | Status::Connected
                ));
                assert_eq!(side.map.link(slot), side.connected[slot as usize]);
            }
        }
    }

    fn losses(&self) -> [usize; 2] {
        [self.sides[0].losses, self.sides[1].losses]
    }
}

fn harmless_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (0..2usize, 0..2usize).prop_map(|(side, to)| Step::Connect(side, to)),
        6 => (0..60usize).prop_map(Step::Deliver),
        1 => (0..10u64).prop_map(Step::Wait),
    ]
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        16 => harmless_step(),
        1 => (0..6usize).prop_map(Step::Break),
        1 => (0..2usize, 0..2usize).prop_map(|(side, to)| Step::Disconnect(side, to)),
        1 => (0..2usize).prop_map(Step::Restart),
        1 => prop_oneof![0..8_000u64, 0..800_000u64].prop_map(Step::Wait),
    ]
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn without_faults_one_connection_survives_and_nothing_is_lost(
        routes in 1..4u8,
        steps in prop::collection::vec(harmless_step(), 0..30),
    ) {
        let mut world = World::new(routes);
        steps.iter().for_each(|&step| world.step(step));
        world.settle();
        prop_assert_eq!(world.losses(), [0, 0]);
    }

    #[test]
    fn after_any_faults_both_sides_agree_and_can_connect_again(
        routes in 1..4u8,
        steps in prop::collection::vec(any_step(), 0..60),
    ) {
        let mut world = World::new(routes);
        steps.iter().for_each(|&step| world.step(step));
        world.settle();

        let losses = world.losses();
        (0..4).for_each(|pair| world.step(Step::Connect(pair / 2, pair % 2)));
        world.settle();
        prop_assert_eq!(world.losses(), losses);

        world.sides.iter_mut().for_each(|side| side.map.shutdown());
        world.act();
        for side in &mut world.sides {
            prop_assert!(side.open.is_empty());
            let vector = side.map.addresses_mut();
            Vec::from_iter(vector.iter()).into_iter().for_each(|peer| assert!(vector.remove(peer)));
            prop_assert!(vector.is_empty(), "a hold is left");
        }
    }
}
