//! Connections by link.

use crate::{Link, TransportKind};

/// Values that are named by [`Link`]s. A name never outlives its value.
pub(super) struct Table<T> {
    kind: TransportKind,
    entries: Vec<(Link, Option<T>)>,
    vacant: Vec<usize>,
}

impl<T> Table<T> {
    pub(super) fn new(kind: TransportKind) -> Self {
        Self {
            kind,
            entries: Vec::new(),
            vacant: Vec::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len() - self.vacant.len()
    }

    pub(super) fn insert(&mut self, make: impl FnOnce(Link) -> T) -> Link {
        let index = self.vacant.pop().unwrap_or(self.entries.len());
        let earlier = self
            .entries
            .get(index)
            .map_or(0, |(link, _)| link.generation());
        let link = Link::new(self.kind, index as u32, earlier.wrapping_add(1));
        let filled = (link, Some(make(link)));
        match self.entries.get_mut(index) {
            Some(entry) => *entry = filled,
            None => self.entries.push(filled),
        }
        link
    }

    #[inline]
    fn entry(&mut self, link: Link) -> Option<&mut Option<T>> {
        let (name, value) = self.entries.get_mut(link.index())?;
        (*name == link).then_some(value)
    }

    #[inline]
    pub(super) fn get(&mut self, link: Link) -> Option<&mut T> {
        self.entry(link)?.as_mut()
    }

    pub(super) fn remove(&mut self, link: Link) -> Option<T> {
        let value = self.entry(link)?.take()?;
        self.vacant.push(link.index());
        Some(value)
    }

    pub(super) fn values(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries
            .iter_mut()
            .filter_map(|(_, value)| value.as_mut())
    }
}
