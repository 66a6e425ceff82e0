//! One address, and the processes that live at it one after the other.

use std::time::Duration;

use fastrand::Rng;
use rxm::{AcceptPolicy, Builder, Claim, Counter, Operation, Rendezvous, TransportKind};
use rxm_transport::sim::Host;

use crate::cluster::SimEndpoint;
use crate::excuses::Mishaps;
use crate::handles::Contacts;
use crate::remote::Target;
use crate::site::Site;
use crate::world::World;

pub(crate) const MAX_NODES: usize = 4;
/// The least that an endpoint allows, so that small messages take every path.
pub(crate) const EAGER_LIMIT: usize = 256;
pub(crate) const SEGMENT_LIMIT: usize = 1024;

/// How long a session waits for a new link, and a first link is tried.
const LIVENESS: Duration = Duration::from_secs(2);
const HIGH_LIMIT: usize = 1 << 30;

/// What decides the promises that a node's latest process can make.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traits {
    pub(crate) extensions: bool,
    pub(crate) has_shm: bool,
    pub(crate) has_verbs: bool,
    pub(crate) has_credits: bool,
    pub(crate) has_low_limit: bool,
    /// It, or a process that has lived beside it, speaks only libfabric's protocol.
    pub(crate) met_libfabric: bool,
}

pub(crate) struct Node {
    pub(crate) traits: Traits,
    pub(crate) site: Site,
    pub(crate) process: Option<Process>,
    /// Counts the processes that have ended.
    pub(crate) life: u32,
    /// The latest life that began to close.
    pub(crate) last_closed: Option<u32>,
    pub(crate) mishaps: Mishaps,
    /// What its process's counter must come to. A gap report counts as a send that failed.
    pub(crate) counted: u64,
    /// It has closed in the farewell, which is no fault.
    pub(crate) departed: bool,
}

impl Node {
    pub(crate) fn at(site: Site) -> Self {
        Self {
            traits: Traits::default(),
            site,
            process: None,
            life: 0,
            mishaps: Mishaps::default(),
            last_closed: None,
            counted: 0,
            departed: false,
        }
    }

    pub(crate) fn is_disturbed(&self) -> bool {
        self.mishaps.disturbed || self.process.as_ref().is_some_and(|process| process.awkward)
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
    pub(crate) has_lost_devices: bool,
    pub(crate) watches_sources: bool,
    pub(crate) budget: usize,
    pub(crate) limit: usize,
    /// It mostly skips its turns to post a receive.
    pub(crate) is_slow: bool,
    /// It has posted a receive, for which a message may pass the limit.
    pub(crate) has_received: bool,
    /// By node: how many messages it has injected.
    pub(crate) injects: [usize; MAX_NODES],
    /// By node: how many losses it has reported.
    pub(crate) losses: [u32; MAX_NODES],
    /// By node: how often it has been told of a gap, or has made one with `disconnect`.
    pub(crate) gaps: [u32; MAX_NODES],
    /// By node: how many operations it has seen fail with a session.
    pub(crate) failures: [u32; MAX_NODES],
    /// How many connectors have failed to prove the key, and have yet to be reported.
    pub(crate) unproven: u64,
    pub(crate) contacts: Contacts,
    /// Each with its message.
    pub(crate) claims: Vec<(Claim, usize)>,
    /// Counts the ends of sends and writes, silent ones too.
    pub(crate) counter: Counter,
    /// When it asked to be polled.
    pub(crate) alarm: Option<Duration>,
    /// When it gives up closing gracefully.
    pub(crate) close_by: Option<Duration>,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A real coarse clock advances with the kernel's tick.
pub(crate) fn random_clock_step(rng: &mut Rng) -> Duration {
    pick(rng, &[Duration::from_nanos(1), Duration::from_millis(4)])
}

fn random_host(rng: &mut Rng, site: Site, is_iwarp: bool) -> Host {
    use TransportKind::{Shm, Tcp, Verbs};
    let mut host = site.host();
    host.kinds = pick::<&[_]>(
        rng,
        &[&[Tcp], &[Verbs, Tcp], &[Verbs, Tcp], &[Shm, Verbs, Tcp]],
    )
    .to_vec();
    if site.nat.is_some() {
        host.kinds = vec![Tcp];
    }
    host.receive_depth = pick(rng, &[None, Some(4), Some(5), Some(16)]);
    host.is_iwarp = is_iwarp && host.kinds.contains(&Verbs);
    host.clock_step = random_clock_step(rng);
    host.send_queue = pick(rng, &[1, 3, 64]);
    host.window = pick(rng, &[1, 4, 256]);
    host.poll_batch = pick(rng, &[1, 4, 64, 64]);
    host.max_packet = 64 + EAGER_LIMIT;
    host
}

/// Adds a setting under which some connections must fail.
fn make_awkward(rng: &mut Rng, builder: Builder) -> Builder {
    match rng.u8(..4) {
        0 => builder.accept(AcceptPolicy::Inserted),
        1 => builder.accept(AcceptPolicy::callback(|peer| peer.port() % 2 == 0)),
        2 => builder.max_peers(1),
        _ => builder.busy_timeout(Duration::from_secs(1)),
    }
}

impl World {
    pub(crate) fn start(&mut self, node: usize, awkward: bool) {
        // libfabric's protocol knows a peer by its address, so that has to be unique.
        let needs_ids = self.nodes.iter().any(|node| !node.site.is_plain());
        let rng = &mut self.rng;
        let extensions = needs_ids || self.pins_little || rng.u8(..3) > 0;
        let budget = pick(rng, &[0, 1500, 6000, 1 << 20]);
        let limit = pick(rng, &[2000, 5000, 20_000, HIGH_LIMIT, HIGH_LIMIT]);
        let is_slow = rng.u8(..4) == 0;
        let watches_sources = rng.u8(..4) > 0;
        let mut builder = Builder::default()
            .seed(rng.u64(..))
            .eager_limit(EAGER_LIMIT)
            .segment_limit(pick(rng, &[0, SEGMENT_LIMIT, SEGMENT_LIMIT]))
            .slice_limit(pick(rng, &[256, 1024, 1 << 20]))
            .rendezvous(pick(rng, &[Rendezvous::Read, Rendezvous::Write]))
            .extensions(extensions)
            .unexpected_budget(budget)
            .unexpected_limit(limit)
            .queue_depth(pick(rng, &[6, 1000, 1000, 1000]))
            .watch_sources(watches_sources)
            .connect_timeout(LIVENESS)
            .liveness(LIVENESS)
            .peer_events(true)
            .linger(Duration::ZERO);
        if awkward {
            builder = make_awkward(rng, builder);
        }
        let host = random_host(rng, self.nodes[node].site, self.is_iwarp);
        self.set_traits(node, &host, extensions, limit);
        self.note(format_args!("{node}: starts with {host:?} and {builder:?}"));

        let mut endpoint = builder
            .over(self.network.listen(host))
            .expect("the settings are valid");
        let counter = Counter::new();
        endpoint.count(Operation::Send, &counter);
        endpoint.count(Operation::Write, &counter);
        self.nodes[node].counted = 0;
        self.nodes[node].process = Some(Process {
            target: Target::new(&endpoint),
            endpoint,
            awkward,
            has_lost_devices: false,
            watches_sources,
            budget,
            limit,
            is_slow,
            has_received: false,
            injects: [0; MAX_NODES],
            losses: [0; MAX_NODES],
            gaps: [0; MAX_NODES],
            failures: [0; MAX_NODES],
            unproven: 0,
            contacts: Contacts::default(),
            claims: Vec::new(),
            counter,
            alarm: None,
            close_by: None,
        });
    }

    fn set_traits(&mut self, node: usize, host: &Host, extensions: bool, limit: usize) {
        let mut others = self.nodes.iter().filter(|it| it.process.is_some());
        self.nodes[node].traits = Traits {
            extensions,
            has_shm: host.kinds.contains(&TransportKind::Shm),
            has_verbs: host.kinds.contains(&TransportKind::Verbs),
            has_credits: host.receive_depth.is_some(),
            has_low_limit: limit < HIGH_LIMIT,
            met_libfabric: others.any(|it| !it.traits.extensions),
        };
        for Node { traits, .. } in &mut self.nodes {
            traits.met_libfabric |= !extensions;
        }
    }

    pub(crate) fn start_missing(&mut self) {
        for node in 0..self.nodes.len() {
            if !self.is_running(node) {
                self.start(node, false);
            }
        }
    }
}
