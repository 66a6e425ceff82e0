//! One list of nodes per key, oldest first.

use std::hash::Hash;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use crate::arena::{Arena, List};

/// Keys leave with their last node, so a stream of fresh tags does not make the table grow.
#[derive(Debug)]
pub(crate) struct Index<K, const LANE: usize> {
    lists: HashMap<K, List<LANE>>,
}

impl<K: Hash + Eq, const LANE: usize> Index<K, LANE> {
    pub(crate) fn new() -> Self {
        Self {
            lists: HashMap::new(),
        }
    }

    #[inline]
    pub(crate) fn first(&self, key: &K) -> Option<u32> {
        self.lists.get(key)?.first()
    }

    pub(crate) fn append<T, const LANES: usize>(
        &mut self,
        arena: &mut Arena<T, LANES>,
        key: K,
        at: u32,
    ) {
        arena.append(self.lists.entry(key).or_insert(List::EMPTY), at);
    }

    pub(crate) fn unlink<T, const LANES: usize>(
        &mut self,
        arena: &mut Arena<T, LANES>,
        key: K,
        at: u32,
    ) {
        let Entry::Occupied(mut list) = self.lists.entry(key) else {
            unreachable!("the node was indexed under this key");
        };
        arena.unlink(list.get_mut(), at);
        if list.get().first().is_none() {
            list.remove();
        }
    }
}
