//! Messages that wait for a receive.

mod masked;

use std::sync::atomic::{AtomicU64, Ordering};

use self::masked::Masked;
use crate::arena::{Arena, List};
use crate::index::{Index, Keyed};
use crate::pattern::{Envelope, Pattern, Tag};

const AGE: usize = 0;
const TAG: usize = 1;
const ENVELOPE: usize = 2;
const SOURCE: usize = 3;

/// A search with an ignore mask that passes over no more messages than this is not worth an index.
const SHORT_WALK: usize = 16;
/// A queue of up to this many is not worth an index. A collective among some tens of ranks leaves
/// as many.
const SHORT_QUEUE: usize = 32;
/// About how many steps of a walk it costs to index one message.
const STEPS_PER_INDEXED: usize = 8;

/// Names one message in an [`Unexpected`] queue, and nothing once that has been removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UnexpectedId {
    pub(crate) at: u32,
    pub(crate) generation: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// On the fresh list only.
    Fresh,
    /// On the indexed list and in every index.
    Indexed,
    /// In the index by source only.
    Claimed,
}

#[derive(Debug)]
struct Entry<U> {
    envelope: Envelope,
    generation: u64,
    stage: Stage,
    message: U,
}

impl<U> Keyed<TAG> for Entry<U> {
    type Key = Option<Tag>;

    fn key(&self) -> Option<Tag> {
        self.envelope.tag
    }
}

impl<U> Keyed<ENVELOPE> for Entry<U> {
    type Key = Envelope;

    fn key(&self) -> Envelope {
        self.envelope
    }
}

impl<U> Keyed<SOURCE> for Entry<U> {
    type Key = u32;

    fn key(&self) -> u32 {
        self.envelope.source
    }
}

/// Unexpected messages, in arrival order.
///
/// A search takes amortised constant time. An ignore mask gets an index of its own once walking
/// has cost as much as building one. Up to 256 masks have one at a time, or past eight as many as
/// hold four million entries together; a program that keeps changing among more goes on walking.
#[derive(Debug)]
pub struct Unexpected<U> {
    entries: Arena<Entry<U>, 4>,
    /// Entries that a search has passed over. All are older than every fresh one.
    indexed: List<AGE>,
    fresh: List<AGE>,
    by_tag: Index<TAG>,
    by_envelope: Index<ENVELOPE>,
    by_source: Index<SOURCE>,
    by_mask: Masked,
    /// The steps of long walks since an index was last added to `by_mask`.
    walked: usize,
    generation: u64,
    /// Tells this queue's claims from another's.
    pub(crate) serial: u64,
}

impl<U> Default for Unexpected<U> {
    fn default() -> Self {
        Self::new()
    }
}

impl<U> Unexpected<U> {
    /// An empty queue.
    pub fn new() -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Self {
            entries: Arena::new(),
            indexed: List::EMPTY,
            fresh: List::EMPTY,
            by_tag: Index::new(),
            by_envelope: Index::new(),
            by_source: Index::new(),
            by_mask: Masked::default(),
            walked: 0,
            generation: 0,
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
        }
    }

    /// How many messages are held, claimed ones included.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether no message is held.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many messages it has ever held.
    pub fn arrivals(&self) -> u64 {
        self.generation
    }

    /// Adds a message behind all others.
    pub fn push(&mut self, envelope: Envelope, message: U) -> UnexpectedId {
        self.generation += 1;
        let generation = self.generation;
        let at = self.entries.insert(Entry {
            envelope,
            generation,
            stage: Stage::Fresh,
            message,
        });
        self.entries.append(&mut self.fresh, at);
        UnexpectedId { at, generation }
    }

    /// The oldest unclaimed message that `pattern` accepts. It stays in the queue.
    #[inline]
    pub fn find(&mut self, pattern: Pattern) -> Option<UnexpectedId> {
        if self.is_empty() {
            return None;
        }
        self.search(pattern).map(|at| self.id(at))
    }

    /// A message and its envelope.
    pub fn get(&self, id: UnexpectedId) -> Option<(Envelope, &U)> {
        self.entry(id).map(|entry| (entry.envelope, &entry.message))
    }

    /// A message, in place.
    pub fn get_mut(&mut self, id: UnexpectedId) -> Option<&mut U> {
        self.entry(id)?;
        Some(&mut self.entries[id.at].message)
    }

    /// Hides a message from [`find`](Self::find). False if it is gone or already claimed.
    pub fn claim(&mut self, id: UnexpectedId) -> bool {
        if self
            .entry(id)
            .is_none_or(|entry| entry.stage == Stage::Claimed)
        {
            return false;
        }
        while self.entries[id.at].stage == Stage::Fresh {
            self.index_oldest_fresh();
        }
        self.hide(id.at);
        true
    }

    /// Takes a message out of the queue, claimed or not.
    pub fn remove(&mut self, id: UnexpectedId) -> Option<(Envelope, U)> {
        let &Entry {
            stage, envelope, ..
        } = self.entry(id)?;
        if stage == Stage::Indexed {
            self.hide(id.at);
        }
        if stage == Stage::Fresh {
            self.entries.unlink(&mut self.fresh, id.at);
        } else {
            self.by_source.unlink(&mut self.entries, id.at);
        }
        Some((envelope, self.entries.remove(id.at).message))
    }

    /// The messages from `source`, claimed ones included, oldest first.
    pub fn ids_from(&mut self, source: u32) -> impl Iterator<Item = UnexpectedId> {
        self.index_all();
        self.of_source(source).map(|at| self.id(at))
    }

    /// The unclaimed messages, oldest first.
    pub fn ids(&mut self) -> Vec<UnexpectedId> {
        let lists = [self.indexed.first(), self.fresh.first()].into_iter();
        let unclaimed = lists.flat_map(|first| self.entries.walk::<AGE>(first));
        unclaimed.map(|at| self.id(at)).collect()
    }

    /// Whether a message is held and claimed.
    pub fn is_claimed(&self, id: UnexpectedId) -> bool {
        self.entry(id)
            .is_some_and(|entry| entry.stage == Stage::Claimed)
    }

    /// Makes the messages from `from`, claimed ones included, come from `to`, and returns how many
    /// moved. Each keeps its id and its place in arrival order.
    pub fn relabel(&mut self, from: u32, to: u32) -> usize {
        self.index_all();
        let mut merged: Vec<_> = self.of_source(from).collect();
        let moved = merged.len();
        if moved == 0 || from == to {
            return 0;
        }
        merged.extend(self.of_source(to));
        // The stable sort merges two sorted runs in linear time.
        merged.sort_by_key(|&at| self.entries[at].generation);
        for at in merged {
            let offered = self.entries[at].stage == Stage::Indexed;
            if offered {
                self.by_envelope.unlink(&mut self.entries, at);
                self.by_mask.relabel(at, self.entries[at].envelope, to);
            }
            self.by_source.unlink(&mut self.entries, at);
            self.entries[at].envelope.source = to;
            self.by_source.append(&mut self.entries, at);
            if offered {
                self.by_envelope.append(&mut self.entries, at);
            }
        }
        moved
    }

    /// Frees the memory that a longer queue left behind, in time proportional to that memory.
    pub fn shrink(&mut self) {
        self.entries.shrink();
        self.by_tag.shrink();
        self.by_envelope.shrink();
        self.by_source.shrink();
        self.by_mask = Masked::default();
    }

    /// The messages from `source` that are not fresh, oldest first.
    fn of_source(&self, source: u32) -> impl Iterator<Item = u32> {
        self.entries
            .walk::<SOURCE>(self.by_source.first(&self.entries, &source))
    }

    fn index_all(&mut self) {
        while self.fresh.first().is_some() {
            self.index_oldest_fresh();
        }
    }

    fn id(&self, at: u32) -> UnexpectedId {
        UnexpectedId {
            at,
            generation: self.entries[at].generation,
        }
    }

    fn entry(&self, id: UnexpectedId) -> Option<&Entry<U>> {
        self.entries
            .get(id.at)
            .filter(|entry| entry.generation == id.generation)
    }

    fn offers(&self, at: u32, pattern: Pattern) -> bool {
        let entry = &self.entries[at];
        entry.stage != Stage::Claimed && pattern.matches(entry.envelope)
    }

    #[inline(never)]
    fn search(&mut self, pattern: Pattern) -> Option<u32> {
        if let Some(at) = self.search_indexed(pattern) {
            return Some(at);
        }
        if self.len() <= SHORT_QUEUE {
            let mut fresh = self.entries.walk::<AGE>(self.fresh.first());
            return fresh.find(|&at| self.offers(at, pattern));
        }
        loop {
            let at = self.fresh.first()?;
            if self.offers(at, pattern) {
                return Some(at);
            }
            self.index_oldest_fresh();
        }
    }

    fn search_indexed(&mut self, pattern: Pattern) -> Option<u32> {
        let oldest = self.indexed.first()?;
        match (pattern.shape().ignore, pattern.source()) {
            _ if self.offers(oldest, pattern) => Some(oldest),
            (0, None) => self.by_tag.first(&self.entries, &pattern.tag()),
            (0, Some(source)) => {
                let tag = pattern.tag();
                self.by_envelope
                    .first(&self.entries, &Envelope { source, tag })
            }
            _ => (self.by_mask.first(pattern)).unwrap_or_else(|| self.walk_for(pattern)),
        }
    }

    /// Searches without an index, and makes one if that has become worth it.
    fn walk_for(&mut self, pattern: Pattern) -> Option<u32> {
        let mut steps = 0_usize;
        let offered = |at: &u32| {
            steps += 1;
            self.offers(*at, pattern)
        };
        let found = match pattern.source() {
            Some(source) => self.of_source(source).find(offered),
            None => self.entries.walk::<AGE>(self.indexed.first()).find(offered),
        };
        self.walked += steps.saturating_sub(SHORT_WALK);
        if self.walked > STEPS_PER_INDEXED * self.len() {
            self.walked = 0;
            let indexed = self.entries.walk::<AGE>(self.indexed.first());
            self.by_mask.add(
                pattern.shape(),
                indexed.map(|at| (at, self.entries[at].envelope)),
            );
        }
        found
    }

    fn index_oldest_fresh(&mut self) {
        let Some(at) = self.fresh.first() else { return };
        self.entries.unlink(&mut self.fresh, at);
        self.entries.append(&mut self.indexed, at);
        self.entries[at].stage = Stage::Indexed;
        self.by_tag.append(&mut self.entries, at);
        self.by_envelope.append(&mut self.entries, at);
        self.by_source.append(&mut self.entries, at);
        self.by_mask.append(at, self.entries[at].envelope);
    }

    fn hide(&mut self, at: u32) {
        self.entries.unlink(&mut self.indexed, at);
        self.entries[at].stage = Stage::Claimed;
        self.by_mask.remove(at, self.entries[at].envelope);
        self.by_tag.unlink(&mut self.entries, at);
        self.by_envelope.unlink(&mut self.entries, at);
    }
}
