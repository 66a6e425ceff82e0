//! How operations end.

use std::mem::ManuallyDrop;

use rxm_buffers::{Buffer, Memory};
use rxm_cmap::Peer;

use crate::{Error, ErrorKind, Failure, Life, Tag};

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
    /// A peer read granted memory, also by an atomic. It is only ever counted.
    RemoteRead,
    /// A peer wrote granted memory, also by an atomic. It is only ever counted.
    RemoteWrite,
}

pub(crate) const OPERATIONS: usize = Operation::RemoteWrite as usize + 1;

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
    /// The life of the peer that sent the message or the remote data.
    pub life: Option<Life>,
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
            life: None,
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
            (None, Memory::Buffer(buffer)) => Ok(by_words(buffer)),
            (error, memory) => Err(no_buffer(error, memory)),
        }
    }

    /// Drops it field by field. Dropping it whole would keep it out of registers on every path.
    #[inline(always)]
    pub(crate) fn discard(self) {
        drop((self.error, self.memory));
    }
}

/// The same buffer, moved word by word. A plain move uses wide loads, which stall when the words
/// were only just stored one at a time.
#[inline(always)]
fn by_words(buffer: Buffer) -> Buffer {
    let mut buffer = ManuallyDrop::new(buffer);
    let len = buffer.len().min(buffer.capacity());
    buffer.set_len(len);
    ManuallyDrop::into_inner(buffer)
}

#[cold]
fn no_buffer(error: Option<Error>, memory: Memory) -> Failure {
    let text = "the operation was not given a single writable buffer";
    let unsuited = || Error::new(ErrorKind::InvalidInput, text);
    Failure::new(error.unwrap_or_else(unsuited), memory)
}
