//! Reading and writing a peer's granted memory.

mod atomic;
mod batch;
mod counting;
mod order;

use rxm_transport::{Ranges, Transfer, Transport};
use rxm_wire::{Packet, WriteTerms};

pub use self::atomic::{Atomic, Element};
pub use self::batch::Batch;
pub(crate) use self::order::WriteOrder;
use crate::endpoint::Core;
use crate::error::earlier_write_failed;
use crate::matching::{PendingCompletion, check_writable};
use crate::operation::{Direction, Lent, Posted, Stage};
use crate::rail::{Lookup, Rails};
use crate::send::{Sender, Step};
use crate::session::HEADER_COST;
use crate::{
    Completion, Endpoint, Error, ErrorKind, Failure, Memory, Operation, Options, Peer, RemoteKey,
};

impl<T: Transport> Endpoint<T> {
    /// Fills the whole length of `memory` from the start of `remote`, which is one key or up to
    /// four. [`RemoteKey::slice`] gives a key that starts further in.
    ///
    /// A wrong key, range or right fails with `RemoteAccess`. With a libfabric peer it may also
    /// fail the other operations on that peer; the next one connects again. Over TCP and shared
    /// memory, the peer has to be making progress.
    pub fn read(
        &mut self,
        peer: Peer,
        remote: impl AsRef<[RemoteKey]>,
        memory: impl Into<Memory>,
        options: impl Into<Options>,
    ) -> Result<(), Failure> {
        let memory = memory.into();
        let stage = check_writable(&memory)
            .and_then(|()| Ranges::of_operation(remote.as_ref(), memory.len()));
        self.post_transfer(
            Operation::Read,
            peer,
            stage.map(|remote| Posted::Transfer(Direction::Read, remote)),
            memory,
            options.into(),
        )
    }

    /// Writes `memory` to the start of `remote`, under the rules of [`read`](Self::read). It
    /// completes once the bytes are in place, and they are there before any later message arrives.
    pub fn write(
        &mut self,
        peer: Peer,
        remote: impl AsRef<[RemoteKey]>,
        memory: impl Into<Memory>,
        options: impl Into<Options>,
    ) -> Result<(), Failure> {
        self.write_with_data(peer, remote, memory, None, options)
    }

    /// Like [`write`](Self::write). With `data`, the peer then gets a
    /// [`Written`](Operation::Written) completion that carries it, and that vouches for the earlier
    /// writes too. If one of those fails and its completion had not been taken when this one was posted,
    /// this one fails as well, and the peer gets nothing.
    pub fn write_with_data(
        &mut self,
        peer: Peer,
        remote: impl AsRef<[RemoteKey]>,
        memory: impl Into<Memory>,
        data: impl Into<Option<u32>>,
        options: impl Into<Options>,
    ) -> Result<(), Failure> {
        self.write_with_wide_data(peer, remote, memory, data.into().map(u64::from), options)
    }

    /// Like [`write_with_data`](Self::write_with_data), with 64 bits. A change of the upper 32 costs
    /// a packet. To a libfabric peer, the write fails with `Unsupported` unless they are zero.
    pub fn write_with_wide_data(
        &mut self,
        peer: Peer,
        remote: impl AsRef<[RemoteKey]>,
        memory: impl Into<Memory>,
        data: Option<u64>,
        options: impl Into<Options>,
    ) -> Result<(), Failure> {
        let memory = memory.into();
        let stage = Ranges::of_operation(remote.as_ref(), memory.len())
            .map(|remote| Posted::Transfer(Direction::Write(data), remote));
        self.post_transfer(Operation::Write, peer, stage, memory, options.into())
    }

    /// Like [`write_with_data`](Self::write_with_data), from a copy of `bytes`.
    pub fn write_copy(
        &mut self,
        peer: Peer,
        remote: impl AsRef<[RemoteKey]>,
        bytes: &[u8],
        data: impl Into<Option<u32>>,
        options: impl Into<Options>,
    ) -> Result<(), Error> {
        self.write_copy_with_wide_data(peer, remote, bytes, data.into().map(u64::from), options)
    }

    /// Like [`write_with_wide_data`](Self::write_with_wide_data), from a copy of `bytes`.
    pub fn write_copy_with_wide_data(
        &mut self,
        peer: Peer,
        remote: impl AsRef<[RemoteKey]>,
        bytes: &[u8],
        data: Option<u64>,
        options: impl Into<Options>,
    ) -> Result<(), Error> {
        let options = options.into();
        let remote = Ranges::of_operation(remote.as_ref(), bytes.len())?;
        let stage = Posted::Transfer(Direction::Write(data), remote);
        let slot = self.core.admit(peer, options.life)?;
        let copy = self.copy_for(slot, &[bytes])?;
        let pending =
            PendingCompletion::outbound(Operation::Write, peer, bytes.len(), Memory::None, options);
        self.core.peers[slot].note_transfer(&self.core.matching);
        self.enqueue(slot, stage, pending, Some(copy), options);
        Ok(())
    }

    fn post_transfer(
        &mut self,
        operation: Operation,
        peer: Peer,
        stage: Result<Posted, Error>,
        memory: Memory,
        options: Options,
    ) -> Result<(), Failure> {
        match stage.and_then(|stage| Ok((self.core.admit(peer, options.life)?, stage))) {
            Ok((slot, stage)) => {
                let pending =
                    PendingCompletion::outbound(operation, peer, memory.len(), memory, options);
                self.core.peers[slot].note_transfer(&self.core.matching);
                self.enqueue(slot, stage, pending, None, options);
                Ok(())
            }
            Err(error) => Err(Failure::new(error, memory)),
        }
    }
}

impl<T: Transport> Sender<'_, T> {
    pub(crate) fn transfer(&mut self, index: u32, remote: Ranges) -> Transfer {
        let memory = self.peer.op(index).lend();
        Transfer::new(self.token(index), memory, remote)
    }

    pub(crate) fn start_transfer(
        &mut self,
        index: u32,
        direction: Direction,
        remote: Ranges,
    ) -> Step {
        if let Some(step) = self
            .check_transfer(index, direction)
            .or_else(|| self.slice_transfer(index, direction, remote))
        {
            return step;
        }
        // Remote data becomes a completion at the peer, which nothing else would bound.
        let need = if direction.has_data() { HEADER_COST } else { 0 };
        if !self.peer.session.send_window.covers(need) {
            return self.ask_for_window(need, None, true);
        }
        if let Direction::Write(Some(data)) = direction
            && let Some(step) = self.send_write_terms(index, data, &remote)
        {
            return step;
        }
        if !self.submit_transfer(index) {
            return Step::Blocked;
        }
        if self.peer.op(index).has_copy() {
            self.peer.report_access(direction.access(), &remote);
        }
        let denied = self.peer.session.resend.denied();
        self.peer.ops.note_unsliced(index, denied);
        self.peer.session.send_window.spend(need);
        self.went_out(index, Stage::Lent(Lent::Transfer(direction, remote)))
    }

    /// Fails a write that cannot succeed, before a later one could vouch for it.
    fn check_transfer(&mut self, index: u32, direction: Direction) -> Option<Step> {
        if direction.has_data() && self.peer.follows_failed_write(index) {
            return Some(self.refuse(index, &earlier_write_failed()));
        }
        let (kind, is_write) = (self.link.kind(), matches!(direction, Direction::Write(_)));
        (is_write && !kind.is_rdma() && self.peer.op(index).memory().is_device()).then(|| {
            let text = format_args!(
                "{kind} cannot reach device memory; use verbs, or a buffer in host memory"
            );
            (self.peer).fail_write(
                index,
                &Error::new(ErrorKind::Unsupported, text),
                self.matching,
            );
            Step::Done
        })
    }

    /// A device carries 32 bits with a write, and the length of its last work request. The rest goes
    /// ahead in a packet when it changes. `None` means that the peer has it.
    fn send_write_terms(&mut self, index: u32, data: u64, remote: &Ranges) -> Option<Step> {
        let (session, len) = (&self.peer.session, remote.total_len());
        // With rails, it may be repeated on another transport.
        let may_be_cut = session.is_extended()
            && (session.kind().is_rdma() || self.peer.rails.is_some())
            && (remote.len() > 1 || len > self.settings.eager_limit as u64);
        let terms = WriteTerms {
            high_data: (data >> 32) as u32,
            len: if may_be_cut { len } else { 0 },
            denied: if session.is_extended() {
                session.resend.denied()
            } else {
                0
            },
        };
        if session.has_told(terms) {
            return None;
        }
        if !self.peer.session.is_extended() {
            let text = "a write to a libfabric peer carries at most 32 bits of remote data";
            return Some(self.refuse(index, &Error::new(ErrorKind::Unsupported, text)));
        }
        if !self.packet(&Packet::WriteTerms(terms)) {
            return Some(Step::Blocked);
        }
        self.peer.session.write_terms_sent(terms);
        None
    }

    /// Gives a read or write to the transport, unless it lacks a credit or a key.
    pub(crate) fn submit_transfer(&mut self, index: u32) -> bool {
        let (direction, remote) = match *self.peer.op(index).stage() {
            Stage::Posted(Posted::Transfer(direction, remote))
            | Stage::Lent(Lent::Transfer(direction, remote)) => (direction, remote),
            stage => unreachable!("{stage:?} is no transfer"),
        };
        let Some(remote) = self.on_main_link(remote) else {
            return false;
        };
        // Remote data uses one of the peer's receives.
        if direction.has_data() {
            if !self.peer.terms.credits.can_send() {
                return false;
            }
            self.peer.terms.credits.spend();
        }
        let transfer = self.transfer(index, remote);
        match direction {
            Direction::Read => self.transport.read(self.link, transfer),
            Direction::Write(data) => {
                self.transport
                    .write(self.link, transfer, data.map(|data| data as u32))
            }
        }
        true
    }

    /// `remote` with the keys of the peer's device on the main link, once those are known.
    #[inline]
    fn on_main_link(&mut self, remote: Ranges) -> Option<Ranges> {
        let Some(rails) = &self.peer.rails else {
            return Some(remote);
        };
        let path = Rails::main_path(Some(rails), self.link);
        remote.with_keys(|key| match self.key_on(path, key) {
            Lookup::Known(key) => Some(key),
            Lookup::Asked => None,
            // The device refuses this one, like any other wrong key.
            Lookup::Refused => Some(0),
        })
    }
}

impl Core {
    /// A read or write has ended by itself. If it is `recalled`, the session has left its link.
    pub(crate) fn on_transfer_done(
        &mut self,
        slot: u32,
        index: u32,
        direction: Direction,
        result: Result<(), Error>,
        recalled: bool,
    ) {
        let state = &mut self.peers[slot];
        let Err(error) = result else {
            return state.finish_transfer(index, &mut self.matching);
        };
        let is_follower = error.kind() == ErrorKind::Cancelled && direction.has_data();
        match direction {
            _ if is_follower => {
                state.fail_write(index, &earlier_write_failed(), &mut self.matching)
            }
            Direction::Read => return state.fail(index, &error, &mut self.matching),
            Direction::Write(_) => state.fail_write(index, &error, &mut self.matching),
        }
        if error.kind() == ErrorKind::RemoteAccess {
            state.note_denied_write();
        } else if direction.has_data() && !recalled {
            // It failed on our side and used no receive, so the peer will never return its credit.
            state.terms.credits.add(1);
        }
    }

    pub(crate) fn on_written(&mut self, slot: u32, data: u64, len: usize) -> Result<(), Error> {
        self.check_open(slot, 0)?;
        self.charge_arrival(slot, HEADER_COST)?;
        let state = &mut self.peers[slot];
        self.matching.check_unread(state.pending())?;
        let mut completion = Completion::new(Operation::Written, 0, Memory::None);
        let terms = state.session.write_terms();
        completion.data = Some(u64::from(terms.high_data) << 32 | data);
        completion.len = if terms.len > 0 {
            terms.len as usize
        } else {
            len
        };
        completion.life = state.session.life();
        let is_void = state.session.is_extended() && state.session.receipts.denied() > terms.denied;
        if state.session.receipts.count_written() {
            self.plan_ack(slot);
        }
        if !is_void {
            completion.peer = self.handle(slot);
            self.matching.completions.push(completion);
        }
        Ok(())
    }
}
