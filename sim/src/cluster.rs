//! One server and its clients on a network without faults.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use rxm::{Builder, Completion, Endpoint, Error, Peer, PeerEvent, TransportKind};
use rxm_transport::sim::{Conditions, Host, Network, SimTransport};

/// An endpoint on the simulated network.
pub type SimEndpoint = Endpoint<SimTransport>;

/// Where the server listens.
pub const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 1);

/// The receives of each verbs link. Those links use credits, and TCP links do not.
const RECEIVE_DEPTH: u32 = 8;

/// Longer than an acknowledgement is delayed.
const REST: Duration = Duration::from_millis(100);

/// An endpoint that knows the server.
pub struct Client {
    /// The endpoint.
    pub endpoint: SimEndpoint,
    /// Its handle for the server.
    pub to_server: Peer,
}

/// A server, its clients and their network.
pub struct Cluster {
    /// What joins them.
    pub network: Network,
    /// The endpoint under test.
    pub server: SimEndpoint,
    /// Dropping one ends it.
    pub clients: Vec<Client>,
    /// The processor time spent in [`on_server`](Self::on_server).
    pub server_time: Duration,
    started: u32,
}

impl Cluster {
    /// A server without clients.
    pub fn new(server: Builder) -> Self {
        let network = Network::new(1, Conditions::default());
        let mut host = Host::new(SERVER);
        host.kinds.push(TransportKind::Verbs);
        host.receive_depth = Some(RECEIVE_DEPTH);
        Self {
            server: start(&network, server, host, 0),
            network,
            clients: Vec::new(),
            server_time: Duration::ZERO,
            started: 0,
        }
    }

    /// Starts a client on TCP.
    pub fn add_client(&mut self, builder: Builder) -> &mut Client {
        self.add_client_on(TransportKind::Tcp, builder)
    }

    /// Starts a client at an address that none has had.
    pub fn add_client_on(&mut self, kind: TransportKind, builder: Builder) -> &mut Client {
        self.started += 1;
        let ip = Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + self.started);
        let mut host = Host::new((ip, 1).into());
        (host.kinds, host.receive_depth) = (vec![kind], Some(RECEIVE_DEPTH));
        let mut endpoint = start(&self.network, builder, host, self.started.into());
        let to_server = endpoint.peer(SERVER).unwrap();
        self.clients.push(Client {
            endpoint,
            to_server,
        });
        self.clients.last_mut().unwrap()
    }

    /// Never inlined, so that callgrind can count the instructions inside it.
    #[inline(never)]
    pub fn on_server<R>(&mut self, calls: impl FnOnce(&mut SimEndpoint) -> R) -> R {
        let start = processor_time();
        let result = calls(&mut self.server);
        self.server_time += processor_time() - start;
        result
    }

    /// Runs until no frame is under way. It waits for no timer, so whatever has happened by then
    /// took only round trips. Completions stay in their queues.
    pub fn settle(&mut self) {
        loop {
            for client in &mut self.clients {
                work(&mut client.endpoint);
            }
            self.on_server(work);
            if self.network.next_arrival().is_none() {
                return;
            }
            let step = Conditions::default().max_delay;
            self.network.advance_to(self.network.now() + step);
        }
    }

    /// Lets late acknowledgements arrive, and runs until the server waits for no timer.
    pub fn rest(&mut self) {
        self.settle();
        loop {
            self.network.advance_to(self.network.now() + REST);
            for client in &mut self.clients {
                client.endpoint.progress();
            }
            self.on_server(Endpoint::progress);
            self.settle();
            if self.server.next_timeout().is_none() {
                return;
            }
        }
    }

    /// Ends the clients' processes.
    pub fn kill_clients(&mut self) {
        for Client { endpoint, .. } in self.clients.drain(..) {
            self.network.kill(endpoint.local_addr());
            _ = endpoint.close(Duration::ZERO);
        }
    }

    /// The heap memory that the server holds. `freed_by` drops it, and asks the caller's allocator.
    pub fn weigh_server(self, freed_by: fn(SimEndpoint) -> usize) -> usize {
        // What the network keeps for the server's links is not the endpoint's.
        self.network.kill(SERVER);
        freed_by(self.server)
    }
}

fn start(network: &Network, builder: Builder, host: Host, seed: u64) -> SimEndpoint {
    let builder = builder.seed(seed).linger(Duration::ZERO);
    builder.over(network.listen(host)).unwrap()
}

fn work(endpoint: &mut SimEndpoint) {
    while endpoint.next_timeout() == Some(Duration::ZERO) {
        endpoint.progress();
    }
}

/// How long this thread has run, in the kernel too.
pub fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

/// The completions that are ready, without a poll.
pub fn completions(endpoint: &mut SimEndpoint) -> impl Iterator<Item = Completion> {
    std::iter::from_fn(|| endpoint.next_completion())
}

/// Why the endpoint has lost peers since it was last asked.
pub fn losses(endpoint: &mut SimEndpoint) -> Vec<Error> {
    let cause = |event| match event {
        PeerEvent::Lost { error, .. } => Some(error),
        _ => None,
    };
    std::iter::from_fn(|| endpoint.next_event())
        .filter_map(cause)
        .collect()
}
