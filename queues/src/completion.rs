//! How operations end, and the queue in which the results wait.

use rxm_buffers::{Buffer, Memory};
use rxm_cmap::Peer;

use crate::fifo::Fifo;
use crate::{Counter, Error, ErrorKind, Failure, Tag};

/// What a [`Completion`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// A message was sent.
    Send,
    /// A message was received, into a receive or into a piece of a multi-receive buffer.
    Receive,
    /// A multi-receive buffer is finished, and all its messages have been reported. The memory is
    /// what was left of it.
    Released,
    /// Remote memory was read.
    Read,
    /// Remote memory was written.
    Write,
    /// An atomic that returns nothing was applied.
    Atomic,
    /// A fetching or comparing atomic was applied. The memory holds the previous values.
    FetchAtomic,
    /// A peer wrote into granted memory, and sent remote data with it. The context is 0.
    Written,
}

const OPERATIONS: usize = Operation::Written as usize + 1;

/// The one answer that an accepted operation gets.
///
/// It is a plain record, to be taken apart: its [`memory`](Self::memory) can go straight into the
/// next post.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// What was done.
    pub operation: Operation,
    /// The number that the operation was posted with.
    pub context: u64,
    /// The other side. There is none for an any-source receive that never matched.
    pub peer: Option<Peer>,
    /// The message's tag, if it has one.
    pub tag: Option<Tag>,
    /// The message's remote data, if it has any.
    pub data: Option<u64>,
    /// The bytes that were moved.
    pub len: usize,
    /// Why it failed, if it did.
    pub error: Option<Error>,
    /// The memory that the operation was given.
    pub memory: Memory,
    /// It is a receive for tagged messages that ended without one.
    pub(crate) wanted_tag: bool,
}

impl Completion {
    /// A success that moved nothing yet.
    #[inline]
    pub fn new(operation: Operation, context: u64, memory: Memory) -> Self {
        Self {
            operation,
            context,
            peer: None,
            tag: None,
            data: None,
            len: 0,
            error: None,
            memory,
            wanted_tag: false,
        }
    }

    /// Whether it is about a tagged message. A receive that asked for one and ended without it
    /// says `true`, although it has no [`tag`](Self::tag).
    #[inline]
    pub fn is_tagged(&self) -> bool {
        self.tag.is_some() || self.wanted_tag
    }

    /// The completion itself if it is a success, else its error with the memory.
    #[inline]
    pub fn ok(mut self) -> Result<Self, Failure> {
        match self.error.take() {
            None => Ok(self),
            Some(error) => Err(Failure::new(error, self.memory)),
        }
    }

    /// The buffer of a successful operation that was given one [`Buffer`].
    #[inline(always)]
    pub fn into_buffer(self) -> Result<Buffer, Failure> {
        match (self.error, self.memory) {
            (None, Memory::Buffer(buffer)) => Ok(buffer.by_words()),
            (error, memory) => Err(no_buffer(error, memory)),
        }
    }

    /// Drops it field by field. Dropping it whole would keep it out of registers on every path.
    #[inline(always)]
    pub(crate) fn discard(self) {
        drop((self.error, self.memory));
    }
}

#[cold]
fn no_buffer(error: Option<Error>, memory: Memory) -> Failure {
    let text = "the operation was not given a single writable buffer";
    let unsuited = || Error::new(ErrorKind::InvalidInput, text);
    Failure::new(error.unwrap_or_else(unsuited), memory)
}

/// Completions in the order in which they happened, errors among the successes. It grows to the
/// most that ever waited, and then allocates no more.
#[derive(Debug, Default)]
pub struct CompletionQueue {
    entries: Fifo<Completion>,
    counters: Option<Box<[Option<Counter>; OPERATIONS]>>,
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
        let (operation, failed) = (completion.operation, completion.error.is_some());
        self.entries.push(completion);
        match self.counter(operation) {
            Some(counter) if failed => counter.add_errors(1),
            Some(counter) => counter.add(1),
            None => {}
        }
    }

    /// Queues and counts successful sends.
    pub(crate) fn append_sends(&mut self, sends: &mut Fifo<Completion>) {
        let count = sends.len() as u64;
        self.entries.append(sends);
        if let Some(counter) = self.counter(Operation::Send).filter(|_| count > 0) {
            counter.add(count);
        }
    }

    #[inline(always)]
    fn counter(&self, operation: Operation) -> Option<&Counter> {
        self.counters.as_ref()?[operation as usize].as_ref()
    }

    /// Counts a success that is not to be queued.
    #[inline(always)]
    pub fn count_success(&mut self, operation: Operation) {
        if let Some(counter) = self.counter(operation) {
            counter.add(1);
        }
    }

    /// Takes the oldest completion.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Completion> {
        self.entries.pop()
    }

    /// How many wait.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether none waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
