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
        let (stage, recalled) = (state.ops[index].stage, state.ops.take_back(index, memory));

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
        if !matches!(self.peers[slot].op(index).stage, Stage::Abandoned) {
            self.end_session(slot, error.clone(), Ending::Fault);
        }
        let state = &mut self.peers[slot];
        state.op(index).take_back(Memory::None);
        state.fail(index, &error, &mut self.matching);
        self.map.release(slot);
    }

    /// On iWARP a refusal looks like any other end of the link. So a session repeats the transfer,
    /// and believes in the refusal only once it has ended several links.
    #[cold]
    pub(crate) fn weigh_refusal(&mut self, slot: u32, index: u32, error: Error) -> Error {
        const STRIKES: u8 = 3;
        let state = &mut self.peers[slot];
        let is_on_verbs = state.session.kind().is_rdma() || state.rails.is_some();
        let is_libfabric = state.session.exists() && !state.session.is_extended();
        let op = state.op(index);
        let is_doubtful = self.is_iwarp && (is_on_verbs || matches!(op.stage, Stage::Abandoned));
        if !is_doubtful || error.kind() != ErrorKind::RemoteAccess {
            return error;
        }
        op.strikes = op.strikes.saturating_add(1);
        let names_a_key = matches!(
            op.pending.completion.operation,
            Operation::Read | Operation::Write
        );
        match names_a_key && (is_libfabric || op.strikes >= STRIKES) {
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
