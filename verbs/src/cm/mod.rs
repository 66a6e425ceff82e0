//! The kernel's connection manager, through librdmacm.
//!
//! An [`Id`] never owns a queue pair. The caller makes one on its own [`Context`](crate::Context)
//! for [`Id::device`], and moves it with [`Id::prepare`] and [`Id::activate`]:
//!
//! | Side | On | Do |
//! |---|---|---|
//! | connector | | `resolve_address` |
//! | connector | `AddressResolved` | `resolve_route` |
//! | connector | `RouteResolved` | create the queue pair, `prepare`, post receives, `connect` |
//! | acceptor | `Request` | create the queue pair, `prepare`, post receives, `activate`, `accept` |
//! | connector | `Response` | `activate`, `establish`; it is connected, and no event follows |
//! | acceptor | `Established` | it is connected |
//!
//! On iWARP the connector gets `Established`, with the private data, in place of `Response`, and
//! has to send before the acceptor does.

mod channel;
mod id;
mod iwarp;
mod parameters;
mod path;
mod priority;
mod reachability;
mod request;

pub use channel::{Channel, Datagram, Event, EventKind};
pub use id::{Id, PortSpace};
pub use parameters::Parameters;
pub use path::PathRecord;
pub use priority::Priority;
pub use reachability::ReachabilityCheck;

/// How long to allow for resolving an address, and again for its route.
pub const RESOLVE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);
/// The status of a rejection when nothing listens on the port.
pub const REJECT_NO_LISTENER: i32 = 8;
/// The status of a rejection by the listening program.
pub const REJECT_BY_CONSUMER: i32 = 28;
