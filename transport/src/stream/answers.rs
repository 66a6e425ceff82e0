//! Answering the peer's reads and writes, in the order in which they came.
//!
//! On a socket, large reads wait outside the outbox, and each poll moves its share of them in. Our own
//! packets and reads thus overtake them. Behind them they would wait until all have left, and two
//! peers that read from each other would never send at the same time.

use std::collections::VecDeque;

use rxm_wire::BufferList;
use rxm_wire::tcp::{Frame, FrameKind};

use super::connection::{Connection, MAX_UNANSWERED};
use super::inbox::End;
use super::pipe::Pipe;
use super::serve::{LARGE_PAYLOAD, key_of};
use crate::{Access, Error, ErrorKind};

/// A read of the peer's.
pub(super) struct Read {
    pub(super) ranges: BufferList,
    pub(super) takes_status: bool,
}

/// The reads whose answers are not in the outbox yet, oldest first.
#[derive(Default)]
pub(super) struct WaitingReads {
    reads: VecDeque<Read>,
    /// The link is about to be closed, so that nothing may be left behind.
    is_draining: bool,
}

impl WaitingReads {
    pub(super) fn shrink(&mut self) {
        self.reads.shrink_to_fit();
    }
}

impl<P: Pipe> Connection<P> {
    /// Whether anything waits to be sent.
    #[inline]
    pub(super) fn has_output(&self) -> bool {
        !self.outbox.is_empty() || (P::IS_SOCKET && !self.waiting.reads.is_empty())
    }

    pub(super) fn serve_read(&mut self, read: Read) -> Result<(), End> {
        self.check_flood()?;
        let WaitingReads { reads, is_draining } = &mut self.waiting;
        let waits = P::IS_SOCKET && !*is_draining && reads.len() < MAX_UNANSWERED;
        let waits = waits && read.ranges.total_len() >= LARGE_PAYLOAD;
        reads.push_back(read);
        if !waits {
            self.answer_all_reads();
        }
        Ok(())
    }

    /// Queues an answer without a payload.
    pub(super) fn answer(&mut self, kind: FrameKind) -> Result<(), End> {
        self.check_flood()?;
        self.answer_all_reads();
        self.outbox.push_header(Frame::new(kind, 0));
        Ok(())
    }

    /// Queues the answers that one poll can send, once the earlier ones have left.
    #[inline]
    pub(super) fn answer_next_reads(&mut self) {
        if P::IS_SOCKET && !self.outbox.has_payloads() {
            self.answer_reads(self.sending.for_payloads() as u64 - 1);
        }
    }

    /// Has flushes wait for the answers that packets have overtaken, and lets none overtake any more.
    pub(super) fn begin_draining(&mut self) {
        if P::IS_SOCKET && !std::mem::replace(&mut self.waiting.is_draining, true) {
            self.answer_all_reads();
            self.outbox.count_as_packets();
        }
    }

    pub(super) fn answer_all_reads(&mut self) {
        self.answer_reads(u64::MAX);
    }

    /// Queues answers until they hold more than `len` bytes.
    fn answer_reads(&mut self, len: u64) {
        let mut moved = 0_u64;
        while let Some(Read {
            ranges,
            takes_status,
        }) = self.waiting.reads.pop_front_if(|_| moved <= len)
        {
            moved = moved.saturating_add(ranges.total_len());
            let keys = ranges.iter().map(key_of);
            if !(self.allows(&ranges, Access::Read)
                && (self.outbox).push_read_response(keys, takes_status, &mut self.memory))
            {
                self.outbox.push_header(Frame::new(FrameKind::Denied, 0));
            }
        }
    }

    fn check_flood(&self) -> Result<(), End> {
        if self.outbox.is_flooded() {
            let text = "the peer has left the answers to tens of thousands of requests unread";
            return Err(End::Closed(Error::new(ErrorKind::LimitExceeded, text)));
        }
        Ok(())
    }
}
