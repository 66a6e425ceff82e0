//! One byte that iWARP peers read, to learn that we have all that they sent before.

use std::sync::atomic::AtomicU8;

use rxm_verbs::{Access, MemoryRegion, ProtectionDomain, Sge};

use super::{explain, with_room};
use crate::Error;

/// Our own reads land here too, so peers may write it. Nobody looks at its value.
static BYTE: OwnPage = OwnPage(AtomicU8::new(0));

/// Before Linux 5.12 a forked child lacks every pinned page, so nothing else may lie in this one.
#[repr(align(65536))]
struct OwnPage(AtomicU8);

/// One registered byte that peers may read. A completed read of it shows that the peer's device has
/// taken all earlier work of the queue pair.
#[derive(Debug)]
pub struct AckRegion(MemoryRegion);

/// A peer's ack region.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub(super) address: u64,
    pub(super) key: u32,
}

impl AckRegion {
    /// Registers it.
    pub fn new(domain: &ProtectionDomain) -> Result<Self, Error> {
        let rights = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ;
        // SAFETY: the byte is never freed, and the program neither reads nor writes it.
        let region = with_room(|| unsafe { domain.register(BYTE.0.as_ptr(), 1, rights) });
        region.map(Self).map_err(explain)
    }

    /// Where a read of one byte may land.
    pub fn sink(&self) -> Sge {
        Sge {
            addr: BYTE.0.as_ptr().addr() as u64,
            length: 1,
            lkey: self.0.lkey(),
        }
    }

    /// The key and the address, little-endian.
    pub(super) fn to_bytes(&self) -> [u8; 12] {
        let mut bytes = [0; 12];
        bytes[..4].copy_from_slice(&self.0.rkey().to_le_bytes());
        bytes[4..].copy_from_slice(&self.sink().addr.to_le_bytes());
        bytes
    }
}

impl Target {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let (key, rest) = bytes.split_first_chunk()?;
        Some(Self {
            address: u64::from_le_bytes(*rest.first_chunk()?),
            key: u32::from_le_bytes(*key),
        })
    }
}
