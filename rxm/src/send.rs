//! Posting sends.

use rxm_transport::Transport;

use crate::budget::{self, Verdict};
use crate::ledger::{MAX_COPIED, Report};
use crate::operation::Stage;
use crate::{Buffer, Endpoint, Error, ErrorKind, Failure, Label, Memory, Operation, Options, Peer};

const NO_COMPLETION: Options = Options::new(0).silent();

impl<T: Transport> Endpoint<T> {
    /// Sends a message of any size from a buffer, or from a list of them.
    ///
    /// The first send to a peer after a poll leaves at once. Later ones may wait for the next
    /// poll, to leave together. A large message completes only after a receive has taken it.
    #[inline]
    pub fn send(
        &mut self,
        peer: Peer,
        label: impl Into<Label>,
        memory: impl Into<Memory>,
        options: impl Into<Options>,
    ) -> Result<(), Failure> {
        let (label, memory, options) = (label.into(), memory.into(), options.into());
        let slot = match self.core.admit(peer) {
            Ok(slot) => slot,
            Err(kind) => return Err(Failure::new(kind, memory)),
        };
        let report = |len, memory| {
            Report::outbound(Operation::Send, peer, len, memory, options).labelled(label)
        };
        match memory.as_slice() {
            Some(bytes) if self.try_eager(slot, label, bytes, options) => {
                let len = bytes.len();
                self.complete_on_leaving(slot, options, || report(len, memory));
            }
            _ => {
                let stage = Stage::Message {
                    delivered: options.delivered,
                };
                self.enqueue(slot, stage, report(memory.len(), memory), None, options);
            }
        }
        Ok(())
    }

    /// Sends a copy of `bytes`. There is no completion unless it fails; that one has context 0.
    #[inline]
    pub fn send_copy(
        &mut self,
        peer: Peer,
        label: impl Into<Label>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        self.send_copy_with(peer, label, bytes, NO_COMPLETION)
    }

    /// Sends a copy of `bytes`, and completes as `options` say. Once 64 MiB of copies wait for a
    /// peer, more are refused with `QueueFull`.
    #[inline]
    pub fn send_copy_with(
        &mut self,
        peer: Peer,
        label: impl Into<Label>,
        bytes: &[u8],
        options: impl Into<Options>,
    ) -> Result<(), Error> {
        let (label, options) = (label.into(), options.into());
        let slot = self.core.admit(peer)?;
        let report = || copy_report(peer, label, bytes.len(), options);
        if self.try_eager(slot, label, bytes, options) {
            self.complete_on_leaving(slot, options, report);
        } else {
            let copy = self.copy_for(slot, &[bytes])?;
            let stage = Stage::Message {
                delivered: options.delivered,
            };
            self.enqueue(slot, stage, report(), Some(copy), options);
        }
        Ok(())
    }

    /// Sends a message of at most the eager limit now, or not at all, for a caller that may never
    /// poll again. It is [`send_copy`](Self::send_copy) without the queue.
    ///
    /// While the connection is opening or full, it fails with `QueueFull`: poll, and try again.
    /// Once the attempt to connect has failed, it returns that error. One case does need later
    /// polls: a message beyond the peer's budget for unexpected ones stays here until it is matched.
    #[inline]
    pub fn inject(
        &mut self,
        peer: Peer,
        label: impl Into<Label>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let label = label.into();
        let slot = self.core.admit(peer)?;
        if !self.try_eager(slot, label, bytes, NO_COMPLETION) {
            return self.inject_blocked(peer, label, bytes);
        }
        let report = || copy_report(peer, label, bytes.len(), NO_COMPLETION);
        self.complete_on_leaving(slot, NO_COMPLETION, report);
        Ok(())
    }

    #[cold]
    fn inject_blocked(&mut self, peer: Peer, label: Label, bytes: &[u8]) -> Result<(), Error> {
        let (len, limit) = (bytes.len(), self.core.settings.eager_limit);
        if len > limit {
            let text = format_args!("an inject holds at most {limit} bytes, not {len}");
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        self.ready(peer)?;
        let Some(mut sender) = self.sender(peer.slot()) else {
            return Err(ErrorKind::QueueFull.into());
        };
        match sender.connection.session.budget.judge(budget::cost(len)) {
            Verdict::SendHeader => return self.send_copy(peer, label, bytes),
            Verdict::Ask => _ = sender.ask_for_budget(),
            Verdict::SendPayload | Verdict::Wait => {}
        }
        sender.flush();
        Err(ErrorKind::QueueFull.into())
    }

    /// Succeeds if `peer` is connected and no earlier operation waits to start. Otherwise it
    /// connects if need be and fails as [`inject`](Self::inject) does.
    pub fn ready(&mut self, peer: Peer) -> Result<(), Error> {
        let slot = self.core.admit(peer)?;
        let connection = &mut self.core.connections[slot];
        if connection.link.is_none() {
            connection.injector.wait()?;
            self.dial(slot);
        } else if connection.waiting.is_empty() {
            return Ok(());
        }
        Err(ErrorKind::QueueFull.into())
    }

    /// Writes a small message straight into the transport, if nothing is in its way.
    #[inline(always)]
    fn try_eager(&mut self, slot: u32, label: Label, bytes: &[u8], options: Options) -> bool {
        let Some(mut sender) = self.sender(slot) else {
            return false;
        };
        let len = bytes.len();
        !options.delivered
            && len <= sender.settings.eager_limit
            && sender.connection.waiting.is_empty()
            && sender.connection.session.budget.covers(budget::cost(len))
            && sender.eager(label, len, |_, payload| payload.copy_from_slice(bytes))
    }

    #[inline(always)]
    fn complete_on_leaving(
        &mut self,
        slot: u32,
        options: Options,
        report: impl FnOnce() -> Report,
    ) {
        if self.may_wait(slot, options) {
            self.core.connections[slot].leaving.push(report());
            self.core.connections.mark(slot);
        } else if let Some(mut sender) = self.sender(slot) {
            match sender.try_flush() {
                true if options.silent => sender.ledger.completions.tally(Operation::Send, false),
                true => sender.ledger.deliver(report()),
                false => sender.connection.leaving.push(report()),
            }
        }
    }

    /// Only a caller that is sure to poll again can have its packet wait for company.
    #[inline(always)]
    fn may_wait(&mut self, slot: u32, options: Options) -> bool {
        let sent_in = &mut self.core.connections[slot].sent_in;
        options.more
            || (std::mem::replace(sent_in, self.core.epoch) == self.core.epoch && !options.silent)
    }

    /// Puts an operation behind the others for its peer, and starts what can start.
    #[inline(never)]
    pub(crate) fn enqueue(
        &mut self,
        slot: u32,
        stage: Stage,
        report: Report,
        copy: Option<Buffer>,
        options: Options,
    ) {
        let connection = &mut self.core.connections[slot];
        let index = connection.begin(stage, report, copy);
        connection.waiting.push_back(index);
        if connection.link.is_some() {
            let flush = !self.may_wait(slot, options);
            self.serve(slot, flush);
        } else {
            self.dial(slot);
        }
    }

    /// A pool buffer that holds `parts`, one behind the other.
    pub(crate) fn copy_for(&mut self, slot: u32, parts: &[&[u8]]) -> Result<Buffer, ErrorKind> {
        if self.core.connections[slot].copied >= MAX_COPIED {
            return Err(ErrorKind::QueueFull);
        }
        let mut copy = self
            .core
            .ledger
            .pool
            .take(parts.iter().map(|part| part.len()).sum());
        let mut at = 0;
        for part in parts {
            copy[at..at + part.len()].copy_from_slice(part);
            at += part.len();
        }
        Ok(copy)
    }
}

#[inline]
fn copy_report(peer: Peer, label: Label, len: usize, options: Options) -> Report {
    Report::outbound(Operation::Send, peer, len, Memory::None, options).labelled(label)
}
