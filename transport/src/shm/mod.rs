//! Shared memory as a pipe, between processes of one user on one host.

pub(crate) mod channel;
mod duplex;
mod loan;
mod machine;
#[cfg(test)]
mod model;
mod ring;
mod segment;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::Errno;
use rustix::net::Shutdown;

use self::channel::Note;
use self::duplex::{Duplex, Ending};
use crate::fork::Descriptor;
use crate::stream::{Pipe, Route, Span, Stream};
use crate::{Config, Error, ErrorKind, TransportKind, address};

pub(crate) type Shm = Stream<ShmPipe>;

/// A socket that holds the name for `address`.
pub(crate) fn bind(address: SocketAddr) -> Result<Descriptor, Error> {
    machine::accept_fences();
    channel::bind(address)
}

pub(crate) struct ShmPipe {
    /// `None` until the connector's segment arrives.
    duplex: Option<Duplex>,
    socket: Descriptor,
    /// The addresses that the connector stated, on the accepting side.
    route: Option<Route>,
    /// The peer, if its memory may be read directly.
    process: Option<libc::pid_t>,
    max_packet: usize,
}

impl AsFd for ShmPipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Pipe for ShmPipe {
    const KIND: TransportKind = TransportKind::Shm;
    const IS_SOCKET: bool = false;
    const MAX_POLLED: usize = usize::MAX;
    const ALWAYS_POLLED: usize = 8;
    const PATIENCE: u32 = 512;
    const BATCH: usize = 20 << 10;
    // Eight lines, so that the reader works on the first packets while the writer makes the next.
    const BURST: usize = 504;

    fn connect(config: &Config, peer: SocketAddr) -> Result<Self, Error> {
        let (socket, route) = channel::connect(config.address, address::canonical(peer))?;
        let pipe = Self::adopt(config, socket)?;
        let [outgoing, incoming] = segment::create()
            .and_then(|file| {
                let lanes = segment::map(&file)?;
                Note::Hello(route).send(&pipe.socket, Some(file.as_fd()))?;
                Ok(lanes)
            })
            .map_err(|cause| Error::system(format_args!("sharing memory with {peer}"), cause))?;
        Ok(Self {
            duplex: Some(Duplex::new(
                outgoing,
                incoming,
                pipe.process,
                pipe.max_packet,
            )),
            ..pipe
        })
    }

    fn adopt(config: &Config, socket: Descriptor) -> Result<Self, Error> {
        let process = Some(channel::trusted_process(&socket)?)
            .filter(|&id| id != 0 && config.cross_process_reads);
        Ok(Self {
            duplex: None,
            socket,
            route: None,
            process,
            max_packet: config.max_packet,
        })
    }

    fn open(&mut self) -> Result<bool, Error> {
        if self.duplex.is_none() {
            let (route, file) = match Note::receive(&self.socket) {
                Ok((Note::Hello(route), Some(file))) => (route, file),
                Err(Errno::AGAIN) => return Ok(false),
                _ => {
                    return Err(Error::new(
                        ErrorKind::Protocol,
                        "no segment came from the connector",
                    ));
                }
            };
            let [incoming, outgoing] = segment::map(&file)
                .map_err(|cause| Error::system("mapping the connector's segment", cause))?;
            self.duplex = Some(Duplex::new(
                outgoing,
                incoming,
                self.process,
                self.max_packet,
            ));
            self.route = Some(route);
        }
        Ok(true)
    }

    fn route(&self) -> Result<Route, Error> {
        self.route.ok_or(ErrorKind::Protocol.into())
    }

    fn notice(&mut self) {
        if let Some(duplex) = &mut self.duplex {
            duplex.read_notes(&self.socket);
        }
    }

    #[inline(always)]
    fn is_quiet(&self) -> bool {
        self.duplex.as_ref().is_none_or(Duplex::is_quiet)
    }

    #[inline(always)]
    fn send_packet(&mut self, head: &[u8], rest: &[u8]) -> bool {
        match &mut self.duplex {
            Some(duplex) => duplex.send_packet(head, rest, &self.socket),
            None => false,
        }
    }

    #[inline(always)]
    fn receive_packet<'a>(&mut self, space: &'a mut [u8]) -> Option<&'a [u8]> {
        self.duplex.as_mut()?.receive_packet(space, &self.socket)
    }

    #[inline(always)]
    fn expect_to_send(&self) {
        if let Some(duplex) = &self.duplex {
            duplex.expect_to_send();
        }
    }

    fn takes(&mut self, len: usize) -> bool {
        self.duplex.as_mut().is_some_and(|duplex| duplex.takes(len))
    }

    #[inline]
    fn send(&mut self, bytes: &[u8]) -> usize {
        // SAFETY: a slice is readable.
        self.duplex.as_mut().map_or(0, |duplex| unsafe {
            duplex.send(bytes.as_ptr(), bytes.len(), &self.socket)
        })
    }

    unsafe fn send_span(&mut self, head: &[u8], span: Span<'_>) -> usize {
        let taken = self.send(head);
        match &mut self.duplex {
            Some(duplex) if taken == head.len() => {
                // SAFETY: the caller vouches for the span.
                taken + unsafe { duplex.send_span(span, &self.socket) }
            }
            _ => taken,
        }
    }

    #[inline]
    unsafe fn receive(&mut self, to: *mut u8, len: usize) -> Option<usize> {
        // SAFETY: the caller vouches for the bytes.
        unsafe { self.duplex.as_mut()?.receive(to, len, &self.socket) }
    }

    fn failure(&mut self) -> Error {
        match &self.duplex {
            Some(duplex) if duplex.ending == Some(Ending::Damaged) => {
                Error::new(ErrorKind::Protocol, "the peer damaged the shared ring")
            }
            Some(duplex) if duplex.has_heard() => Error::new(
                ErrorKind::Disconnected,
                "the peer closed the connection, or its process ended",
            ),
            _ => Error::new(ErrorKind::Refused, "the peer did not take up shared memory"),
        }
    }

    fn is_broken(&self) -> bool {
        self.duplex
            .as_ref()
            .is_some_and(|duplex| duplex.ending.is_some())
    }

    fn ended_in_order(&self, _all_sent: bool) -> bool {
        self.duplex
            .as_ref()
            .is_some_and(|duplex| duplex.ending == Some(Ending::HungUp))
    }

    fn has_delivered(&self) -> bool {
        true
    }

    fn watch(&mut self, wants_room: bool) -> bool {
        self.duplex
            .as_mut()
            .is_none_or(|duplex| duplex.watch(wants_room, &self.socket))
    }

    fn watch_room(&mut self, wants_room: bool) -> bool {
        self.duplex.as_mut().is_none_or(|duplex| {
            duplex.unwatch();
            duplex.watch_room(wants_room, &self.socket)
        })
    }

    fn dwell(&mut self) {
        if let Some(duplex) = &mut self.duplex {
            duplex.dwell();
        }
    }

    fn unwatch(&mut self) {
        if let Some(duplex) = &mut self.duplex {
            duplex.unwatch();
        }
    }

    fn tend(&mut self, _config: &Config, idle: bool) -> Result<bool, Error> {
        Ok(idle
            && self
                .duplex
                .as_mut()
                .is_some_and(|duplex| !duplex.rest(&self.socket)))
    }

    fn shut(&mut self) {
        if let Some(duplex) = &mut self.duplex {
            duplex.shut();
        }
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
    }
}
