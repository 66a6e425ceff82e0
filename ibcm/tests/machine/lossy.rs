//! Two machines over a link that drops, repeats, reorders and corrupts.

use std::collections::BTreeMap;

use ibcm::mad::LEN;
use ibcm::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::pair::{A, B, Pair, SERVICE, path, rep, req};

#[derive(Clone, Copy, Debug)]
enum Step {
    /// The numbers pick among the datagrams in flight, so any may overtake the others.
    Deliver(usize),
    Drop(usize),
    Repeat(usize),
    Corrupt(usize, usize, u8),
    Expire,
    /// A side's application reads an event and answers it, after an MRA if the flag is set.
    React(usize, bool),
    /// One of a side's ids gets one of the calls in [`World::meddle`].
    Meddle(usize, usize, u8),
}

fn lossy() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..8usize).prop_map(Step::Deliver),
        2 => (0..8usize).prop_map(Step::Drop),
        2 => (0..8usize).prop_map(Step::Repeat),
        1 => Just(Step::Expire),
        4 => (0..2usize, any::<bool>()).prop_map(|(side, mra)| Step::React(side, mra)),
    ]
}

fn hostile() -> impl Strategy<Value = Step> {
    prop_oneof![
        10 => lossy(),
        1 => (0..8usize, 0..128usize, any::<u8>()).prop_map(|(which, at, byte)| Step::Corrupt(which, at, byte)),
        2 => (0..2usize, 0..8usize, 0..7u8).prop_map(|(side, id, what)| Step::Meddle(side, id, what)),
    ]
}

struct World {
    pair: Pair,
    /// Each with the side that it goes to.
    flight: Vec<(usize, [u8; LEN])>,
    /// Each side's ids, and whether an event has told the application that the id failed.
    failed: [BTreeMap<Handle, bool>; 2],
    next_qpn: u32,
}

impl World {
    fn new(connections: usize, retries: u8) -> Self {
        let mut world = Self {
            pair: Pair::new(),
            flight: Vec::new(),
            failed: Default::default(),
            next_qpn: 0,
        };
        world.pair.machines[A]
            .destroy_id(world.pair.ids[A], world.pair.now)
            .unwrap();
        for _ in 0..connections {
            let (id, mut req) = (world.pair.machines[A].create_id(), req());
            (req.offer.qpn, req.max_retries) = (world.qpn(), retries);
            world.failed[A].insert(id, false);
            world.call(A, id, Call::Req(&req));
        }
        world
    }

    fn qpn(&mut self) -> Qpn {
        self.next_qpn += 1;
        Qpn(self.next_qpn)
    }

    /// A call may come too late, when an event that is still unread has changed the state.
    fn call(&mut self, side: usize, id: Handle, call: Call<'_>) {
        let result = self.pair.machines[side].send(id, call, b"", self.pair.now);
        assert!(
            matches!(result, Ok(()) | Err(Error::WrongState { .. })),
            "{result:?}"
        );
    }

    fn react(&mut self, side: usize, slowly: bool) -> bool {
        let Some(Report {
            handle,
            kind,
            listener,
            ..
        }) = self.pair.machines[side].poll_event()
        else {
            return false;
        };
        assert_ne!(
            listener.is_some(),
            self.failed[side].contains_key(&handle),
            "{kind:?} for a dead id"
        );
        let failure = matches!(
            kind,
            EventKind::ReqError(_) | EventKind::RepError(_) | EventKind::RejReceived(_)
        );
        *self.failed[side].entry(handle).or_default() |= failure;
        if slowly {
            self.call(
                side,
                handle,
                Call::Mra(Mra {
                    service_timeout: TimeCode(22),
                    deferred: false,
                }),
            );
        }
        let mut rep = rep();
        rep.offer.qpn = self.qpn();
        match kind {
            EventKind::ReqReceived { .. } => self.call(side, handle, Call::Rep(&rep)),
            EventKind::RepReceived { .. } => self.call(side, handle, Call::Rtu),
            EventKind::DreqReceived => self.call(side, handle, Call::Drep),
            EventKind::LapReceived(_) => {
                self.call(side, handle, Call::Apr(AprStatus::SUCCESS, &[]))
            }
            EventKind::SidrReqReceived { .. } => self.call(
                side,
                handle,
                Call::SidrRep(&SidrRep::resolved(Qpn(1), 1), &[]),
            ),
            _ => {}
        }
        true
    }

    fn meddle(&mut self, side: usize, which: usize, what: u8) {
        let Some(&id) = self.failed[side].keys().cycle().nth(which) else {
            return;
        };
        match what {
            0 => self.call(side, id, Call::Dreq),
            1 => self.call(side, id, Call::Rej(RejectReason::CONSUMER, &[])),
            2 => self.call(side, id, Call::Lap(&path(side))),
            3 => self.call(side, id, Call::SidrReq(&SidrReq::new(SERVICE, path(side)))),
            4 => self.call(side, id, Call::Req(&Req::new(SERVICE, path(side), Qpn(1)))),
            5 => drop(self.pair.machines[side].notify(id, Notification::Established)),
            _ => self.destroy(side, id),
        }
    }

    fn destroy(&mut self, side: usize, id: Handle) {
        self.failed[side].remove(&id);
        self.pair.machines[side]
            .destroy_id(id, self.pair.now)
            .unwrap();
    }

    fn expire(&mut self) -> bool {
        let due = [A, B]
            .into_iter()
            .filter_map(|side| Some((self.pair.machines[side].deadline()?, side)));
        due.min()
            .and_then(|(_, side)| self.pair.expire(side))
            .is_some()
    }

    fn collect(&mut self) {
        for side in [A, B] {
            self.flight.extend(
                self.pair
                    .sent(side)
                    .iter()
                    .map(|datagram| (1 - side, datagram.emit())),
            );
        }
    }

    fn step(&mut self, step: Step) {
        self.collect();
        let len = self.flight.len();
        match step {
            Step::Expire => drop(self.expire()),
            Step::React(side, slowly) => drop(self.react(side, slowly)),
            Step::Meddle(side, which, what) => self.meddle(side, which, what),
            _ if len == 0 => {}
            Step::Deliver(which) => {
                let (to, bytes) = self.flight.remove(which % len);
                self.pair.machines[to].handle_datagram(&path(to), &bytes, self.pair.now);
            }
            Step::Drop(which) => drop(self.flight.remove(which % len)),
            Step::Repeat(which) => self.flight.push(self.flight[which % len]),
            Step::Corrupt(which, at, byte) => self.flight[which % len].1[at] = byte,
        }
    }

    /// Runs a now perfect link until nothing is left to happen.
    fn settle(&mut self) {
        for _ in 0..10_000 {
            self.collect();
            if !self.flight.is_empty() {
                self.step(Step::Deliver(0));
            } else if !(self.react(A, false) || self.react(B, false) || self.expire()) {
                return;
            }
        }
        panic!("the machines never come to rest");
    }

    fn established(&self, side: usize) -> Vec<Attributes> {
        let machine = &self.pair.machines[side];
        let ids = self.failed[side]
            .keys()
            .filter(|&&id| machine.state(id).unwrap() == State::Established);
        ids.map(|&id| machine.attributes(id).unwrap()).collect()
    }

    fn assert_every_id_is_freed(mut self) {
        self.pair.machines[B]
            .destroy_id(self.pair.listener, self.pair.now)
            .unwrap();
        for side in [A, B] {
            while let Some(&id) = self.failed[side].keys().next() {
                self.destroy(side, id);
            }
        }
        self.settle();
        assert!(self.pair.machines.iter().all(|machine| machine.is_empty()));
    }
}

proptest! {
    #![proptest_config(Config { cases: 512, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn both_sides_end_established_or_told_of_an_error(
        connections in 1..4usize,
        retries in 0..4u8,
        steps in prop::collection::vec(lossy(), 0..80),
    ) {
        let mut world = World::new(connections, retries);
        steps.into_iter().for_each(|step| world.step(step));
        world.settle();
        for side in [A, B] {
            let machine = &world.pair.machines[side];
            for (&id, &failed) in &world.failed[side] {
                prop_assert_eq!(machine.state(id).unwrap(), if failed { State::Idle } else { State::Established });
            }
            // An established id's peer is established with it, or was told that the handshake failed.
            for ours in world.established(side) {
                let theirs = |&id| world.pair.machines[1 - side].attributes(id).unwrap();
                let mut peers = world.failed[1 - side].keys().map(theirs);
                prop_assert!(peers.any(|peer| (peer.local_id, peer.remote_id) == (ours.remote_id, ours.local_id)));
            }
        }
        world.assert_every_id_is_freed();
    }

    #[test]
    fn fewer_time_outs_than_retries_always_connect(mut steps in prop::collection::vec(lossy(), 0..80)) {
        let mut time_outs = 0;
        steps.retain(|step| {
            time_outs += usize::from(matches!(step, Step::Expire));
            time_outs < 14
        });
        let mut world = World::new(2, 15);
        steps.into_iter().for_each(|step| world.step(step));
        world.settle();
        prop_assert_eq!([A, B].map(|side| world.established(side).len()), [2, 2]);
    }

    #[test]
    fn corruption_and_calls_at_any_moment_leak_nothing(steps in prop::collection::vec(hostile(), 0..150)) {
        let mut world = World::new(3, 2);
        steps.into_iter().for_each(|step| world.step(step));
        world.settle();
        world.assert_every_id_is_freed();
    }
}
