//! Heap memory for arriving messages, which comes back when its buffer is dropped.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::{Block, Buffer, Region};

/// The most that idle allocations may hold, and the most that a search looks at.
const MOST_BYTES: usize = 16 << 20;
const MOST_KEPT: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct FreeList {
    /// Oldest first.
    idle: VecDeque<Vec<u8>>,
    bytes: usize,
    takes_back: bool,
}

impl FreeList {
    pub(crate) fn put(free_list: &Mutex<Self>, bytes: Vec<u8>) {
        if let Ok(mut free_list) = free_list.try_lock()
            && free_list.takes_back
        {
            free_list.bytes += bytes.len();
            free_list.idle.push_back(bytes);
            while free_list.bytes > MOST_BYTES || free_list.idle.len() > MOST_KEPT {
                free_list.bytes -= free_list.idle.pop_front().map_or(0, |oldest| oldest.len());
            }
        }
    }

    fn take(&mut self, size: usize) -> Option<Vec<u8>> {
        self.takes_back = true;
        let at = self.idle.iter().rposition(|it| it.len() == size)?;
        self.bytes -= size;
        self.idle.remove(at)
    }
}

/// Spares a steady flow of messages the clearing of new memory, and its page faults. Nobody waits for
/// its lock: the heap serves whoever finds that taken.
#[derive(Debug, Default)]
pub struct Recycler(Arc<Mutex<FreeList>>);

impl Recycler {
    /// A buffer of `len` bytes, which hold zeros or what an earlier one of these held. Its allocation
    /// is up to an eighth larger.
    pub fn take(&self, len: usize) -> Buffer {
        let size = len.next_multiple_of((len.next_power_of_two() / 16).max(1));
        let used = self.0.try_lock().ok().and_then(|mut it| it.take(size));
        let bytes = used.unwrap_or_else(|| vec![0; size]);
        let block = Block::recycled(bytes, len, Arc::downgrade(&self.0));
        Buffer(Region::whole(block))
    }

    /// Frees what is idle, and keeps nothing until the next [`take`](Self::take). Says whether it did.
    pub fn rest(&self) -> bool {
        let free_list = self.0.try_lock();
        free_list.map(|mut it| *it = FreeList::default()).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocation_is_reused_for_similar_lengths_until_it_rests() {
        let recycler = Recycler::default();
        let mut first = recycler.take(1000);
        first.fill(7);
        drop(first);
        let second = recycler.take(1010);
        assert_eq!((second.capacity(), second[999], second[1000]), (1010, 7, 0));
        assert!(recycler.rest());
        drop(second);
        assert_eq!(recycler.take(1000).into_vec(), [0; 1000]);
        assert_eq!(recycler.0.lock().unwrap().bytes, 0);
    }

    #[test]
    fn it_keeps_no_more_than_its_limit() {
        let recycler = Recycler::default();
        drop([(); 20].map(|()| recycler.take(1 << 20)));
        assert_eq!(recycler.0.lock().unwrap().bytes, MOST_BYTES);
    }
}
