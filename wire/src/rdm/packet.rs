//! What a ring slot holds.

use crate::Error;
use crate::bytes::{get, get_u32, get_u64, put};

/// The part that every packet starts with. An eager payload follows it.
pub const HEADER_LEN: usize = 16;
/// The length of the longest packet without a payload.
pub const MAX_HEADER_LEN: usize = 48;

const TAG: usize = 0;
const SERVICE: usize = 8;
const ACK_ID: usize = 16;
const RTS_ADDRESS: usize = 16;
const RTS_ID: usize = 24;
const RTS_LEN: usize = 32;
const RTS_KEY: usize = 40;
const RTS_TAGGED: usize = 44;

const TAGGED: u8 = 0;
const RTS: u8 = 1;
const ACK: u8 = 2;
const RESERVED: u8 = 3;
const UNTAGGED: u8 = 4;

static_assertions::const_assert_eq!(RTS_TAGGED + 4, MAX_HEADER_LEN);

/// The first bytes of a slot, which travel with its packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotHeader {
    /// [`FREE`](Self::FREE) or [`FILLED`](Self::FILLED).
    pub status: u16,
    /// The slot's index in the sender's ring. It does not count laps.
    pub sequence: u16,
    /// The length of the packet.
    pub len: u32,
}

impl SlotHeader {
    /// The header's length.
    pub const LEN: usize = 8;
    /// The status of an empty slot, and the two bytes that acknowledge a lap.
    pub const FREE: u16 = 0;
    /// The status of a slot that holds a packet.
    pub const FILLED: u16 = 2;
    /// What a receiver leaves in a slot that it has emptied.
    pub const EMPTY: Self = Self {
        status: Self::FREE,
        sequence: u16::MAX,
        len: 0,
    };

    /// Reads a header. Only the ring can tell whether its values are possible.
    #[inline]
    pub fn from_bytes(bytes: [u8; Self::LEN]) -> Self {
        Self {
            status: u16::from_ne_bytes(get(&bytes, 0)),
            sequence: u16::from_ne_bytes(get(&bytes, 2)),
            len: get_u32(&bytes, 4),
        }
    }

    /// The header as it travels.
    #[inline]
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        put(&mut bytes, 0, &self.status.to_ne_bytes());
        put(&mut bytes, 2, &self.sequence.to_ne_bytes());
        put(&mut bytes, 4, &self.len.to_ne_bytes());
        bytes
    }
}

/// An offer of a message that the receiver fetches by RDMA read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rts {
    /// `None` for an untagged message.
    pub tag: Option<u64>,
    /// Where the message is, in the sender's address space.
    pub address: u64,
    /// The key that allows reading it.
    pub key: u32,
    /// Its length.
    pub len: u64,
    /// What the acknowledgement must repeat.
    pub id: u64,
}

/// A packet, without its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    /// A whole message, whose bytes follow at [`HEADER_LEN`].
    Eager {
        /// `None` for an untagged message.
        tag: Option<u64>,
        /// The length of the message.
        len: usize,
    },
    /// Ready to send.
    Rts(Rts),
    /// The receiver is done with an offered message.
    Ack {
        /// The offer's [`id`](Rts::id).
        id: u64,
    },
    /// A type that libfabric defines, never sends, and skips.
    Reserved,
}

impl Packet {
    /// The length of an [`Ack`](Self::Ack).
    pub const ACK_LEN: usize = ACK_ID + 8;

    /// Reads a packet of `len` bytes that starts with `head`. Bytes of `head` past `len` are not
    /// looked at. The payload is left alone, so that it can be copied straight from the ring.
    #[inline]
    pub fn parse(head: &[u8; MAX_HEADER_LEN], len: usize) -> Result<Self, Error> {
        let require = |what, need: usize| {
            if len < need {
                return Err(Error::Truncated {
                    what,
                    need: need as u64,
                    have: len,
                });
            }
            Ok(())
        };
        require("a packet header", HEADER_LEN)?;
        let tag = get_u64(head, TAG);
        match get_u32(head, SERVICE) as u8 {
            TAGGED => Ok(Self::Eager {
                tag: Some(tag),
                len: len - HEADER_LEN,
            }),
            UNTAGGED => Ok(Self::Eager {
                tag: None,
                len: len - HEADER_LEN,
            }),
            RTS => {
                require("a rendezvous offer", MAX_HEADER_LEN)?;
                Rts::parse(head).map(Self::Rts)
            }
            ACK => {
                require("a rendezvous acknowledgement", Self::ACK_LEN)?;
                Ok(Self::Ack {
                    id: get_u64(head, ACK_ID),
                })
            }
            RESERVED => Ok(Self::Reserved),
            other => Err(Error::invalid("the packet type", other)),
        }
    }

    /// The length of the packet, with its payload.
    #[inline]
    pub fn wire_len(&self) -> usize {
        match self {
            Self::Eager { len, .. } => HEADER_LEN + len,
            Self::Rts(_) => MAX_HEADER_LEN,
            Self::Ack { .. } => Self::ACK_LEN,
            Self::Reserved => HEADER_LEN,
        }
    }

    /// Writes all but the payload.
    ///
    /// # Panics
    /// If `out` is too short for that.
    #[inline(always)]
    pub fn emit(&self, out: &mut [u8]) {
        let (kind, tag) = match *self {
            Self::Eager { tag: None, .. } => (UNTAGGED, None),
            Self::Eager { tag, .. } => (TAGGED, tag),
            Self::Rts(rts) => {
                put(out, RTS_ADDRESS, &rts.address.to_ne_bytes());
                put(out, RTS_ID, &rts.id.to_ne_bytes());
                put(out, RTS_LEN, &rts.len.to_ne_bytes());
                put(out, RTS_KEY, &rts.key.to_ne_bytes());
                put(out, RTS_TAGGED, &u32::from(rts.tag.is_some()).to_ne_bytes());
                (RTS, rts.tag)
            }
            Self::Ack { id } => {
                put(out, ACK_ID, &id.to_ne_bytes());
                (ACK, None)
            }
            Self::Reserved => (RESERVED, None),
        };
        let header = &mut out[..HEADER_LEN];
        put(header, TAG, &tag.unwrap_or(0).to_ne_bytes());
        let padding = put(header, SERVICE, &u32::from(kind).to_ne_bytes());
        header[padding..].fill(0);
    }
}

impl Rts {
    fn parse(head: &[u8; MAX_HEADER_LEN]) -> Result<Self, Error> {
        let (address, len) = (get_u64(head, RTS_ADDRESS), get_u64(head, RTS_LEN));
        if address.checked_add(len).is_none() {
            return Err(Error::invalid("the length of an offered message", len));
        }
        Ok(Self {
            tag: (get_u32(head, RTS_TAGGED) != 0).then(|| get_u64(head, TAG)),
            address,
            key: get_u32(head, RTS_KEY),
            len,
            id: get_u64(head, RTS_ID),
        })
    }
}
