//! Remote reads and writes, cut into requests that the device accepts.

use rxm_buffers::{Memory, Region};
use rxm_verbs::{Opcode, SendFlags, Sge, release};
use slab::Slab;

use super::cursor::{Cursor, Piece};
use super::errors::{Done, hand_back, leak};
use super::parts::Run;
use super::send_queue::{Held, Work};
use super::staging::Staging;
use super::{LocalKey, Pin, VerbsDevice, VerbsTransport};
use crate::{Access, Error, ErrorKind, Handler, Link, Transfer, check};

const SPARE_LISTS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Read,
    /// With the data for the peer's `Written` event, if it is to get one.
    Write(Option<u32>),
}

/// How the device reaches a transfer's local memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    /// Decided when the transfer reaches the head of its send queue, so that a long queue pins nothing.
    Undecided,
    Inline,
    InPlace,
    Staged,
    /// In place, as a [`Run`].
    Parts,
}

/// The lists of a transfer. They are reused, so that a steady flow allocates nothing.
#[derive(Default)]
pub(super) struct Lists {
    cursor: Cursor,
    pub(super) run: Run,
    pub(super) pins: Vec<Pin>,
    staging: Staging,
}

pub(super) struct Running {
    // Declared first, so that the registrations end before the memory is freed.
    pub(super) lists: Box<Lists>,
    transfer: Transfer,
    pub(super) link: Link,
    pub(super) direction: Direction,
    way: Way,
    /// What it ends with in place of the link's error, if the peer's device refused it.
    pub(super) refusal: Option<Error>,
}

#[derive(Default)]
pub(super) struct Transfers {
    pub(super) running: Slab<Running>,
    /// The links of the writes that have failed here, and are yet to be reported.
    pub(super) failed_writes: Vec<Link>,
    #[expect(clippy::vec_box, reason = "the boxes move to and from the transfers")]
    spare: Vec<Box<Lists>>,
}

impl Running {
    fn len(&self) -> usize {
        self.transfer.remote.total_len() as usize
    }

    fn is_registered(&self, device: &VerbsDevice) -> bool {
        let has_key = |region: &Region| {
            region
                .block()
                .is_some_and(|block| device.existing_registration(block).is_some())
        };
        self.transfer
            .memory
            .pieces(0, self.len())
            .all(|(region, _)| has_key(region))
    }

    /// iWARP delivers what is read as a write by the peer.
    fn needs_sink(&self, device: &VerbsDevice) -> bool {
        self.direction == Direction::Read && device.is_iwarp()
    }

    fn list_in_place(&mut self, device: &VerbsDevice) -> Result<(), Error> {
        for (region, part) in self.transfer.memory.pieces(0, self.len()) {
            let (address, len) = (
                (region.as_ptr().addr() + part.start) as u64,
                part.len() as u64,
            );
            let LocalKey { lkey, pin } = if self.way == Way::Inline {
                LocalKey { lkey: 0, pin: None }
            } else if self.needs_sink(device) {
                // SAFETY: the transfer owns the writable memory until this registration has ended.
                unsafe { device.open_for_message(region, part, Access::Write) }?.into()
            } else {
                device.local_key(region, part, self.direction == Direction::Read)?
            };
            self.lists.cursor.pieces.push(Piece { address, len, lkey });
            self.lists.pins.extend(pin);
        }
        Ok(())
    }

    /// The data and length that the peer is to hear of.
    pub(super) fn written(&self) -> Option<(u32, usize)> {
        match self.direction {
            Direction::Write(data) => Some((data?, self.len())),
            Direction::Read => None,
        }
    }

    pub(super) fn needs_proof(&self) -> bool {
        self.transfer.needs_proof
    }

    pub(super) fn slice_done(&mut self) {
        let target = (self.direction == Direction::Read).then_some(&mut self.transfer.memory);
        self.lists.staging.finish_slice(target);
    }
}

fn behind_failed_write() -> Error {
    Error::new(ErrorKind::Cancelled, "an earlier write on the link failed")
}

impl VerbsTransport {
    /// Returns the link's send queue.
    fn admit(
        &mut self,
        link: Link,
        transfer: &Transfer,
        direction: Direction,
    ) -> Result<usize, Error> {
        check::transfer(transfer, direction == Direction::Read)?;
        let sq = self.seal(link).ok_or(ErrorKind::Disconnected)?;
        let has_data = matches!(direction, Direction::Write(Some(_)));
        if has_data && self.transfers.failed_writes.contains(&link) {
            return Err(behind_failed_write());
        }
        if has_data && (self.send_queues[sq].iwarp.as_ref()).is_some_and(|it| !it.is_to_rxm()) {
            let text = "on iWARP a write carries data only to an rxm peer";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        Ok(sq)
    }

    pub(super) fn queue_transfer(&mut self, link: Link, transfer: Transfer, direction: Direction) {
        match self.admit(link, &transfer, direction) {
            Ok(sq) => _ = self.begin_transfer(link, sq, transfer, direction, Way::Undecided),
            Err(error) => self.finish(transfer.token, Err(error), transfer.memory),
        }
    }

    /// Puts a transfer in the backlog of its send queue, and returns its id.
    #[inline]
    pub(super) fn begin_transfer(
        &mut self,
        link: Link,
        sq: usize,
        transfer: Transfer,
        direction: Direction,
        way: Way,
    ) -> usize {
        let id = self.transfers.running.insert(Running {
            lists: self.transfers.spare.pop().unwrap_or_default(),
            transfer,
            link,
            direction,
            way,
            refusal: None,
        });
        self.send_queues[sq].backlog.push_back(Work::Transfer(id));
        id
    }

    /// Finds the cheapest way for the device to reach the local memory.
    fn locate(&mut self, id: usize, inline_limit: u32) -> Result<(), Error> {
        let running = &mut self.transfers.running[id];
        let (len, memory) = (running.len(), &running.transfer.memory);
        let is_host = !memory.is_device();
        let copyable = len > 0 && is_host && !running.needs_sink(&self.device);
        let is_short_list = memory.regions().len() <= self.sizes.write_pieces;
        let writes = running.direction != Direction::Read;
        running.way = if copyable && writes && is_short_list && len <= inline_limit as usize {
            Way::Inline
        } else if copyable
            && len <= self.sizes.max_packet
            && !(is_short_list && running.is_registered(&self.device))
        {
            Way::Staged
        } else {
            Way::InPlace
        };
        if running.way == Way::Staged {
            return Ok(());
        }
        match running.list_in_place(&self.device) {
            Err(error) if is_host && error.kind() == ErrorKind::OutOfResources => {
                running.lists.pins.clear();
                running.way = Way::Staged;
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Finds room for the next slice of a staged transfer, and says whether there is any. If not, a
    /// completion on its send queue will make some.
    fn stage(&mut self, sq: usize, id: usize) -> Result<bool, Error> {
        let (running, can_wait) = (
            &mut self.transfers.running[id],
            self.send_queues[sq].holds_buffers_in_flight(),
        );
        let is_behind_others = !self.send_queues[sq].flight.is_empty();
        let needs_sink = running.needs_sink(&self.device);
        let (Transfer { memory, remote, .. }, lists) = (&running.transfer, &mut running.lists);
        let left_of_range = lists.cursor.left_of_range(remote);
        let most = left_of_range.min(self.sizes.max_read) as usize;
        let piece = if needs_sink {
            // SAFETY: the transfer owns the writable memory, and drops its lists first.
            match unsafe { lists.staging.pin_slice(memory, most, &self.device) } {
                // The sinks of the reads before it make room as they complete.
                Err(full) if full.kind() == ErrorKind::OutOfResources && is_behind_others => None,
                outcome => outcome?,
            }
        } else {
            let source = (running.direction != Direction::Read).then_some(memory);
            (lists.staging).copy_slice(source, most, &mut self.pool, &self.device, can_wait)?
        };
        Ok(piece
            .map(|piece| lists.cursor.replace_pieces(piece))
            .is_some())
    }

    fn prepare_request(&mut self, sq: usize, id: usize) -> Result<bool, Error> {
        if self.transfers.running[id].way == Way::Undecided {
            self.locate(id, self.send_queues[sq].inline)?;
        }
        Ok(self.transfers.running[id].way != Way::Staged || self.stage(sq, id)?)
    }

    /// Adds a transfer's next request to the chain, and puts what is left back in the backlog.
    pub(super) fn append_transfer(&mut self, sq: usize, id: usize) {
        if self.transfers.running[id].way == Way::Parts {
            return self.append_parts(sq, id);
        }
        match self.prepare_request(sq, id) {
            Ok(true) => {}
            Ok(false) => {
                self.send_queues[sq].stalled = true;
                return self.send_queues[sq].backlog.push_front(Work::Transfer(id));
            }
            Err(error) => return self.fail_unposted(sq, id, &error),
        }
        let (sq, running) = (&mut self.send_queues[sq], &mut self.transfers.running[id]);
        let (request, list) = self.chain.push();
        list[0] = Sge::NOTHING;
        let width = match running.direction {
            Direction::Read => self.sizes.read_pieces,
            Direction::Write(_) => self.sizes.write_pieces,
        };
        let last = running.lists.cursor.advance(
            &running.transfer.remote,
            match running.direction {
                Direction::Read => self.sizes.max_read,
                Direction::Write(_) => self.sizes.max_write,
            },
            request,
            &mut list[..width],
        );
        request.opcode = match running.direction {
            Direction::Read => Opcode::RDMA_READ,
            Direction::Write(Some(data)) if last => {
                request.set_immediate(data);
                Opcode::RDMA_WRITE_WITH_IMM
            }
            Direction::Write(_) => Opcode::RDMA_WRITE,
        };
        (request.send_flags).set(SendFlags::INLINE, running.way == Way::Inline);
        let is_slice = running.way == Way::Staged;
        sq.number(request, false);
        if !last {
            sq.backlog.push_front(Work::Transfer(id));
        }
        if last || is_slice {
            let held = [
                is_slice.then_some(Held::Slice(id)),
                last.then_some(Held::Transfer(id)),
            ];
            sq.hold_until_done(running.link, request, held.into_iter().flatten());
        }
    }

    /// Fails a transfer whose memory the device cannot reach. The link goes on, so a write with data
    /// must not follow such a write until the owner has heard of it.
    #[cold]
    fn fail_unposted(&mut self, sq: usize, id: usize, error: &Error) {
        let Running {
            link, direction, ..
        } = self.transfers.running[id];
        self.fail_transfer(id, error);
        if direction == Direction::Read {
            return;
        }
        self.transfers.failed_writes.push(link);
        let follows = |it: &Running| it.link == link && it.written().is_some();
        for work in std::mem::take(&mut self.send_queues[sq].backlog) {
            match work {
                Work::Transfer(id) if follows(&self.transfers.running[id]) => {
                    self.fail_transfer(id, &behind_failed_write())
                }
                other => self.send_queues[sq].backlog.push_back(other),
            }
        }
    }

    pub(super) fn transfer_done(&mut self, id: usize, handler: &mut impl Handler) {
        let (token, result, memory) = self.retire_transfer(id, Ok(()));
        handler.done(token, result, memory);
    }

    /// Fails a transfer that the device does not have, or no longer has.
    pub(super) fn fail_transfer(&mut self, id: usize, error: &Error) {
        let refusal = self.transfers.running[id].refusal.take();
        let (token, result, memory) =
            self.retire_transfer(id, Err(refusal.unwrap_or_else(|| error.clone())));
        self.finish(token, result, memory);
    }

    /// Fails a transfer that a queue pair which could not be destroyed may still have.
    pub(super) fn leak_transfer(&mut self, id: usize, cause: &rxm_verbs::Error) {
        let Running {
            lists, transfer, ..
        } = self.transfers.running.remove(id);
        self.finish(
            transfer.token,
            Err(leak((lists, transfer.memory), cause)),
            Memory::None,
        );
    }

    fn retire_transfer(&mut self, id: usize, result: Result<(), Error>) -> Done {
        let running = self.transfers.running.remove(id);
        let needs_sink = running.needs_sink(&self.device);
        let (mut lists, Transfer { token, memory, .. }) = (running.lists, running.transfer);
        // No peer can use any other registration of a transfer.
        let sinks = needs_sink.then(|| release(lists.pins.drain(..)));
        let ended = (lists.staging.release(&mut self.pool)).and(sinks.unwrap_or(Ok(())));
        lists.pins.clear();
        lists.cursor.clear();
        if self.transfers.spare.len() < SPARE_LISTS {
            self.transfers.spare.push(lists);
        }
        hand_back(token, result, memory, ended)
    }
}
