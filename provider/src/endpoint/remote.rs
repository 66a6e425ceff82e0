//! The other side of a read, a write or an atomic.

use rxm::RemoteKey;

use crate::info::MAX_PARTS;
use crate::status::{INVALID, Result, require};

/// A peer, and up to four ranges of its memory.
pub(super) struct Remote {
    pub(super) peer: u64,
    ranges: [RemoteKey; MAX_PARTS],
    count: usize,
}

impl Remote {
    /// One range, as long as the operation.
    pub(super) fn at(peer: u64, address: u64, key: u64) -> Self {
        let ranges = [RemoteKey {
            address,
            len: u64::MAX,
            key,
        }; MAX_PARTS];
        Self {
            peer,
            ranges,
            count: 1,
        }
    }

    pub(super) fn list<T>(peer: u64, list: &[T], range: impl Fn(&T) -> RemoteKey) -> Result<Self> {
        require((1..=MAX_PARTS).contains(&list.len()), INVALID)?;
        let ranges = std::array::from_fn(|index| list.get(index).map(&range).unwrap_or_default());
        Ok(Self {
            peer,
            ranges,
            count: list.len(),
        })
    }

    pub(super) fn ranges(&self) -> &[RemoteKey] {
        &self.ranges[..self.count]
    }
}
