//! Runs of parts between one registered buffer and one grant: a request for each, and one completion.

use rxm_buffers::Memory;
use rxm_verbs::{Opcode, SendFlags, Sge};

use super::VerbsTransport;
use super::send_queue::{Chain, Held, SendQueue, Work};
use super::transfer::{Direction, Way};
use crate::{Access, Link, Part, Parts, Ranges, Transfer, check};

/// What is left to post of a run.
#[derive(Default)]
pub(super) struct Run {
    parts: Vec<Part>,
    next: usize,
    /// The address from which the parts' local offsets count.
    base: u64,
    lkey: u32,
    rkey: u32,
}

impl Run {
    /// Starts over with `parts`, cut to requests of at most `limit` bytes.
    fn fill(&mut self, parts: &[Part], longest: usize, limit: usize) {
        self.next = 0;
        if longest <= limit {
            return parts.clone_into(&mut self.parts);
        }
        self.parts.clear();
        for part in parts {
            self.parts
                .extend((0..part.len).step_by(limit).map(|at| Part {
                    local: part.local + at,
                    remote: part.remote.wrapping_add(at as u64),
                    len: limit.min(part.len - at),
                }));
        }
    }

    /// Appends as many requests as there is room for, which is one or more. Says whether that was all.
    fn append(&mut self, opcode: Opcode, sq: &mut SendQueue, chain: &mut Chain) -> bool {
        let left = &self.parts[self.next..];
        let (requests, lists) = chain.extend(left.len().min(sq.room_for_run() as usize));
        let (id, base, lkey, rkey) = (sq.id(), self.base, self.lkey, self.rkey);
        for ((request, list), part) in requests.iter_mut().zip(lists).zip(left) {
            list[0] = Sge {
                addr: base + part.local as u64,
                length: part.len as u32,
                lkey,
            };
            // One that is not signalled completes only with an error, and then its number is not read.
            (request.wr_id, request.send_flags) = (id, SendFlags::empty());
            (request.opcode, request.num_sge) = (opcode, 1);
            (request.remote_addr, request.rkey) = (part.remote, rkey);
        }
        self.next += requests.len();
        sq.number_last(requests);
        self.next == self.parts.len()
    }
}

impl VerbsTransport {
    /// It declines memory that cannot be registered whole, and a read on iWARP, whose sink has to be
    /// opened to the peer part by part.
    pub(super) fn queue_parts(
        &mut self,
        link: Link,
        (token, access): (u64, Access),
        memory: Memory,
        Parts {
            key, list: parts, ..
        }: Parts<'_>,
    ) -> Result<(), Memory> {
        let (direction, limit) = match access {
            Access::Read if memory.is_writable() && !self.device.is_iwarp() => {
                (Direction::Read, self.sizes.max_read)
            }
            Access::Write => (Direction::Write(None), self.sizes.max_write),
            _ => return Err(memory),
        };
        let ([region], Some(sq)) = (memory.regions(), self.seal(link)) else {
            return Err(memory);
        };
        let Some(longest) = check::longest_inside(parts, region.len()) else {
            return Err(memory);
        };
        let Some(whole) = region.block().and_then(|block| self.device.whole(block)) else {
            return Err(memory);
        };
        let (base, lkey) = (region.as_ptr().addr() as u64, whole.region().lkey());
        let pin = whole.into_pin();
        let transfer = Transfer::new(token, memory, Ranges::default());
        let id = self.begin_transfer(link, sq, transfer, direction, Way::Parts);
        let lists = &mut self.transfers.running[id].lists;
        lists.pins.extend(pin);
        let run = &mut lists.run;
        run.fill(parts, longest, limit as usize);
        (run.base, run.lkey, run.rkey) = (base, lkey, key as u32);
        Ok(())
    }

    /// Adds a run's next requests to the chain, and puts what is left back in the backlog.
    pub(super) fn append_parts(&mut self, sq: usize, id: usize) {
        let (sq, running) = (&mut self.send_queues[sq], &mut self.transfers.running[id]);
        let opcode = match running.direction {
            Direction::Read => Opcode::RDMA_READ,
            Direction::Write(_) => Opcode::RDMA_WRITE,
        };
        let is_posted = running.lists.run.append(opcode, sq, &mut self.chain);
        match self.chain.last().filter(|_| is_posted) {
            Some(last) => sq.hold_until_done(running.link, last, [Held::Transfer(id)]),
            None => sq.backlog.push_front(Work::Transfer(id)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(local: usize, remote: u64, len: usize) -> Part {
        Part { local, remote, len }
    }

    #[test]
    fn a_long_part_is_cut() {
        let mut run = Run::default();
        run.fill(&[part(1, 100, 9), part(20, 0, 4)], 9, 4);
        let cut = [
            part(1, 100, 4),
            part(5, 104, 4),
            part(9, 108, 1),
            part(20, 0, 4),
        ];
        assert_eq!(run.parts, cut);
    }
}
