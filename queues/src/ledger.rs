//! Where every operation ends: the completion queue, and the books that are kept beside it.
//!
//! This is for those who build an endpoint; its users see only the [`Completion`]s.

use std::mem::ManuallyDrop;

use rxm_buffers::{Buffer, BytePool, Memory};
use rxm_cmap::Peer;
use slab::Slab;

pub use crate::leaving::Leaving;
use crate::{
    Completion, CompletionQueue, Envelope, Error, ErrorKind, Label, Operation, Options, Posted,
};

/// The most memory that idle buffers for copies may hold.
const POOL_LIMIT: usize = 16 << 20;

/// The most memory in copies that may wait for one peer before more are refused.
pub const MAX_COPIED: usize = 64 << 20;

/// An inject leaves no operation behind, so the failure of its dial is kept for the next one.
#[derive(Debug, Default)]
pub struct Injector {
    waiting: bool,
    failure: Option<Error>,
}

impl Injector {
    /// An inject has found no connection. Unless this fails, the caller dials.
    pub fn wait(&mut self) -> Result<(), Error> {
        self.waiting = self.failure.is_none();
        self.failure.take().map_or(Ok(()), Err)
    }

    /// The dial has failed.
    pub fn fail(&mut self, error: &Error) {
        if std::mem::take(&mut self.waiting) {
            self.failure = Some(error.clone());
        }
    }
}

/// Who hears of an operation's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// The user, always.
    User,
    /// The user, if it fails.
    UserOnError,
    /// The endpoint began it by itself, to discard a message.
    Nobody,
}

impl Audience {
    /// The audience that `options` ask for.
    #[inline]
    pub fn of(options: Options) -> Self {
        if options.silent {
            Self::UserOnError
        } else {
            Self::User
        }
    }
}

/// A completion in the making.
#[derive(Debug)]
pub struct Report {
    /// What will be reported.
    pub completion: Completion,
    /// Who hears of it.
    pub audience: Audience,
    /// The multi-receive buffer that the memory was cut from.
    multi: Option<u32>,
}

impl Report {
    /// For an operation that we start.
    #[inline]
    pub fn outbound(
        operation: Operation,
        peer: Peer,
        len: usize,
        memory: Memory,
        options: Options,
    ) -> Self {
        let mut completion = Completion::new(operation, options.context, memory);
        (completion.peer, completion.len) = (Some(peer), len);
        Self {
            audience: Audience::of(options),
            ..Self::for_user(completion)
        }
    }

    #[inline(always)]
    pub(crate) fn for_user(completion: Completion) -> Self {
        Self {
            completion,
            audience: Audience::User,
            multi: None,
        }
    }

    /// Notes the message's tag and remote data.
    #[inline]
    pub fn labelled(mut self, label: Label) -> Self {
        (self.completion.tag, self.completion.data) = (label.tag, label.data);
        self
    }

    /// The message's tag and remote data.
    pub fn label(&self) -> Label {
        Label::new(self.completion.tag, self.completion.data)
    }

    /// Puts the bytes that lie at `offset` in a message into its receive, as far as they fit.
    #[inline(always)]
    pub fn fill(&mut self, offset: usize, bytes: &[u8]) {
        let room = self.completion.len.saturating_sub(offset);
        let bytes = &bytes[..bytes.len().min(room)];
        match &mut self.completion.memory {
            Memory::Buffer(buffer) if offset == 0 => buffer[..bytes.len()].copy_from_slice(bytes),
            memory => memory.copy_in(offset, bytes),
        }
    }

    /// Makes it a failure that moved nothing.
    pub fn fail(&mut self, error: Error) {
        if self.completion.operation == Operation::Receive {
            self.completion.memory.resize(0);
        }
        (self.completion.len, self.completion.error) = (0, Some(error));
    }
}

/// A receive that waits for its message.
#[derive(Debug)]
pub struct Receive {
    /// The number that it was posted with.
    pub context: u64,
    /// Where the message goes.
    pub memory: Memory,
    /// Who hears of it.
    pub audience: Audience,
    /// In the posted queue: this stands for that multi-receive buffer. Else: it is a piece of it.
    pub multi: Option<u32>,
    /// The peer that it is directed at.
    pub source: Option<Peer>,
    /// Whether it waits in the posted queue for a tagged message.
    pub tagged: bool,
}

impl Receive {
    /// A receive of one message.
    #[inline]
    pub fn new(source: Option<Peer>, memory: Memory, options: Options) -> Self {
        let (context, audience) = (options.context, Audience::of(options));
        Self {
            context,
            memory,
            audience,
            multi: None,
            source,
            tagged: false,
        }
    }

    /// Takes a message and keeps none of it.
    pub fn discarding() -> Self {
        Self {
            audience: Audience::Nobody,
            ..Self::new(None, Memory::None, Options::new(0))
        }
    }

    /// Sizes the memory for a message of `size` bytes, which has yet to be put there.
    #[inline(always)]
    pub fn matched(mut self, peer: Option<Peer>, label: Label, size: u64) -> Report {
        let len = self
            .memory
            .resize(usize::try_from(size).unwrap_or(usize::MAX));
        let mut completion = Completion::new(Operation::Receive, self.context, self.memory);
        (completion.peer, completion.len) = (peer, len);
        if len as u64 != size && self.audience != Audience::Nobody {
            completion.error = Some(Error::truncated(size, len));
        }
        Report {
            completion,
            audience: self.audience,
            multi: self.multi,
        }
        .labelled(label)
    }
}

/// A buffer that takes many messages, one behind the other.
#[derive(Debug)]
struct Multi {
    /// Its memory is the part that no message has taken.
    release: Completion,
    audience: Audience,
    minimum: usize,
    used: bool,
    /// Pieces whose messages are still on their way, and one more while it takes messages.
    open: usize,
}

/// What a multi-receive buffer does with a message.
#[derive(Debug)]
pub struct Carved {
    /// Nothing if the message has to look further.
    pub piece: Option<Receive>,
    /// The buffer takes no more messages.
    pub ended: bool,
}

/// One endpoint's completions, multi-receive buffers and buffers for copies.
#[derive(Debug)]
pub struct Ledger {
    /// What the user has yet to read.
    pub completions: CompletionQueue,
    /// Buffers for copies.
    pub pool: BytePool,
    multis: Slab<Multi>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self::new()
    }
}

impl Ledger {
    /// An empty ledger.
    pub fn new() -> Self {
        Self {
            completions: CompletionQueue::new(),
            pool: BytePool::new(POOL_LIMIT),
            multis: Slab::new(),
        }
    }

    /// Ends an operation.
    #[inline(always)]
    pub fn deliver(&mut self, report: Report) {
        let Report {
            completion,
            audience,
            multi,
        } = report;
        if audience != Audience::Nobody {
            self.completions
                .push(completion, audience == Audience::UserOnError);
        } else {
            completion.discard();
        }
        if let Some(multi) = multi {
            self.close_piece(multi);
        }
    }

    /// The short cut for a whole message whose receive is next in line, and is one buffer with
    /// room for it. Says whether it was; if not, nothing has changed.
    #[inline(always)]
    pub fn deliver_expected(
        &mut self,
        posted: &mut Posted<Receive>,
        peer: Peer,
        label: Label,
        payload: &[u8],
    ) -> bool {
        let envelope = Envelope {
            source: peer.slot(),
            tag: label.tag,
        };
        let is_plain = |receive: &Receive| match &receive.memory {
            Memory::Buffer(buffer) => {
                payload.len() <= buffer.capacity() && receive.audience == Audience::User
            }
            _ => false,
        };
        // Its buffer is all that it owns, and any code to drop it would keep it out of registers.
        let mut taken = ManuallyDrop::new(posted.take_next_if(envelope, is_plain));
        let Some(Receive {
            context,
            memory: Memory::Buffer(buffer),
            ..
        }) = &mut *taken
        else {
            return false;
        };
        let (context, mut buffer) = (*context, std::mem::take(buffer));
        let len = buffer.overwrite(payload);
        let mut completion = Completion::new(Operation::Receive, context, buffer.into());
        (completion.peer, completion.len) = (Some(peer), len);
        (completion.tag, completion.data) = (label.tag, label.data);
        self.completions.push(completion, false);
        true
    }

    /// Ends a receive that never matched.
    pub fn fail_receive(&mut self, receive: Receive, error: Error) {
        if let Some(multi) = receive.multi {
            let release = &mut self.multis[multi as usize].release;
            (release.error, release.missed_tag) = (Some(error), receive.tagged);
            return self.close_piece(multi);
        }
        let (source, tagged) = (receive.source, receive.tagged);
        let mut report = receive.matched(source, Label::default(), 0);
        report.completion.missed_tag = tagged;
        report.fail(error);
        self.deliver(report);
    }

    /// Ends the oldest receive in `posted` that has this context, and says whether there was one.
    pub fn cancel(&mut self, posted: &mut Posted<Receive>, context: u64) -> bool {
        let found = posted.remove_first(|receive| receive.context == context);
        let cancel = |receive| self.fail_receive(receive, ErrorKind::Cancelled.into());
        found.map(cancel).is_some()
    }

    /// Returns the buffer's key, and what stands for it in the posted queue.
    pub fn open_multi(
        &mut self,
        source: Option<Peer>,
        buffer: Buffer,
        minimum: usize,
        options: Options,
    ) -> (u32, Receive) {
        let mut release = Completion::new(Operation::Released, options.context, buffer.into());
        release.peer = source;
        release.memory.resize(0);
        let audience = Audience::of(options);
        let multi = Multi {
            release,
            audience,
            minimum: minimum.max(1),
            used: false,
            open: 1,
        };
        let key = self.multis.insert(multi) as u32;
        (
            key,
            Receive {
                multi: Some(key),
                ..Receive::new(source, Memory::None, options)
            },
        )
    }

    /// Cuts the place for a message of `size` bytes off a multi-receive buffer. A message that
    /// does not fit what is left ends the buffer and is not harmed; only one that is longer than
    /// the whole buffer is truncated.
    pub fn carve(&mut self, key: u32, size: u64) -> Carved {
        let multi = &mut self.multis[key as usize];
        let (context, audience) = (multi.release.context, multi.audience);
        let mut carved = Carved {
            piece: None,
            ended: true,
        };
        if let Memory::Buffer(rest) = &mut multi.release.memory
            && (size <= rest.capacity() as u64 || !multi.used)
        {
            let memory = rest
                .split_to(size.min(rest.capacity() as u64) as usize)
                .into();
            carved.piece = Some(Receive {
                context,
                memory,
                audience,
                multi: Some(key),
                source: None,
                tagged: false,
            });
            carved.ended = rest.capacity() < multi.minimum;
            multi.used |= size > 0;
            multi.open += 1;
        }
        if carved.ended {
            self.close_piece(key);
        }
        carved
    }

    /// Takes the receive for a message of `size` bytes out of `posted`, or cuts it off a
    /// multi-receive buffer there.
    #[inline(always)]
    pub fn match_receive(
        &mut self,
        posted: &mut Posted<Receive>,
        envelope: Envelope,
        size: u64,
    ) -> Option<Receive> {
        loop {
            let mut found = posted.find(envelope)?;
            let Some(multi) = found.get_mut().multi else {
                return Some(found.remove());
            };
            let carved = self.carve(multi, size);
            if carved.ended {
                found.remove();
            }
            if carved.piece.is_some() {
                return carved.piece;
            }
        }
    }

    fn close_piece(&mut self, key: u32) {
        let multi = &mut self.multis[key as usize];
        multi.open -= 1;
        if multi.open == 0 {
            self.completions
                .push(self.multis.remove(key as usize).release, false);
        }
    }
}

/// Checks memory that the CPU may have to fill.
#[inline(always)]
pub fn check_destination(memory: &Memory) -> Result<(), Error> {
    if memory.is_device() {
        let text = "this would fill device memory with the CPU; read into it, or grant it";
        return Err(Error::new(ErrorKind::Unsupported, text));
    }
    check_writable(memory)
}

/// Checks memory that a device may have to fill.
#[inline(always)]
pub fn check_writable(memory: &Memory) -> Result<(), Error> {
    if memory.is_writable() {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::InvalidInput,
        "read-only memory cannot be filled",
    ))
}
