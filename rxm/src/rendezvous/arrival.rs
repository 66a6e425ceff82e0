//! What the peer's RTS, CTS and FIN do, and what follows when the transport is done.

use rxm_transport::Ranges;
use rxm_wire::{BufferList, Message};

use super::remote_keys;
use crate::endpoint::Core;
use crate::error::violation;
use crate::label::label_of;
use crate::matching::PendingCompletion;
use crate::operation::{Awaiting, Due, Lent, Stage, Then};
use crate::receive::Body;
use crate::session::{Ending, HEADER_COST};
use crate::{Error, ErrorKind, RemoteKey};

impl Core {
    pub(crate) fn on_rts(
        &mut self,
        slot: u32,
        message: Message,
        msg_id: u64,
        buffers: &BufferList,
    ) -> Result<(), Error> {
        let label = label_of(message.envelope);
        let session = &self.peers[slot].session;
        let (link, is_extended) = (session.receipts.link_of_latest(), session.is_extended());
        let (source, link) = match Ranges::covering(remote_keys(buffers), message.size) {
            Some(source) => (source, link),
            // Like keys of an earlier link, none at all lead to a CTS.
            None if is_extended && buffers.is_empty() => (RemoteKey::default().into(), None),
            None => {
                return Err(violation(
                    "a rendezvous lists less memory than its message holds",
                ));
            }
        };
        if let Some(pending) = self.match_arrival(slot, label, message.size, HEADER_COST)? {
            self.begin_fetch(slot, msg_id, link.map(|_| source), pending);
            return Ok(());
        }
        let body = Body::Rts {
            source,
            msg_id,
            link,
        };
        let id = self.keep_unexpected(slot, label, message.size, body)?;
        if !is_extended {
            return Ok(());
        }
        if self.matching.is_closing() {
            return self.decline(id);
        }
        match self.peers[slot]
            .rendezvous
            .ids()
            .rts_held
            .insert(msg_id, id)
        {
            Some(_) => Err(violation("two announced messages have the same id")),
            None => Ok(()),
        }
    }

    /// The sender cancels an RTS. If a receive or a claim has taken the message, it is too late,
    /// and the rendezvous goes on.
    pub(crate) fn on_cancel(&mut self, slot: u32, msg_id: u64) -> Result<(), Error> {
        match self.peers[slot].rendezvous.ids().rts_held.get(&msg_id) {
            Some(&id) if !self.unexpected.is_claimed(id) => self.decline(id),
            _ => Ok(()),
        }
    }

    pub(crate) fn on_declined(&mut self, slot: u32, msg_id: u64) -> Result<(), Error> {
        let (index, window) = self.answered_send(slot, msg_id)?;
        let state = &mut self.peers[slot];
        let error = match state.op(index).is_cancelled() {
            true => ErrorKind::Cancelled.into(),
            false => Error::new(ErrorKind::Disconnected, "the peer closed its endpoint"),
        };
        let error = error.about(state.address());
        state.op(index).fail(error);
        self.after_window(slot, index, window, Then::Finish);
        Ok(())
    }

    /// The send that an answer to an RTS names, and its rendezvous window.
    fn answered_send(&mut self, slot: u32, msg_id: u64) -> Result<(u32, Option<u32>), Error> {
        let Some((index, Stage::Awaiting(Awaiting::Match { window }))) =
            self.peers[slot].ops.named(msg_id)
        else {
            return Err(violation("a rendezvous reply names no announced message"));
        };
        self.note_answer(slot, index);
        Ok((index, window))
    }

    /// Ends an operation's rendezvous window, if it has one, and goes on as `then` says.
    fn after_window(&mut self, slot: u32, index: u32, window: Option<u32>, then: Then) {
        match (window, then) {
            (Some(window), _) => self.advance(slot, index, Due::Invalidate { window, then }),
            (None, Then::Finish) if self.peers[slot].op(index).is_lent() => {
                self.advance(slot, index, Due::Complete)
            }
            (None, Then::Finish) => self.peers[slot].finish(index, &mut self.matching),
            (None, Then::Write(targets)) if targets.total_len() > 0 => {
                self.advance(slot, index, Due::Write(targets))
            }
            (None, Then::Copy) => self.advance(slot, index, Due::Copy { sent: 0 }),
            (None, Then::Write(_)) => self.advance(slot, index, Due::WriteFin),
        }
    }

    pub(crate) fn begin_fetch(
        &mut self,
        slot: u32,
        msg_id: u64,
        source: Option<Ranges>,
        pending: PendingCompletion,
    ) {
        let state = &mut self.peers[slot];
        if let Some(suspension) = state.session.suspension() {
            // Only this life has the message, and the next link that breaks drops the queued step.
            suspension.set_idle(false);
        }
        let step = Due::Fetch { msg_id, source };
        let index = state.ops.begin(Stage::Due(step), pending, None);
        state.ops.advance(index, step);
    }

    /// The receiver has read our message, or has listed the `targets` to write it into.
    pub(crate) fn on_matched(
        &mut self,
        slot: u32,
        msg_id: u64,
        targets: Option<&BufferList>,
    ) -> Result<(), Error> {
        let (index, window) = self.answered_send(slot, msg_id)?;
        let then = match targets {
            None => Then::Finish,
            Some(targets) if targets.is_empty() && self.peers[slot].session.is_extended() => {
                Then::Copy
            }
            Some(targets) => {
                let len = targets
                    .total_len()
                    .min(self.peers[slot].op(index).len() as u64);
                let ranges = Ranges::covering(remote_keys(targets), len);
                Then::Write(ranges.ok_or_else(|| violation("a list of write targets is invalid"))?)
            }
        };
        self.after_window(slot, index, window, then);
        Ok(())
    }

    /// A data packet may also come for a parked receive, when a new link repeats it.
    pub(crate) fn on_data_packet(
        &mut self,
        slot: u32,
        id: u64,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let state = &mut self.peers[slot];
        let index = state.rendezvous.ids().cts_sent.get(&id).copied();
        let op = index
            .filter(|&it| state.ops.get(it).is_some())
            .map(|it| state.op(it));
        let op = op.filter(|op| match *op.stage() {
            Stage::Awaiting(Awaiting::WriteFin { msg_id, .. })
            | Stage::Awaiting(Awaiting::Replay { msg_id }) => msg_id == id,
            _ => false,
        });
        let Some(op) = op.filter(|op| !op.is_lent() && !op.pending().completion.memory.is_device())
        else {
            return Err(violation("a slice names no receive that asked for it"));
        };
        // The receive may be shorter than the message.
        let room = (op.len() as u64).saturating_sub(offset) as usize;
        if room > 0 {
            op.copy_in(offset as usize, &bytes[..bytes.len().min(room)]);
        }
        Ok(())
    }

    pub(crate) fn on_write_fin(&mut self, slot: u32, done: u64) -> Result<(), Error> {
        let state = &mut self.peers[slot];
        let index = state.rendezvous.ids().cts_sent.remove(&done);
        let named = index.and_then(|index| Some((index, *state.ops.get(index)?.stage())));
        let (index, window) = match named {
            Some((index, Stage::Awaiting(Awaiting::WriteFin { msg_id, window })))
                if msg_id == done =>
            {
                (index, window)
            }
            // The bytes landed on an earlier link.
            Some((index, Stage::Awaiting(Awaiting::Replay { msg_id }))) if msg_id == done => {
                (index, None)
            }
            _ => return Err(violation("a write-done packet names no receive")),
        };
        self.after_window(slot, index, window, Then::Finish);
        Ok(())
    }

    /// The transport has handed back the memory of an operation whose link is still the session's.
    pub(crate) fn on_rendezvous_step(
        &mut self,
        slot: u32,
        index: u32,
        lent: Lent,
        result: Result<(), Error>,
    ) {
        let is_extended = self.peers[slot].session.is_extended();
        match (lent, result) {
            (Lent::Invalidation(then @ Then::Finish), _) | (Lent::Invalidation(then), Ok(())) => {
                self.after_window(slot, index, None, then);
            }
            // The sender has moved the message; see `recall_borrowed`.
            (Lent::Read { msg_id }, Err(error))
                if error.kind() == ErrorKind::RemoteAccess && is_extended =>
            {
                let source = None;
                self.advance(slot, index, Due::Fetch { msg_id, source });
            }
            // The operation stays where it is, and fails with the rest of the session.
            (_, Err(error)) => self.end_session(slot, error, Ending::Fault),
            (Lent::Confirmation, _) => self.peers[slot].finish(index, &mut self.matching),
            (Lent::Write, _) => self.advance(slot, index, Due::WriteFin),
            (Lent::Read { msg_id }, _) => self.advance(slot, index, Due::ReadFin { msg_id }),
            (Lent::Transfer(..), _) => {
                unreachable!("a read or write of the user's is no rendezvous")
            }
        }
    }

    fn advance(&mut self, slot: u32, index: u32, step: Due) {
        self.peers[slot].ops.advance(index, step);
    }
}
