//! Reusable nodes, each of which can be on several doubly linked lists at once.

use std::ops::{Index, IndexMut};

const NIL: u32 = u32::MAX;
/// The nodes in one allocation.
const CHUNK: usize = 128;

#[inline]
fn node_or_none(at: u32) -> Option<u32> {
    (at != NIL).then_some(at)
}

/// The ends of one list, which runs through link number `LANE` of its nodes.
#[derive(Debug)]
pub(crate) struct List<const LANE: usize> {
    head: u32,
    tail: u32,
}

impl<const LANE: usize> List<LANE> {
    pub(crate) const EMPTY: Self = Self {
        head: NIL,
        tail: NIL,
    };

    #[inline]
    pub(crate) fn first(&self) -> Option<u32> {
        node_or_none(self.head)
    }
}

#[derive(Clone, Copy, Debug)]
struct Link {
    previous: u32,
    next: u32,
}

#[derive(Debug)]
struct Node<T, const LANES: usize> {
    /// A vacant node's first link leads to the next vacant one.
    links: [Link; LANES],
    value: Option<T>,
}

/// Grows to the most values ever held at once, and then allocates no more.
///
/// It grows by chunks. One vector would be copied whole as it grew, and would leave much unused.
#[derive(Debug)]
pub(crate) struct Arena<T, const LANES: usize> {
    /// All but the last are full.
    chunks: Vec<Vec<Node<T, LANES>>>,
    vacant: u32,
    len: usize,
}

impl<T, const LANES: usize> Arena<T, LANES> {
    pub(crate) fn new() -> Self {
        Self {
            chunks: Vec::new(),
            vacant: NIL,
            len: 0,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> u32 {
        if self.vacant == NIL {
            self.grow();
        }
        let at = self.vacant;
        let node = self.node_mut(at);
        node.value = Some(value);
        self.vacant = node.links[0].next;
        self.len += 1;
        at
    }

    #[cold]
    fn grow(&mut self) {
        assert!(
            self.len < NIL as usize,
            "a queue holds fewer than 2^32 entries"
        );
        self.vacant = self.len as u32;
        let links = [Link {
            previous: NIL,
            next: NIL,
        }; LANES];
        if self.len.is_multiple_of(CHUNK) {
            // Most queues stay short, so the first chunk starts empty.
            self.chunks.push(Vec::with_capacity(self.len.min(CHUNK)));
        }
        self.chunks[self.len / CHUNK].push(Node { links, value: None });
    }

    #[inline]
    fn node(&self, at: u32) -> Option<&Node<T, LANES>> {
        let at = at as usize;
        self.chunks.get(at / CHUNK)?.get(at % CHUNK)
    }

    #[inline]
    fn node_mut(&mut self, at: u32) -> &mut Node<T, LANES> {
        let at = at as usize;
        &mut self.chunks[at / CHUNK][at % CHUNK]
    }

    /// Frees a node that is on no list.
    #[inline]
    pub(crate) fn remove(&mut self, at: u32) -> T {
        let next = std::mem::replace(&mut self.vacant, at);
        self.len -= 1;
        let node = self.node_mut(at);
        node.links[0].next = next;
        node.value.take().expect("the node is in use")
    }

    #[inline]
    pub(crate) fn get(&self, at: u32) -> Option<&T> {
        self.node(at)?.value.as_ref()
    }

    #[inline]
    pub(crate) fn append<const LANE: usize>(&mut self, list: &mut List<LANE>, at: u32) {
        self.node_mut(at).links[LANE] = Link {
            previous: list.tail,
            next: NIL,
        };
        match node_or_none(list.tail) {
            Some(tail) => self.node_mut(tail).links[LANE].next = at,
            None => list.head = at,
        }
        list.tail = at;
    }

    #[inline]
    pub(crate) fn unlink<const LANE: usize>(&mut self, list: &mut List<LANE>, at: u32) {
        let Link { previous, next } = self.node_mut(at).links[LANE];
        match node_or_none(previous) {
            Some(previous) => self.node_mut(previous).links[LANE].next = next,
            None => list.head = next,
        }
        match node_or_none(next) {
            Some(next) => self.node_mut(next).links[LANE].previous = previous,
            None => list.tail = previous,
        }
    }

    /// The nodes of a list from `first` on.
    pub(crate) fn walk<const LANE: usize>(&self, first: Option<u32>) -> impl Iterator<Item = u32> {
        std::iter::successors(first, |&at| node_or_none(self.node(at)?.links[LANE].next))
    }
}

impl<T, const LANES: usize> Index<u32> for Arena<T, LANES> {
    type Output = T;

    #[inline]
    fn index(&self, at: u32) -> &T {
        self.get(at).expect("the node is in use")
    }
}

impl<T, const LANES: usize> IndexMut<u32> for Arena<T, LANES> {
    #[inline]
    fn index_mut(&mut self, at: u32) -> &mut T {
        self.node_mut(at)
            .value
            .as_mut()
            .expect("the node is in use")
    }
}
