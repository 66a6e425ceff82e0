//! Names for connections.

use std::fmt;

use rxm_base::wait::MAX_DESCRIPTORS;

use crate::TransportKind;

/// The most RDMA devices of an endpoint besides its first. Each has a descriptor, as each
/// transport does, and a sleep would not watch those beyond its limit.
pub(crate) const FURTHER_DEVICES: usize = 13;
const _: () = assert!(TransportKind::ALL.len() + FURTHER_DEVICES <= MAX_DESCRIPTORS);

/// Which part of a [`System`](crate::System) has a link. `FurtherVerbs` stays last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Carrier {
    Shm,
    Verbs,
    Tcp,
    FurtherVerbs,
}

/// The low bits of a link, which hold its carrier. A table by ordinal doubles with each.
const CARRIER_BITS: u32 = 2;
const CARRIER_MASK: u64 = (1 << CARRIER_BITS) - 1;
const _: () = assert!(Carrier::FurtherVerbs as u64 <= CARRIER_MASK);

impl Carrier {
    #[inline]
    fn of(kind: TransportKind) -> Self {
        match kind {
            TransportKind::Shm => Self::Shm,
            TransportKind::Verbs => Self::Verbs,
            TransportKind::Tcp => Self::Tcp,
        }
    }
}

/// One connection, or one attempt at a connection. Its generation keeps it from ever naming a
/// later one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Link(u64);

impl Link {
    /// The link at `index` in the table of the `kind` transport. Indices are reused, and stay
    /// small and below 2^30.
    #[inline]
    pub(crate) fn new(kind: TransportKind, index: u32, generation: u32) -> Self {
        let ordinal = u64::from(index << CARRIER_BITS) | Carrier::of(kind) as u64;
        Self(u64::from(generation) << 32 | ordinal)
    }

    /// Its generation and index, for the kernel to hand back with an event. Bits 30 and 31 are clear.
    pub(crate) fn to_word(self) -> u64 {
        u64::from(self.generation()) << 32 | self.index() as u64
    }

    #[inline]
    pub(crate) fn from_word(kind: TransportKind, word: u64) -> Self {
        Self::new(kind, word as u32, (word >> 32) as u32)
    }

    /// The transport that carries it.
    #[inline]
    pub fn kind(self) -> TransportKind {
        match self.carrier() {
            Carrier::Shm => TransportKind::Shm,
            Carrier::Tcp => TransportKind::Tcp,
            Carrier::Verbs | Carrier::FurtherVerbs => TransportKind::Verbs,
        }
    }

    /// Whether it is a verbs link on another device than the first, where a grant's own key does
    /// not work.
    #[inline]
    pub fn is_on_further_device(self) -> bool {
        self.carrier() == Carrier::FurtherVerbs
    }

    #[inline]
    pub(crate) fn carrier(self) -> Carrier {
        match self.0 & CARRIER_MASK {
            0 => Carrier::Shm,
            1 => Carrier::Verbs,
            2 => Carrier::Tcp,
            _ => Carrier::FurtherVerbs,
        }
    }

    /// The name by which the owner knows a verbs link of the further device at `place`.
    pub(crate) fn on_further(self, place: usize) -> Self {
        let index = (self.index() * FURTHER_DEVICES + place) as u32;
        let own = Self::new(TransportKind::Verbs, index, self.generation());
        Self(own.0 & !CARRIER_MASK | Carrier::FurtherVerbs as u64)
    }

    /// Undoes [`on_further`](Self::on_further).
    pub(crate) fn split_further(self) -> (usize, Self) {
        let index = (self.index() / FURTHER_DEVICES) as u32;
        let own = Self::new(TransportKind::Verbs, index, self.generation());
        (self.index() % FURTHER_DEVICES, own)
    }

    /// Its place in that transport's table.
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.ordinal() >> CARRIER_BITS
    }

    /// How often that place has been used.
    #[inline]
    pub(crate) fn generation(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// A small number that no other live link of any kind has, to index a table by.
    #[inline]
    pub fn ordinal(self) -> usize {
        self.0 as u32 as usize
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}.{}", self.kind(), self.index(), self.generation())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_of_any_kind_gives_its_parts_back() {
        for &kind in TransportKind::ALL {
            let link = Link::new(kind, 5, 7);
            assert_eq!((link.kind(), link.index(), link.generation()), (kind, 5, 7));
            assert!(!link.is_on_further_device());
        }
    }
}
