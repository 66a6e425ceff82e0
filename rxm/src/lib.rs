//! Reliable, connectionless, tagged messaging over RDMA verbs, shared memory and TCP.
//!
//! An [`Endpoint`] is an IP address and a port. Name a peer and post to it; the connection opens
//! by itself. Posting moves a buffer into the endpoint, and the operation's one [`Completion`]
//! hands it back, with success or with an error that names the cause.
//!
//! ```
//! use rxm::{Endpoint, Tag};
//! use std::time::Duration;
//!
//! let mut endpoint = Endpoint::bind("127.0.0.1:0")?;
//! let myself = endpoint.peer(endpoint.local_addr())?;
//!
//! endpoint.recv(myself, Tag(1), endpoint.buffer(4096)?, 0)?;
//! endpoint.send_copy(myself, Tag(1), b"hello")?;
//!
//! let message = endpoint.wait(Duration::from_secs(60))?.into_buffer()?;
//! assert_eq!(&message[..], b"hello");
//! # Ok::<(), rxm::Error>(())
//! ```
//!
//! An endpoint has one owner and works only inside calls to it. A [`SharedEndpoint`] adds a lock
//! and a progress thread, and the `tokio` feature adds `AsyncEndpoint`, whose operations are futures.
//! Both make [calls](SharedEndpoint::call) and take [requests](Request). The `metrics` feature
//! publishes every endpoint's [`Statistics`] to the crate of that name.
//!
//! A posted buffer cannot be touched:
//!
//! ```compile_fail,E0382
//! # let mut endpoint = rxm::Endpoint::bind("127.0.0.1:0")?;
//! let mut buffer = endpoint.buffer(8)?;
//! endpoint.recv(None, rxm::Tag(1), buffer, 0)?;
//! buffer[0] = 1;
//! # Ok::<(), rxm::Error>(())
//! ```
//!
//! Nor can a granted one:
//!
//! ```compile_fail,E0382
//! # let endpoint = rxm::Endpoint::bind("127.0.0.1:0")?;
//! let buffer = endpoint.buffer(8)?;
//! let grant = endpoint.grant(buffer, .., rxm::Access::Write)?;
//! let first = buffer[0];
//! # Ok::<(), rxm::Error>(())
//! ```
//!
//! # Stability
//! Types that may grow are `non_exhaustive`, and the traits `Transport` and [`Element`] are sealed. The
//! crates of this project are released together, and require each other's exact version. What rustdoc
//! hides is no API: it is what one crate opens only to the next, and the ways into the command. The only
//! other crates in their APIs are Tokio and futures-core (with the feature `tokio`), memmap2
//! (`Buffer::from_map`), bitflags (the flag types) and zerocopy (`ibcm::ucm`).
#![warn(missing_debug_implementations)]
#![forbid(unsafe_code)]

mod builder;
mod call;
mod driver;
mod endpoint;
mod error;
mod label;
mod link;
mod operation;
mod peer;
mod peer_state;
mod rail;
mod receive;
mod remote;
mod rendezvous;
mod send;
mod session;
mod settings;
mod slice;

use rxm_queues::matching;

pub use builder::Builder;
#[cfg(feature = "tokio")]
pub use driver::{AsyncEndpoint, Incoming, Pending};
pub use driver::{EndpointGuard, Request, SharedEndpoint};
pub use endpoint::Endpoint;
pub use peer::{LinkState, PeerEvent, PeerInfo};
pub use rail::{Rail, RailState};
pub use remote::{Atomic, Batch, Element};
pub use rxm_buffers::{Buffer, DeviceBuffer, Memory, RawBuffer, SharedBuffer};
pub use rxm_cmap::Peer;
pub use rxm_queues::{
    Claim, Closed, Completion, Counter, Error, ErrorCounts, ErrorKind, Failure, Label, Life,
    MessageInfo, Operation, Options, Select, Statistics, Tag, Untagged,
};
pub use rxm_transport::{
    Access, Cell, ConnectionManager, Domain, Encryption, Grant, Interfaces, Pool, ReceiveQueues,
    RemoteKey, SharedKey, TransportKind,
};
pub use rxm_wire::atomic::{Datatype, Form as AtomicForm, Operation as AtomicOp};
pub use settings::{AcceptPolicy, Rendezvous};

/// What the manual promises about threads.
const _: () = {
    const fn moves<T: Send>() {}
    const fn is_shared<T: Send + Sync>() {}
    moves::<Endpoint>();
    is_shared::<(
        SharedEndpoint,
        Builder,
        Domain,
        Grant,
        Counter,
        Claim,
        Pool,
        Batch,
    )>();
    is_shared::<(Completion, Closed, Failure, PeerEvent, Request)>();
    #[cfg(feature = "tokio")]
    is_shared::<(AsyncEndpoint, Pending, Incoming)>();
};
