//! The InfiniBand connection manager: direct control of the handshake that connects two queue pairs.
//!
//! This is what libibcm offered, on kernels with and without its `ucm` device. A [`Device`] picks the
//! first [`Backend`] that works, and makes [`Id`]s. An id listens or connects, one call per message,
//! and the device reports what the peer did as [`Event`]s.
//!
//! The layers underneath do no I/O and can be used alone: [`mad`] (datagrams), [`machine`] (the state
//! machine) and [`ucm`] (the kernel's commands).
//!
//! This connects a port to itself in memory. On a real device, use [`Device::open`], and apply
//! [`Id::qp_attr`] to each queue pair before its REP or RTU, as `examples/connect.rs` does.
//!
//! ```
//! use std::time::Duration;
//! use ibcm::{Device, EventKind, Loopback, Path, Qpn, Rep, Req, ServiceId};
//!
//! let ip = "192.0.2.1".parse().unwrap();
//! let device = Device::over_link(Loopback::new(ip)?)?;
//! let next = || device.wait_event(Duration::from_secs(60)).map(Option::unwrap);
//!
//! let (listener, client) = (device.create_id(1)?, device.create_id(2)?);
//! let service = listener.listen(ServiceId::ASSIGN)?;
//! client.send_req(&Req::new(service, Path::roce(ip, ip), Qpn(17)), b"hello")?;
//!
//! let mut request = next()?;
//! assert!(request.context == 1 && request.private_data.starts_with(b"hello"));
//! let server = request.new_id.take().unwrap();
//! server.send_rep(&Rep::new(Qpn(18)), b"")?;
//!
//! assert!(matches!(next()?.kind, EventKind::RepReceived { .. }));
//! client.send_rtu(b"")?;
//! assert_eq!(next()?.kind, EventKind::RtuReceived);
//! # Ok::<(), ibcm::Error>(())
//! ```

#![warn(missing_debug_implementations)]
#![deny(unsafe_code)]

#[cfg(feature = "__fuzz")]
#[doc(hidden)]
pub mod fuzz;
pub mod limits;
pub mod machine;
pub mod mad;
#[allow(
    missing_debug_implementations,
    reason = "zerocopy derives marker types"
)]
pub mod ucm;

mod backend;
mod call;
mod device;
mod error;
mod event;
mod id;
mod ip;
mod link;
mod numbers;
mod open;
mod parameters;
mod path;
mod port;
mod qp;
mod state;
mod status;
mod sysfs;

pub use call::Call;
pub use device::{Device, Event};
pub use error::{Error, Result};
pub use event::{EventKind, Report};
pub use id::Id;
pub use ip::Addresses;
pub use link::{Link, Loopback, Umad};
pub use numbers::{CommId, Guid, Handle, Psn, Qpn, ServiceId, TimeCode};
pub use open::{Backend, Options, Skipped};
pub use parameters::{Mra, Offer, Rep, Req, SidrRep, SidrReq};
pub use path::{Mtu, Path};
pub use port::Port;
pub use qp::{Notification, QpAttr, QpState, QpType};
pub use rxm_verbs::Gid;
pub use state::{Attributes, State};
pub use status::{AprStatus, RejectReason, SendStatus, SidrStatus};
