//! What rxm appends to libfabric's private data, where libfabric ignores it.

use super::PrivateData;
use crate::Error;
use crate::bytes::{get, get_u32, get_u64};

const MAGIC: [u8; 3] = *b"rxm";
/// Later versions may only append, so a reader accepts every version from this one on.
const VERSION: u8 = 1;

/// The first `N` bytes after the magic and version, if `trailer` is one of ours and has as many.
fn body<const N: usize>(trailer: &[u8]) -> Option<&[u8; N]> {
    let (&version, body) = trailer.strip_prefix(&MAGIC)?.split_first()?;
    body.first_chunk().filter(|_| version >= VERSION)
}

fn begin(data: PrivateData) -> PrivateData {
    data.then(&MAGIC).then(&[VERSION])
}

bitflags::bitflags! {
    /// Extensions to libfabric's protocol. One is used only if both sides offered it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u32 {
        /// Understands [`Record`](crate::Record)s.
        const RECORDS = 1 << 0;
        /// Answers [`Packet::Probe`](crate::Packet::Probe).
        const DELIVERY_ACK = 1 << 1;
        /// Keeps to a budget for unexpected messages, and returns it with
        /// [`Packet::Budget`](crate::Packet::Budget).
        const BUDGET = 1 << 2;
        /// Understands [`Packet::Goodbye`](crate::Packet::Goodbye).
        const GOODBYE = 1 << 3;
    }
}

/// The trailer of a connect or an accept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offer {
    /// The sender's extensions. Parsing drops unknown ones.
    pub features: Features,
    /// The bytes of the sender's memory that its peer may fill with unexpected messages at first.
    pub budget: u64,
}

impl Offer {
    /// An offer of `features`, with a first `budget`.
    pub const fn new(features: Features, budget: u64) -> Self {
        Self { features, budget }
    }

    const BODY_LEN: usize = 12;
    pub(super) const LEN: usize = MAGIC.len() + 1 + Self::BODY_LEN;

    pub(super) fn parse(trailer: &[u8]) -> Option<Self> {
        let body = body::<{ Self::BODY_LEN }>(trailer)?;
        Some(Self {
            features: Features::from_bits_truncate(get_u32(body, 0)),
            budget: get_u64(body, 4),
        })
    }

    pub(super) fn append_to(self, data: PrivateData) -> PrivateData {
        begin(data)
            .then(&self.features.bits().to_ne_bytes())
            .then(&self.budget.to_ne_bytes())
    }
}

/// The trailer of a reject: why exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RejectDetail {
    /// The request was in a version that the rejecter does not speak.
    #[error("the peer speaks another version of the protocol")]
    Version,
    /// The two sides differ in byte order.
    #[error("the peer has another byte order")]
    Endianness,
    /// The eager limits differ. This is the rejecter's.
    #[error("the peer's eager limit is {0} bytes; set the same limit on both sides")]
    EagerLimit(u32),
    /// The rejecter's accept policy said no.
    #[error("the peer's accept policy does not admit this address")]
    Policy,
    /// The rejecter is closing.
    #[error("the peer is closing")]
    Closing,
    /// The rejecter has as many peers as it allows.
    #[error("the peer has reached its limit of connections")]
    TooManyPeers,
}

impl RejectDetail {
    /// The answer to a request that [`Connect::parse`](super::Connect::parse) refused.
    pub fn for_error(error: Error) -> Self {
        match error {
            Error::Endianness { .. } => Self::Endianness,
            _ => Self::Version,
        }
    }

    // The value is little-endian, because a reject may go to a peer of either byte order.
    pub(super) fn parse(trailer: &[u8]) -> Option<Self> {
        let body = body::<5>(trailer)?;
        Some(match body[0] {
            1 => Self::Version,
            2 => Self::Endianness,
            3 => Self::EagerLimit(u32::from_le_bytes(get(body, 1))),
            4 => Self::Policy,
            5 => Self::Closing,
            6 => Self::TooManyPeers,
            _ => return None,
        })
    }

    pub(super) fn append_to(self, data: PrivateData) -> PrivateData {
        let (code, value) = match self {
            Self::Version => (1, 0),
            Self::Endianness => (2, 0),
            Self::EagerLimit(limit) => (3, limit),
            Self::Policy => (4, 0),
            Self::Closing => (5, 0),
            Self::TooManyPeers => (6, 0),
        };
        begin(data).then(&[code]).then(&value.to_le_bytes())
    }
}
