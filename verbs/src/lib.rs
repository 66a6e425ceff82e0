//! RDMA verbs behind owning types, and discovery of which address has which device.
//!
//! libibverbs and librdmacm are loaded on first use, each by itself, so a program that links this
//! crate builds and starts on a machine that has neither. Every object keeps its parents alive, so
//! they can be dropped in any order. Objects that a forked child inherits still belong to the parent:
//! the child is cut off from them, and leaves them alone when it drops them.
//!
//! Set-up is safe. Registering memory and posting work are `unsafe`, since the device keeps using
//! the memory after the call returns. Posting and polling call the driver directly, on arrays of
//! [`SendRequest`], [`RecvRequest`] and [`Completion`] that the caller keeps and reuses.
//!
//! Queue pairs are moved through their states with explicit [`QpAttributes`], so any connection
//! manager can drive them: [`cm`] is the kernel's.
//!
//! ```
//! use rxm_verbs::{Context, discovery::Host};
//!
//! let host = Host::scan()?;
//! for address in host.addresses() {
//!     match &address.rdma {
//!         Some(port) => println!("{} is on {} port {}", address.ip, port.device, port.port),
//!         None => println!("{} has no RDMA device", address.ip),
//!     }
//! }
//! match rxm_verbs::device_names() {
//!     Ok(names) => println!("{:?}", Context::open(&names[0]).map(|device| device.limits().max_qp)),
//!     Err(why) => println!("verbs are unusable: {why}"),
//! }
//! # Ok::<(), rxm_verbs::Error>(())
//! ```

#![warn(missing_debug_implementations)]

pub mod cm;
pub mod discovery;
pub mod xrc;

mod attributes;
mod completion;
mod completion_pool;
mod context;
mod devices;
mod error;
mod event;
mod limits;
mod memory;
mod queue_pair;
mod reaper;
mod release;
mod sys;
mod work;

pub use attributes::{AddressVector, Gid, GlobalRoute, QpAttributes, QpCapacity, QpMask, QpState};
pub use completion::{Completion, CompletionChannel, CompletionQueue, Status};
pub use completion_pool::{CompletionPool, CompletionShare, Poller};
pub use context::{Context, LinkLayer, Port};
pub use devices::device_names;
pub use error::Error;
pub use event::AsyncEvent;
pub use limits::Limits;
pub use memory::{Access, MemoryRegion, MemoryWindow, ProtectionDomain};
pub use queue_pair::{Lifetime, PostError, Poster, QueuePair, SharedReceiveQueue};
pub use release::release;
pub use sys::header_check;
pub use work::{Opcode, RecvRequest, SendFlags, SendRequest, Sge};
