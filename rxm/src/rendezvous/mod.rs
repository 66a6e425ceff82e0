//! Messages that stay with their sender until a receive has matched them.
//!
//! The sender opens a rendezvous window on its memory and sends an RTS. The receiver either reads
//! it and sends a FIN, or opens a window of its own and sends a CTS, upon which the sender writes
//! and sends the FIN. A side that cannot pin its memory, or has it in too many parts, lists none,
//! and if neither can, the bytes are copied into data packets (`Packet::Slice`).
//!
//! The protocol has no packet for failure, so a transfer that fails by itself after the RTS
//! ends the session. This file has our steps, and `arrival` has the peer's.

mod arrival;
mod granted;
mod state;

use rxm_buffers::Region;
use rxm_transport::{Link, MAX_RANGES, Ranges, RendezvousWindow, Transport};
use rxm_wire::{BufferList, HEADER_LEN, Packet, RemoteBuffer};

pub(crate) use self::granted::GRANTED;
pub(crate) use self::state::Handshakes;
use crate::error::violation;
use crate::operation::{Awaiting, Due, Lent, Posted, Stage, Then};
use crate::send::{Sender, Step};
use crate::session::HEADER_COST;
use crate::{Access, Error, ErrorKind, Memory, RemoteKey, Rendezvous};

impl<T: Transport> Sender<'_, T> {
    pub(crate) fn open_send_window(&mut self, index: u32, delivered: bool) -> Step {
        let window = match self.open_window(index, Access::Read) {
            Ok(None) => return Step::Blocked,
            Ok(window) => window,
            Err(error) if !self.can_copy_after(index, &error) => return self.refuse(index, &error),
            Err(_) if self.peer.session.is_extended() => None,
            // libfabric knows no data packets, but takes segments of a message of any length.
            Err(_) if self.peer.terms.takes_segments() => {
                return self.start_segments(index, delivered);
            }
            Err(error) => return self.refuse(index, &error),
        };
        self.peer
            .op(index)
            .enter(Stage::Posted(Posted::Rts { window, delivered }));
        Step::Again
    }

    /// Whether memory that got no window only lacks room under the locked-memory limit, or
    /// in the packet that lists its parts.
    fn can_copy_after(&mut self, index: u32, error: &Error) -> bool {
        error.kind() == ErrorKind::OutOfResources && !self.peer.op(index).memory().is_device()
    }

    /// libfabric acknowledges no message, but its device completes an empty write only once the
    /// segments before that are in the endpoint's buffers.
    pub(crate) fn confirm_segments(&mut self, index: u32) -> Step {
        // No device looks the key up, but some refuse 0.
        let nowhere = RemoteKey {
            key: 1,
            ..RemoteKey::default()
        };
        let transfer = self.transfer(index, nowhere.into());
        self.transport.write(self.link, transfer, None);
        self.went_out(index, Stage::Lent(Lent::Confirmation))
    }

    fn fits_window(&mut self, index: u32) -> bool {
        let op = self.peer.op(index);
        let len = op.len();
        (1..=self.transport.max_window_parts(self.link))
            .contains(&op.memory().pieces(0, len).count())
    }

    /// `None` means that the link has ended, which the next poll reports.
    fn open_window(
        &mut self,
        index: u32,
        access: Access,
    ) -> Result<Option<RendezvousWindow>, Error> {
        if !self.fits_window(index) {
            // A libfabric sender writes a message whole, into at most four ranges.
            let is_forced = access == Access::Write && !self.peer.session.is_extended();
            if !is_forced && self.peer.op(index).len() > 0 {
                return Err(ErrorKind::OutOfResources.into());
            }
            self.use_bounce_buffer(index);
        }
        let op = self.peer.op(index);
        if access == Access::Write {
            clear_if_recycled(op.user_memory());
        }
        if let Some(window) = self.grant_for_rails(index, access) {
            return Ok(Some(window));
        }
        let (token, op) = (self.token(index), self.peer.op(index));
        // A window cannot be empty, so a receive with no room takes one byte.
        let (len, memory) = (op.len().max(1), op.lend());
        let opened = self
            .transport
            .open_window(self.link, token, memory, len, access);
        opened.map(Some).or_else(|failure| {
            op.take_back(failure.memory);
            match failure.error.kind() {
                ErrorKind::Disconnected => Ok(None),
                _ => Err(failure.error),
            }
        })
    }

    /// Gives a receive a bounce buffer, since it needs a window and its own memory fits none.
    fn use_bounce_buffer(&mut self, index: u32) {
        let op = self.peer.op(index);
        if !op.has_copy() {
            let mut copy = self.matching.pool.take(op.len().max(1));
            // The peer may write less than it says, and the pool holds other peers' bytes.
            copy.fill(0);
            self.peer.ops.set_copy(index, copy);
        }
    }

    pub(crate) fn send_rts(&mut self, index: u32, window: Option<RendezvousWindow>) -> Step {
        let op = self.peer.op(index);
        if op.is_cancelled() {
            let Some(window) = window else {
                return self.refuse(index, &ErrorKind::Cancelled.into());
            };
            op.fail(ErrorKind::Cancelled.into());
            self.invalidate(index, window.id);
            return self.wait_in(index, Stage::Lent(Lent::Invalidation(Then::Finish)));
        }
        let (label, len, msg_id) = (op.pending().label(), op.len(), op.id(index));
        let message = self.peer.terms.message(label, len);
        let buffers = listed(window);
        if !self.packet(&Packet::Rendezvous {
            message,
            msg_id,
            buffers,
        }) {
            return Step::Blocked;
        }
        self.peer.charge(len, HEADER_COST);
        self.went_out(
            index,
            Stage::Awaiting(Awaiting::Match {
                window: window.map(|it| it.id),
            }),
        )
    }

    /// Takes a step that the peer or the transport has made possible.
    pub(crate) fn continue_rendezvous(&mut self, index: u32, step: Due) -> Result<Step, Error> {
        let conn_id = self.conn_id();
        Ok(match step {
            Due::Fetch { msg_id, source } => self.fetch(index, msg_id, source)?,
            Due::Cts { msg_id, window } => {
                let buffers = listed(window);
                if !self.link_packet(&Packet::WriteTargets {
                    conn_id,
                    msg_id,
                    buffers,
                }) {
                    return Ok(Step::Blocked);
                }
                let other = self.peer.rendezvous.ids().cts_sent.insert(msg_id, index);
                if other.is_some_and(|other| other != index) {
                    return Err(violation("two announced messages have the same id"));
                }
                self.wait_in(
                    index,
                    Stage::Awaiting(Awaiting::WriteFin {
                        msg_id,
                        window: window.map(|it| it.id),
                    }),
                )
            }
            Due::Invalidate { window, then } => {
                self.invalidate(index, window);
                self.wait_in(index, Stage::Lent(Lent::Invalidation(then)))
            }
            Due::Write(remote) => {
                self.move_message(index, Access::Write, remote);
                self.wait_in(index, Stage::Lent(Lent::Write))
            }
            Due::Copy { sent } => self.send_data_packet(index, sent)?,
            Due::ReadFin { msg_id } => self.send_fin(index, &Packet::ReadDone { conn_id, msg_id }),
            Due::WriteFin => {
                let msg_id = self.peer.op(index).id(index);
                self.send_fin(index, &Packet::WriteDone { conn_id, msg_id })
            }

            Due::Complete => self.finish_on_flush(index),
        })
    }

    fn fetch(&mut self, index: u32, msg_id: u64, source: Option<Ranges>) -> Result<Step, Error> {
        let len = self.peer.op(index).len() as u64;
        // A libfabric sender that is set to write expects a CTS even for a receive with no room.
        let needs_bytes = len > 0 || !self.peer.session.is_extended();
        // An rxm sender can be read whatever the mode, which spares a long list the copy into
        // packets.
        let must_write = source.is_none()
            || (self.settings.rendezvous == Rendezvous::Write
                && (!self.peer.session.is_extended() || self.fits_window(index)));
        let next = match source.and_then(|it| Ranges::covering(it.iter().copied(), len)) {
            _ if must_write && needs_bytes => match self.open_window(index, Access::Write) {
                Ok(None) => return Ok(Step::Blocked),
                Ok(window) => Due::Cts { msg_id, window },
                Err(error)
                    if self.peer.session.is_extended() && self.can_copy_after(index, &error) =>
                {
                    Due::Cts {
                        msg_id,
                        window: None,
                    }
                }
                Err(error) => return Err(error),
            },
            Some(remote) if len > 0 => {
                self.move_message(index, Access::Read, remote);
                return Ok(self.wait_in(index, Stage::Lent(Lent::Read { msg_id })));
            }
            _ => Due::ReadFin { msg_id },
        };
        self.peer.op(index).enter(Stage::Due(next));
        Ok(Step::Again)
    }

    fn send_data_packet(&mut self, index: u32, sent: usize) -> Result<Step, Error> {
        let op = self.peer.op(index);
        if op.memory().is_device() {
            let text = "the peer cannot pin its receive, and device memory cannot be copied to it; \
                        raise its `ulimit -l`";
            return Err(Error::new(ErrorKind::OutOfResources, text));
        }
        let (msg_id, size) = (op.id(index), op.len());
        let len = self.settings.eager_limit.min(size - sent);
        let queued = !self.peer.session.resend.is_full()
            && self.emit(HEADER_LEN + len, false, |state, out| {
                let at = Packet::emit_slice_header(msg_id, sent as u64, len, out);
                state.op(index).copy_out(sent, &mut out[at..]);
            });
        if !queued {
            return Ok(Step::Blocked);
        }
        self.peer.session.resend.excuse(HEADER_LEN + len);
        self.peer.op(index).enter(Stage::Due(match sent + len {
            sent if sent < size => Due::Copy { sent },
            _ => Due::WriteFin,
        }));
        Ok(Step::Again)
    }

    /// Starts the read or write of a message, whose `remote` side the peer has listed.
    fn move_message(&mut self, index: u32, access: Access, remote: Ranges) {
        if self.slice_message(index, access, remote) {
            return;
        }
        let (link, mut transfer) = (
            self.peer.links.inbound().unwrap_or(self.link),
            self.transfer(index, remote),
        );
        match access {
            Access::Read => self.transport.read(link, transfer),
            _ => {
                // A send promises only that its message has left. But a FIN on another link, as in a
                // session with itself, could overtake the write.
                transfer.needs_proof = self.peer.session.is_extended() || link != self.link;
                self.transport.write(link, transfer, None)
            }
        }
        self.flush_if_other(link);
    }

    pub(crate) fn flush_if_other(&mut self, link: Link) {
        if link != self.link {
            self.transport.flush(link);
        }
    }

    /// Sends a FIN. The operation completes only once that has left, since the user may never poll
    /// again after the completion.
    fn send_fin(&mut self, index: u32, packet: &Packet<'_>) -> Step {
        if self.packet(packet) {
            self.finish_on_flush(index)
        } else {
            Step::Blocked
        }
    }
}

/// The peer may write less than it says, and must not be shown another's message.
fn clear_if_recycled(memory: &mut Memory) {
    let is_recycled = |region: &Region| region.block().is_some_and(|it| it.is_recycled());
    if memory.regions().iter().any(is_recycled)
        && let Memory::Buffer(buffer) = memory
    {
        buffer.fill(0);
    }
}

fn listed(window: Option<RendezvousWindow>) -> BufferList {
    window.map_or_else(BufferList::default, |it| buffer_list(&it.ranges, 1))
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
