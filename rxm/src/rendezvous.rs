//! Messages that stay with their sender until a receive has matched them.
//!
//! The sender exposes its memory and announces it. The receiver then either reads it and says
//! so, or exposes its own and has the sender write. The protocol has no packet for failure, so a
//! transfer that fails after the announcement ends the connection.

use rxm_transport::{Exposure, Link, MAX_RANGES, Ranges, Transfer, Transport};
use rxm_wire::{BufferList, Message, Packet, RemoteBuffer};

use crate::arrival::violation;
use crate::endpoint::Core;
use crate::ledger::Report;
use crate::operation::{Stage, Then, token};
use crate::sender::{Sender, Step};
use crate::session::label_of;
use crate::unexpected::Body;
use crate::{Access, Error, RemoteKey, Rendezvous};

impl<T: Transport> Sender<'_, T> {
    pub(crate) fn expose_source(&mut self, index: u32) -> Step {
        match self.expose(index, Access::Read) {
            Ok(exposure) => {
                self.connection.op(index).stage = Stage::Announce(exposure);
                Step::Again
            }
            Err(error) => self.refuse(index, &error),
        }
    }

    fn expose(&mut self, index: u32, access: Access) -> Result<Exposure, Error> {
        self.flatten(index, access);
        let op = self.connection.op(index);
        // An empty range cannot be exposed, so a receive with no room takes one byte.
        let (len, memory) = (op.len().max(1), op.lend());
        let exposed =
            self.transport
                .expose(self.link, token(self.slot, index), memory, len, access);
        exposed.map_err(|failure| {
            op.take_back(failure.memory);
            failure.error
        })
    }

    /// Stands one buffer in for memory that a packet's list of ranges cannot describe.
    fn flatten(&mut self, index: u32, access: Access) {
        let op = self.connection.op(index);
        let len = op.len();
        if len > 0 && op.memory().pieces(0, len).count() <= MAX_RANGES {
            return;
        }
        let mut copy = self.ledger.pool.take(len.max(1));
        match access {
            Access::Read => op.memory().copy_out(0, &mut copy),
            // The peer may write less than it says, and the pool holds other peers' bytes.
            _ => copy.fill(0),
        }
        self.connection.copied += op.set_copy(copy);
    }

    pub(crate) fn announce(&mut self, index: u32, exposure: Exposure) -> Step {
        let op = self.connection.op(index);
        let (label, len, msg_id) = (op.report.label(), op.len(), op.id(index));
        let message = self.connection.session.message(label, len);
        let buffers = buffer_list(&exposure.ranges, 1);
        if !self.packet(&Packet::Rendezvous {
            message,
            msg_id,
            buffers,
        }) {
            return Step::Blocked;
        }
        self.connection.tally.sent(len);
        self.wait_in(
            index,
            Stage::Announced {
                exposure: exposure.id,
            },
        )
    }

    /// Takes a step that the peer or the transport has made possible.
    pub(crate) fn continue_rendezvous(&mut self, index: u32) -> Result<Step, Error> {
        let conn_id = self.conn_id();
        let op = self.connection.op(index);
        Ok(match op.stage {
            Stage::Fetch { msg_id, source } => self.fetch(index, msg_id, source)?,
            Stage::AnnounceTargets { msg_id, exposure } => {
                let buffers = buffer_list(&exposure.ranges, 1);
                if !self.packet(&Packet::WriteTargets {
                    conn_id,
                    msg_id,
                    buffers,
                }) {
                    return Ok(Step::Blocked);
                }
                if self.connection.targeted.insert(msg_id, index).is_some() {
                    return Err(violation("two announced messages have the same id"));
                }
                self.wait_in(
                    index,
                    Stage::TargetsAnnounced {
                        exposure: exposure.id,
                    },
                )
            }
            Stage::Withdraw { exposure, then } => {
                self.transport.withdraw(self.link, exposure);
                self.wait_in(index, Stage::Withdrawing(then))
            }
            Stage::Push(remote) => {
                let (link, transfer) = self.reach_announced(index, remote);
                self.transport.write(link, transfer, None);
                self.flush_if_other(link);
                self.wait_in(index, Stage::Pushing)
            }
            Stage::SayReadDone { msg_id } => {
                self.conclude(index, &Packet::ReadDone { conn_id, msg_id })
            }
            Stage::SayWriteDone => {
                let msg_id = op.id(index);
                self.conclude(index, &Packet::WriteDone { conn_id, msg_id })
            }
            stage => unreachable!("{stage:?} is no reply"),
        })
    }

    fn fetch(&mut self, index: u32, msg_id: u64, source: Ranges) -> Result<Step, Error> {
        let len = self.connection.op(index).len() as u64;
        let next = match Ranges::covering(source.iter().copied(), len) {
            _ if self.settings.rendezvous == Rendezvous::Write => Stage::AnnounceTargets {
                msg_id,
                exposure: self.expose(index, Access::Write)?,
            },
            Some(remote) if len > 0 => {
                let (link, transfer) = self.reach_announced(index, remote);
                self.transport.read(link, transfer);
                self.flush_if_other(link);
                return Ok(self.wait_in(index, Stage::Fetching { msg_id }));
            }
            _ => Stage::SayReadDone { msg_id },
        };
        self.connection.op(index).stage = next;
        Ok(Step::Again)
    }

    fn reach_announced(&mut self, index: u32, remote: Ranges) -> (Link, Transfer) {
        (
            self.connection.inbound.unwrap_or(self.link),
            self.transfer(index, remote),
        )
    }

    fn flush_if_other(&mut self, link: Link) {
        if link != self.link {
            self.transport.flush(link);
        }
    }

    /// The operation completes only when the peer's last packet has left, since its owner may
    /// never poll again.
    fn conclude(&mut self, index: u32, packet: &Packet<'_>) -> Step {
        if self.packet(packet) {
            self.finish_on_leaving(index)
        } else {
            Step::Blocked
        }
    }
}

impl Core {
    pub(crate) fn on_announcement(
        &mut self,
        slot: u32,
        message: Message,
        msg_id: u64,
        buffers: &BufferList,
    ) -> Result<(), Error> {
        let source = Ranges::covering(remote_keys(buffers), message.size)
            .ok_or_else(|| violation("a rendezvous lists less memory than its message holds"))?;
        let label = label_of(message.envelope);
        match self.match_arrival(slot, label, message.size)? {
            Some(report) => self.begin_fetch(slot, msg_id, source, report),
            None => {
                self.keep_unexpected(slot, label, message.size, Body::Announced(source, msg_id))?;
            }
        }
        Ok(())
    }

    pub(crate) fn begin_fetch(&mut self, slot: u32, msg_id: u64, source: Ranges, report: Report) {
        let connection = &mut self.connections[slot];
        let stage = Stage::Fetch { msg_id, source };
        let index = connection.begin(stage, report, None);
        connection.advance(index, stage);
        self.connections.mark(slot);
    }

    /// The receiver has read our message, or has listed the `targets` to write it into.
    pub(crate) fn on_matched(
        &mut self,
        slot: u32,
        msg_id: u64,
        targets: Option<&BufferList>,
    ) -> Result<(), Error> {
        let unknown = || violation("a rendezvous reply names no announced message");
        let (index, op) = self.connections[slot]
            .op_named(msg_id)
            .ok_or_else(unknown)?;
        let Stage::Announced { exposure } = op.stage else {
            return Err(unknown());
        };
        let then = match targets {
            None => Then::Finish,
            Some(targets) => {
                let len = targets.total_len().min(op.len() as u64);
                let ranges = Ranges::covering(remote_keys(targets), len);
                Then::Push(ranges.ok_or_else(|| violation("a list of write targets is invalid"))?)
            }
        };
        self.advance(slot, index, Stage::Withdraw { exposure, then });
        Ok(())
    }

    pub(crate) fn on_write_done(&mut self, slot: u32, done: u64) -> Result<(), Error> {
        let connection = &mut self.connections[slot];
        let index = connection.targeted.remove(&done);
        match index.map(|index| (index, connection.op(index).stage)) {
            Some((index, Stage::TargetsAnnounced { exposure })) => {
                self.advance(
                    slot,
                    index,
                    Stage::Withdraw {
                        exposure,
                        then: Then::Finish,
                    },
                );
                Ok(())
            }
            _ => Err(violation("a write-done packet names no receive")),
        }
    }

    /// The transport has handed back the memory of a rendezvous.
    pub(crate) fn on_rendezvous_step(&mut self, slot: u32, index: u32, result: Result<(), Error>) {
        let connection = &mut self.connections[slot];
        let next = match (connection.op(index).stage, result) {
            (Stage::Withdrawing(Then::Finish), _) => {
                return connection.finish(index, &mut self.ledger);
            }
            // The operation stays where it is, and fails with the rest of the connection.
            (_, Err(error)) => return self.break_connection(slot, error),
            (Stage::Withdrawing(Then::Push(targets)), _) if targets.total_len() > 0 => {
                Stage::Push(targets)
            }
            (Stage::Withdrawing(Then::Push(_)) | Stage::Pushing, _) => Stage::SayWriteDone,
            (Stage::Fetching { msg_id }, _) => Stage::SayReadDone { msg_id },
            (stage, _) => unreachable!("memory came back by itself in {stage:?}"),
        };
        self.advance(slot, index, next);
    }

    fn advance(&mut self, slot: u32, index: u32, stage: Stage) {
        self.connections[slot].advance(index, stage);
        self.connections.mark(slot);
    }
}

/// The wire's form of `ranges`, with lengths in elements of `unit` bytes.
pub(crate) fn buffer_list(ranges: &Ranges, unit: u64) -> BufferList {
    let mut buffers = [RemoteBuffer::default(); MAX_RANGES];
    for (buffer, range) in buffers.iter_mut().zip(ranges.iter()) {
        *buffer = RemoteBuffer {
            addr: range.address,
            len: range.len / unit,
            key: range.key,
        };
    }
    BufferList::new(&buffers[..ranges.len()]).unwrap_or_default()
}

pub(crate) fn remote_keys(list: &BufferList) -> impl Iterator<Item = RemoteKey> {
    list.iter().map(|buffer| RemoteKey {
        address: buffer.addr,
        len: buffer.len,
        key: buffer.key,
    })
}
