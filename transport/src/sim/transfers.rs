//! The initiator's side of reads and writes, and how memory goes back to its owner.

use std::collections::VecDeque;
use std::ops::Range;

use rxm_buffers::Memory;

use super::Path;
use super::state::{End, Port, State};
use super::wire::Frame;
use crate::{Error, ErrorKind, Handler, Part, RemoteKey, Transfer};

/// How many transfers of an iWARP link go one at a time.
const ON_TRIAL: usize = 64;

/// The arguments of [`Handler::done`].
pub(super) type Done = (u64, Result<(), Error>, Memory);

/// A read or write, whichever call asked for it.
pub(super) struct Request {
    token: u64,
    memory: Memory,
    /// The bytes of the memory that it moves, in the order of the remote ranges.
    local: Vec<Range<usize>>,
    remote: Vec<RemoteKey>,
    needs_proof: bool,
}

impl Request {
    pub(super) fn whole(transfer: Transfer) -> Self {
        let len = transfer.remote.total_len() as usize;
        assert!(
            !transfer.remote.is_empty() && len <= transfer.memory.len(),
            "bad {transfer:?}"
        );
        Self {
            token: transfer.token,
            memory: transfer.memory,
            local: std::iter::once(0..len).collect(),
            remote: transfer.remote.to_vec(),
            needs_proof: transfer.needs_proof,
        }
    }

    pub(super) fn in_parts(token: u64, memory: Memory, key: u64, parts: &[Part]) -> Self {
        let is_inside = |it: &Part| it.len > 0 && it.local + it.len <= memory.len();
        assert!(
            !parts.is_empty() && parts.iter().all(is_inside),
            "bad {parts:?} of {memory:?}"
        );
        let remote = |it: &Part| RemoteKey {
            address: it.remote,
            len: it.len as u64,
            key,
        };
        Self {
            token,
            memory,
            local: parts.iter().map(|it| it.local..it.local + it.len).collect(),
            remote: parts.iter().map(remote).collect(),
            needs_proof: true,
        }
    }

    fn gather(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for part in &self.local {
            let start = bytes.len();
            bytes.resize(start + part.len(), 0);
            self.memory.copy_out(part.start, &mut bytes[start..]);
        }
        bytes
    }

    /// Places the answer to a read. That to a write is empty.
    fn scatter(&mut self, mut bytes: &[u8]) {
        for part in &self.local {
            if let Some(share) = bytes.split_off(..part.len()) {
                self.memory.copy_in(part.start, share);
            }
        }
    }
}

/// One end's reads and writes.
#[derive(Default)]
pub(super) struct Transfers {
    /// Those that are not over, oldest first.
    open: VecDeque<Request>,
    /// How many of those have left, and how many ever have.
    under_way: usize,
    begun: usize,
    /// How many of the oldest end with `RemoteAccess` when the link does.
    blamed: usize,
}

impl Transfers {
    pub(super) fn any_under_way(&self) -> bool {
        self.under_way > 0
    }

    /// The peer's device has refused the oldest.
    pub(super) fn blame_oldest(&mut self) {
        self.blamed = 1;
    }
}

impl State {
    pub(super) fn is_on_iwarp(&self, port: Port) -> bool {
        port.is_device() && self.nodes[port.node].host.is_iwarp
    }

    pub(super) fn read(&mut self, port: Port, request: Request) {
        let memory = &request.memory;
        assert!(memory.is_writable(), "read into {memory:?}");
        let frame = Frame::Read(request.remote.clone());
        let admitted = self.allocate();
        self.start(port, request, frame, admitted);
    }

    /// Only a device has to register a write's memory, and so can fail to.
    pub(super) fn write(&mut self, port: Port, request: Request, data: Option<u32>) {
        let follows = data.is_some() && self.nodes[port.node].failed_writes.contains(&port.link);
        let admitted = if self.paths.take_if(Path::Cancelled, follows) {
            Err(ErrorKind::Cancelled.into())
        } else if port.is_device() {
            (self.allocate()).inspect_err(|_| self.nodes[port.node].failed_writes.push(port.link))
        } else {
            Ok(())
        };
        let frame = Frame::Write {
            ranges: request.remote.clone(),
            bytes: request.gather(),
            data,
            is_answered: true,
        };
        self.start(port, request, frame, admitted);
    }

    fn start(&mut self, port: Port, request: Request, frame: Frame, admitted: Result<(), Error>) {
        let error = match (self.established(port), admitted) {
            (Some(end), Ok(())) => {
                end.staged.push_back(frame);
                return end.transfers.open.push_back(request);
            }
            (Some(_), Err(error)) => error,
            (None, _) => ErrorKind::Disconnected.into(),
        };
        let done = (request.token, Err(error), request.memory);
        self.nodes[port.node].finished.push(done);
    }

    /// Whether the next frame is a transfer that has to go alone, and another is under way.
    pub(super) fn is_held_on_trial(&mut self, port: Port) -> bool {
        let is_held = |end: &mut End| {
            end.staged.front().is_some_and(Frame::is_transfer)
                && end.transfers.begun < ON_TRIAL
                && end.transfers.any_under_way()
        };
        let is_held = self.is_on_iwarp(port) && self.end(port).is_some_and(is_held);
        self.paths.take_if(Path::HeldOnTrial, is_held)
    }

    /// The `frame` of the next transfer leaves. On iWARP a write that needs no proof is then done,
    /// unless it would overtake another.
    pub(super) fn depart(&mut self, port: Port, frame: &mut Frame) -> Option<()> {
        let transfers = &mut self.end(port)?.transfers;
        transfers.under_way += 1;
        transfers.begun += 1;
        if transfers.under_way == 1
            && !transfers.open[0].needs_proof
            && self.is_on_iwarp(port)
            && let Frame::Write { is_answered, .. } = frame
        {
            *is_answered = false;
            self.paths.take(Path::Unproved);
            let done = (port.link, Frame::Reply(Some(Vec::new())));
            self.nodes[port.node].inbox.push_back(done);
        }
        Some(())
    }

    /// Ends the oldest transfer, with the bytes of a read, or `None` if a stream's peer denied it.
    pub(super) fn complete(
        &mut self,
        port: Port,
        bytes: Option<Vec<u8>>,
        handler: &mut impl Handler,
    ) -> Option<()> {
        let is_on_iwarp = self.is_on_iwarp(port);
        let end = self.end(port)?;
        let mut request = end.transfers.open.pop_front()?;
        end.transfers.under_way -= 1;
        if is_on_iwarp && end.blocked {
            self.launch_soon(port, Frame::Room);
        }
        let result = bytes.map(|bytes| request.scatter(&bytes));
        let result = result.ok_or(ErrorKind::RemoteAccess.into());
        handler.done(request.token, result, request.memory);
        Some(())
    }

    /// The peer has ended an iWARP link, which is all that a refusal would have done.
    pub(super) fn suspect_transfers(&mut self, port: Port) -> Option<()> {
        let transfers = &mut self.end(port)?.transfers;
        transfers.blamed = transfers.under_way;
        let path = match transfers.blamed {
            0 => return None,
            1 => Path::OneSuspect,
            _ => Path::ManySuspects,
        };
        self.paths.take(path);
        self.nodes[port.node].suspicious_ends += 1;
        Some(())
    }

    /// Queues the memory of a link that has ended for the next poll.
    pub(super) fn hand_back(&mut self, port: Port, end: End) {
        let blamed = end.transfers.blamed;
        let transfers = (end.transfers.open.into_iter()).map(|it| (it.token, it.memory));
        let windows = end.windows.into_iter().map(|it| (it.token, it.memory));
        for (at, (token, memory)) in transfers.chain(windows).enumerate() {
            let kind = match at < blamed {
                true => ErrorKind::RemoteAccess,
                false => ErrorKind::Disconnected,
            };
            let done = self.release(port, (token, Err(kind.into()), memory));
            self.nodes[port.node].finished.push(done);
        }
    }

    /// Ends a device's access to some memory, which its driver may refuse.
    pub(super) fn release(&mut self, port: Port, done: Done) -> Done {
        let is_refused = port.is_device() && self.rng.u8(..) < self.conditions.leak_rate;
        match self.paths.take_if(Path::Leaked, is_refused) {
            true => (done.0, Err(ErrorKind::System.into()), Memory::None),
            false => done,
        }
    }
}
