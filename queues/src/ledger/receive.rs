//! Posted receives, and how they end.

use rxm_buffers::Memory;
use rxm_cmap::Peer;

use super::{Audience, Ledger, Report};
use crate::{Completion, Error, ErrorKind, Label, Operation, Options, Posted};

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

impl Ledger {
    /// Ends a receive that never matched.
    pub fn fail_receive(&mut self, receive: Receive, error: Error) {
        if let Some(multi) = receive.multi {
            return self.fail_multi(multi, error, receive.tagged);
        }
        let (source, tagged) = (receive.source, receive.tagged);
        let mut report = receive.matched(source, Label::default(), 0);
        report.completion.wanted_tag = tagged;
        report.fail(error);
        self.deliver(report);
    }

    /// Ends the oldest receive in `posted` that has this context, and says whether there was one.
    pub fn cancel(&mut self, posted: &mut Posted<Receive>, context: u64) -> bool {
        let found = posted.remove_first(|receive| receive.context == context);
        let cancel = |receive| self.fail_receive(receive, ErrorKind::Cancelled.into());
        found.map(cancel).is_some()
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
