//! The endpoints, the network between them, and how time passes.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use rxm_transport::sim::{Conditions, Network};

use crate::book::Book;
use crate::cluster::SimEndpoint;
use crate::node::{Node, Process};
use crate::site::Site;
use crate::{Totals, Trace};

/// A round that is not quiet after so many turns never will be.
const MAX_TURNS: usize = 100_000;
/// How long a round may take to end. The slowest traffic needs a few seconds, and a wait that
/// only the busy timeout ends needs ten minutes.
const MAX_SETTLING: Duration = Duration::from_secs(20);
/// A closing endpoint asks to be polled every millisecond; it is made to wait this long.
const CLOSING_NAP: Duration = Duration::from_millis(50);

pub(crate) struct World {
    pub(crate) rng: Rng,
    pub(crate) network: Network,
    pub(crate) conditions: Conditions,
    /// Whether rendezvous windows fail now, which only rxm peers can always work around.
    pub(crate) pins_little: bool,
    pub(crate) is_iwarp: bool,
    pub(crate) nodes: Vec<Node>,
    pub(crate) book: Book,
    pub(crate) totals: Totals,
    trace: Trace,
}

impl World {
    pub(crate) fn new(seed: u64, trace: Trace) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut conditions = Conditions::default();
        conditions.max_delay = Duration::from_micros([0, 20, 500, 5000][rng.usize(..4)]);
        conditions.liveness = Duration::from_millis([20, 100][rng.usize(..2)]);
        let count = [2, 2, 3, 4][rng.usize(..4)];
        let sites = Site::draw(&mut rng, count);
        let mut world = Self {
            network: Network::new(rng.u64(..), conditions),
            nodes: sites.into_iter().map(Node::at).collect(),
            book: Book::default(),
            totals: Totals::default(),
            is_iwarp: rng.u8(..3) == 0,
            rng,
            conditions,
            pins_little: false,
            trace,
        };
        if trace == Trace::On {
            world.network.trace();
        }
        world.note(format_args!("{conditions:?}"));
        world.start_missing();
        world
    }

    pub(crate) fn note(&self, text: fmt::Arguments<'_>) {
        if self.trace == Trace::On {
            eprintln!("{:12.6}  {text}", self.network.now().as_secs_f64());
        }
    }

    pub(crate) fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub(crate) fn any_node(&mut self) -> usize {
        self.rng.usize(..self.nodes.len())
    }

    /// Mostly another node, and now and then `node` itself.
    pub(crate) fn any_peer_of(&mut self, node: usize) -> usize {
        let count = self.nodes.len();
        if self.one_in(8) {
            node
        } else {
            (node + self.rng.usize(1..count)) % count
        }
    }

    pub(crate) fn process(&mut self, node: usize) -> &mut Process {
        self.nodes[node]
            .process
            .as_mut()
            .expect("only running nodes act")
    }

    pub(crate) fn endpoint(&mut self, node: usize) -> &mut SimEndpoint {
        &mut self.process(node).endpoint
    }

    pub(crate) fn address(&self, node: usize) -> SocketAddr {
        self.nodes[node].site.address
    }

    pub(crate) fn is_running(&self, node: usize) -> bool {
        self.nodes[node].process.is_some()
    }

    /// Polls once, and says whether that gave a completion.
    pub(crate) fn poll(&mut self, node: usize) -> bool {
        let completion = self.endpoint(node).poll();
        let found = completion
            .map(|completion| self.check_completion(node, completion))
            .is_some();
        self.read_events(node);
        found
    }

    pub(crate) fn poll_dry(&mut self, node: usize) {
        while self.poll(node) {}
        self.finish_closing(node);
    }

    /// Runs until nothing is under way and every waiting message is received. An endpoint is
    /// polled only when it says that it has work, so one that forgets to say so hangs.
    pub(crate) fn settle(&mut self) {
        self.note(format_args!("settling"));
        if let Some(time) = self.run_for(MAX_SETTLING) {
            panic!("something waits until {time:?}");
        }
    }

    /// Settles for at most `span`. If that is too short, it returns when the next thing is due.
    pub(crate) fn run_for(&mut self, span: Duration) -> Option<Duration> {
        let deadline = self.network.now() + span;
        for _ in 0..MAX_TURNS {
            if self.run_busy_nodes() {
                self.check_limits();
                continue;
            }
            let arrival = self.network.next_arrival();
            if arrival.is_none() && self.receive_what_waits() {
                continue;
            }
            let alarms = self
                .nodes
                .iter()
                .filter_map(|node| node.process.as_ref()?.alarm);
            match alarms.chain(arrival).min() {
                Some(time) if time <= deadline => self.network.advance_to(time),
                later => return later,
            }
        }
        panic!("the endpoints never come to rest");
    }

    fn run_busy_nodes(&mut self) -> bool {
        let (now, mut any) = (self.network.now(), false);
        for node in 0..self.nodes.len() {
            let Some(process) = &mut self.nodes[node].process else {
                continue;
            };
            if process.alarm.take_if(|alarm| *alarm <= now).is_some() || !process.endpoint.arm() {
                self.poll_dry(node);
                any = true;
            } else if process.close_by.is_some() {
                process.alarm.get_or_insert(now + CLOSING_NAP);
            } else {
                process.alarm = process.endpoint.next_timeout().map(|nap| now + nap);
            }
        }
        any
    }
}
