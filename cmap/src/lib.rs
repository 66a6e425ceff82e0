//! Who the peers are, and which connection leads to each.
//!
//! [`AddressVector`] turns socket addresses into small [`Peer`] handles. [`ConnectionMap`] adds
//! the life of a connection: dialling over several routes, retries, the tie-break when both sides
//! dial at once, restarts and shutdown. Neither does I/O or reads a clock: events and the time go
//! in, and [`Action`]s come out.
//!
//! ```
//! use rxm_cmap::{Action, Config, ConnectionMap};
//! use std::time::Duration;
//!
//! // Links are named by `u64` here, and the transport's errors are strings.
//! let mut map = ConnectionMap::<u64, &str>::new(Config::default());
//! let address = "192.0.2.1:7471".parse()?;
//! let slot = map.addresses_mut().insert(address)?.slot();
//!
//! map.connect(slot, Duration::ZERO);
//! assert_eq!(map.poll_action(), Some(Action::Dial { slot, address, route: 0 }));
//! map.dialled(slot, 7);
//! map.established(7, 0x1234);
//! assert_eq!(map.poll_action(), Some(Action::Connected { slot, link: 7 }));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![warn(missing_debug_implementations)]
#![forbid(unsafe_code)]

mod action;
mod address_vector;
mod attempt;
mod config;
mod map;
mod peer;

pub use action::{Action, Loss, Reason, Status};
pub use address_vector::{AddressVector, TooManyPeers, canonical};
pub use config::Config;
pub use map::ConnectionMap;
pub use peer::Peer;
