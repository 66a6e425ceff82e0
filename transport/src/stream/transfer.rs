//! The reads, writes and rendezvous windows that the owner asks for.

use rxm_buffers::Memory;
use rxm_wire::tcp::ScatterList;

use super::connection::{Connection, Operation};
use super::pipe::Pipe;
use super::{Notification, Stream};
use crate::{
    Access, Error, ErrorKind, Failure, Link, Parts, RendezvousWindow, Transfer, Transport, check,
};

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
            Err(error) => self.notifications.push_back(Notification::Done(
                transfer.token,
                Err(error),
                transfer.memory,
            )),
        }
    }

    /// It declines reads, whose parts the peer would have to find one by one anyway.
    pub(super) fn submit_parts(
        &mut self,
        link: Link,
        (token, access): (u64, Access),
        memory: Memory,
        remote: Parts<'_>,
    ) -> Result<(), Memory> {
        let is_fit = access == Access::Write
            && remote.list.len() <= ScatterList::CAPACITY
            && check::longest_inside(remote.list, memory.len()).is_some();
        match self.admit_memory(link, &memory) {
            Ok(connection)
                if is_fit && connection.takes_transfer() && connection.outbox.takes_list() =>
            {
                connection.scatter(token, memory, remote);
                Ok(())
            }
            _ => Err(memory),
        }
    }

    pub(super) fn add_window(
        &mut self,
        link: Link,
        token: u64,
        memory: Memory,
        len: usize,
        access: Access,
    ) -> Result<RendezvousWindow, Failure> {
        let checked = check::window(&memory, len, access);
        match checked.and_then(|()| self.admit_memory(link, &memory)) {
            Ok(connection) => Ok(connection.memory.open_window(token, memory, len, access)),
            Err(error) => Err(Failure::new(error, memory)),
        }
    }

    pub(super) fn invalidate_window(&mut self, link: Link, window: u32) {
        // The pipe may have finished with the memory without our having asked since.
        if self
            .links
            .get(link)
            .is_some_and(|connection| connection.is_using(window))
        {
            self.flush(link);
        }
        let Some(connection) = self.links.get(link) else {
            return;
        };
        let in_use = connection.is_using(window);
        let Some(opened) = connection.memory.invalidate(window) else {
            return;
        };
        if in_use {
            let text = "a transfer was abandoned while the peer was in the middle of it";
            self.sever(link, Error::new(ErrorKind::Disconnected, text));
        }
        self.notifications
            .push_back(Notification::Done(opened.token, Ok(()), opened.memory));
    }
}
