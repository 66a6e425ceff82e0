//! Transfers whose local memory is not pinned whole: too short to be worth it, or too long for the
//! locked-memory limit. They move in slices, each copied through a buffer of the send pool.
//!
//! A transfer keeps the buffers that it has taken, so once it has begun it waits only for itself.

use std::collections::VecDeque;
use std::ops::Range;

use rxm_buffers::{Memory, Position, SlabBuffer};
use rxm_verbs::MemoryRegion;

use super::VerbsDevice;
use super::cursor::Piece;
use super::pool::SendPool;
use crate::{Access, Error, ErrorKind};

/// The most slices of one transfer in flight.
const SLICES: usize = 16;
/// The length of a slice that is pinned in place.
const PINNED_SLICE: usize = 256 << 10;

enum Slice {
    Copied(SlabBuffer, Range<usize>),
    Pinned(MemoryRegion),
}

#[derive(Default)]
pub(super) struct Staging {
    /// The slices that the device has, oldest first.
    flight: VecDeque<Slice>,
    free: Vec<SlabBuffer>,
    /// Where the next slice starts in the memory.
    offset: usize,
    /// Where in a list the last copy or pin ended.
    position: Position,
    /// Why the peer can still write a slice that was pinned in place.
    stuck: Option<rxm_verbs::Error>,
}

impl Staging {
    /// A buffer for up to `most` bytes, filled from `source` if there is one. `None` means that the
    /// transfer has to wait for a completion, which `can_wait` promises.
    pub(super) fn copy_slice(
        &mut self,
        source: Option<&Memory>,
        most: usize,
        pool: &mut SendPool,
        device: &VerbsDevice,
        can_wait: bool,
    ) -> Result<Option<Piece>, Error> {
        let may_grow = self.flight.len() < SLICES;
        let buffer = match self
            .free
            .pop()
            .or_else(|| may_grow.then(|| pool.take(device))?)
        {
            Some(buffer) => buffer,
            None if can_wait => return Ok(None),
            None => pool.rescue(device).ok_or_else(|| {
                let text = "no locked memory is left to copy through; raise `ulimit -l`";
                Error::new(ErrorKind::OutOfResources, text)
            })?,
        };
        let len = most.min(pool.buffer_size());
        if let Some(source) = source {
            // SAFETY: the buffer is ours alone, and holds that many initialised bytes.
            let room = unsafe { std::slice::from_raw_parts_mut(buffer.as_ptr(), len) };
            source.copy_out_from(&mut self.position, self.offset, room);
        }
        let piece = Piece {
            address: buffer.as_ptr().addr() as u64,
            len: len as u64,
            lkey: buffer.key(),
        };
        let part = self.offset..self.offset + len;
        self.offset = part.end;
        self.flight.push_back(Slice::Copied(buffer, part));
        Ok(Some(piece))
    }

    /// Opens up to `most` bytes of `memory` itself as the sink of an iWARP read. The pool cannot be
    /// one, since no peer may write there. `None` means that the last slice is still in flight.
    ///
    /// # Safety
    /// The memory is writable, and stays alive and unused until [`release`](Self::release).
    pub(super) unsafe fn pin_slice(
        &mut self,
        memory: &Memory,
        most: usize,
        device: &VerbsDevice,
    ) -> Result<Option<Piece>, Error> {
        if !self.flight.is_empty() {
            return Ok(None);
        }
        let Some(([region, ..], start)) = memory.seek(self.offset, &mut self.position) else {
            return Err(ErrorKind::InvalidInput.into());
        };
        let part = start..region.len().min(start + most.min(PINNED_SLICE));
        let (address, len) = (region.as_ptr().addr() + part.start, part.len());
        // SAFETY: the caller's promise.
        let sink = unsafe { device.open_part(region, part, Access::Write) }?;
        let piece = Piece {
            address: address as u64,
            len: len as u64,
            lkey: sink.lkey(),
        };
        self.offset += len;
        self.flight.push_back(Slice::Pinned(sink));
        Ok(Some(piece))
    }

    /// The device is done with the oldest slice. A read's bytes go to its `target`.
    pub(super) fn finish_slice(&mut self, target: Option<&mut Memory>) {
        match self.flight.pop_front() {
            Some(Slice::Copied(buffer, part)) => {
                if let Some(target) = target {
                    // SAFETY: the device has filled that many bytes of the buffer, and is done with it.
                    let bytes = unsafe { std::slice::from_raw_parts(buffer.as_ptr(), part.len()) };
                    target.copy_in_from(&mut self.position, part.start, bytes[..].into());
                }
                self.free.push(buffer);
            }
            Some(Slice::Pinned(sink)) => {
                self.stuck = rxm_verbs::release(sink).err().or(self.stuck.take())
            }
            None => {}
        }
    }

    /// Makes it ready for another transfer. The device has none of its slices any more.
    pub(super) fn release(&mut self, pool: &mut SendPool) -> Result<(), rxm_verbs::Error> {
        while !self.flight.is_empty() {
            self.finish_slice(None);
        }
        self.free.drain(..).for_each(|buffer| pool.give(buffer));
        (self.offset, self.position) = (0, Position::default());
        self.stuck.take().map_or(Ok(()), Err)
    }
}
