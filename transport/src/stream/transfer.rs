//! The reads, writes and exposures that the owner asks for.

use rxm_buffers::Memory;

use super::connection::{Connection, Operation};
use super::pipe::Pipe;
use super::{Report, Stream};
use crate::{Access, Error, ErrorKind, Exposure, Failure, Link, Transfer, Transport, check};

impl<P: Pipe> Stream<P> {
    /// The connection on which `memory` may be used.
    fn admit_memory(&mut self, link: Link, memory: &Memory) -> Result<&mut Connection<P>, Error> {
        if memory.is_device() {
            let text = format_args!(
                "{} cannot reach device memory; use verbs, or a buffer in host memory",
                P::KIND
            );
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        self.established(link).ok_or(ErrorKind::Disconnected.into())
    }

    pub(super) fn submit(
        &mut self,
        link: Link,
        transfer: Transfer,
        access: Access,
        data: Option<u32>,
    ) {
        let checked = check::transfer(&transfer, access == Access::Read);
        match checked.and_then(|()| self.admit_memory(link, &transfer.memory)) {
            Ok(connection) => connection.submit(Operation {
                transfer,
                access,
                data,
            }),
            Err(error) => {
                self.reports
                    .push_back(Report::Done(transfer.token, Err(error), transfer.memory))
            }
        }
    }

    pub(super) fn open_exposure(
        &mut self,
        link: Link,
        token: u64,
        memory: Memory,
        len: usize,
        access: Access,
    ) -> Result<Exposure, Failure> {
        let checked = check::exposure(&memory, len, access);
        match checked.and_then(|()| self.admit_memory(link, &memory)) {
            Ok(connection) => Ok(connection.memory.expose(token, memory, len, access)),
            Err(error) => Err(Failure::new(error, memory)),
        }
    }

    pub(super) fn withdraw_exposure(&mut self, link: Link, exposure: u32) {
        // The pipe may have finished with the memory without our having asked since.
        if self
            .links
            .get(link)
            .is_some_and(|connection| connection.is_using(exposure))
        {
            self.flush(link);
        }
        let Some(connection) = self.links.get(link) else {
            return;
        };
        let in_use = connection.is_using(exposure);
        let Some(exposed) = connection.memory.withdraw(exposure) else {
            return;
        };
        if in_use {
            let text = "a transfer was abandoned while the peer was in the middle of it";
            self.sever(link, Error::new(ErrorKind::Disconnected, text));
        }
        self.reports
            .push_back(Report::Done(exposed.token, Ok(()), exposed.memory));
    }
}
