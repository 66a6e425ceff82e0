//! One address, and the processes that live at it one after the other.

use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use rxm::{AcceptPolicy, Builder, Claim, Counter, Operation, Peer, Rendezvous, TransportKind};
use rxm_transport::sim::Host;

use crate::cluster::SimEndpoint;
use crate::remote::Target;
use crate::world::World;

pub(crate) const MAX_NODES: usize = 4;
/// The least that an endpoint allows, so that small messages take every path.
pub(crate) const EAGER_LIMIT: usize = 256;
pub(crate) const SEGMENT_LIMIT: usize = 1024;

/// Rises with `node`, by port or by IP address.
pub(crate) fn address(node: usize) -> SocketAddr {
    ([192, 0, 2, 1 + node as u8 / 2], 255 + node as u16 % 2).into()
}

pub(crate) fn node_at(wanted: SocketAddr) -> usize {
    (0..MAX_NODES)
        .find(|&node| address(node) == wanted)
        .expect("nobody has this address")
}

#[derive(Default)]
pub(crate) struct Node {
    pub(crate) process: Option<Process>,
    /// Counts the processes that have ended.
    pub(crate) life: u32,
    /// A fault has touched it in this round.
    pub(crate) disturbed: bool,
    /// It has closed in the farewell, which is no fault.
    pub(crate) departed: bool,
}

impl Node {
    pub(crate) fn is_disturbed(&self) -> bool {
        self.disturbed || self.process.as_ref().is_some_and(|process| process.awkward)
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.departed
            || self
                .process
                .as_ref()
                .is_some_and(|process| process.close_by.is_some())
    }
}

pub(crate) struct Process {
    pub(crate) endpoint: SimEndpoint,
    pub(crate) target: Target,
    /// It has a setting that makes connections fail.
    pub(crate) awkward: bool,
    pub(crate) extensions: bool,
    pub(crate) watches_sources: bool,
    pub(crate) budget: usize,
    /// By node: how many losses it has reported.
    pub(crate) losses: [u32; MAX_NODES],
    pub(crate) stale: Vec<Peer>,
    /// Each with its message.
    pub(crate) claims: Vec<(Claim, usize)>,
    /// Counts the ends of sends and writes, silent ones too, and how many there must be.
    pub(crate) counter: Counter,
    pub(crate) counted: u64,
    /// When it asked to be polled.
    pub(crate) alarm: Option<Duration>,
    /// When it gives up closing gracefully.
    pub(crate) close_by: Option<Duration>,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn random_host(rng: &mut Rng, node: usize) -> Host {
    use TransportKind::{Shm, Tcp, Verbs};
    let mut host = Host::new(address(node));
    host.kinds = pick::<&[_]>(
        rng,
        &[&[Tcp], &[Verbs, Tcp], &[Verbs, Tcp], &[Shm, Verbs, Tcp]],
    )
    .to_vec();
    host.receive_depth = pick(rng, &[None, Some(4), Some(5), Some(16)]);
    host.send_queue = pick(rng, &[1, 3, 64]);
    host.window = pick(rng, &[1, 4, 256]);
    host.poll_batch = pick(rng, &[1, 4, 64, 64]);
    host.max_packet = 64 + EAGER_LIMIT;
    host
}

/// Adds a setting under which some connections must fail.
fn make_awkward(rng: &mut Rng, builder: Builder) -> Builder {
    match rng.u8(..5) {
        0 => builder.unexpected_limit(2000),
        1 => builder.accept(AcceptPolicy::Inserted),
        2 => builder.accept(AcceptPolicy::callback(|peer| peer.port() % 2 == 0)),
        3 => builder.max_peers(1),
        _ => builder.busy_timeout(Duration::from_secs(1)),
    }
}

impl World {
    pub(crate) fn start(&mut self, node: usize, awkward: bool) {
        let rng = &mut self.rng;
        let (extensions, budget) = (rng.u8(..4) > 0, pick(rng, &[0, 1500, 6000, 1 << 20]));
        let watches_sources = rng.u8(..4) > 0;
        let mut builder = Builder::default()
            .seed(rng.u64(..))
            .eager_limit(EAGER_LIMIT)
            .segment_limit(pick(rng, &[0, SEGMENT_LIMIT, SEGMENT_LIMIT]))
            .rendezvous(pick(rng, &[Rendezvous::Read, Rendezvous::Write]))
            .extensions(extensions)
            .unexpected_budget(budget)
            .queue_depth(pick(rng, &[6, 1000, 1000, 1000]))
            .watch_sources(watches_sources)
            .connect_timeout(Duration::from_millis(300))
            .peer_events(true)
            .linger(Duration::ZERO);
        if awkward {
            builder = make_awkward(rng, builder);
        }
        let host = random_host(rng, node);
        self.note(format_args!("{node}: starts with {host:?} and {builder:?}"));

        let mut endpoint = builder
            .over(self.network.listen(host))
            .expect("the settings are valid");
        let counter = Counter::new();
        endpoint.count(Operation::Send, &counter);
        endpoint.count(Operation::Write, &counter);
        self.nodes[node].process = Some(Process {
            target: Target::new(&endpoint),
            endpoint,
            awkward,
            extensions,
            watches_sources,
            budget,
            losses: [0; MAX_NODES],
            stale: Vec::new(),
            claims: Vec::new(),
            counter,
            counted: 0,
            alarm: None,
            close_by: None,
        });
    }

    pub(crate) fn start_missing(&mut self) {
        for node in 0..self.nodes.len() {
            if !self.is_running(node) {
                self.start(node, false);
            }
        }
    }
}
