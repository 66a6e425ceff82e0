//! Messages that travel in several packets.

use rxm_queues::UnexpectedId;
use rxm_transport::Transport;
use rxm_wire::{HEADER_LEN, Segment, SegmentKind};

use crate::arrival::violation;
use crate::endpoint::Core;
use crate::ledger::Report;
use crate::operation::Stage;
use crate::sender::{Sender, Step};
use crate::session::label_of;
use crate::unexpected::Body;
use crate::{Error, ErrorKind, budget};

/// The most messages from one peer that may be unfinished at once. rxm and libfabric send one
/// after the other.
const MAX_ASSEMBLIES: usize = 256;

/// A message of which some segments have arrived.
#[derive(Debug)]
pub(crate) struct Assembly {
    msg_id: u64,
    size: u64,
    received: u64,
    sink: Sink,
}

#[derive(Clone, Copy, Debug)]
enum Sink {
    Receive(u32),
    Unexpected(UnexpectedId),
}

impl<T: Transport> Sender<'_, T> {
    pub(crate) fn start_segments(&mut self, index: u32, delivered: bool) -> Step {
        let op = self.connection.op(index);
        op.stage = Stage::Segments { sent: 0, delivered };
        let len = op.len();
        self.connection.session.budget.spend(budget::cost(len));
        self.connection.tally.sent(len);
        Step::Again
    }

    pub(crate) fn send_segment(&mut self, index: u32, sent: usize, delivered: bool) -> Step {
        let full = self.settings.eager_limit.min(u16::MAX.into());
        let op = self.connection.op(index);
        let (label, size, msg_id) = (op.report.label(), op.len(), op.id(index));
        let len = full.min(size - sent);
        let kind = match sent {
            0 => SegmentKind::First,
            _ if sent + len < size => SegmentKind::Middle,
            _ => SegmentKind::Last,
        };
        let message = self.connection.session.message(label, size);
        let segment = Segment {
            message,
            msg_id,
            kind,
            number: (sent / full) as u32,
            len: len as u16,
        };
        let queued = self.emit(HEADER_LEN + len, false, |connection, out| {
            let at = segment.emit_header(out);
            let op = connection.op(index);
            op.memory().copy_out(sent, &mut out[at..]);
            op.stage = Stage::Segments {
                sent: sent + len,
                delivered,
            };
        });
        match kind {
            _ if !queued => Step::Blocked,
            SegmentKind::Last => self.message_queued(index, delivered),
            _ => Step::Again,
        }
    }
}

impl Core {
    pub(crate) fn on_segment(
        &mut self,
        slot: u32,
        segment: Segment,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let assemblies = &self.connections[slot].assemblies;
        let known = assemblies
            .iter()
            .rposition(|assembly| assembly.msg_id == segment.msg_id);
        let position = match (segment.kind, known) {
            (SegmentKind::First, None) => self.begin_assembly(slot, segment)?,
            (SegmentKind::First, Some(_)) => return Err(violation("a message began twice")),
            (_, None) => return Err(violation("a segment belongs to no message")),
            (_, Some(position)) => position,
        };

        let connection = &mut self.connections[slot];
        let assembly = &mut connection.assemblies[position];
        let (offset, sink) = (assembly.received as usize, assembly.sink);
        assembly.received += bytes.len() as u64;
        let last = segment.kind == SegmentKind::Last;
        if assembly.received > assembly.size || (last && assembly.received < assembly.size) {
            return Err(violation("segments do not add up to their message's size"));
        }
        if last {
            connection.assemblies.swap_remove(position);
        }
        match sink {
            Sink::Receive(index) => {
                connection.op(index).report.fill(offset, bytes);
                if last {
                    connection.finish(index, &mut self.ledger);
                }
                Ok(())
            }
            Sink::Unexpected(id) => self.append_unexpected(slot, id, bytes, last),
        }
    }

    fn begin_assembly(&mut self, slot: u32, segment: Segment) -> Result<usize, Error> {
        let position = self.connections[slot].assemblies.len();
        if position == MAX_ASSEMBLIES {
            let text = format_args!("the peer left {MAX_ASSEMBLIES} segmented messages unfinished");
            return Err(Error::new(ErrorKind::LimitExceeded, text));
        }
        let (label, size) = (label_of(segment.message.envelope), segment.message.size);
        let msg_id = segment.msg_id;
        let sink = match self.match_arrival(slot, label, size)? {
            Some(report) => {
                self.payload_consumed(slot, size);
                Sink::Receive(self.connections[slot].begin(Stage::Assembling, report, None))
            }
            None => {
                let body = Body::Bytes {
                    bytes: self.ledger.pool.take(0),
                    unfinished: Some(msg_id),
                };
                Sink::Unexpected(self.keep_unexpected(slot, label, size, body)?)
            }
        };
        self.connections[slot].assemblies.push(Assembly {
            msg_id,
            size,
            received: 0,
            sink,
        });
        Ok(position)
    }

    /// Sends the rest of an unexpected message to the receive that has now matched it.
    pub(crate) fn redirect_assembly(&mut self, slot: u32, msg_id: u64, report: Report) {
        let connection = &mut self.connections[slot];
        let index = connection.begin(Stage::Assembling, report, None);
        for assembly in connection
            .assemblies
            .iter_mut()
            .filter(|each| each.msg_id == msg_id)
        {
            assembly.sink = Sink::Receive(index);
        }
    }
}
