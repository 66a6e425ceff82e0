//! Where every operation ends: the completion queue, and the books that are kept beside it.

use rxm_buffers::BytePool;
use rxm_queues::CompletionQueue;
use slab::Slab;

use crate::{Buffer, Completion, Error, Label, Memory, Operation, Options, Peer};

/// The most memory that idle buffers for copies may hold.
const POOL_LIMIT: usize = 16 << 20;

/// Who hears of an operation's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Audience {
    User,
    UserOnError,
    /// The endpoint began it by itself, to discard a message.
    Nobody,
}

impl Audience {
    #[inline]
    pub(crate) fn of(options: Options) -> Self {
        if options.silent {
            Self::UserOnError
        } else {
            Self::User
        }
    }
}

/// A completion in the making.
#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) completion: Completion,
    pub(crate) audience: Audience,
    /// The multi-receive buffer that the memory was cut from.
    multi: Option<u32>,
}

impl Report {
    /// For an operation that we start.
    #[inline]
    pub(crate) fn outbound(
        operation: Operation,
        peer: Peer,
        len: usize,
        memory: Memory,
        options: Options,
    ) -> Self {
        let mut completion = Completion::new(operation, options.context, memory);
        (completion.peer, completion.len) = (Some(peer), len);
        Self {
            completion,
            audience: Audience::of(options),
            multi: None,
        }
    }

    #[inline]
    pub(crate) fn labelled(mut self, label: Label) -> Self {
        (self.completion.tag, self.completion.data) = (label.tag, label.data);
        self
    }

    pub(crate) fn label(&self) -> Label {
        Label::new(self.completion.tag, self.completion.data)
    }

    /// Puts the bytes that lie at `offset` in a message into its receive, as far as they fit.
    #[inline(always)]
    pub(crate) fn fill(&mut self, offset: usize, bytes: &[u8]) {
        let room = self.completion.len.saturating_sub(offset);
        let bytes = &bytes[..bytes.len().min(room)];
        match &mut self.completion.memory {
            Memory::Buffer(buffer) if offset == 0 => buffer[..bytes.len()].copy_from_slice(bytes),
            memory => memory.copy_in(offset, bytes),
        }
    }

    pub(crate) fn fail(&mut self, error: Error) {
        if self.completion.operation == Operation::Receive {
            self.completion.memory.resize(0);
        }
        (self.completion.len, self.completion.error) = (0, Some(error));
    }
}

/// A receive that waits for its message.
#[derive(Debug)]
pub(crate) struct Receive {
    pub(crate) context: u64,
    pub(crate) memory: Memory,
    pub(crate) audience: Audience,
    /// In the posted queue: this stands for that multi-receive buffer. Else: it is a piece of it.
    pub(crate) multi: Option<u32>,
    pub(crate) source: Option<Peer>,
}

impl Receive {
    #[inline]
    pub(crate) fn new(source: Option<Peer>, memory: Memory, options: Options) -> Self {
        let (context, audience) = (options.context, Audience::of(options));
        Self {
            context,
            memory,
            audience,
            multi: None,
            source,
        }
    }

    /// Takes a message and keeps none of it.
    pub(crate) fn discarding() -> Self {
        Self {
            audience: Audience::Nobody,
            ..Self::new(None, Memory::None, Options::new(0))
        }
    }

    /// Sizes the memory for a message of `size` bytes, which has yet to be put there.
    #[inline(always)]
    pub(crate) fn matched(mut self, peer: Option<Peer>, label: Label, size: u64) -> Report {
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
pub(crate) struct Carved {
    /// Nothing if the message has to look further.
    pub(crate) piece: Option<Receive>,
    /// The buffer takes no more messages.
    pub(crate) ended: bool,
}

#[derive(Debug)]
pub(crate) struct Ledger {
    pub(crate) completions: CompletionQueue,
    pub(crate) pool: BytePool,
    multis: Slab<Multi>,
}

impl Ledger {
    pub(crate) fn new() -> Self {
        Self {
            completions: CompletionQueue::new(),
            pool: BytePool::new(POOL_LIMIT),
            multis: Slab::new(),
        }
    }

    #[inline(always)]
    pub(crate) fn deliver(&mut self, report: Report) {
        let Report {
            completion,
            audience,
            multi,
        } = report;
        if audience != Audience::Nobody {
            self.completions
                .push(completion, audience == Audience::UserOnError);
        }
        if let Some(multi) = multi {
            self.close_piece(multi);
        }
    }

    /// Ends a receive that never matched.
    pub(crate) fn fail_receive(&mut self, receive: Receive, error: Error) {
        if let Some(multi) = receive.multi {
            self.multis[multi as usize].release.error = Some(error);
            return self.close_piece(multi);
        }
        let source = receive.source;
        let mut report = receive.matched(source, Label::default(), 0);
        report.fail(error);
        self.deliver(report);
    }

    /// Returns the buffer's key, and what stands for it in the posted queue.
    pub(crate) fn open_multi(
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
    pub(crate) fn carve(&mut self, key: u32, size: u64) -> Carved {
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

    fn close_piece(&mut self, key: u32) {
        let multi = &mut self.multis[key as usize];
        multi.open -= 1;
        if multi.open == 0 {
            self.completions
                .push(self.multis.remove(key as usize).release, false);
        }
    }
}
