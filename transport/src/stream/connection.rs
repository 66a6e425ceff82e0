//! One link: its state, and the operations that its owner starts.

use std::collections::VecDeque;
use std::ops::Range;

use arrayvec::ArrayVec;
use rustix::event::epoll::EventFlags;
use rxm_buffers::Memory;
use rxm_wire::tcp::{Frame, FrameKind, Handshake, HandshakeKind};
use rxm_wire::{BufferList, RemoteBuffer};

use super::answers::WaitingReads;
use super::inbox::Inbox;
use super::memory::{Awaited, LinkMemory};
use super::outbox::Outbox;
use super::pipe::Pipe;
use super::proof::Proving;
use super::share::{Budget, Share};
use crate::domain::is_window_key;
use crate::{Access, Domain, Error, Link, MAX_RANGES, Parts, RemoteKey, Transfer};

/// With so many frames unanswered no read or write starts, which keeps far below what a peer will queue.
pub(super) const MAX_UNANSWERED: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// Outgoing, and the pipe is not open yet.
    Connecting,
    /// Outgoing, and waiting for the answer to our request.
    Asking,
    /// Incoming, and the pipe is not open yet.
    Arriving,
    /// Incoming, and waiting for the request.
    Listening,
    /// Incoming, and waiting for our owner to accept or reject.
    Deciding,
    Established,
}

impl State {
    /// Whether the owner has yet to hear of the link.
    pub(super) fn is_half_open(self) -> bool {
        matches!(self, Self::Arriving | Self::Listening)
    }

    pub(super) fn has_pipe(self) -> bool {
        !matches!(self, Self::Connecting | Self::Arriving)
    }
}

/// A read or write that has not started.
pub(super) struct Operation {
    pub(super) transfer: Transfer,
    pub(super) access: Access,
    pub(super) data: Option<u32>,
}

/// How the transport keeps an eye on a link.
#[derive(Default)]
pub(super) struct Attention {
    /// Whether every poll asks the pipe directly.
    pub(super) polled: bool,
    /// Whether the owner has stopped delivery.
    pub(super) paused: bool,
    /// Whether it is due for upkeep.
    pub(super) tended: bool,
    /// Whether the last poll found nothing.
    pub(super) waiting: bool,
    pub(super) used_since_sweep: bool,
    pub(super) used_since_upkeep: bool,
    /// What its socket is registered for, if anything.
    pub(super) interest: Option<EventFlags>,
}

pub(super) struct Connection<P> {
    pub(super) link: Link,
    pub(super) state: State,
    pub(super) attention: Attention,
    /// Whether the owner was turned down, and is owed an `Event::Ready`.
    pub(super) stalled: bool,
    /// How many bytes of packets are gathered before they are sent without waiting for a flush.
    pub(super) burst: usize,
    pub(super) pipe: P,
    pub(super) outbox: Outbox,
    pub(super) inbox: Inbox,
    pub(super) memory: LinkMemory,
    pub(super) waiting: WaitingReads,
    /// With a key, until the link is established.
    pub(super) proving: Option<Box<Proving>>,
    pub(super) receiving: Share,
    pub(super) sending: Share,
    /// Operations past `MAX_UNANSWERED`. They wait outside the outbox, where they would hold up
    /// the answers that the peer needs in order to give its own.
    backlog: VecDeque<Operation>,
}

impl<P: Pipe> Connection<P> {
    /// The first burst after a flush is short, so that the reader can start on it. Each later one
    /// is twice as long, up to the pipe's limit, which saves system calls.
    pub(super) const FIRST_BURST: usize = if P::IS_SOCKET { 64 << 10 } else { P::BURST };

    pub(super) fn new(link: Link, state: State, pipe: P, domain: Domain, budget: &Budget) -> Self {
        Self {
            link,
            state,
            attention: Attention::default(),
            stalled: false,
            burst: Self::FIRST_BURST,
            pipe,
            outbox: Outbox::default(),
            inbox: Inbox::default(),
            memory: LinkMemory::new(domain),
            waiting: WaitingReads::default(),
            proving: None,
            receiving: budget.share(),
            sending: budget.share(),
            backlog: VecDeque::new(),
        }
    }

    #[inline(always)]
    pub(super) fn transmit(&mut self) -> Result<(), Error> {
        // A packet that waits for room to go whole spares the reader two copies.
        if let Some(len) = self
            .outbox
            .lone_packet()
            .map(<[u8]>::len)
            .filter(|_| !P::IS_SOCKET)
            && (self.outbox.transmit_lone_packet(&mut self.pipe) || !self.pipe.takes(len))
        {
            return Ok(());
        }
        self.outbox
            .transmit(&mut self.pipe, &mut self.memory, &mut self.sending)
    }

    /// Gives a socket the first of `packets` from where they lie, and returns how many it took.
    pub(super) fn send_in_place(
        &mut self,
        packets: &[[&[u8]; 2]],
        unread: Option<Range<u64>>,
    ) -> usize {
        match !self.stalled && self.backlog.is_empty() {
            true => self.outbox.send_in_place(packets, unread, &mut self.pipe),
            false => 0,
        }
    }

    pub(super) fn greet(&mut self, kind: HandshakeKind, data: &[u8]) {
        self.outbox.push_handshake(Handshake { kind, data });
    }

    /// Whether a packet of `len` bytes may start a frame without further ado.
    #[inline]
    pub(super) fn has_room(&self, len: usize) -> bool {
        let queued = self.outbox.packet_bytes();
        !self.stalled && self.backlog.is_empty() && (queued == 0 || queued + len <= self.burst)
    }

    /// Whether a packet would be the only thing to send.
    #[inline]
    pub(super) fn is_clear(&self) -> bool {
        !self.has_output() && self.backlog.is_empty() && self.state == State::Established
    }

    /// Ends a stall whose cause is gone, and says whether it did.
    #[inline]
    pub(super) fn resume(&mut self) -> bool {
        let resumes = self.stalled && !self.outbox.holds_packets() && self.backlog.is_empty();
        if resumes {
            self.stalled = false;
        }
        resumes
    }

    /// Whether a read or write would start now, and not wait for an answer to an earlier one.
    #[inline]
    pub(super) fn takes_transfer(&self) -> bool {
        self.backlog.is_empty() && self.memory.unanswered() < MAX_UNANSWERED
    }

    pub(super) fn submit(&mut self, operation: Operation) {
        if self.takes_transfer() {
            self.start(operation);
        } else {
            // A later packet must not get ahead by joining an earlier one.
            self.outbox.seal();
            self.backlog.push_back(operation);
        }
    }

    /// Notes an answer. If that ends a transfer, takes it and lets a waiting one start.
    pub(super) fn take_answered(&mut self, is_denied: bool) -> Option<Awaited> {
        let answered = self.memory.answer_oldest(is_denied)?;
        if let Some(operation) = self.backlog.pop_front() {
            self.start(operation);
        }
        Some(answered)
    }

    fn start(
        &mut self,
        Operation {
            transfer,
            access,
            data,
        }: Operation,
    ) {
        let Transfer {
            token,
            memory,
            remote,
            ..
        } = transfer;
        let (ranges, len) = (list_of(remote.iter().map(buffer_of)), remote.total_len());
        let awaited = Awaited::new(token, memory, len as usize, access);
        let place = self.memory.await_answer(awaited);
        if access == Access::Write {
            // A steady flow of writes would otherwise keep the peer's reads waiting for ever.
            self.answer_all_reads();
            self.outbox.push_header(write_header(ranges, data));
            self.outbox.push_payload(place, false, &mut self.memory);
        } else {
            // A grant can be revoked while it is read, so its reader asks for a status.
            self.outbox.push_header(Frame {
                ack_wanted: !ranges.iter().all(|range| is_window_key(range.key)),
                ..Frame::new(FrameKind::ReadRequest(ranges), 0)
            });
        }
    }

    /// Starts a write of parts that lie inside `memory`. A frame holds as many as it can, since the
    /// peer receives a frame's parts in one call.
    pub(super) fn scatter(&mut self, token: u64, memory: Memory, remote: Parts<'_>) {
        let Parts {
            key,
            list,
            is_extended,
            by_reference,
        } = remote;
        let is_listed = is_extended && list.len() > MAX_RANGES;
        let frames = list.chunks(if is_listed { list.len() } else { MAX_RANGES });
        let awaited = Awaited::scattered(token, memory, list.len(), frames.len());
        let whole = self.memory.await_answer(awaited);
        self.answer_all_reads();
        for frame in frames {
            let ranges = frame.iter().map(|part| RemoteBuffer {
                addr: part.remote,
                len: part.len as u64,
                key,
            });
            match is_listed {
                true => self.outbox.push_scatter(ranges),
                false => self.outbox.push_header(write_header(list_of(ranges), None)),
            }
            for part in frame {
                let place = whole.part(part.local, part.len);
                self.outbox
                    .push_payload(place, P::IS_SOCKET && by_reference, &mut self.memory);
            }
        }
    }

    /// Whether the peer is in the middle of reading or writing a rendezvous window.
    pub(super) fn is_using(&self, window: u32) -> bool {
        self.memory.window_key(window).is_some_and(|key| {
            self.outbox.uses_key(key)
                || self
                    .inbox
                    .sink
                    .as_ref()
                    .is_some_and(|sink| sink.uses_key(key))
        })
    }

    /// Frees what an idle link has no use for.
    pub(super) fn shrink(&mut self) {
        self.outbox.shrink();
        self.inbox.shrink();
        self.waiting.shrink();
        self.receiving.set_busy(false);
        self.sending.set_busy(false);
        self.memory.shrink();
        self.backlog.shrink_to_fit();
    }

    /// Every token and its memory.
    pub(super) fn into_memory(self) -> impl Iterator<Item = (u64, Memory)> {
        let waiting = self
            .backlog
            .into_iter()
            .map(|Operation { transfer, .. }| (transfer.token, transfer.memory));
        self.memory.into_parts().chain(waiting)
    }
}

fn buffer_of(range: &RemoteKey) -> RemoteBuffer {
    RemoteBuffer {
        addr: range.address,
        len: range.len,
        key: range.key,
    }
}

fn list_of(buffers: impl Iterator<Item = RemoteBuffer>) -> BufferList {
    BufferList::new(&ArrayVec::<_, MAX_RANGES>::from_iter(buffers)).expect("it holds four ranges")
}

fn write_header(ranges: BufferList, data: Option<u32>) -> Frame {
    Frame {
        data: data.map(u64::from),
        ack_wanted: true,
        ..Frame::new(FrameKind::Write(ranges), ranges.total_len())
    }
}
