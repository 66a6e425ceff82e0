//! Indexes for the patterns that ignore bits of the tag.

use crate::arena::Arena;
use crate::index::{Index, Keyed};
use crate::pattern::{Envelope, Pattern, Shape};

/// Each index costs memory and time for every message in it. MPI needs up to four, and prefixes of
/// every length, with and without a source, 128.
const MAX_SHAPES: usize = 256;
/// So many are kept however long the queue is.
const MIN_SHAPES: usize = 8;
/// Further ones are kept while all together hold no more entries, of about 60 bytes each.
const MAX_ENTRIES: usize = 1 << 22;
/// An index that no search has used is dropped after this many times as many arrivals as it holds
/// messages, when it has cost more than building it again would.
const IDLE_TURNOVERS: usize = 8;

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
    /// The messages that have come since a search last used it.
    unused_for: usize,
}

impl ShapeIndex {
    fn append(&mut self, message: u32, envelope: Envelope) {
        let Some(pattern) = self.shape.accepting(envelope) else {
            return;
        };
        let place = self.filed.insert(Filed { pattern, message });
        self.by_pattern.append(&mut self.filed, place);
        let at = message as usize;
        self.places.resize(self.places.len().max(at + 1), 0);
        self.places[at] = place;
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
    pub(super) fn first(&mut self, pattern: Pattern) -> Option<Option<u32>> {
        let index = self.0.iter_mut().find(|it| it.shape == pattern.shape())?;
        index.unused_for = 0;
        let place = index.by_pattern.first(&index.filed, &pattern);
        Some(place.map(|place| index.filed[place].message))
    }

    /// Indexes `messages`, which come oldest first, for one more shape.
    pub(super) fn add(&mut self, shape: Shape, messages: impl Iterator<Item = (u32, Envelope)>) {
        let mut index = ShapeIndex {
            shape,
            filed: Arena::new(),
            by_pattern: Index::new(),
            places: Vec::new(),
            unused_for: 0,
        };
        messages.for_each(|(message, envelope)| index.append(message, envelope));
        self.0.push(index);
        self.trim();
    }

    /// Drops the indexes that are idle, and the oldest of any that are too many.
    fn trim(&mut self) {
        let held = self.0.last().map_or(0, |index| index.filed.len());
        let patience = IDLE_TURNOVERS * held.max(MAX_SHAPES);
        self.0.retain(|index| index.unused_for <= patience);
        let most = (MAX_ENTRIES / held.max(1)).clamp(MIN_SHAPES, MAX_SHAPES);
        self.0.drain(..self.0.len().saturating_sub(most));
    }

    #[inline]
    pub(super) fn append(&mut self, message: u32, envelope: Envelope) {
        for index in &mut self.0 {
            index.append(message, envelope);
            index.unused_for += 1;
        }
        if !self.0.is_empty() {
            self.trim();
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tag;

    #[test]
    fn every_mask_in_use_keeps_its_index_and_an_idle_one_loses_it() {
        let pattern = |ignore| Pattern::tagged(None, Tag(0), ignore);
        let (mut masked, envelope) = (Masked::default(), Envelope::tagged(1, Tag(0)));
        for ignore in 1..=200 {
            masked.add(pattern(ignore).shape(), [(0, envelope)].into_iter());
        }
        assert!((1..=200).all(|ignore| masked.first(pattern(ignore)) == Some(Some(0))));
        for _ in 0..=IDLE_TURNOVERS * MAX_SHAPES {
            masked.append(1, envelope);
            masked.remove(1, envelope);
            assert_eq!(masked.first(pattern(7)), Some(Some(0)));
        }
        assert_eq!(masked.0.len(), 1);
    }
}
