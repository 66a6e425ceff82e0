//! The queue in which completions wait.

use crate::completion::OPERATIONS;
use crate::entries::{Drain, Entries};
use crate::{Completion, Counter, ErrorCounts, ErrorKind, Operation};

/// Completions in the order in which they happened, errors among the successes. It grows to the
/// most that ever waited, and then allocates no more.
#[derive(Debug, Default)]
pub struct CompletionQueue {
    entries: Entries,
    counters: Option<Box<[Option<Counter>; OPERATIONS]>>,
    errors: Option<Box<ErrorCounts>>,
}

impl CompletionQueue {
    /// An empty queue.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts every later `operation` in `counter`, in place of any earlier counter.
    pub fn count(&mut self, operation: Operation, counter: Counter) {
        self.counters.get_or_insert_default()[operation as usize] = Some(counter);
    }

    /// Counts a completion, and queues it behind all others.
    #[inline(always)]
    pub fn push(&mut self, completion: Completion) {
        self.push_into::<false>(completion);
    }

    /// The same. With `ROOM`, the caller has seen that there [is room](Self::has_room).
    #[inline(always)]
    pub(crate) fn push_into<const ROOM: bool>(&mut self, completion: Completion) {
        let (operation, failed) = (completion.operation, completion.error.is_some());
        if let Some(error) = &completion.error {
            self.count_error(error.kind());
        }
        self.entries.push::<ROOM>(completion);
        match self.counter(operation) {
            Some(counter) if failed => counter.add_errors(1),
            Some(counter) => counter.add(1),
            None => {}
        }
    }

    /// Counts a failure that is not to be queued.
    #[cold]
    pub fn count_error(&mut self, kind: ErrorKind) {
        self.errors.get_or_insert_default().add(kind);
    }

    /// The failures so far.
    pub fn errors(&self) -> ErrorCounts {
        self.errors.as_deref().copied().unwrap_or_default()
    }

    /// Names the failure that will be queued next, for [`has_taken`](Self::has_taken).
    pub fn next_failure(&self) -> u64 {
        let (taken, waiting) = self.entries.unusual();
        taken + waiting + 1
    }

    /// Whether that failure has left the queue.
    pub fn has_taken(&self, failure: u64) -> bool {
        self.entries.unusual().0 >= failure
    }

    /// Whether the next push needs no call.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.entries.has_room()
    }

    /// Sees to it that there [is room](Self::has_room).
    pub(crate) fn make_room(&mut self) {
        self.entries.make_room();
    }

    /// Queues and counts successful sends.
    pub(crate) fn append_sends(&mut self, sends: &mut Entries) {
        let count = sends.len() as u64;
        self.entries.append(sends);
        if let Some(counter) = self.counter(Operation::Send).filter(|_| count > 0) {
            counter.add(count);
        }
    }

    #[inline]
    fn counter(&self, operation: Operation) -> Option<&Counter> {
        self.counters.as_ref()?[operation as usize].as_ref()
    }

    /// Counts a success that is not to be queued.
    #[inline]
    pub fn count_success(&mut self, operation: Operation) {
        if let Some(counter) = self.counter(operation) {
            counter.add(1);
        }
    }

    /// Counts a failure that is not to be queued.
    pub fn count_failure(&mut self, operation: Operation) {
        if let Some(counter) = self.counter(operation) {
            counter.add_errors(1);
        }
    }

    /// Takes the oldest completion.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Completion> {
        self.entries.pop()
    }

    /// Takes up to `most` completions, oldest first, as far as the iterator is driven.
    #[inline]
    pub fn pop_many(&mut self, most: usize) -> impl Iterator<Item = Completion> {
        Drain::new(&mut self.entries, most)
    }

    pub(crate) fn shrink(&mut self) {
        self.entries.shrink();
    }

    /// How many wait.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether none waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
