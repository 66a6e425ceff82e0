//! The private data of connect, accept and reject.

use core::net::SocketAddrV4;

use crate::Error;
use crate::bytes::{block, get, get_u32, get_u64, put};

const AF_INET: u16 = 2;
const ADDRESS_LEN: usize = 16;
const TARGET_LEN: usize = 12;
const LAYOUT: usize = ADDRESS_LEN + 2 * TARGET_LEN;
const LAYOUT_LEN: usize = 12;
const LAYOUT_MAGIC: [u8; 4] = *b"rdm1";
const WRONG_ROLE: u32 = 0xDEAD_BEEF;

// What rdma_cm leaves to the user in a request on InfiniBand and RoCE.
static_assertions::const_assert!(Hello::LEN <= 56);

/// Memory that the other side may write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// The remote key.
    pub key: u32,
    /// The virtual address.
    pub address: u64,
}

impl Target {
    fn parse(bytes: &[u8], at: usize) -> Self {
        Self {
            key: get_u32(bytes, at),
            address: get_u64(bytes, at + 4),
        }
    }

    fn emit(self, out: &mut [u8], at: usize) -> usize {
        let at = put(out, at, &self.key.to_ne_bytes());
        put(out, at, &self.address.to_ne_bytes())
    }
}

/// Where the other side writes packets and lap acknowledgements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RingKeys {
    /// The receive ring.
    pub ring: Target,
    /// The two bytes that a lap acknowledgement zeroes.
    pub lap: Target,
}

/// The settings on which both ends must agree.
///
/// libfabric neither sends nor reads them: they travel in bytes that it leaves as padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Slots in a ring.
    pub slots: u16,
    /// Bytes in a slot.
    pub slot_size: u32,
    /// Whether packets travel by RDMA write with immediate, and not by send.
    pub written: bool,
}

impl Layout {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; LAYOUT_LEN] = bytes.first_chunk()?;
        bytes.starts_with(&LAYOUT_MAGIC).then(|| Self {
            slot_size: get_u32(bytes, 4),
            slots: u16::from_ne_bytes(get(bytes, 8)),
            written: bytes[10] != 0,
        })
    }

    fn emit(self, out: &mut [u8]) {
        put(out, 0, &LAYOUT_MAGIC);
        put(out, 4, &self.slot_size.to_ne_bytes());
        put(out, 8, &self.slots.to_ne_bytes());
        out[10] = self.written.into();
    }
}

/// The private data of a connection request, and of its acceptance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// Where the sender listens, which is its identity.
    pub address: SocketAddrV4,
    /// `None` in a wake-up request and in libfabric's connection to itself.
    pub keys: Option<RingKeys>,
    /// `None` from libfabric.
    pub layout: Option<Layout>,
}

impl Hello {
    /// The length of what [`to_bytes`](Self::to_bytes) returns.
    pub const LEN: usize = LAYOUT + LAYOUT_LEN;

    /// Reads private data, which the fabric may have padded with zeros.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let (address, rest) = block::<ADDRESS_LEN>("the peer's address", bytes)?;
        let family = u16::from_ne_bytes(get(address, 0));
        if family != AF_INET {
            return Err(Error::invalid("the peer's address family", family));
        }
        let port = u16::from_be_bytes(get(address, 2));
        let keys = rest
            .first_chunk::<{ 2 * TARGET_LEN }>()
            .map(|keys| RingKeys {
                ring: Target::parse(keys, 0),
                lap: Target::parse(keys, TARGET_LEN),
            });
        Ok(Self {
            address: SocketAddrV4::new(get::<4>(address, 4).into(), port),
            keys: keys.filter(|keys| *keys != RingKeys::default()),
            layout: bytes.get(LAYOUT..).and_then(Layout::parse),
        })
    }

    /// The private data. What is absent is zero, as padding would be.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut out = [0; Self::LEN];
        put(&mut out, 0, &AF_INET.to_ne_bytes());
        put(&mut out, 2, &self.address.port().to_be_bytes());
        put(&mut out, 4, &self.address.ip().octets());
        let keys = self.keys.unwrap_or_default();
        let at = keys.ring.emit(&mut out, ADDRESS_LEN);
        keys.lap.emit(&mut out, at);
        if let Some(layout) = self.layout {
            layout.emit(&mut out[LAYOUT..]);
        }
        out
    }
}

/// The private data of a reject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// "I am the one who connects", to a wake-up. libfabric also says it when it is closing.
    WrongRole,
    /// The request's layout differs from this one.
    Layout(Layout),
}

impl Refusal {
    /// Reads private data, if it gives a known reason.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        if bytes.starts_with(&WRONG_ROLE.to_ne_bytes()) {
            return Some(Self::WrongRole);
        }
        Layout::parse(bytes).map(Self::Layout)
    }

    /// The private data.
    pub fn to_bytes(self) -> [u8; LAYOUT_LEN] {
        let mut out = [0; LAYOUT_LEN];
        match self {
            Self::WrongRole => out[..4].copy_from_slice(&WRONG_ROLE.to_ne_bytes()),
            Self::Layout(layout) => layout.emit(&mut out),
        }
        out
    }
}
