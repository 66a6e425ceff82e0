//! What follows when the transport hands an operation's memory back.

use crate::endpoint::Core;
use crate::error::is_from_link;
use crate::operation::{Lent, Stage};
use crate::session::Ending;
use crate::{Error, ErrorKind, Memory, Operation};

impl Core {
    /// An operation's transfer or rendezvous window is over.
    pub(crate) fn on_memory_back(
        &mut self,
        slot: u32,
        index: u32,
        result: Result<(), Error>,
        memory: Memory,
    ) {
        let result = match result {
            Err(error) if error.kind() == ErrorKind::System && matches!(memory, Memory::None) => {
                return self.on_leaked(slot, index, error);
            }
            result => result,
        };
        let state = &mut self.peers[slot];
        let (stage, recalled) = (
            *state.ops[index].stage(),
            state.ops.take_back(index, memory),
        );

        match (stage, result) {
            (Stage::Abandoned, result) => self.finish_abandoned(slot, index, result),
            // The link has ended, and what becomes of the session decides.
            (_, Err(error)) if is_from_link(&error, recalled) => {}
            (Stage::Lent(Lent::Transfer(direction, _)), result) => {
                self.on_transfer_done(slot, index, direction, result, recalled);
            }
            (Stage::Sliced { .. }, result) => self.on_sliced_done(slot, index, result, recalled),
            _ if recalled => {}
            (Stage::Lent(lent), result) => self.on_rendezvous_step(slot, index, lent, result),
            // A rendezvous window has failed. Its operation ends with the rest of the session.
            (_, Err(error)) => self.end_session(slot, error, Ending::Fault),
            (stage, Ok(())) => unreachable!("memory came back by itself in {stage:?}"),
        }
    }

    /// The transport had to leak an operation's memory, so nothing can repeat the operation.
    #[cold]
    fn on_leaked(&mut self, slot: u32, index: u32, error: Error) {
        if !matches!(self.peers[slot].op(index).stage(), Stage::Abandoned) {
            self.end_session(slot, error.clone(), Ending::Fault);
        }
        let state = &mut self.peers[slot];
        state.op(index).take_back(Memory::None);
        state.fail(index, &error, &mut self.matching);
        self.map.release(slot);
    }

    /// Weighs the error of a transfer that is no slice, and so was on the session's main link.
    #[cold]
    pub(super) fn weigh_error(&mut self, slot: u32, index: u32, error: Error) -> Error {
        let (state, op) = (&self.peers[slot], &self.peers[slot].ops[index]);
        match state.session.kind().is_rdma() || matches!(op.stage(), Stage::Abandoned) {
            true => self.weigh_refusal(slot, index, op.strikes(), error),
            false => error,
        }
    }

    /// On iWARP a refusal looks like any other end of the link. So a session repeats the transfer,
    /// and believes in the refusal only once it has ended several links. `strikes` is the operation's
    /// count when the transfer started, so that slices which were under way together add only one.
    #[cold]
    pub(crate) fn weigh_refusal(
        &mut self,
        slot: u32,
        index: u32,
        strikes: u8,
        error: Error,
    ) -> Error {
        const STRIKES: u8 = 3;
        let state = &mut self.peers[slot];
        let is_libfabric = state.session.exists() && !state.session.is_extended();
        let op = state.op(index);
        if !self.is_iwarp || error.kind() != ErrorKind::RemoteAccess {
            return error;
        }
        op.strike(strikes);
        let names_a_key = matches!(
            op.pending().completion.operation,
            Operation::Read | Operation::Write
        );
        match names_a_key && (is_libfabric || op.strikes() >= STRIKES) {
            true => error,
            false => Error::new(ErrorKind::Disconnected, "the peer closed the connection"),
        }
    }

    fn finish_abandoned(&mut self, slot: u32, index: u32, result: Result<(), Error>) {
        let state = &mut self.peers[slot];
        // A receive names no key, and keeps the error of its session.
        let is_receive = state.ops[index].is_receive();
        match result {
            // This operation is why the link broke, and only it should say so.
            Err(error) if error.kind() == ErrorKind::RemoteAccess && !is_receive => {
                state.fail(index, &error, &mut self.matching);
            }
            _ => state.finish(index, &mut self.matching),
        }
        self.map.release(slot);
    }
}
