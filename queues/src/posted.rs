//! Receives that wait for a message.

use crate::arena::{Arena, List};
use crate::index::Index;
use crate::pattern::{Envelope, Pattern, Shape};

const AGE: usize = 0;
const PATTERN: usize = 1;
const SOURCE: usize = 2;

#[derive(Debug)]
struct Entry<R> {
    pattern: Pattern,
    /// Zero while fresh; then the entry's place in posting order, counted from one.
    rank: u64,
    receive: R,
}

/// Posted receives, in posting order.
///
/// Matching costs one look-up for each kind of pattern (directed or not, and the ignore mask)
/// among the receives that earlier messages passed over, and none if the oldest receive matches.
#[derive(Debug)]
pub struct Posted<R> {
    entries: Arena<Entry<R>, 3>,
    /// Entries that a search has passed over. All are older than every fresh one.
    indexed: List<AGE>,
    fresh: List<AGE>,
    by_pattern: Index<Pattern, PATTERN>,
    by_source: Index<u32, SOURCE>,
    /// The shapes of the indexed entries, and how many have each.
    shapes: Vec<(Shape, usize)>,
    last_rank: u64,
}

impl<R> Default for Posted<R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R> Posted<R> {
    /// An empty queue.
    pub fn new() -> Self {
        Self {
            entries: Arena::new(),
            indexed: List::EMPTY,
            fresh: List::EMPTY,
            by_pattern: Index::new(),
            by_source: Index::new(),
            shapes: Vec::new(),
            last_rank: 0,
        }
    }

    /// How many receives wait.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether no receive waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a receive behind all others.
    #[inline]
    pub fn push(&mut self, pattern: Pattern, receive: R) {
        let at = self.entries.insert(Entry {
            pattern,
            rank: 0,
            receive,
        });
        self.entries.append(&mut self.fresh, at);
    }

    /// The oldest receive that accepts `envelope`. It keeps its place unless it is
    /// [removed](Matched::remove), which is what a multi-receive buffer needs.
    #[inline]
    pub fn find(&mut self, envelope: Envelope) -> Option<Matched<'_, R>> {
        let mut at = self.oldest()?;
        if !self.entries[at].pattern.matches(envelope) {
            at = self.search(envelope)?;
        }
        Some(Matched { queue: self, at })
    }

    /// Removes the oldest receive that accepts `envelope`.
    #[inline]
    pub fn take(&mut self, envelope: Envelope) -> Option<R> {
        self.find(envelope).map(Matched::remove)
    }

    /// Removes the oldest receive for which `wanted` holds, walking the queue to find it.
    pub fn remove_first(&mut self, mut wanted: impl FnMut(&R) -> bool) -> Option<R> {
        let indexed = self.entries.walk::<AGE>(self.indexed.first());
        let fresh = self.entries.walk::<AGE>(self.fresh.first());
        let at = indexed
            .chain(fresh)
            .find(|&at| wanted(&self.entries[at].receive))?;
        Some(self.remove(at))
    }

    /// Removes the receives directed at `source`, oldest first, as far as the iterator is driven.
    pub fn drain_source(&mut self, source: u32) -> impl Iterator<Item = R> {
        while let Some(at) = self.fresh.first() {
            self.index(at);
        }
        std::iter::from_fn(move || self.by_source.first(&source).map(|at| self.remove(at)))
    }

    /// Removes receives, oldest first, as far as the iterator is driven.
    pub fn drain(&mut self) -> impl Iterator<Item = R> {
        std::iter::from_fn(|| self.oldest().map(|at| self.remove(at)))
    }

    #[inline]
    fn oldest(&self) -> Option<u32> {
        self.indexed.first().or(self.fresh.first())
    }

    #[inline(never)]
    fn search(&mut self, envelope: Envelope) -> Option<u32> {
        let indexed = self
            .shapes
            .iter()
            .filter_map(|(shape, _)| self.by_pattern.first(&shape.accepting(envelope)?))
            .min_by_key(|&at| self.entries[at].rank);
        if indexed.is_some() {
            return indexed;
        }
        loop {
            let at = self.fresh.first()?;
            if self.entries[at].pattern.matches(envelope) {
                return Some(at);
            }
            self.index(at);
        }
    }

    /// Moves the oldest fresh entry into the index.
    #[inline(never)]
    fn index(&mut self, at: u32) {
        self.entries.unlink(&mut self.fresh, at);
        self.entries.append(&mut self.indexed, at);
        self.last_rank += 1;
        self.entries[at].rank = self.last_rank;
        let pattern = self.entries[at].pattern;
        self.by_pattern.append(&mut self.entries, pattern, at);
        if let Some(source) = pattern.source() {
            self.by_source.append(&mut self.entries, source, at);
        }
        match self.shape_position(pattern) {
            Some(position) => self.shapes[position].1 += 1,
            None => self.shapes.push((pattern.shape(), 1)),
        }
    }

    #[inline(never)]
    fn unindex(&mut self, at: u32) {
        self.entries.unlink(&mut self.indexed, at);
        let pattern = self.entries[at].pattern;
        self.by_pattern.unlink(&mut self.entries, pattern, at);
        if let Some(source) = pattern.source() {
            self.by_source.unlink(&mut self.entries, source, at);
        }
        let position = self
            .shape_position(pattern)
            .expect("an indexed entry's shape is counted");
        self.shapes[position].1 -= 1;
        if self.shapes[position].1 == 0 {
            self.shapes.swap_remove(position);
        }
    }

    fn shape_position(&self, pattern: Pattern) -> Option<usize> {
        self.shapes
            .iter()
            .position(|(shape, _)| *shape == pattern.shape())
    }

    #[inline]
    fn remove(&mut self, at: u32) -> R {
        if self.entries[at].rank == 0 {
            self.entries.unlink(&mut self.fresh, at);
        } else {
            self.unindex(at);
        }
        self.entries.remove(at).receive
    }
}

/// A receive that accepts a message. Dropping this leaves the receive where it is.
#[derive(Debug)]
pub struct Matched<'a, R> {
    queue: &'a mut Posted<R>,
    at: u32,
}

impl<R> Matched<'_, R> {
    /// The receive, in place.
    #[inline]
    pub fn get_mut(&mut self) -> &mut R {
        &mut self.queue.entries[self.at].receive
    }

    /// Takes the receive out of the queue.
    #[inline]
    pub fn remove(self) -> R {
        self.queue.remove(self.at)
    }
}
