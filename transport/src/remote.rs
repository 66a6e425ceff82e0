//! How one process names another's memory.

use std::ops::{Bound, Deref, RangeBounds};

use crate::{Error, ErrorKind};

/// What a peer may do with some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// Read it.
    Read,
    /// Write it.
    Write,
    /// Both, which fetching and comparing atomics need.
    ReadWrite,
}

impl Access {
    /// Whether this includes everything that `wanted` does.
    #[inline]
    pub(crate) fn allows(self, wanted: Self) -> bool {
        self == wanted || self == Self::ReadWrite
    }
}

/// A range of another process's memory, and the key that opens it.
///
/// The three numbers are libfabric's: a C peer uses `address` and `key` as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RemoteKey {
    /// Where the range begins, in the target's terms.
    pub address: u64,
    /// Its length in bytes.
    pub len: u64,
    /// The target's key. A verbs device looks at the low 32 bits.
    pub key: u64,
}

impl RemoteKey {
    /// The size of the serialised form.
    pub const BYTES: usize = 24;

    /// The three fields in order, little-endian.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let fields = [self.address, self.len, self.key].map(u64::to_le_bytes);
        std::array::from_fn(|at| fields[at / 8][at % 8])
    }

    /// Undoes [`to_bytes`](Self::to_bytes). `None` if `bytes` has another length.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[address, len, key], []) = bytes.as_chunks() else {
            return None;
        };
        let [address, len, key] = [address, len, key].map(u64::from_le_bytes);
        Some(Self { address, len, key })
    }

    /// The key to a part of the range, or `None` if `part` is not inside it.
    pub fn slice(self, part: impl RangeBounds<u64>) -> Option<Self> {
        let (start, end) = bounds_within(&part, self.len)?;
        Some(Self {
            address: self.address.checked_add(start)?,
            len: end - start,
            key: self.key,
        })
    }

    /// How far into this range `part` begins, if it has the same key and lies wholly inside.
    #[inline]
    pub(crate) fn offset_of(self, part: Self) -> Option<u64> {
        let offset = part.address.checked_sub(self.address)?;
        (part.key == self.key && offset.checked_add(part.len)? <= self.len).then_some(offset)
    }
}

impl AsRef<[RemoteKey]> for RemoteKey {
    fn as_ref(&self) -> &[RemoteKey] {
        std::slice::from_ref(self)
    }
}

pub(crate) fn bounds_within<N>(range: &impl RangeBounds<N>, len: u64) -> Option<(u64, u64)>
where
    N: Copy + TryInto<u64>,
{
    let widen = |bound: &N| (*bound).try_into().ok();
    let start = match range.start_bound() {
        Bound::Included(start) => widen(start)?,
        Bound::Excluded(start) => widen(start)?.checked_add(1)?,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(end) => widen(end)?.checked_add(1)?,
        Bound::Excluded(end) => widen(end)?,
        Bound::Unbounded => len,
    };
    (start <= end && end <= len).then_some((start, end))
}

/// The most remote ranges in one operation, which libfabric's packets fix.
pub const MAX_RANGES: usize = 4;

/// Up to [`MAX_RANGES`] remote ranges, seen as one run of bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ranges {
    ranges: [RemoteKey; MAX_RANGES],
    count: u8,
}

impl Ranges {
    /// The first `len` bytes of `ranges`, with empty ranges left out. `None` if they hold fewer
    /// bytes, or need more than [`MAX_RANGES`] entries. For no bytes it is the first range, emptied.
    pub fn covering(ranges: impl IntoIterator<Item = RemoteKey>, len: u64) -> Option<Self> {
        let mut ranges = ranges.into_iter();
        if len == 0 {
            return Some(
                RemoteKey {
                    len,
                    ..ranges.next()?
                }
                .into(),
            );
        }
        let (mut list, mut left) = (Self::default(), len);
        while left > 0 {
            let mut range = ranges.find(|range| range.len > 0)?;
            range.len = range.len.min(left);
            range.address.checked_add(range.len)?;
            left -= range.len;
            *list.ranges.get_mut(usize::from(list.count))? = range;
            list.count += 1;
        }
        Some(list)
    }

    /// The first `len` bytes of the `keys` that a user gave to an operation.
    pub fn of_operation(keys: &[RemoteKey], len: usize) -> Result<Self, Error> {
        if !(1..=MAX_RANGES).contains(&keys.len()) {
            let text = format_args!(
                "an operation takes 1 to {MAX_RANGES} keys, not {}",
                keys.len()
            );
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        Self::covering(keys.iter().copied(), len as u64).ok_or_else(|| {
            let text = format_args!("the remote range does not hold {len} bytes");
            Error::new(ErrorKind::RemoteAccess, text)
        })
    }

    /// The same ranges under other keys, unless `key_for` lacks one.
    pub fn with_keys(mut self, mut key_for: impl FnMut(u64) -> Option<u64>) -> Option<Self> {
        for range in &mut self.ranges[..usize::from(self.count)] {
            range.key = key_for(range.key)?;
        }
        Some(self)
    }

    /// The bytes in all ranges together.
    pub fn total_len(&self) -> u64 {
        self.iter().map(|range| range.len).sum()
    }
}

impl From<RemoteKey> for Ranges {
    fn from(range: RemoteKey) -> Self {
        let mut list = Self {
            count: 1,
            ..Self::default()
        };
        list.ranges[0] = range;
        list
    }
}

impl Deref for Ranges {
    type Target = [RemoteKey];

    #[inline]
    fn deref(&self) -> &[RemoteKey] {
        &self.ranges[..usize::from(self.count)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn range(address: u64, len: u64) -> RemoteKey {
        RemoteKey {
            address,
            len,
            key: 9,
        }
    }

    #[test]
    fn a_key_is_three_little_endian_words() {
        let bytes = *b"\x01\x02\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0";
        assert_eq!(range(0x0201, 3).to_bytes(), bytes);
        assert_eq!(RemoteKey::from_bytes(&bytes), Some(range(0x0201, 3)));
        assert_eq!(RemoteKey::from_bytes(&bytes[1..]), None);
    }

    #[test]
    fn parts_stay_inside() {
        assert_eq!(range(100, 10).slice(4..), Some(range(104, 6)));
        assert_eq!(range(100, 10).slice(4..=10), None);
        assert_eq!(range(100, 10).offset_of(range(104, 6)), Some(4));
        assert_eq!(range(100, 10).offset_of(range(104, u64::MAX)), None);
        assert_eq!(range(100, 10).offset_of(range(99, 1)), None);
    }

    #[test]
    fn covering_stops_at_the_length() {
        let list = [
            range(0, 4),
            range(50, 0),
            range(100, 10),
            range(u64::MAX, 7),
        ];
        assert_eq!(
            *Ranges::covering(list, 6).unwrap(),
            [range(0, 4), range(100, 2)]
        );
        assert_eq!(*Ranges::covering(list, 0).unwrap(), [range(0, 0)]);
        assert_eq!(Ranges::covering(list, 15), None);
        assert_eq!(Ranges::covering([range(0, 1); 5], 5), None);
    }
}
