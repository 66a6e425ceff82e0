//! Fixed rings of slots that carry packets from one peer to another.
//!
//! A [`SendRing`] fills its slots in order, and stops after each lap until the receiver has
//! acknowledged it. A [`ReceiveRing`] hands out what arrived, in order, and says when a lap is
//! complete. A [`BounceRing`] lends slots to small copies. Moving the bytes is the caller's job:
//! a device does it through the rings' [`Region`](crate::Region)s, and this example by hand.
//!
//! ```
//! use rxm_buffers::ring::{Geometry, Placement, ReceiveRing, SendRing};
//!
//! let geometry = Geometry::new(1, 4096)?;
//! let mut sender = SendRing::new(geometry)?;
//! let mut receiver = ReceiveRing::new(geometry, Placement::BySender { late_len: None })?;
//!
//! let transfer = sender.push(5, |slot| slot[..5].copy_from_slice(b"hello")).unwrap();
//! receiver.place(transfer.offset, transfer.bytes);
//! receiver.announce(transfer.bytes.len());
//! assert!(!sender.has_room());
//!
//! assert_eq!(receiver.front()?, Some(5));
//! assert_eq!(&receiver.head(), b"hello");
//! if receiver.pop() {
//!     sender.acknowledge();
//! }
//! assert!(sender.has_room());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bounce;
mod geometry;
mod receive;
mod send;

pub use bounce::BounceRing;
pub use geometry::{Geometry, GeometryError};
pub use receive::{Placement, ReceiveRing, RingError};
pub use send::{SendRing, Transfer};
