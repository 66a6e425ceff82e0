//! Destroying queue pairs on a thread, where that may take seconds.
//!
//! Soft-RoCE destroys a queue pair only once the kernel has freed its packets, and those for a
//! neighbour that does not answer ARP are kept for 3 s.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Lifetime;

const STACK: usize = 256 << 10;

/// A context's queue pairs that are yet to be destroyed. It has a list while its thread runs.
#[derive(Clone, Default)]
pub(crate) struct Reaper(Arc<Mutex<Option<Vec<Lifetime>>>>);

/// The queue pairs are left out, since each leads back to its context.
impl std::fmt::Debug for Reaper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Reaper")
    }
}

impl Reaper {
    /// Takes a queue pair that has been reset. If no thread can be started, it is destroyed here.
    pub(crate) fn destroy(&self, queue_pair: Lifetime) {
        let mut list = self.list();
        let has_thread = list.is_some();
        list.get_or_insert_default().push(queue_pair);
        drop(list);
        let (theirs, thread) = (self.clone(), std::thread::Builder::new());
        let thread = thread.name("rxm-destroy-qp".into()).stack_size(STACK);
        if !has_thread && thread.spawn(move || theirs.drain()).is_err() {
            self.drain();
        }
    }

    fn drain(&self) {
        while let Some(queue_pair) = self.next() {
            drop(queue_pair);
        }
    }

    fn next(&self) -> Option<Lifetime> {
        let mut list = self.list();
        let next = list.as_mut()?.pop();
        list.take_if(|_| next.is_none());
        next
    }

    fn list(&self) -> MutexGuard<'_, Option<Vec<Lifetime>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
