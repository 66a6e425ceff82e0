//! The ring protocol of libfabric 1.4 and 1.5 (`FI_PROTO_IB_RDM`).
//!
//! A transfer is a [`SlotHeader`] followed by one [`Packet`]. Connections exchange a [`Hello`].
//!
//! ```
//! use rxm_wire::rdm::{MAX_HEADER_LEN, Packet};
//!
//! let packet = Packet::Eager { tag: Some(7), len: 5 };
//! let mut bytes = [0; MAX_HEADER_LEN];
//! packet.emit(&mut bytes);
//! assert_eq!(Packet::parse(&bytes, packet.wire_len())?, packet);
//! # Ok::<(), rxm_wire::Error>(())
//! ```

mod hello;
mod packet;

pub use hello::{Hello, Layout, Refusal, RingKeys, Target};
pub use packet::{HEADER_LEN, MAX_HEADER_LEN, Packet, Rts, SlotHeader};
