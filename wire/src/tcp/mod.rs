//! The byte stream of libfabric's `tcp` provider: one [`Handshake`] each way, then [`Frame`]s.
//!
//! Both parsers take whatever has arrived so far and answer `Ok(None)` while it is too little.
//!
//! ```
//! use rxm_wire::tcp::{Frame, FrameKind};
//!
//! let frame = Frame::new(FrameKind::Packet, 64);
//! let mut bytes = [0; Frame::MAX_HEADER_LEN];
//! let len = frame.emit(0, &mut bytes);
//! assert_eq!(Frame::parse(&bytes[..len - 1])?, None);
//! assert_eq!(Frame::parse(&bytes[..len])?, Some((frame, len)));
//! # Ok::<(), rxm_wire::Error>(())
//! ```

mod frame;
mod handshake;
mod scatter;

pub use frame::{Frame, FrameKind};
pub use handshake::{Handshake, HandshakeKind};
pub use scatter::ScatterList;
