//! Indexes for the patterns that ignore bits of the tag.

use crate::arena::Arena;
use crate::index::{Index, Keyed};
use crate::pattern::{Envelope, Pattern, Shape};

/// Each index costs memory and time for every message in it. MPI needs up to four.
const MAX_SHAPES: usize = 8;

/// A message, under the one pattern of an index's shape that accepts it.
#[derive(Debug)]
struct Filed {
    pattern: Pattern,
    message: u32,
}

impl Keyed<0> for Filed {
    type Key = Pattern;

    fn key(&self) -> Pattern {
        self.pattern
    }
}

#[derive(Debug)]
struct ShapeIndex {
    shape: Shape,
    filed: Arena<Filed, 1>,
    by_pattern: Index<0>,
    /// Where in `filed` each message is.
    places: Vec<u32>,
}

impl ShapeIndex {
    fn append(&mut self, message: u32, envelope: Envelope) {
        let Some(pattern) = self.shape.accepting(envelope) else {
            return;
        };
        let place = self.filed.insert(Filed { pattern, message });
        self.by_pattern.append(&mut self.filed, place);
        let slot = message as usize;
        self.places.resize(self.places.len().max(slot + 1), 0);
        self.places[slot] = place;
    }

    fn remove(&mut self, message: u32, envelope: Envelope) {
        if self.shape.accepting(envelope).is_some() {
            let place = self.places[message as usize];
            self.by_pattern.unlink(&mut self.filed, place);
            self.filed.remove(place);
        }
    }
}

/// One index for each shape that has needed a long search. All hold the same messages.
#[derive(Debug, Default)]
pub(super) struct Masked(Vec<ShapeIndex>);

impl Masked {
    /// The oldest message that `pattern` accepts. The outer `None` means that its shape has no index.
    pub(super) fn first(&self, pattern: Pattern) -> Option<Option<u32>> {
        let index = self.0.iter().find(|index| index.shape == pattern.shape())?;
        let place = index.by_pattern.first(&index.filed, &pattern);
        Some(place.map(|place| index.filed[place].message))
    }

    /// Indexes `messages`, which come oldest first, for one more shape. If there are too many
    /// shapes, the one that was added first gives way.
    pub(super) fn add(&mut self, shape: Shape, messages: impl Iterator<Item = (u32, Envelope)>) {
        let mut index = ShapeIndex {
            shape,
            filed: Arena::new(),
            by_pattern: Index::new(),
            places: Vec::new(),
        };
        messages.for_each(|(message, envelope)| index.append(message, envelope));
        if self.0.len() == MAX_SHAPES {
            self.0.remove(0);
        }
        self.0.push(index);
    }

    #[inline]
    pub(super) fn append(&mut self, message: u32, envelope: Envelope) {
        self.0
            .iter_mut()
            .for_each(|index| index.append(message, envelope));
    }

    #[inline]
    pub(super) fn remove(&mut self, message: u32, envelope: Envelope) {
        self.0
            .iter_mut()
            .for_each(|index| index.remove(message, envelope));
    }

    /// Moves a message behind all others from `source`. Where sources do not count, it stays.
    pub(super) fn relabel(&mut self, message: u32, envelope: Envelope, source: u32) {
        for index in self.0.iter_mut().filter(|index| index.shape.directed) {
            index.remove(message, envelope);
            index.append(message, Envelope { source, ..envelope });
        }
    }
}
