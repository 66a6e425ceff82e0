//! Reading and writing a peer's granted memory.

use rxm_transport::{Ranges, Transfer, Transport};

use crate::endpoint::Core;
use crate::ledger::{Report, check_writable};
use crate::operation::{Stage, token};
use crate::sender::{Sender, Step};
use crate::{Completion, Endpoint, Error, Failure, Memory, Operation, Options, Peer, RemoteKey};

impl<T: Transport> Endpoint<T> {
    /// Fills the whole length of `memory` from the start of `remote`, which is one key or up to
    /// four. [`RemoteKey::slice`] gives a key that starts further in.
    ///
    /// A wrong key, range or right fails with `RemoteAccess`. It may also end the connection, and
    /// with it the other operations on that peer; the next one connects again. Over TCP and shared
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
            stage.map(Stage::Read),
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
    /// [`Written`](Operation::Written) completion that carries it.
    pub fn write_with_data(
        &mut self,
        peer: Peer,
        remote: impl AsRef<[RemoteKey]>,
        memory: impl Into<Memory>,
        data: impl Into<Option<u32>>,
        options: impl Into<Options>,
    ) -> Result<(), Failure> {
        let memory = memory.into();
        let stage = Ranges::of_operation(remote.as_ref(), memory.len())
            .map(|remote| Stage::Write(remote, data.into()));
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
        let (slot, options) = (self.core.admit(peer)?, options.into());
        let stage = Stage::Write(
            Ranges::of_operation(remote.as_ref(), bytes.len())?,
            data.into(),
        );
        let copy = self.copy_for(slot, &[bytes])?;
        let report = Report::outbound(Operation::Write, peer, bytes.len(), Memory::None, options);
        self.enqueue(slot, stage, report, Some(copy), options);
        Ok(())
    }

    fn post_transfer(
        &mut self,
        operation: Operation,
        peer: Peer,
        stage: Result<Stage, Error>,
        memory: Memory,
        options: Options,
    ) -> Result<(), Failure> {
        match stage.and_then(|stage| Ok((self.core.admit(peer)?, stage))) {
            Ok((slot, stage)) => {
                let report = Report::outbound(operation, peer, memory.len(), memory, options);
                self.enqueue(slot, stage, report, None, options);
                Ok(())
            }
            Err(error) => Err(Failure::new(error, memory)),
        }
    }
}

impl<T: Transport> Sender<'_, T> {
    pub(crate) fn transfer(&mut self, index: u32, remote: Ranges) -> Transfer {
        let memory = self.connection.op(index).lend();
        Transfer::new(token(self.slot, index), memory, remote)
    }

    pub(crate) fn start_read(&mut self, index: u32, remote: Ranges) -> Step {
        let transfer = self.transfer(index, remote);
        self.transport.read(self.link, transfer);
        self.wait_in(index, Stage::Transferring { paid: false })
    }

    pub(crate) fn start_write(&mut self, index: u32, remote: Ranges, data: Option<u32>) -> Step {
        // Remote data uses one of the peer's receives.
        let paid = data.is_some();
        if paid {
            if !self.connection.session.credits.can_send() {
                return Step::Blocked;
            }
            self.connection.session.credits.spend();
        }
        let transfer = self.transfer(index, remote);
        self.transport.write(self.link, transfer, data);
        self.wait_in(index, Stage::Transferring { paid })
    }
}

impl Core {
    pub(crate) fn on_written(&mut self, slot: u32, data: u64, len: usize) -> Result<(), Error> {
        self.ledger.check_unread(self.connections[slot].pending())?;
        let mut completion = Completion::new(Operation::Written, 0, Memory::None);
        completion.peer = self.map.addresses().peer_at(slot);
        (completion.data, completion.len) = (Some(data), len);
        self.ledger.completions.push(completion);
        Ok(())
    }
}
