//! RDMA reads and writes, a segment at a time.

use std::ops::Range;

use rxm_queues::{Error, ErrorKind};
use rxm_transport::Ranges;
use rxm_verbs::{Opcode, Sge};
use rxm_wire::rdm::Target;

use super::packets::piece;
use super::send_queue::Flight;
use super::{Direction, Link, Op, Stage};
use crate::fabric::{Fabric, Work};
use crate::settings::Settings;

/// The local side of one segment, and what has to be kept until it completes.
type Local<F> = (Sge, Flight<F>);

impl<F: Fabric> Link<F> {
    /// Posts the next segment of a transfer, and says whether it was the last. `None` if it has to
    /// wait.
    pub(super) fn post_segment(
        &mut self,
        key: usize,
        fabric: &mut F,
        settings: &Settings,
    ) -> Option<bool> {
        let Stage::Transfer {
            direction,
            remote,
            posted,
            offer,
        } = self.ops[key].op.stage
        else {
            return None;
        };
        if self.keys.is_none() || !self.queue.has_room() {
            return None;
        }
        let (target, room) = remote_at(&remote, posted);
        let most = room.min(settings.segment_size);
        let local = self.local_side(key, direction, posted..posted + most, fabric, settings)?;
        let (local, mut flight) = match local {
            Ok(local) => local,
            Err(cause) => return Some(self.abandon_transfer(key, offer, cause)),
        };
        let posted = posted + local.length as usize;
        let last = posted == self.ops[key].op.len();
        self.ops[key].op.stage = if last {
            Stage::Finishing { offer }
        } else {
            Stage::Transfer {
                direction,
                remote,
                posted,
                offer,
            }
        };
        flight.op = Some((key, last));
        let (opcode, may_inline) = match direction {
            Direction::Read => (Opcode::RDMA_READ, false),
            Direction::Write => (Opcode::RDMA_WRITE, flight.bounce.is_some()),
        };
        let work = Work {
            opcode,
            local,
            remote: target,
            may_inline,
        };
        // SAFETY: the flight holds the slot or the registration, and the operation holds the user's
        // memory until its last flight lands or the port is dropped.
        unsafe { self.queue.post(&work, Some(flight)) };
        Some(last)
    }

    /// The memory for as much of `part` as one request can take. `None` if it has to wait.
    fn local_side(
        &mut self,
        key: usize,
        direction: Direction,
        part: Range<usize>,
        fabric: &mut F,
        settings: &Settings,
    ) -> Option<Result<Local<F>, Error>> {
        let op = &self.ops[key].op;
        // The sink of a read on iWARP is open to the peer, which the bounce ring must not be.
        let is_copyable =
            !(op.memory().is_device() || direction == Direction::Read && settings.is_iwarp());
        Some(if part.is_empty() {
            Ok((Sge::default(), Flight::of(None)))
        } else if op.len() <= settings.geometry.slot_size() && is_copyable {
            Ok(self.bounced(key, direction, part.start, part.len())?)
        } else {
            match in_place(op, direction, part.start, part.len(), fabric) {
                // What does not fit the locked-memory limit goes a slot at a time.
                Err(error) if error.kind() == ErrorKind::OutOfResources => {
                    let len = part.len().min(settings.geometry.slot_size());
                    match is_copyable {
                        true => Ok(self.bounced(key, direction, part.start, len)?),
                        false if self.queue.expects_completion() => return None,
                        false => in_place(op, direction, part.start, len, fabric),
                    }
                }
                outcome => outcome,
            }
        })
    }

    /// Copying a few bytes is cheaper than registering their memory.
    fn bounced(
        &mut self,
        key: usize,
        direction: Direction,
        offset: usize,
        len: usize,
    ) -> Option<Local<F>> {
        let mut slot = self.rings.bounce.take(len)?;
        if direction == Direction::Write {
            self.ops[key].op.memory().copy_out(offset, &mut slot);
        }
        let local = piece(&slot, self.bounce_key);
        let bounce = Some((slot, (direction == Direction::Read).then_some(offset)));
        Some((
            local,
            Flight {
                bounce,
                ..Flight::of(None)
            },
        ))
    }

    /// Earlier segments may still be using the memory, so the failure queues up behind them.
    #[cold]
    fn abandon_transfer(&mut self, key: usize, offer: Option<u64>, cause: Error) -> bool {
        let op = &mut self.ops[key].op;
        op.pending.fail(cause);
        op.stage = Stage::Finishing { offer };
        self.post_nothing(Some((key, true)));
        true
    }
}

fn in_place<F: Fabric>(
    op: &Op,
    direction: Direction,
    offset: usize,
    most: usize,
    fabric: &mut F,
) -> Result<Local<F>, Error> {
    let (region, part) = op
        .memory()
        .pieces(offset, most)
        .next()
        .expect("the memory is as long as the ranges");
    let addr = region.as_ptr().wrapping_add(part.start).expose_provenance() as u64;
    let length = part.len() as u32;
    let (lkey, registration) = fabric.local_key(region, part, direction == Direction::Read)?;
    Ok((
        Sge { addr, length, lkey },
        Flight {
            registration,
            ..Flight::of(None)
        },
    ))
}

/// Where byte `offset` of the ranges is, and how many bytes its range has from there.
fn remote_at(remote: &Ranges, offset: usize) -> (Target, usize) {
    let mut skip = offset as u64;
    for range in remote.iter() {
        if skip < range.len || range.len == 0 {
            return (
                Target {
                    key: range.key as u32,
                    address: range.address.wrapping_add(skip),
                },
                (range.len - skip) as usize,
            );
        }
        skip -= range.len;
    }
    unreachable!("a transfer ends with its ranges")
}
