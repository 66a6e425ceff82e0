//! Reliable connections that carry packets and reach remote memory.
//!
//! [`Transport`] is the contract. It knows nothing of tags or rendezvous: it opens [`Link`]s with
//! private data, moves packets in order, reads and writes remote memory, and hands back every
//! piece of memory that it was given. A [`Domain`] holds the memory that peers may reach.

mod clock;
mod config;
mod contract;
mod domain;
mod fork;
#[cfg(feature = "__fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod link;
mod remote;
mod shm;
#[cfg(feature = "sim")]
pub mod sim;
mod stream;
mod system;
mod tcp;
mod verbs;
mod waiter;

pub use clock::coarse_now;
pub use config::{Config, ConnectionManager, ReceiveQueues, resolve};
pub use contract::{Event, Exposure, Handler, Idle, Transfer, Transport};
pub use domain::{Domain, Grant};
pub use link::{Link, TransportKind};
pub use remote::{Access, MAX_RANGES, Ranges, RemoteKey};
pub use rxm_queues::{Error, ErrorKind, Failure};
pub use system::System;
pub use verbs::{LocalKey, VerbsDevice, VerbsTransport, ack_timeout, explain};
pub use waiter::{Waiter, sleep_on};
