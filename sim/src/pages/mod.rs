//! Batches, large messages, reads and writes between two hosts with two cables.
//!
//! One cable at a time is pulled, and what was travelling on it arrives when it is back. Links are
//! reset too, and at last a host loses its devices. Nothing may fail but what is cancelled, has a wrong
//! key or is suspected of one on iWARP, and no byte may land after its operation has ended.

mod side;

use std::net::IpAddr;
use std::time::Duration;

use fastrand::Rng;
use rxm::{RailState, TransportKind};
use rxm_transport::sim::{Conditions, Host, Network};

use self::side::Side;
use crate::node::random_clock_step;
use crate::{Totals, Trace};

const STEPS: usize = 120;
/// Longer than the pause between two dials of a rail, and than one dial may take.
const RECOVERY: Duration = Duration::from_secs(6);
const MAX_TURNS: usize = 100_000;

struct Run {
    rng: Rng,
    network: Network,
    sides: [Side; 2],
    pulled: Option<IpAddr>,
    totals: Totals,
    trace: Trace,
}

fn ip(network: u8, side: usize) -> IpAddr {
    [198, 18, network, side as u8 + 1].into()
}

pub(crate) fn run(seed: u64, trace: Trace) -> Totals {
    let mut run = Run::new(seed, trace);
    run.pass(RECOVERY);
    run.check_both_networks_are_used();
    for _ in 0..STEPS {
        run.step();
    }
    // All must end while the cable is still out.
    run.pass(2 * RECOVERY);
    run.sides.iter().for_each(Side::check_all_answered);
    run.put_back();
    run.step_with_traffic();
    run.check_both_networks_are_used();
    run.lose_devices();
    for side in &run.sides {
        side.check_all_answered();
        side.check_pool();
        run.totals += side.totals();
    }
    run.totals.paths = run.network.paths();
    run.totals
}

impl Run {
    fn new(seed: u64, trace: Trace) -> Self {
        use TransportKind::{Tcp, Verbs};
        let mut rng = Rng::with_seed(seed);
        let mut conditions = Conditions::default();
        conditions.max_delay = Duration::from_micros([0, 20, 500, 5000][rng.usize(..4)]);
        let network = Network::new(rng.u64(..), conditions);
        if trace == Trace::On {
            network.trace();
        }
        let kinds = [&[Tcp][..], &[Verbs], &[Verbs, Tcp]][rng.usize(..3)];
        let is_iwarp = kinds.contains(&Verbs) && rng.u8(..3) == 0;
        let mut sides = [0, 1].map(|side| {
            let mut host = Host::new((ip(0, side), 1).into());
            (host.alias, host.kinds) = (Some(ip(1, side)), kinds.to_vec());
            host.has_second_device = rng.bool();
            (host.is_iwarp, host.clock_step) = (is_iwarp, random_clock_step(&mut rng));
            host.receive_depth = rng.bool().then_some(4);
            host.poll_batch = [1, 64][rng.usize(..2)];
            Side::new(&mut rng, &network, host, (ip(0, 1 - side), 1).into(), trace)
        });
        sides[0].errs = true;
        sides[rng.usize(..2)].connect();
        Self {
            rng,
            network,
            sides,
            pulled: None,
            totals: Totals::default(),
            trace,
        }
    }

    fn both(&mut self, side: usize) -> (&mut Side, &mut Side, &mut Rng) {
        let [ours, theirs] = self
            .sides
            .get_disjoint_mut([side, 1 - side])
            .expect("there are two");
        (ours, theirs, &mut self.rng)
    }

    fn step(&mut self) {
        let (side, choice) = (self.rng.usize(..2), self.rng.u8(..40));
        if self.trace == Trace::On {
            eprintln!(
                "{:12.6}  {side}: step {choice}",
                self.network.now().as_secs_f64()
            );
        }
        let (ours, theirs, rng) = self.both(side);
        match choice {
            0..=9 => ours.post(theirs, rng),
            10 => ours.cancel(rng),
            11..=27 => ours.poll(theirs),
            28..=35 => {
                let until = self.network.now() + Duration::from_micros(self.rng.u64(..3000));
                self.network.advance_to(until);
            }
            36 => {
                let time = Duration::from_millis(self.rng.u64(..1500));
                self.pass(time);
            }
            37 => self.totals.resets += u64::from(self.network.reset_link((ip(0, side), 1).into())),
            _ if self.pulled.is_some() => self.put_back(),
            _ => {
                let ip = *self.pulled.insert(ip(self.rng.u8(..2), side));
                self.network.set_pulled(ip, true);
                self.totals.faults += 1;
            }
        }
    }

    fn put_back(&mut self) {
        if let Some(ip) = self.pulled.take() {
            self.network.set_pulled(ip, false);
        }
    }

    /// A rail that has failed often is dialled again only while there is traffic.
    fn step_with_traffic(&mut self) {
        for _ in 0..3 {
            for side in 0..2 {
                let (ours, theirs, rng) = self.both(side);
                ours.post(theirs, rng);
            }
            self.pass(RECOVERY);
        }
    }

    /// With TCP to fail over to, a host loses its devices in the middle of some traffic.
    fn lose_devices(&mut self) {
        if self.sides[0].endpoint.transports().len() == 1 {
            return;
        }
        for side in [0, 1, 0, 1] {
            let (ours, theirs, rng) = self.both(side);
            ours.post(theirs, rng);
        }
        let time = Duration::from_micros(self.rng.u64(..3000));
        self.pass(time);
        self.network
            .remove_devices((ip(0, self.rng.usize(..2)), 1).into());
        self.pass(2 * RECOVERY);
    }

    /// An endpoint is polled only when it says that it has work.
    fn pass(&mut self, time: Duration) {
        let (end, mut alarms) = (self.network.now() + time, [None; 2]);
        for _ in 0..MAX_TURNS {
            let (now, mut any) = (self.network.now(), false);
            for (side, alarm) in alarms.iter_mut().enumerate() {
                let (ours, theirs, _) = self.both(side);
                if alarm.take_if(|due| *due <= now).is_some() || !ours.endpoint.arm() {
                    ours.poll(theirs);
                    any = true;
                } else {
                    *alarm = ours.endpoint.next_timeout().map(|nap| now + nap);
                }
            }
            match alarms
                .into_iter()
                .flatten()
                .chain(self.network.next_arrival())
                .min()
            {
                _ if any => {}
                Some(next) if next <= end => self.network.advance_to(next),
                _ => return self.network.advance_to(end),
            }
        }
        panic!("the endpoints never come to rest");
    }

    fn check_both_networks_are_used(&self) {
        for (side, network) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let (rails, best) = (
                self.sides[side].rails(),
                self.sides[side].endpoint.transports()[0],
            );
            let mut usable = rails
                .iter()
                .filter(|it| matches!(it.state, RailState::Main | RailState::Up));
            let is_used =
                usable.any(|it| it.remote.ip() == ip(network, 1 - side) && it.transport == best);
            assert!(
                is_used,
                "side {side} leaves network {network} out: {rails:?}"
            );
        }
    }
}
