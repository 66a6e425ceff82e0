//! Posting sends, reads and writes.

use std::mem::ManuallyDrop;

use rxm_buffers::Memory;
use rxm_cmap::Peer;
use rxm_queues::matching::{MAX_COPIED, PendingCompletion, check_writable};
use rxm_queues::{Error, ErrorKind, Failure, Label, Operation, Options};
use rxm_transport::{Ranges, RemoteKey};

use super::{Engine, enlist, find};
use crate::fabric::Fabric;
use crate::link::{Direction, Op, Stage};

#[cold]
pub(crate) fn no_remote_data() -> Error {
    Error::new(
        ErrorKind::Unsupported,
        "the ring protocol carries no remote data",
    )
}

impl<F: Fabric> Engine<F> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn send(
        &mut self,
        peer: Peer,
        label: Label,
        memory: Memory,
        options: Options,
    ) -> Result<(), Failure> {
        // Never dropped here, which lets it stay in registers.
        let memory = ManuallyDrop::new(memory);
        let peer_index = match self.admit_message(peer, label) {
            Ok(peer_index) => peer_index,
            Err(error) => return Err(Failure::new(error, ManuallyDrop::into_inner(memory))),
        };
        let len = memory.len();
        let sent = match memory.as_slice() {
            Some(bytes) => self.try_send(peer_index, label, bytes, options),
            None => false,
        };
        let pending = || {
            let memory = ManuallyDrop::into_inner(memory);
            PendingCompletion::outbound(Operation::Send, peer, len, memory, options).labelled(label)
        };
        let delivered = options.delivered;
        match sent {
            true => self.matching.deliver(pending()),
            false => self.enqueue(peer_index, Op::new(pending(), Stage::Message { delivered })),
        }
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn send_copy(
        &mut self,
        peer: Peer,
        label: Label,
        bytes: &[u8],
        options: Options,
    ) -> Result<(), Error> {
        let peer_index = self.admit_message(peer, label)?;
        let pending = || {
            PendingCompletion::outbound(Operation::Send, peer, bytes.len(), Memory::None, options)
                .labelled(label)
        };
        if !self.try_send(peer_index, label, bytes, options) {
            return self.enqueue_copy(
                peer_index,
                Op::new(
                    pending(),
                    Stage::Message {
                        delivered: options.delivered,
                    },
                ),
                bytes,
            );
        }
        if options.silent {
            self.matching.completions.count_success(Operation::Send);
        } else {
            self.matching.deliver(pending());
        }
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn inject(&mut self, peer: Peer, label: Label, bytes: &[u8]) -> Result<(), Error> {
        let peer_index = self.admit_message(peer, label)?;
        if bytes.len() > self.settings.inject_limit || !self.try_eager(peer_index, label, bytes) {
            return Err(self.refuse_inject(peer_index, bytes.len()));
        }
        self.matching.completions.count_success(Operation::Send);
        Ok(())
    }

    #[cold]
    fn refuse_inject(&mut self, peer_index: u32, len: usize) -> Error {
        let (peer, limit) = (
            &mut self.peers[peer_index as usize],
            self.settings.inject_limit,
        );
        if len > limit {
            return Error::new(
                ErrorKind::InvalidInput,
                format_args!("an inject holds at most {limit} bytes, not {len}"),
            );
        }
        if peer.link.is_some() {
            self.refused = true;
        } else if let Err(cause) = peer.injector.wait() {
            return cause;
        } else {
            self.dial(peer_index);
        }
        ErrorKind::QueueFull.into()
    }

    pub(crate) fn transfer(
        &mut self,
        direction: Direction,
        peer: Peer,
        remote: &[RemoteKey],
        memory: Memory,
        options: Options,
    ) -> Result<(), Failure> {
        let (operation, usable) = match direction {
            Direction::Read => (Operation::Read, check_writable(&memory)),
            Direction::Write => (Operation::Write, Ok(())),
        };
        match usable.and_then(|()| self.admit_transfer(direction, peer, remote, memory.len())) {
            Ok(stage) => {
                let pending =
                    PendingCompletion::outbound(operation, peer, memory.len(), memory, options);
                self.enqueue(peer.slot(), Op::new(pending, stage));
                Ok(())
            }
            Err(error) => Err(Failure::new(error, memory)),
        }
    }

    pub(crate) fn write_copy(
        &mut self,
        peer: Peer,
        remote: &[RemoteKey],
        bytes: &[u8],
        options: Options,
    ) -> Result<(), Error> {
        let stage = self.admit_transfer(Direction::Write, peer, remote, bytes.len())?;
        let pending =
            PendingCompletion::outbound(Operation::Write, peer, bytes.len(), Memory::None, options);
        self.enqueue_copy(peer.slot(), Op::new(pending, stage), bytes)
    }

    /// The index of `peer`, if it can take another operation.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn admit(&mut self, peer: Peer) -> Result<u32, ErrorKind> {
        let peer_index = self.check_peer(peer)?;
        let state = &self.peers[peer_index as usize];
        let link = state.link.and_then(|id| find(&mut self.links, id));
        let pending = link.map_or(state.waiting.len(), |link| link.pending());
        self.matching
            .check_room(pending + self.matching.completions.len())?;
        Ok(peer_index)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn admit_message(&mut self, peer: Peer, label: Label) -> Result<u32, Error> {
        if label.data.is_some() {
            return Err(no_remote_data());
        }
        Ok(self.admit(peer)?)
    }

    fn admit_transfer(
        &mut self,
        direction: Direction,
        peer: Peer,
        remote: &[RemoteKey],
        len: usize,
    ) -> Result<Stage, Error> {
        self.admit(peer)?;
        Ok(Stage::Transfer {
            direction,
            remote: Ranges::of_operation(remote, len)?,
            posted: 0,
            offer: None,
        })
    }

    #[inline(always)]
    fn try_send(&mut self, peer_index: u32, label: Label, bytes: &[u8], options: Options) -> bool {
        !options.delivered
            && bytes.len() <= self.settings.eager_limit()
            && self.try_eager(peer_index, label, bytes)
    }

    /// A message whose post fails counts as not sent: it is queued, and fails with its link.
    #[inline(always)]
    fn try_eager(&mut self, peer_index: u32, label: Label, bytes: &[u8]) -> bool {
        let Some(link) = self.peers[peer_index as usize]
            .link
            .and_then(|id| find(&mut self.links, id))
        else {
            return false;
        };
        let tried = link.try_eager(label.tag, bytes);
        if link.fault().is_some() {
            enlist(&mut self.backlog, link);
            return false;
        }
        tried
    }

    #[inline(never)]
    fn enqueue_copy(&mut self, peer_index: u32, mut op: Op, bytes: &[u8]) -> Result<(), Error> {
        let peer = &self.peers[peer_index as usize];
        let link = peer.link.and_then(|id| find(&mut self.links, id));
        if link.map_or(peer.copied, |link| link.copied) >= MAX_COPIED {
            return Err(ErrorKind::QueueFull.into());
        }
        op.copy = self.matching.pool.copy_of(bytes).into();
        self.enqueue(peer_index, op);
        Ok(())
    }

    #[inline(never)]
    fn enqueue(&mut self, peer_index: u32, op: Op) {
        let peer = &mut self.peers[peer_index as usize];
        if let Some(link) = peer.link.and_then(|id| find(&mut self.links, id)) {
            link.postpone(op);
            let id = link.id;
            self.serve(id);
        } else {
            peer.copied += op.copy.len();
            peer.waiting.push_back(op);
            self.dial(peer_index);
        }
    }
}
