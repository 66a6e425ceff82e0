//! What a transport needs to know before it listens.

use std::net::SocketAddr;
use std::time::Duration;

use rxm_verbs::cm::Priority;

use crate::{Domain, Encryption, Interfaces, SharedKey, TransportKind};

/// Where a verbs device puts arriving packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReceiveQueues {
    /// One queue for all peers, or one for each on a device that cannot share.
    #[default]
    Shared,
    /// One queue for each peer, paced by libfabric's credits. It costs about 2 MiB a peer.
    PerPeer,
    /// One queue for all peers, reached over extended reliable connections, so that all links to a
    /// host share one sending queue pair. The device must have XRC and every peer must ask for it.
    Xrc,
}

/// What carries the handshakes of verbs connections. The two ends need not choose the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectionManager {
    /// rdma_cm, or `ibcm` on a host that has none.
    #[default]
    Auto,
    /// The kernel's, through librdmacm.
    RdmaCm,
    /// The `ibcm` crate, on RoCE. Where the kernel's `ib_cm` is not loaded it serves the port by
    /// itself, which needs access to `/dev/infiniband/umad*` and shuts out other processes.
    Ibcm,
}

/// The settings of the real transports.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Where to listen. With port 0, a port is found that is free on every transport.
    pub address: SocketAddr,
    /// Whether to take connections. If not, the address is only held, and dialled from.
    pub listens: bool,
    /// The only transport to use. `None` takes every one that works at this address.
    pub transport: Option<TransportKind>,
    /// The domain to join. `None` opens one, on the address's RDMA device if verbs are used.
    pub domain: Option<Domain>,
    /// The name, or the start of the name, of the interface whose device serves a wildcard
    /// address.
    pub interface: Option<String>,
    /// The interfaces whose addresses a wildcard gives as its [listeners](crate::Transport::listeners).
    pub rails: Interfaces,
    /// The longest packet, in either direction.
    pub max_packet: usize,
    /// Where a verbs device puts arriving packets.
    pub receive_queues: ReceiveQueues,
    /// What carries the handshakes of verbs connections.
    pub connection_manager: ConnectionManager,
    /// How long a peer's host may stay silent before its links are ended.
    pub liveness: Duration,
    /// Whether the owner replaces a link that breaks, told by the private data of its accept. On
    /// verbs such a link repeats a lost packet sooner, and gives up sooner.
    pub is_replaceable: fn(&[u8]) -> bool,
    /// The traffic class and service level of verbs connections.
    pub priority: Priority,
    /// The most incoming connections that may be waiting for their request to arrive.
    pub max_half_open: usize,
    /// Whether shared memory may try `process_vm_readv` for large messages. It never does in a
    /// thread that has a system-call filter.
    pub cross_process_reads: bool,
    /// What both ends of every link prove before its request is reported.
    pub key: Option<SharedKey>,
    /// What is encrypted, if there is a key.
    pub encryption: Encryption,
    /// How long an incoming connection may take to prove the key. It is then told to try again.
    pub proof_timeout: Duration,
}

impl Config {
    /// The defaults, for listening at `address`.
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            listens: true,
            transport: None,
            domain: None,
            interface: None,
            rails: Interfaces::default(),
            max_packet: 64 + 16384,
            receive_queues: ReceiveQueues::default(),
            connection_manager: ConnectionManager::default(),
            liveness: Duration::from_secs(30),
            is_replaceable: |_| false,
            priority: Priority::default(),
            max_half_open: 16384,
            cross_process_reads: true,
            key: None,
            encryption: Encryption::default(),
            proof_timeout: Duration::from_secs(600),
        }
    }
}
