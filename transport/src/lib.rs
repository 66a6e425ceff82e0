//! Reliable connections that carry packets and reach remote memory.
//!
//! [`Transport`] is the contract. It knows nothing of matching or rendezvous: it opens [`Link`]s
//! with private data, moves packets in order, reads and writes remote memory, and hands back every
//! piece of memory that it was given. A [`Domain`] holds the memory that peers may reach.
//!
//! [`System`] is the real transports behind one address. Here it connects to itself:
//!
//! ```
//! use rxm_buffers::Memory;
//! use rxm_transport::{Config, Error, Event, Handler, Link, System, Transport, TransportKind};
//!
//! #[derive(Default)]
//! struct News {
//!     request: Option<Link>,
//!     established: Vec<Link>,
//!     bytes: Vec<u8>,
//! }
//!
//! impl Handler for News {
//!     fn event(&mut self, link: Link, event: Event<'_>) {
//!         match event {
//!             Event::Request { .. } => self.request = Some(link),
//!             Event::Established { .. } => self.established.push(link),
//!             Event::Closed(cause) => panic!("{cause}"),
//!             _ => {}
//!         }
//!     }
//!     fn packet(&mut self, _: Link, packet: &[u8]) {
//!         self.bytes.extend(packet);
//!     }
//!     fn done(&mut self, _token: u64, _: Result<(), Error>, _: Memory) {}
//! }
//!
//! let mut transport = System::bind(&Config::new("127.0.0.1:0".parse()?))?;
//! let link = transport.connect(TransportKind::Tcp, transport.local_addr(), b"")?;
//! let mut news = News::default();
//! while !news.established.contains(&link) {
//!     transport.poll(transport.now(), true, &mut news);
//!     if let Some(request) = news.request.take() {
//!         transport.accept(request, b"");
//!     }
//! }
//!
//! transport.reserve(link, 5, false).expect("a new link has room").copy_from_slice(b"hello");
//! transport.flush(link);
//! while news.bytes.is_empty() {
//!     transport.poll(transport.now(), true, &mut news);
//! }
//! assert_eq!(news.bytes, b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_debug_implementations)]

mod address;
mod cache;
mod check;
mod config;
mod contract;
mod domain;
#[cfg(feature = "__fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod key;
mod kind;
mod link;
mod remote;
mod shm;
#[cfg(feature = "sim")]
pub mod sim;
mod socket_option;
mod stream;
mod system;
mod tcp;
mod verbs;

pub use config::{Config, ConnectionManager, ReceiveQueues};
pub use contract::{Event, Handler, Idle, Part, Parts, RendezvousWindow, Transfer, Transport};
pub use domain::{Cell, Domain, Grant, Pool, is_issued_key};
pub use key::{Encryption, SharedKey};
pub use kind::TransportKind;
pub use link::Link;
pub use remote::{Access, MAX_RANGES, Ranges, RemoteKey};
pub use rxm_base::{Error, ErrorKind, Failure};
pub use rxm_wire::Listener;
pub use system::{Interfaces, MAX_LISTENERS, System};
use verbs::VerbsTransport;

/// Registrations, time-outs and errors of the verbs transport, for an endpoint that drives queue pairs
/// itself and shares a [`Domain`]. [`Domain::verbs_device`] gives its device.
pub mod device {
    pub use crate::verbs::{
        AckRegion, IWARP_REQUEST, LocalKey, Pin, VerbsDevice, ack_timeout, explain, leak,
        silence_limit,
    };
}
