//! The way out: from a reserved packet to a posted request, and back at its completion.

use rxm_buffers::SlabBuffer;
use rxm_verbs::{Completion, Opcode, PostError, Sge, Status};

use super::VerbsTransport;
use super::connection::State;
use super::send_queue::{Held, Packet, QUEUED_PACKETS, SendQueue, Work};
use crate::{Error, ErrorKind, Event, Handler, Link};

impl VerbsTransport {
    #[inline]
    pub(super) fn reserve_packet(
        &mut self,
        link: Link,
        len: usize,
        joinable: bool,
    ) -> Option<&mut [u8]> {
        let max_packet = self.pool.buffer_size();
        assert!(
            len <= max_packet,
            "the packet is longer than the configured maximum"
        );
        let connection = self
            .connections
            .for_sending(link, &mut self.send_queues)
            .filter(|connection| !connection.waiting)?;
        let start = match &mut connection.open {
            Some(packet)
                if joinable && packet.joinable && packet.len as usize + len <= max_packet =>
            {
                let start = packet.buffer.as_ptr().wrapping_add(packet.len as usize);
                packet.len += len as u32;
                start
            }
            open @ None if self.pool.has_free() => {
                let buffer = self.pool.take_free()?;
                open.insert(Packet {
                    buffer,
                    len: len as u32,
                    joinable,
                })
                .buffer
                .as_ptr()
            }
            _ => self.open_another(link, len as u32, joinable)?,
        };
        // SAFETY: the range lies in an initialised buffer that no request names yet, and the result
        // borrows the whole transport.
        Some(unsafe { std::slice::from_raw_parts_mut(start, len) })
    }

    #[inline(never)]
    fn open_another(&mut self, link: Link, len: u32, joinable: bool) -> Option<*mut u8> {
        let sq = self.seal(link)?;
        if self.send_queues[sq].queued_packets >= QUEUED_PACKETS {
            self.pump(sq);
        }
        let buffer =
            (self.send_queues[sq].queued_packets < QUEUED_PACKETS).then(|| self.find_buffer(sq));
        let Some(buffer) = buffer.flatten() else {
            self.wait_for_room(link);
            return None;
        };
        // A link that broke meanwhile gives the buffer back when it is released.
        let open = &mut self.connections.get(link)?.open;
        Some(
            open.insert(Packet {
                buffer,
                len,
                joinable,
            })
            .buffer
            .as_ptr(),
        )
    }

    fn find_buffer(&mut self, sq: usize) -> Option<SlabBuffer> {
        if let Some(buffer) = self.pool.take(&self.device) {
            return Some(buffer);
        }
        // Buffers of packets that nobody has flushed would never come back by themselves.
        self.pump(sq);
        for link in self
            .connections
            .links(|connection| connection.open.is_some())
        {
            self.flush_link(link);
        }
        let starved = !self.send_queues[sq].holds_buffers();
        self.pool
            .take_free()
            .or_else(|| starved.then(|| self.pool.rescue(&self.device))?)
    }

    /// Moves an open link's packet, if any, to the backlog of its send queue, which it returns.
    pub(super) fn seal(&mut self, link: Link) -> Option<usize> {
        let connection = self.connections.for_sending(link, &mut self.send_queues)?;
        if let Some(packet) = connection.open.take() {
            let sq = &mut self.send_queues[connection.sq];
            sq.backlog.push_back(Work::Packet(packet, link));
            sq.queued_packets += 1;
        }
        Some(connection.sq)
    }

    #[inline]
    pub(super) fn flush_link(&mut self, link: Link) -> bool {
        let Some(connection) = self.connections.for_sending(link, &mut self.send_queues) else {
            return false;
        };
        let index = connection.sq;
        let sq = &self.send_queues[index];
        if !sq.is_clear() || sq.is_shared {
            return self.flush_backlog(link);
        }
        (connection.open.take()).is_none_or(|packet| self.post_packet(link, index, packet))
    }

    #[inline(never)]
    fn flush_backlog(&mut self, link: Link) -> bool {
        let Some(index) = self.seal(link) else {
            return false;
        };
        self.pump(index);
        let sq = &self.send_queues[index];
        let left = sq.queued_packets == 0 && !sq.broken;
        if !left {
            self.wait_for_room(link);
        }
        left
    }

    /// Whether the link's next packet would be posted at once.
    pub(super) fn sq_is_clear(&mut self, link: Link) -> bool {
        let connection = self.connections.for_sending(link, &mut self.send_queues);
        connection.is_some_and(|connection| self.send_queues[connection.sq].is_clear())
    }

    /// Whether all that the link posted has been acknowledged. If not, it sees that we will hear.
    pub(super) fn confirm_arrival(&mut self, link: Link) -> bool {
        let Some(sq) = self.seal(link) else {
            return false;
        };
        let drained = self.send_queues[sq].is_drained();
        if !drained {
            self.request_ack(link);
        }
        drained
    }

    /// Has the peer's device acknowledge something, unless it has been asked to already.
    pub(super) fn request_ack(&mut self, link: Link) {
        if let Some(connection) = self.connections.for_sending(link, &mut self.send_queues)
            && self.send_queues[connection.sq].wants_ack_request()
        {
            let sq = connection.sq;
            self.send_queues[sq]
                .backlog
                .push_back(Work::AckRequest(Some(link)));
            self.pump(sq);
        }
    }

    /// Posts as much of a send queue's backlog as fits.
    pub(super) fn pump(&mut self, index: usize) {
        while !self.send_queues[index].broken {
            let mut holds_buffers = false;
            while !self.chain.is_full()
                && let Some(work) = self.send_queues[index].next_work()
            {
                match &self.send_queues[index] {
                    sq if sq.iwarp.is_some() => self.append_on_iwarp(index, work),
                    sq if sq.is_shared => holds_buffers |= self.append_on_xrc(index, work),
                    _ => holds_buffers |= self.append(index, work),
                }
            }
            let sq = &mut self.send_queues[index];
            match self.chain.last() {
                Some(last) if holds_buffers => sq.signal(last),
                Some(_) => {}
                None => return,
            }
            // SAFETY: what each request names is in the send queue's flight or backlog, which are released
            // by its completion or once the queue pair is gone; or is copied by the post.
            let posted = unsafe { self.chain.post(&sq.queue_pair) };
            self.chain
                .copied
                .drain(..)
                .for_each(|buffer| self.pool.give(buffer));
            if let Err(error) = posted {
                self.post_failed(index, error);
            }
        }
    }

    /// Adds at most one request to the chain. Says whether it holds a buffer and is not signalled.
    #[inline(always)]
    pub(super) fn append(&mut self, index: usize, work: Work) -> bool {
        let sq = &mut self.send_queues[index];
        match work {
            Work::Packet(packet, _) => {
                let (request, pieces) = self.chain.push();
                (request.opcode, request.num_sge) = (Opcode::SEND, 1);
                let inline = sq.describe(&packet, request, &mut pieces[0]);
                sq.number(request, false);
                sq.queued_packets -= 1;
                match inline {
                    true => self.chain.copied.push(packet.buffer),
                    false => sq.hold(Held::Buffer(packet.buffer)),
                }
                return !inline;
            }
            Work::Transfer(transfer) => self.append_transfer(index, transfer),
            Work::Bind { window, part } => {
                let request = self.chain.push().0;
                self.windows[window].describe_bind(part, request);
                sq.number(request, false);
            }
            Work::Invalidate { window, part } => {
                let request = self.chain.push().0;
                self.windows[window].describe_invalidate(part, request);
                sq.number(request, true);
                sq.hold(Held::Mw { window, part });
            }
            Work::AckRequest(_) | Work::Keepalive => {
                let (request, pieces) = self.chain.push();
                pieces[0] = Sge::NOTHING;
                sq.number(request, true);
            }
            Work::Note(written) => self.append_note(index, written),
        }
        false
    }

    /// Several drivers refuse a post to a queue pair that has broken, where others flush it.
    #[cold]
    pub(super) fn post_failed(&mut self, sq: usize, error: PostError) {
        self.break_sq(sq, &Error::new(ErrorKind::Disconnected, error));
    }

    #[inline(never)]
    pub(super) fn sent(
        &mut self,
        index: usize,
        number: u32,
        completion: &Completion,
        handler: &mut impl Handler,
    ) {
        // A queue pair that has been destroyed can leave completions behind.
        let is_ours = |sq: &&mut SendQueue| sq.queue_pair.number() == completion.qp_num;
        let Some(sq) = self.send_queues.get_mut(index).filter(is_ours) else {
            return;
        };
        if completion.status != Status::SUCCESS {
            return self.request_failed(index, completion.status);
        }
        sq.complete(number);
        while let Some(held) = self.send_queues[index].release() {
            match held {
                Held::Buffer(buffer) => self.pool.give(buffer),
                Held::Transfer(transfer) => self.transfer_done(transfer, handler),
                Held::Slice(transfer) => self.transfers.running[transfer].slice_done(),
                Held::Mw { window, part } => self.mw_invalidated(window, part, handler),
            }
        }
        if !self.send_queues[index].backlog.is_empty() {
            self.pump(index);
        }
        self.note_freed_room();
    }

    pub(super) fn note_freed_room(&mut self) {
        self.freed_room = !self.waiting.is_empty();
        self.attention |= self.freed_room;
    }

    fn wait_for_room(&mut self, link: Link) {
        if let Some(connection) = self.connections.in_state(link, State::Open)
            && !std::mem::replace(&mut connection.waiting, true)
        {
            self.waiting.push(link);
        }
    }

    /// Tells the waiting links that now have room.
    pub(super) fn wake_waiting(&mut self, handler: &mut impl Handler) {
        self.waiting.retain(|&link| {
            let Some(connection) = self.connections.in_state(link, State::Open) else {
                return false;
            };
            let sq = &self.send_queues[connection.sq];
            connection.waiting =
                sq.queued_packets > 0 || (!self.pool.has_free() && sq.holds_buffers());
            if !connection.waiting {
                handler.event(link, Event::Ready);
            }
            connection.waiting
        });
    }
}
