//! rxm's completions, in libfabric's terms.

use rxm::{Completion, Error, ErrorKind, Label, Memory, Operation, Peer};
use slab::Slab;

use super::backlog::{Backlog, Entry, Fault, Reader};
use super::port::{Port, Routes};
use crate::abi::*;

impl Port {
    /// Makes progress, and gives `reader` completions while it has room. From the first that is an
    /// error or for another queue, it moves them to their backlogs, and then returns `false`.
    #[inline(always)]
    pub(crate) fn collect(
        &mut self,
        queue: usize,
        reader: &mut Reader,
        queues: &mut Slab<Backlog>,
    ) -> bool {
        let Self { inner, routes, .. } = self;
        let mut completions = inner.poll_many(reader.room());
        while let Some(completion) = completions.next() {
            let operation = completion.operation;
            if completion.error.is_some() || routes.queue_for(operation) != Some(queue) {
                routes.defer_all(std::iter::once(completion).chain(completions), queues);
                return false;
            }
            let (fields, peer) = (fields(&completion), completion.peer);
            let Completion { error, memory, .. } = completion;
            drop(error);
            release(memory);
            reader.push(fields, || routes.source_of(operation, peer));
        }
        true
    }

    /// Makes progress, and moves every completion to its backlog.
    pub(crate) fn advance(&mut self, queues: &mut Slab<Backlog>) {
        self.inner.progress();
        self.defer_all(queues);
    }

    pub(crate) fn defer_all(&mut self, queues: &mut Slab<Backlog>) {
        let completions = std::iter::from_fn(|| self.inner.next_completion());
        self.routes.defer_all(completions, queues);
    }
}

impl Routes {
    #[inline(always)]
    fn queue_for(&self, operation: Operation) -> Option<usize> {
        let side = if is_inbound(operation) {
            &self.receive
        } else {
            &self.transmit
        };
        side.queue
    }

    fn source_of(&self, operation: Operation, peer: Option<Peer>) -> u64 {
        self.source(peer.filter(|_| is_inbound(operation)))
    }

    #[cold]
    #[inline(never)]
    fn defer_all(&self, completions: impl Iterator<Item = Completion>, queues: &mut Slab<Backlog>) {
        completions.for_each(|completion| self.defer(completion, queues));
    }

    fn defer(&self, completion: Completion, queues: &mut Slab<Backlog>) {
        let mut fields = fields(&completion);
        let source = self.source_of(completion.operation, completion.peer);
        let tagged = completion.is_tagged();
        let fault = completion.error.map(|error| fault(error, completion.len));
        if fault.is_some() && completion.operation == Operation::Released {
            fields.flags |= FI_RECV | FI_MSG;
        }
        if tagged {
            fields.flags = fields.flags & !FI_MSG | FI_TAGGED;
        }
        if let Some(queue) = self.queue_for(completion.operation) {
            queues[queue].push(Entry {
                fields,
                source,
                fault,
            });
        }
    }
}

/// Drops memory, the usual kinds without a call.
#[inline(always)]
fn release(memory: Memory) {
    match memory {
        Memory::Buffer(buffer) => drop(buffer),
        Memory::Shared(buffer) => drop(buffer),
        Memory::Device(buffer) => drop(buffer),
        Memory::List(parts) => drop(parts),
        Memory::SharedList(parts) => drop(parts),
        // The provider posts no other kind, so this is no memory at all.
        nothing => std::mem::forget(nothing),
    }
}

#[inline(always)]
fn is_inbound(operation: Operation) -> bool {
    matches!(
        operation,
        Operation::Receive | Operation::Released | Operation::Written
    )
}

#[inline(always)]
fn fields(completion: &Completion) -> CqEntry {
    let label = Label::new(completion.tag, completion.data);
    let plain = CqEntry {
        op_context: completion.context as Context,
        len: completion.len,
        ..CqEntry::default()
    };
    let flags = match completion.operation {
        Operation::Send if label.tag.is_some() => FI_SEND | FI_TAGGED,
        Operation::Send => FI_SEND | FI_MSG,
        Operation::Receive => {
            let buf = match &completion.memory {
                Memory::Buffer(buffer) => buffer.as_ptr().expose_provenance(),
                _ => 0,
            };
            return received(label, CqEntry { buf, ..plain });
        }
        Operation::Written => {
            let (flags, data) = (
                FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
                label.data.unwrap_or(0),
            );
            return CqEntry {
                flags,
                data,
                ..plain
            };
        }
        Operation::Released => FI_MULTI_RECV,
        Operation::Read => FI_RMA | FI_READ,
        Operation::Write => FI_RMA | FI_WRITE,
        Operation::Atomic => FI_ATOMIC | FI_WRITE,
        Operation::FetchAtomic => FI_ATOMIC | FI_READ,
        _ => 0,
    };
    CqEntry { flags, ..plain }
}

/// Adds what a message said about itself.
#[inline(always)]
pub(crate) fn received(label: Label, entry: CqEntry) -> CqEntry {
    let kind = if label.tag.is_some() {
        FI_TAGGED
    } else {
        FI_MSG
    };
    CqEntry {
        flags: FI_RECV | kind | label.data.map_or(0, |_| FI_REMOTE_CQ_DATA),
        data: label.data.unwrap_or(0),
        tag: label.tag.unwrap_or_default().0,
        ..entry
    }
}

/// Errors that are part of ordinary work come without text, so that a program which meets only
/// those need not have cleared its error entry.
fn fault(error: Error, len: usize) -> Fault {
    let ordinary = matches!(error.kind(), ErrorKind::Truncated | ErrorKind::Cancelled);
    if !ordinary {
        tracing::warn!("{error}");
    }
    Fault {
        number: error.kind().into(),
        overflow: error
            .message_len()
            .map_or(0, |whole| (whole as usize).saturating_sub(len)),
        cause: (!ordinary).then_some(error),
    }
}
