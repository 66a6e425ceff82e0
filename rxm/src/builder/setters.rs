//! One method for each setting.

use std::time::Duration;

use super::Builder;
use crate::{
    AcceptPolicy, ConnectionManager, Domain, Encryption, Interfaces, ReceiveQueues, Rendezvous,
    SharedKey, TransportKind,
};

impl Builder {
    /// Uses only this transport, and never falls back. `None`, the default, takes the best one
    /// that reaches each peer: shared memory, then verbs, then TCP.
    pub fn transport(mut self, kind: impl Into<Option<TransportKind>>) -> Self {
        self.transport.transport = kind.into();
        self
    }

    /// Shares registrations and grants with the other endpoints of `domain`.
    pub fn domain(mut self, domain: &Domain) -> Self {
        self.transport.domain = Some(domain.clone());
        self
    }

    /// The name, or the start of the name, of the interface whose RDMA device serves a wildcard
    /// address.
    pub fn interface(mut self, name: impl Into<String>) -> Self {
        self.transport.interface = Some(name.into());
        self
    }

    /// The interfaces on which a wildcard endpoint opens and takes [rails](crate::Endpoint::rails). The default
    /// is all but loopbacks and tunnels.
    ///
    /// ```
    /// let builder = rxm::Endpoint::builder().rails("!docker,!eno1".parse()?);
    /// # Ok::<(), rxm::Error>(())
    /// ```
    pub fn rails(mut self, interfaces: Interfaces) -> Self {
        self.transport.rails = interfaces;
        self
    }

    /// Where a verbs device puts arriving packets.
    pub fn receive_queues(mut self, queues: ReceiveQueues) -> Self {
        self.transport.receive_queues = queues;
        self
    }

    /// The traffic class of verbs packets, as `rdma_set_option` takes it: four times the DSCP, plus
    /// the ECN bits. A lossless RoCE fabric finds their priority by it. The default is the kernel's.
    pub fn traffic_class(mut self, class: u8) -> Self {
        self.transport.priority.traffic_class = Some(class);
        self
    }

    /// The service level of verbs packets, from 0 to 15. The default is the path's.
    pub fn service_level(mut self, level: u8) -> Self {
        self.transport.priority.service_level = Some(level);
        self
    }

    /// Whether shared memory may try `process_vm_readv` for large messages, which is the default. It
    /// never does in a thread that has a system-call filter.
    pub fn cross_process_reads(mut self, allowed: bool) -> Self {
        self.transport.cross_process_reads = allowed;
        self
    }

    /// What carries the handshakes of verbs connections.
    pub fn connection_manager(mut self, manager: ConnectionManager) -> Self {
        self.transport.connection_manager = manager;
        self
    }

    /// The longest message that travels in one packet: 256 bytes to 1 MiB, and 16 KiB by default.
    /// Peers with different limits refuse each other.
    pub fn eager_limit(mut self, bytes: usize) -> Self {
        self.settings.eager_limit = bytes;
        self
    }

    /// The longest message that is sent in segments. Longer ones wait for their receive and are
    /// then moved without a copy. The default is 128 KiB.
    pub fn segment_limit(mut self, bytes: usize) -> Self {
        self.settings.segment_limit = bytes;
        self
    }

    /// The longest slice of a large transfer or a batch: 256 bytes to 1 GiB, and 1 MiB by default. A
    /// link has from an eighth of that to 256 times as much in flight, as its delay allows.
    pub fn slice_limit(mut self, bytes: usize) -> Self {
        self.settings.slice_limit = bytes;
        self
    }

    /// How large messages are received.
    pub fn rendezvous(mut self, mode: Rendezvous) -> Self {
        self.settings.rendezvous = mode;
        self
    }

    /// Whether to offer rxm's sessions, which is the default. Without them the
    /// endpoint speaks to everyone as it does to libfabric.
    pub fn extensions(mut self, offer: bool) -> Self {
        self.settings.extensions = offer;
        self
    }

    /// The most posted receives, and the most operations on one peer together with unread
    /// completions. Past it a post is refused with `QueueFull`. The default is 1,048,576.
    pub fn queue_depth(mut self, operations: usize) -> Self {
        self.capacities.queue_depth = operations;
        self
    }

    /// The memory that one rxm peer may fill with unexpected messages; after that it keeps each
    /// payload until a receive asks for it, unless that is an inject or has at most 64 bytes. The default is 4 MiB. More than 16 peers share 16
    /// times as much, but each gets at least 128 KiB.
    pub fn unexpected_budget(mut self, bytes: usize) -> Self {
        self.capacities.unexpected_budget = bytes;
        self
    }

    /// The most memory that all unexpected messages may hold, those of departed peers included.
    /// Senders wait while it is full. The default is 1 GiB, and the least is what two of the longest
    /// eager messages hold.
    pub fn unexpected_limit(mut self, bytes: usize) -> Self {
        self.capacities.unexpected_limit = bytes;
        self
    }

    /// The most [requests](crate::Request) that have been let in and not yet answered. Others wait
    /// as unexpected messages, and their clients take turns. A large one counts as the share that its
    /// body is of [`unexpected_limit`](Self::unexpected_limit), up to a quarter. Each client may also
    /// have only so many unanswered or with unsent replies. The default is 1,024.
    pub fn max_requests(mut self, requests: usize) -> Self {
        self.capacities.max_requests = requests;
        self
    }

    /// The longest request or reply that this endpoint takes. A longer one fails its call with
    /// `Truncated`. The default is a byte under 4 GiB.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.settings.max_body = bytes;
        self
    }

    /// Who may connect. The default is anyone.
    pub fn accept(mut self, policy: AcceptPolicy) -> Self {
        self.settings.accept = policy;
        self
    }

    /// The secret that both sides prove before anything else, on every link. Peers with another
    /// key or with none, libfabric among them, are refused. By default there is none.
    ///
    /// ```
    /// let key = rxm::SharedKey::new(rxm::SharedKey::generate_text()?)?;
    /// let endpoint = rxm::Endpoint::builder().key(key).bind("127.0.0.1:0")?;
    /// # Ok::<(), rxm::Error>(())
    /// ```
    pub fn key(mut self, key: impl Into<Option<SharedKey>>) -> Self {
        self.transport.key = key.into();
        self
    }

    /// What is encrypted once there is a [key](Self::key). The default is TCP.
    pub fn encryption(mut self, encryption: Encryption) -> Self {
        self.transport.encryption = encryption;
        self
    }

    /// Whether to keep [events](crate::Endpoint::next_event) about peers that come and go. Off by default.
    pub fn peer_events(mut self, keep: bool) -> Self {
        self.peer_events = keep;
        self
    }

    /// Whether a directed receive connects to its source and fails when that is lost, which is
    /// the default. If not, one that names an inserted peer waits for as long as it takes.
    pub fn watch_sources(mut self, watch: bool) -> Self {
        self.settings.watch_sources = watch;
        self
    }

    /// Whether to [watch](Self::watch_sources) at least those sources that are known to have died
    /// without closing, until they are back. Off by default.
    pub fn watch_dead_sources(mut self, watch: bool) -> Self {
        self.settings.watch_dead_sources = watch;
        self
    }

    /// Whether a gap report is queued also for a peer that has died or closed, which is the default.
    /// If not, it is logged and counted as an error, and the next post to that peer is refused once.
    /// That suits a program in which every completion must have a context.
    pub fn queue_gaps_of_departed(mut self, queue: bool) -> Self {
        self.settings.queues_gaps_of_departed = queue;
        self
    }

    /// Whether to count peers' reads, writes and atomics, as [`RemoteRead`](crate::Operation) and
    /// [`RemoteWrite`](crate::Operation), and for [`Grant::count_writes`](crate::Grant::count_writes).
    /// Each read and write then costs its origin a packet; those of libfabric peers are not
    /// counted. Off by default.
    pub fn count_remote_access(mut self, count: bool) -> Self {
        self.settings.count_remote_access = count;
        self
    }

    /// How long to keep trying a peer that is unreachable or not listening. The default is 5 s, and
    /// the [`liveness`](Self::liveness) for one that answers nothing at all, as when its listen queue
    /// is full.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.has_connect_timeout = true;
        self.connections = self.connections.connect_timeout(timeout);
        self
    }

    /// How long to wait for a peer that listens but has not polled yet, or that has connected and
    /// has yet to prove the key. The default is 10 minutes.
    pub fn busy_timeout(mut self, timeout: Duration) -> Self {
        self.transport.proof_timeout = timeout;
        self.connections = self.connections.busy_timeout(timeout);
        self
    }

    /// How long a connected peer's host may be silent before the peer counts as lost. A peer that
    /// is only busy or stopped is never silent. The default is 30 s.
    pub fn liveness(mut self, timeout: Duration) -> Self {
        (self.transport.liveness, self.settings.liveness) = (timeout, timeout);
        self
    }

    /// The most peers, inserted or not. The default is 1,048,576.
    pub fn max_peers(mut self, peers: usize) -> Self {
        self.connections = self.connections.max_peers(peers);
        self
    }

    /// How long a wait keeps polling before it sleeps. The default is 50 µs. When that finds
    /// nothing, a shared or async endpoint polls in fewer and fewer waits, and four times as long.
    /// After large messages, an async endpoint or a call polls up to 20 times as long. A plain wait that
    /// a large transfer keeps waking polls 40 times as long, and yields the core between polls.
    pub fn spin(mut self, time: Duration) -> Self {
        self.settings.spin = time;
        self
    }

    /// How long a dropped endpoint goes on delivering what it has accepted. A thread does that, so
    /// the drop returns at once, and the process waits for the thread as it exits. A peer that is
    /// dead or closed is not waited for. What is given up is logged as a warning, or written to
    /// standard error if nothing takes the log. The default is 10 minutes.
    pub fn linger(mut self, time: Duration) -> Self {
        self.settings.linger = time;
        self
    }

    /// Fixes the endpoint's randomness, for simulations. Every life of an endpoint needs a seed
    /// of its own, or peers cannot tell that it has restarted.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }
}
