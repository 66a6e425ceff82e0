//! The reads, writes and exposures that the owner asks for.

use rxm_buffers::Memory;

use super::connection::{Connection, Operation};
use super::pipe::Pipe;
use super::{Report, Stream};
use crate::{Access, Error, ErrorKind, Link, Transfer, Transport};

impl<P: Pipe> Stream<P> {
    /// The connection on which `len` bytes of `memory` may be used, and overwritten if `writes`.
    pub(super) fn admit_memory(
        &mut self,
        link: Link,
        memory: &Memory,
        len: u64,
        writes: bool,
    ) -> Result<&mut Connection<P>, Error> {
        if memory.is_device() {
            let text = format_args!(
                "{} cannot reach device memory; use verbs, or a buffer in host memory",
                P::KIND
            );
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        if len > memory.len() as u64 || (writes && !memory.is_writable()) {
            let text = format_args!("the local memory is read-only, or shorter than {len} bytes");
            return Err(Error::new(ErrorKind::InvalidInput, text));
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
        let len = transfer.remote.total_len();
        match self.admit_memory(link, &transfer.memory, len, access == Access::Read) {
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
