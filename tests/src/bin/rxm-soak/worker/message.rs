//! A message's tag says where it belongs, and what it must hold.

use fastrand::Rng;
use rxm::Tag;

/// The messages that one life of a worker sent to a peer between two losses of that peer. Later
/// ones compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stream {
    pub(super) life: u16,
    pub(super) losses: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub(super) stream: Stream,
    /// Its place in the stream, from 0.
    pub(super) number: u32,
    /// It ends a round. It holds the key to its sender's memory, and the round's number.
    pub(super) is_marker: bool,
}

/// The bits for each of `losses` and `number`.
const BITS: u32 = 23;
const MASK: u64 = (1 << BITS) - 1;

impl Name {
    pub(super) fn tag(self) -> Tag {
        let Stream { life, losses } = self.stream;
        assert!(
            u64::from(losses | self.number) <= MASK,
            "{self:?} fits no tag"
        );
        let stream = u64::from(life) << BITS | u64::from(losses);
        Tag((stream << BITS | u64::from(self.number)) << 1 | u64::from(self.is_marker))
    }

    pub(super) fn of(Tag(tag): Tag) -> Self {
        let field = |index: u32| (tag >> (1 + index * BITS) & MASK) as u32;
        Self {
            stream: Stream {
                life: field(2) as u16,
                losses: field(1),
            },
            number: field(0),
            is_marker: tag & 1 == 1,
        }
    }

    /// The seed of its bytes, which differs for each worker that it could be sent `to`.
    pub(super) fn seed(self, to: usize) -> u64 {
        self.tag().0 ^ (to as u64).reverse_bits()
    }
}

/// The size classes, which all follow from the eager limit.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) eager_limit: usize,
}

impl Sizes {
    pub(super) fn segment_limit(self) -> usize {
        8 * self.eager_limit
    }

    pub(super) fn largest(self) -> usize {
        64 * self.eager_limit
    }

    /// A length of any class, and often one at the edge of a class.
    pub(super) fn length(self, seed: u64) -> usize {
        let mut random = Rng::with_seed(seed);
        let limits @ [eager, segmented] = [self.eager_limit, self.segment_limit()];
        match random.u32(0..32) {
            0 => 0,
            1 => random.usize(segmented..=self.largest()),
            2 | 3 => limits[random.usize(..2)] + random.usize(0..3) - 1,
            4..8 => random.usize(eager..segmented),
            8..16 => random.usize(256..eager),
            _ => random.usize(1..256),
        }
    }
}
