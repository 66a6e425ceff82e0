//! Receives that wait for a message.

use crate::arena::{Arena, List};
use crate::fifo::Fifo;
use crate::index::{Index, Keyed};
use crate::pattern::{Envelope, Pattern, Shape, Tag};

const AGE: usize = 0;
const PATTERN: usize = 1;
const SOURCE: usize = 2;
const CONTEXT: usize = 3;

/// A queue of up to this many is walked, which costs less than indexing it. A collective among some
/// tens of ranks posts as many.
const SHORT: usize = 32;
/// One search in this many indexes the receives that it passes even in a short queue, so that
/// long-lived ones are not walked for ever.
const WALKS: u8 = 64;

#[derive(Debug)]
struct Entry<R> {
    pattern: Pattern,
    /// The entry's place in posting order, counted from one.
    rank: u64,
    /// Known once the entry is in the index by context.
    context: u64,
    receive: R,
}

impl<R> Keyed<PATTERN> for Entry<R> {
    type Key = Pattern;

    fn key(&self) -> Pattern {
        self.pattern
    }
}

impl<R> Keyed<SOURCE> for Entry<R> {
    type Key = Option<u32>;

    fn key(&self) -> Option<u32> {
        self.pattern.source()
    }
}

impl<R> Keyed<CONTEXT> for Entry<R> {
    type Key = u64;

    fn key(&self) -> u64 {
        self.context
    }
}

/// Posted receives, in posting order.
///
/// Matching costs one look-up for each kind of pattern (directed or not, and the ignore mask)
/// among the receives that earlier messages passed over, and none if the oldest receive matches.
#[derive(Debug)]
pub struct Posted<R> {
    fresh: Fifo<(Pattern, R)>,
    /// The receives that a search has passed over. All are older than every fresh one.
    entries: Arena<Entry<R>, 4>,
    indexed: List<AGE>,
    by_pattern: Index<PATTERN>,
    /// Only the directed receives, as far as a search by source has needed them.
    by_source: Index<SOURCE>,
    /// The oldest entry that `by_source` has not been told of. Nor has it of any later one.
    source_frontier: Option<u32>,
    /// Only the entries that a search by context has passed over.
    by_context: Index<CONTEXT>,
    /// The oldest entry that is not in `by_context`. No later one is either.
    context_frontier: Option<u32>,
    /// The shapes of the indexed entries, and how many have each.
    shapes: Vec<(Shape, usize)>,
    last_rank: u64,
    walks: u8,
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
            fresh: Fifo::default(),
            by_pattern: Index::new(),
            by_source: Index::new(),
            source_frontier: None,
            by_context: Index::new(),
            context_frontier: None,
            shapes: Vec::new(),
            last_rank: 0,
            walks: 0,
        }
    }

    /// How many receives wait.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len() + self.fresh.len()
    }

    /// Whether no receive waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a receive behind all others.
    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, receive: R) {
        self.fresh.push((pattern, receive));
    }

    /// The oldest receive that accepts `envelope`. It keeps its place unless it is
    /// [removed](Matched::remove), which is what a multi-receive buffer needs.
    #[inline]
    pub fn find(&mut self, envelope: Envelope) -> Option<Matched<'_, R>> {
        let at = match self.find_indexed(envelope) {
            Some(at) => Place::Indexed(at),
            None if self.fresh.front()?.0.matches(envelope) => Place::Fresh(0),
            None => Place::Fresh(self.search_fresh(envelope)?),
        };
        Some(Matched { queue: self, at })
    }

    /// The position of the oldest fresh receive that accepts `envelope`.
    #[inline(never)]
    fn search_fresh(&mut self, envelope: Envelope) -> Option<usize> {
        self.walks = (self.walks + 1) % WALKS;
        if self.len() <= SHORT && self.walks != 0 {
            return self.fresh.position(|it| it.0.matches(envelope));
        }
        while !self.fresh.front()?.0.matches(envelope) {
            self.index_one();
        }
        Some(0)
    }

    /// Whether a receive that a search has passed over accepts `envelope`.
    #[inline]
    pub(crate) fn passed_over_accepts(&self, envelope: Envelope) -> bool {
        self.find_indexed(envelope).is_some()
    }

    /// Whether the receive that is *next in line* does: the oldest that has not been passed over.
    #[inline]
    pub(crate) fn next_accepts(&mut self, envelope: Envelope) -> bool {
        self.fresh.front().is_some_and(|it| it.0.matches(envelope))
    }

    /// Puts the oldest receive that accepts `envelope` next in line if it is `wanted`, and says whether
    /// it did. That is out of order, so the caller takes it before anything else.
    pub(crate) fn bring_forward_if(
        &mut self,
        envelope: Envelope,
        wanted: impl FnOnce(&R) -> bool,
    ) -> bool {
        let Some(mut found) = self.find(envelope) else {
            return false;
        };
        let is_wanted = wanted(found.get_mut());
        match found.at {
            _ if !is_wanted => {}
            Place::Fresh(at) => self.fresh.move_to_front(at),
            Place::Indexed(at) => {
                let entry = (self.entries[at].pattern, self.remove(at));
                self.fresh.push_front(entry);
            }
        }
        is_wanted
    }

    /// Removes the receive that is next in line, if it accepts `envelope` and is `wanted`.
    #[inline(always)]
    pub(crate) fn take_next_if(
        &mut self,
        envelope: Envelope,
        wanted: impl FnOnce(&R) -> bool,
    ) -> Option<R> {
        let taken = self.fresh.pop_if(
            #[inline(always)]
            |(pattern, receive)| pattern.matches(envelope) && wanted(receive),
        );
        Some(taken?.1)
    }

    /// Removes the oldest receive that accepts `envelope`.
    #[inline]
    pub fn take(&mut self, envelope: Envelope) -> Option<R> {
        self.find(envelope).map(Matched::remove)
    }

    /// Removes the oldest receive for which `wanted` holds, walking the queue to find it.
    pub fn remove_first(&mut self, mut wanted: impl FnMut(&R) -> bool) -> Option<R> {
        let mut indexed = self.entries.walk::<AGE>(self.indexed.first());
        let at = indexed.find(|&at| wanted(&self.entries[at].receive));
        drop(indexed);
        while at.is_none() && !wanted(&self.fresh.front()?.1) {
            self.index_one();
        }
        let at = at.map_or(Place::Fresh(0), Place::Indexed);
        Some(Matched { queue: self, at }.remove())
    }

    /// Removes the oldest receive that has this context, in amortised constant time. `context_of`
    /// must give the same for a receive in every call.
    pub fn remove_by_context(&mut self, context: u64, context_of: impl Fn(&R) -> u64) -> Option<R> {
        if let Some(at) = self.by_context.first(&self.entries, &context) {
            return Some(self.remove(at));
        }
        loop {
            match self.context_frontier {
                Some(at) if context_of(&self.entries[at].receive) == context => {
                    return Some(self.remove(at));
                }
                Some(at) => {
                    self.entries[at].context = context_of(&self.entries[at].receive);
                    self.by_context.append(&mut self.entries, at);
                    self.context_frontier = self.next_younger(at);
                }
                None if context_of(&self.fresh.front()?.1) == context => {
                    return Some(self.fresh.pop()?.1);
                }
                None => self.index_one(),
            }
        }
    }

    /// Frees the memory that a longer queue left behind, in time proportional to that memory.
    pub fn shrink(&mut self) {
        self.fresh.shrink();
        self.entries.shrink();
        self.by_pattern.shrink();
        self.by_source.shrink();
        self.by_context.shrink();
    }

    /// Removes the receives directed at `source`, oldest first, as far as the iterator is driven.
    pub fn drain_source(&mut self, source: u32) -> impl Iterator<Item = R> {
        self.index_all();
        std::iter::from_fn(move || {
            let at = self.by_source.first(&self.entries, &Some(source))?;
            Some(self.remove(at))
        })
    }

    /// Removes the receives directed at `source` for which `wanted` holds, oldest first.
    pub fn drain_source_if(&mut self, source: u32, mut wanted: impl FnMut(&R) -> bool) -> Vec<R> {
        self.index_all();
        let chosen = self
            .of_source(source)
            .filter(|&at| wanted(&self.entries[at].receive));
        let chosen: Vec<_> = chosen.collect();
        chosen.into_iter().map(|at| self.remove(at)).collect()
    }

    /// The receives directed at `source`, oldest first.
    pub fn directed_at(&mut self, source: u32) -> impl Iterator<Item = (Pattern, &R)> {
        self.index_all();
        let entries = self.of_source(source).map(|at| &self.entries[at]);
        entries.map(|entry| (entry.pattern, &entry.receive))
    }

    /// Directs at `to` the receives directed at `from` for which `wanted` holds. Each keeps its
    /// place in posting order.
    pub fn relabel(&mut self, from: u32, to: u32, mut wanted: impl FnMut(&R) -> bool) {
        self.index_all();
        let moving = self
            .of_source(from)
            .filter(|&at| wanted(&self.entries[at].receive));
        let mut merged: Vec<_> = moving.collect();
        if merged.is_empty() || from == to {
            return;
        }
        merged.extend(self.of_source(to));
        // The stable sort merges two sorted runs in linear time.
        merged.sort_by_key(|&at| self.entries[at].rank);
        for at in merged {
            self.by_pattern.unlink(&mut self.entries, at);
            self.by_source.unlink(&mut self.entries, at);
            self.entries[at].pattern = self.entries[at].pattern.directed_at(to);
            self.by_pattern.append(&mut self.entries, at);
            self.by_source.append(&mut self.entries, at);
        }
    }

    /// Removes receives, oldest first, as far as the iterator is driven.
    pub fn drain(&mut self) -> impl Iterator<Item = R> {
        std::iter::from_fn(|| self.remove_first(|_| true))
    }

    #[inline]
    fn find_indexed(&self, envelope: Envelope) -> Option<u32> {
        let oldest = self.indexed.first()?;
        rxm_buffers::cold_path();
        self.look_up(oldest, envelope.source, envelope.tag)
    }

    /// It takes the envelope in parts, which travel in registers.
    #[inline(never)]
    fn look_up(&self, oldest: u32, source: u32, tag: Option<Tag>) -> Option<u32> {
        let envelope = Envelope { source, tag };
        if self.entries[oldest].pattern.matches(envelope) {
            return Some(oldest);
        }
        let mut best: Option<u32> = None;
        for (shape, _) in &self.shapes {
            if let Some(pattern) = shape.accepting(envelope)
                && let Some(at) = self.by_pattern.first(&self.entries, &pattern)
                && best.is_none_or(|best| self.entries[at].rank < self.entries[best].rank)
            {
                best = Some(at);
            }
        }
        best
    }

    /// The indexed receives that are directed at `source`, oldest first.
    fn of_source(&self, source: u32) -> impl Iterator<Item = u32> {
        self.entries
            .walk::<SOURCE>(self.by_source.first(&self.entries, &Some(source)))
    }

    /// Puts every receive in the index by pattern, and the directed ones in that by source.
    fn index_all(&mut self) {
        while !self.fresh.is_empty() {
            self.index_one();
        }
        while let Some(at) = self.source_frontier {
            if self.entries[at].pattern.source().is_some() {
                self.by_source.append(&mut self.entries, at);
            }
            self.source_frontier = self.next_younger(at);
        }
    }

    /// Moves the oldest fresh receive into the index.
    #[inline(never)]
    fn index_one(&mut self) {
        let Some((pattern, receive)) = self.fresh.pop() else {
            return;
        };
        self.last_rank += 1;
        let at = self.entries.insert(Entry {
            pattern,
            rank: self.last_rank,
            context: 0,
            receive,
        });
        self.entries.append(&mut self.indexed, at);
        self.context_frontier.get_or_insert(at);
        self.source_frontier.get_or_insert(at);
        self.by_pattern.append(&mut self.entries, at);
        match self.shape_position(pattern) {
            Some(position) => self.shapes[position].1 += 1,
            None => self.shapes.push((pattern.shape(), 1)),
        }
    }

    #[inline(never)]
    fn remove(&mut self, at: u32) -> R {
        match self.context_frontier {
            Some(frontier) if frontier == at => self.context_frontier = self.next_younger(at),
            Some(frontier) if self.entries[frontier].rank < self.entries[at].rank => {}
            _ => self.by_context.unlink(&mut self.entries, at),
        }
        let pattern = self.entries[at].pattern;
        match self.source_frontier {
            Some(frontier) if frontier == at => self.source_frontier = self.next_younger(at),
            Some(frontier) if self.entries[frontier].rank < self.entries[at].rank => {}
            _ if pattern.source().is_none() => {}
            _ => self.by_source.unlink(&mut self.entries, at),
        }
        self.entries.unlink(&mut self.indexed, at);
        self.by_pattern.unlink(&mut self.entries, at);
        let position = self
            .shape_position(pattern)
            .expect("an indexed entry's shape is counted");
        self.shapes[position].1 -= 1;
        if self.shapes[position].1 == 0 {
            self.shapes.swap_remove(position);
        }
        self.entries.remove(at).receive
    }

    fn next_younger(&self, at: u32) -> Option<u32> {
        self.entries.walk::<AGE>(Some(at)).nth(1)
    }

    fn shape_position(&self, pattern: Pattern) -> Option<usize> {
        self.shapes
            .iter()
            .position(|(shape, _)| *shape == pattern.shape())
    }
}

/// A receive that accepts a message. Dropping this leaves the receive where it is.
#[derive(Debug)]
pub struct Matched<'a, R> {
    queue: &'a mut Posted<R>,
    at: Place,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Indexed(u32),
    /// So many fresh receives are ahead of it.
    Fresh(usize),
}

impl<R> Matched<'_, R> {
    /// The receive, in place.
    #[inline]
    pub fn get_mut(&mut self) -> &mut R {
        match self.at {
            Place::Indexed(at) => &mut self.queue.entries[at].receive,
            Place::Fresh(at) => &mut self.queue.fresh.get_mut(at).expect("it was found there").1,
        }
    }

    /// Takes the receive out of the queue.
    #[inline]
    pub fn remove(self) -> R {
        match self.at {
            Place::Indexed(at) => self.queue.remove(at),
            Place::Fresh(at) => self.queue.fresh.remove(at).expect("it was found there").1,
        }
    }
}
