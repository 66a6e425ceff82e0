//! The private data of connect, accept and reject, which is the same on every transport.
//!
//! ```
//! use rxm_wire::cm::{Reject, RejectDetail, RejectReason};
//!
//! let reject = Reject { reason: RejectReason::Refused, detail: Some(RejectDetail::Policy) };
//! assert_eq!(Reject::parse(&reject.to_bytes()), reject);
//! ```

mod data;
mod trailer;

pub use data::{PrivateData, strip_length_byte};
pub use trailer::{EndpointId, Flags, Offer, RejectDetail, SessionId, route_digest};

use crate::Error;
use crate::bytes::{block, get, get_u32, get_u64};
use crate::header::CTRL_VERSION;

const CM_VERSION: u8 = 1;
/// One more than the operation version in packets.
const OP_VERSION: u8 = 3;
const ENDIANNESS: u8 = if cfg!(target_endian = "little") { 2 } else { 1 };

const CONNECT_LEN: usize = 24;
const ACCEPT_LEN: usize = 16;

static_assertions::const_assert!(CONNECT_LEN + Offer::LEN <= PrivateData::CAPACITY);

/// Whether one side can use credits. They apply only when both can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowControl {
    /// Sent by libfabric 1.11 and older; read as "the same as yours".
    Legacy = 0,
    /// It can.
    On = 1,
    /// It cannot.
    Off = 2,
}

impl FlowControl {
    fn parse(byte: u8) -> Result<Self, Error> {
        match byte {
            0 => Ok(Self::Legacy),
            1 => Ok(Self::On),
            2 => Ok(Self::Off),
            other => Err(Error::invalid("the flow-control byte", other)),
        }
    }
}

/// One side's names for itself and for the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnId {
    /// Tells a restarted endpoint from its earlier life. libfabric sends its process id.
    pub incarnation: u32,
    /// What the other side puts in each packet's `conn_id`. libfabric needs it below 2^31.
    pub index: u32,
}

impl ConnId {
    fn from_word(word: u64) -> Self {
        Self {
            incarnation: (word >> 32) as u32,
            index: word as u32,
        }
    }

    fn to_bytes(self) -> [u8; 8] {
        (u64::from(self.incarnation) << 32 | u64::from(self.index)).to_ne_bytes()
    }
}

/// A connection request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connect {
    /// The port on which the connector listens.
    pub port: u16,
    /// Whether the connector can use credits.
    pub flow_control: FlowControl,
    /// The longest eager payload, which must equal the acceptor's.
    pub eager_limit: u32,
    /// The depth of the connector's receive queue.
    pub rx_size: u32,
    /// The connector's names.
    pub conn_id: ConnId,
    /// The connector's offer of a session. libfabric makes none.
    pub offer: Option<Offer>,
}

impl Connect {
    /// Parses a request. [`RejectDetail::for_error`] says how to refuse one that fails.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let (bytes, trailer) = block::<CONNECT_LEN>("the connection request", bytes)?;
        Error::check_version("the connection version", bytes[0], CM_VERSION)?;
        if bytes[1] != ENDIANNESS {
            return Err(Error::Endianness {
                value: bytes[1].into(),
            });
        }
        Error::check_version("the control version", bytes[2], CTRL_VERSION)?;
        Error::check_version("the operation version", bytes[3], OP_VERSION)?;
        Ok(Self {
            port: u16::from_ne_bytes(get(bytes, 4)),
            flow_control: FlowControl::parse(bytes[6])?,
            eager_limit: get_u32(bytes, 8),
            rx_size: get_u32(bytes, 12),
            conn_id: ConnId::from_word(get_u64(bytes, 16)),
            offer: Offer::parse(trailer),
        })
    }

    /// The request's bytes.
    pub fn to_bytes(&self) -> PrivateData {
        let data = PrivateData::EMPTY
            .then(&[CM_VERSION, ENDIANNESS, CTRL_VERSION, OP_VERSION])
            .then(&self.port.to_ne_bytes())
            .then(&[self.flow_control as u8, 0])
            .then(&self.eager_limit.to_ne_bytes())
            .then(&self.rx_size.to_ne_bytes())
            .then(&self.conn_id.to_bytes());
        self.offer.map_or(data, |offer| offer.append_to(data))
    }
}

/// The answer that accepts a [`Connect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accept {
    /// The acceptor's names.
    pub conn_id: ConnId,
    /// The depth of the acceptor's receive queue.
    pub rx_size: u32,
    /// Whether the acceptor can use credits, whatever the connector said.
    pub flow_control: FlowControl,
    /// The acceptor's side of the session, sent only in answer to an offer.
    pub offer: Option<Offer>,
}

impl Accept {
    /// Parses an accept.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let (bytes, trailer) = block::<ACCEPT_LEN>("the accept", bytes)?;
        Ok(Self {
            conn_id: ConnId::from_word(get_u64(bytes, 0)),
            rx_size: get_u32(bytes, 8),
            flow_control: FlowControl::parse(bytes[12])?,
            offer: Offer::parse(trailer),
        })
    }

    /// The accept's bytes.
    pub fn to_bytes(&self) -> PrivateData {
        let data = PrivateData::EMPTY
            .then(&self.conn_id.to_bytes())
            .then(&self.rx_size.to_ne_bytes())
            .then(&[self.flow_control as u8, 0, 0, 0]);
        self.offer.map_or(data, |offer| offer.append_to(data))
    }
}

/// The reasons for a reject that libfabric knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RejectReason {
    /// The request is not acceptable.
    Refused = 1,
    /// The two sides have a connection already, or the request lost the tie-break.
    AlreadyConnected = 2,
}

/// The answer that refuses a [`Connect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reject {
    /// The reason in libfabric's terms.
    pub reason: RejectReason,
    /// The exact cause. libfabric gives none.
    pub detail: Option<RejectDetail>,
}

impl Reject {
    /// Parses a reject. As in libfabric, one that is unreadable is a plain refusal.
    pub fn parse(bytes: &[u8]) -> Self {
        let (reason, trailer) = match bytes {
            [CM_VERSION, 2, trailer @ ..] => (RejectReason::AlreadyConnected, trailer),
            [CM_VERSION, _, trailer @ ..] => (RejectReason::Refused, trailer),
            _ => (RejectReason::Refused, &[][..]),
        };
        Self {
            reason,
            detail: RejectDetail::parse(trailer),
        }
    }

    /// The reject's bytes.
    pub fn to_bytes(&self) -> PrivateData {
        let data = PrivateData::EMPTY.then(&[CM_VERSION, self.reason as u8]);
        self.detail.map_or(data, |detail| detail.append_to(data))
    }
}
