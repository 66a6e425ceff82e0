//! The numbers that an address vector gives to addresses.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;

use rxm_cmap::canonical;

/// An address gets the lowest free number. Inserting it again gives the same number, which then
/// takes as many removals, as in libfabric's own providers.
#[derive(Default)]
pub(crate) struct Table {
    /// Each number's address, and how often that was inserted.
    entries: Vec<Option<(SocketAddr, usize)>>,
    numbers: HashMap<SocketAddr, usize>,
    free: BTreeSet<usize>,
}

impl Table {
    pub(super) fn insert(&mut self, address: SocketAddr) -> usize {
        let number = *self.numbers.entry(canonical(address)).or_insert_with(|| {
            self.free.pop_first().unwrap_or_else(|| {
                self.entries.push(None);
                self.entries.len() - 1
            })
        });
        self.entries[number].get_or_insert((address, 0)).1 += 1;
        number
    }

    /// Says whether the number is free now, or `None` if it was not in use.
    pub(super) fn remove(&mut self, number: usize) -> Option<bool> {
        let (address, uses) = self.entries.get_mut(number)?.as_mut()?;
        *uses -= 1;
        let freed = *uses == 0;
        if freed {
            self.numbers.remove(&canonical(*address));
            self.entries[number] = None;
            self.free.insert(number);
        }
        Some(freed)
    }

    pub(super) fn get(&self, number: usize) -> Option<SocketAddr> {
        Some(self.entries.get(number)?.as_ref()?.0)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, SocketAddr)> {
        (0..self.entries.len()).filter_map(|number| Some((number, self.get(number)?)))
    }
}
