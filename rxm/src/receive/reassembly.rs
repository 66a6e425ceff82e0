//! Putting together the messages that travel in several packets.

use rxm_buffers::View;
use rxm_queues::UnexpectedId;
use rxm_wire::{Segment, SegmentKind};

use crate::endpoint::Core;
use crate::error::violation;
use crate::label::label_of;
use crate::matching::{PendingCompletion, Receive};
use crate::operation::{Awaiting, Stage};
use crate::receive::Body;
use crate::session::cost;
use crate::{Error, ErrorKind};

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

impl Core {
    pub(crate) fn on_segment(
        &mut self,
        slot: u32,
        segment: Segment,
        bytes: View<'_>,
    ) -> Result<(), Error> {
        let assemblies = &self.peers[slot].inbox.assemblies;
        let known = assemblies
            .iter()
            .rposition(|assembly| assembly.msg_id == segment.msg_id);
        let position = match (segment.kind, known) {
            (SegmentKind::First, None) => self.begin_assembly(slot, segment)?,
            (SegmentKind::First, Some(_)) => return Err(violation("a message began twice")),
            (_, None) => return Err(violation("a segment belongs to no message")),
            (_, Some(position)) => position,
        };

        let state = &mut self.peers[slot];
        let assembly = &mut state.inbox.assemblies[position];
        let (offset, sink) = (assembly.received as usize, assembly.sink);
        assembly.received += bytes.len() as u64;
        let last = segment.kind == SegmentKind::Last;
        if assembly.received > assembly.size || (last && assembly.received < assembly.size) {
            return Err(violation("segments do not add up to their message's size"));
        }
        if last {
            state.inbox.assemblies.swap_remove(position);
            if state.session.can_resume() {
                let sent = state.session.resend.sent();
                state.session.receipts.end_segments(sent);
            }
        }
        match sink {
            Sink::Receive(index) => {
                state.op(index).fill_from(offset, bytes);
                if last {
                    state.finish(index, &mut self.matching);
                }
                Ok(())
            }
            Sink::Unexpected(id) => self.append_unexpected(slot, id, bytes, last),
        }
    }

    fn begin_assembly(&mut self, slot: u32, segment: Segment) -> Result<usize, Error> {
        let position = self.peers[slot].inbox.assemblies.len();
        if position == MAX_ASSEMBLIES {
            let text = format_args!("the peer left {MAX_ASSEMBLIES} segmented messages unfinished");
            return Err(Error::new(ErrorKind::LimitExceeded, text));
        }
        let (label, size) = (label_of(segment.message.envelope), segment.message.size);
        let msg_id = segment.msg_id;
        let matched = self.match_arrival(slot, label, size, cost(size as usize))?;
        let discard = || self.pending_for(Receive::discarding(), slot, label, size);
        let sink = match matched.or_else(|| self.matching.is_closing().then(discard)) {
            Some(pending) => Sink::Receive(self.peers[slot].ops.begin(
                Stage::Awaiting(Awaiting::Segments),
                pending,
                None,
            )),
            None => {
                let body = Body::Bytes {
                    bytes: self.matching.pool.take(0),
                    unfinished: Some(msg_id),
                };
                Sink::Unexpected(self.keep_unexpected(slot, label, size, body)?)
            }
        };
        self.peers[slot].inbox.assemblies.push(Assembly {
            msg_id,
            size,
            received: 0,
            sink,
        });
        Ok(position)
    }

    /// Sends the rest of an unexpected message to the receive that has now matched it.
    pub(crate) fn redirect_assembly(&mut self, slot: u32, msg_id: u64, pending: PendingCompletion) {
        let state = &mut self.peers[slot];
        let index = state
            .ops
            .begin(Stage::Awaiting(Awaiting::Segments), pending, None);
        for assembly in state
            .inbox
            .assemblies
            .iter_mut()
            .filter(|each| each.msg_id == msg_id)
        {
            assembly.sink = Sink::Receive(index);
        }
    }
}
