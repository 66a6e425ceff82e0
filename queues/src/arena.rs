//! Reusable nodes, each of which can be on several doubly linked lists at once.

use std::ops::{Index, IndexMut};

const NIL: u32 = u32::MAX;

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
#[derive(Debug)]
pub(crate) struct Arena<T, const LANES: usize> {
    nodes: Vec<Node<T, LANES>>,
    vacant: u32,
    len: usize,
}

impl<T, const LANES: usize> Arena<T, LANES> {
    pub(crate) fn new() -> Self {
        Self {
            nodes: Vec::new(),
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
        let node = &mut self.nodes[at as usize];
        self.vacant = node.links[0].next;
        node.value = Some(value);
        self.len += 1;
        at
    }

    #[cold]
    fn grow(&mut self) {
        assert!(
            self.nodes.len() < NIL as usize,
            "a queue holds fewer than 2^32 entries"
        );
        self.vacant = self.nodes.len() as u32;
        let links = [Link {
            previous: NIL,
            next: NIL,
        }; LANES];
        // By an eighth: doubling would leave up to half of a long queue's memory unused.
        if self.nodes.len() == self.nodes.capacity() {
            self.nodes.reserve_exact(self.nodes.len() / 8 + 4);
        }
        self.nodes.push(Node { links, value: None });
    }

    /// Frees a node that is on no list.
    #[inline]
    pub(crate) fn remove(&mut self, at: u32) -> T {
        let node = &mut self.nodes[at as usize];
        node.links[0].next = self.vacant;
        self.vacant = at;
        self.len -= 1;
        node.value.take().expect("the node is in use")
    }

    #[inline]
    pub(crate) fn get(&self, at: u32) -> Option<&T> {
        self.nodes.get(at as usize)?.value.as_ref()
    }

    #[inline]
    pub(crate) fn append<const LANE: usize>(&mut self, list: &mut List<LANE>, at: u32) {
        self.nodes[at as usize].links[LANE] = Link {
            previous: list.tail,
            next: NIL,
        };
        match self.nodes.get_mut(list.tail as usize) {
            Some(tail) => tail.links[LANE].next = at,
            None => list.head = at,
        }
        list.tail = at;
    }

    #[inline]
    pub(crate) fn unlink<const LANE: usize>(&mut self, list: &mut List<LANE>, at: u32) {
        let Link { previous, next } = self.nodes[at as usize].links[LANE];
        match self.nodes.get_mut(previous as usize) {
            Some(node) => node.links[LANE].next = next,
            None => list.head = next,
        }
        match self.nodes.get_mut(next as usize) {
            Some(node) => node.links[LANE].previous = previous,
            None => list.tail = previous,
        }
    }

    /// The nodes of a list from `first` on.
    pub(crate) fn walk<const LANE: usize>(&self, first: Option<u32>) -> impl Iterator<Item = u32> {
        std::iter::successors(first, |&at| {
            node_or_none(self.nodes[at as usize].links[LANE].next)
        })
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
        self.nodes[at as usize]
            .value
            .as_mut()
            .expect("the node is in use")
    }
}
