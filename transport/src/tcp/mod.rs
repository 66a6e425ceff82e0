//! TCP sockets as pipes. With the stream's framing they speak libfabric's `tcp;ofi_rxm`.

mod busy;
mod liveness;
mod sealed;
mod socket;
mod splice;
mod staging;
mod stores;
mod vectored;
mod zero_copy;

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::ops::{Range, RangeInclusive};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown, sockopt};
use rxm_base::fork::Descriptor;
use rxm_wire::cm::{Reject, RejectDetail, RejectReason};
use rxm_wire::tcp::{Handshake, HandshakeKind};

use self::sealed::Sealed;
pub(crate) use self::socket::bind;
use self::staging::Staging;
use self::vectored::Parts;
use self::zero_copy::ZeroCopy;
use crate::key::Cipher;
use crate::stream::{Awaiting, Chunk, MAX_RECEIVE, Pipe, Route, Span, Stream};
use crate::{Config, Error, ErrorKind, TransportKind};

pub(crate) type Tcp = Stream<TcpPipe>;

/// The most bytes in one send, so that a fast reader cannot keep us in the kernel.
const MAX_SEND: usize = 4 << 20;
/// How long the host may be silent on a link that fails fast: a retransmission, and its answer.
const SHORT_SILENCE: Duration = Duration::from_millis(400);

pub(crate) struct TcpPipe {
    socket: Descriptor,
    /// The peer, until the connection to it is made.
    connecting: Option<SocketAddr>,
    /// The kernel reports an error once, to whichever call comes first.
    error: Option<Errno>,
    /// Whether the last upkeep found the peer's host silent.
    suspect: bool,
    fails_fast: bool,
    is_shut: bool,
    /// Whether the peer's FIN has been read.
    peer_finished: bool,
    /// Whether the receive buffer has been enlarged for scattered writes.
    is_widened: bool,
    /// At least this much of the send buffer is free.
    free: usize,
    /// On an encrypted connection.
    sealed: Option<Box<Sealed>>,
    /// How many bytes the socket has taken.
    position: u64,
    staging: Staging,
    zero_copy: ZeroCopy,
}

impl TcpPipe {
    fn new(socket: Descriptor, connecting: Option<SocketAddr>, error: Option<Errno>) -> Self {
        Self {
            socket,
            connecting,
            error,
            suspect: false,
            fails_fast: false,
            is_shut: false,
            peer_finished: false,
            is_widened: false,
            free: 0,
            sealed: None,
            position: 0,
            staging: Staging::default(),
            zero_copy: ZeroCopy::default(),
        }
    }

    fn is_acknowledged(&self) -> bool {
        liveness::unacknowledged(&self.socket) == Some(0)
    }

    #[inline]
    fn read(&mut self, to: &mut [u8]) -> Option<usize> {
        let received = rustix::net::recv(&self.socket, to, RecvFlags::empty());
        self.received(received.map(|(len, _)| len))
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) -> usize {
        debug_assert!(!self.staging.has_unsent() && !self.zero_copy.has_unsent());
        let sent = rustix::net::send(&self.socket, bytes, SendFlags::NOSIGNAL);
        self.taken(sent)
    }

    /// # Safety
    /// The parts are readable during the call.
    unsafe fn write_parts(
        &mut self,
        all: impl Iterator<Item = (*mut u8, usize)> + Clone,
        writes: Option<RangeInclusive<u64>>,
    ) -> usize {
        if self.sealed.is_some() {
            // SAFETY: the caller's promise.
            return self
                .with_records(|it, pipe| unsafe { it.send_parts(all, |bytes| pipe.write(bytes)) });
        }
        // SAFETY: the caller's promise.
        if let Some(sent) = unsafe { self.staging.send_writes(all.clone(), writes, &self.socket) } {
            return self.taken(sent);
        }
        debug_assert!(!self.zero_copy.has_unsent());
        // SAFETY: the caller's promise.
        let sent = unsafe { Parts::new(MAX_SEND).extend(all).send(&self.socket, 0) };
        self.taken(sent)
    }

    #[inline(never)]
    fn read_sealed(&mut self, to: &mut [u8]) -> Option<usize> {
        self.with_records(|it, pipe| it.receive(to, |to| pipe.read(to)))
    }

    #[inline(never)]
    fn write_sealed(&mut self, bytes: &[u8]) -> usize {
        self.with_records(|it, pipe| it.send([bytes], |bytes| pipe.write(bytes)))
    }

    /// Lends the records of an encrypted connection apart from its socket. It is never inlined, so
    /// that a plain connection does not pay for its large frames.
    #[inline(never)]
    fn with_records<R>(&mut self, work: impl FnOnce(&mut Sealed, &mut Self) -> R) -> R {
        let mut sealed = self.sealed.take().expect("the caller has checked");
        let outcome = work(&mut sealed, self);
        self.sealed = Some(sealed);
        outcome
    }

    #[inline]
    fn received(&mut self, received: Result<usize, Errno>) -> Option<usize> {
        match received {
            Ok(0) => {
                self.peer_finished |= !self.is_shut;
                None
            }
            Ok(received) => Some(received),
            Err(Errno::AGAIN | Errno::INTR) => Some(0),
            Err(error) => {
                self.error.get_or_insert(error);
                None
            }
        }
    }

    #[inline]
    fn taken(&mut self, sent: Result<usize, Errno>) -> usize {
        match sent {
            Ok(taken) => {
                self.free = self.free.saturating_sub(socket::most_memory_for(taken));
                self.position += taken as u64;
                taken
            }
            Err(Errno::AGAIN | Errno::INTR) => 0,
            Err(error) => {
                self.error.get_or_insert(error);
                // Whatever the cause, receiving must now come to an end too.
                self.shut();
                0
            }
        }
    }
}

#[inline]
fn checked(returned: isize) -> Result<usize, Errno> {
    usize::try_from(returned)
        .map_err(|_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
}

impl AsFd for TcpPipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Pipe for TcpPipe {
    const KIND: TransportKind = TransportKind::Tcp;
    const IS_SOCKET: bool = true;
    // Each costs a system call in every poll; beyond two, one call to epoll is cheaper.
    const MAX_POLLED: usize = 2;
    const ALWAYS_POLLED: usize = 0;
    const PATIENCE: u32 = 32;
    const BATCH: usize = 256 << 10;
    const BURST: usize = 256 << 10;

    fn connect(config: &Config, peer: SocketAddr) -> Result<Self, Error> {
        let (socket, error) = socket::connect(config, peer)?;
        Ok(Self::new(socket, Some(peer), error))
    }

    fn adopt(config: &Config, socket: Descriptor) -> Result<Self, Error> {
        socket::tune(&socket, config)
            .map_err(|cause| Error::system("accepting a connection", cause))?;
        socket::use_reno_if_local(&socket);
        Ok(Self::new(socket, None, None))
    }

    fn turn_away(socket: &OwnedFd) {
        // This reason makes the connector try again until its time is up.
        let reject = Reject {
            reason: RejectReason::AlreadyConnected,
            detail: Some(RejectDetail::TooManyPeers),
        };
        let (kind, data) = (HandshakeKind::Reject, &*reject.to_bytes());
        let mut bytes = [0; Handshake::MAX_LEN];
        // Closing with the request unread would reset the connection, which may lose the answer.
        let _ = rustix::io::read(socket, &mut bytes);
        let len = Handshake { kind, data }.emit(&mut bytes);
        let _ = rustix::net::send(socket, &bytes[..len], SendFlags::NOSIGNAL);
    }

    fn awaiting(&self) -> Awaiting {
        // This host answers at once for a port where nothing listens.
        match self.connecting {
            Some(peer) if socket::is_local(&self.socket, peer) => Awaiting::Listener,
            _ => Awaiting::Network,
        }
    }

    fn open(&mut self) -> Result<bool, Error> {
        let Some(peer) = self.connecting else {
            return Ok(true);
        };
        let failed = |cause| Error::system(format_args!("connecting to {peer} over TCP"), cause);
        if let Some(error) = self.error {
            return Err(failed(error));
        }
        sockopt::socket_error(&self.socket)
            .flatten()
            .map_err(failed)?;
        let Ok(route) = self.route() else {
            return Ok(false);
        };
        // With nothing listening, a socket that is given the very port it asks for meets itself.
        if route.local == route.remote {
            return Err(failed(Errno::CONNREFUSED));
        }
        liveness::connected(&self.socket).map_err(failed)?;
        self.connecting = None;
        Ok(true)
    }

    fn route(&self) -> Result<Route, Error> {
        socket::route(&self.socket)
            .map_err(|cause| Error::system("finding a connection's addresses", cause))
    }

    fn takes(&mut self, len: usize) -> bool {
        let wanted = socket::most_memory_for(len);
        if self.free < wanted {
            // A kernel that does not say is given the benefit of the doubt.
            let (used, size) = socket::send_buffer(&self.socket).unwrap_or((0, usize::MAX));
            self.free = size.saturating_sub(used);
            return used == 0 || self.free >= wanted;
        }
        true
    }

    #[inline]
    fn send(&mut self, bytes: &[u8]) -> usize {
        match self.sealed {
            None => self.write(bytes),
            Some(_) => self.write_sealed(bytes),
        }
    }

    unsafe fn send_span(&mut self, head: &[u8], span: Span<'_>, tail: &[u8]) -> usize {
        let slice = |bytes: &[u8]| [(bytes.as_ptr().cast_mut(), bytes.len())].into_iter();
        // SAFETY: the caller vouches for the parts of the span, and the others are slices.
        unsafe { self.write_parts(slice(head).chain(span.parts()).chain(slice(tail)), None) }
    }

    unsafe fn send_parts(&mut self, parts: &[Chunk], writes: Option<RangeInclusive<u64>>) -> usize {
        if self.sealed.is_none() && !self.staging.has_unsent() {
            // SAFETY: the caller's promise.
            let sent = unsafe { self.zero_copy.send(parts, self.position, &self.socket) };
            if let Some((taken, outcome)) = sent {
                return self.taken(Ok(taken)) + self.taken(outcome.map(|()| 0));
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.write_parts(parts.iter().map(|it| (it.start, it.len)), writes) }
    }

    fn position(&self) -> u64 {
        self.position
    }

    fn release(&mut self, end: u64) -> bool {
        // The socket counts a FIN as a byte.
        let position = self.position + u64::from(self.is_shut);
        self.zero_copy.release(end, position, &self.socket)
    }

    fn send_slices(&mut self, slices: &[IoSlice<'_>], unread: Option<Range<u64>>) -> usize {
        if self.sealed.is_some() {
            let slices = slices.iter().map(|it| &**it);
            return self.with_records(|it, pipe| it.send(slices, |bytes| pipe.write(bytes)));
        }
        debug_assert!(!self.staging.has_unsent() && !self.zero_copy.has_unsent());
        if let Some(sent) =
            unread.and_then(|it| self.staging.send_packets(slices, it, &self.socket))
        {
            return self.taken(sent);
        }
        let flags = SendFlags::NOSIGNAL;
        let sent = rustix::net::sendmsg(&self.socket, slices, &mut Default::default(), flags);
        self.taken(sent)
    }

    #[inline]
    fn receive(&mut self, to: &mut [u8]) -> Option<usize> {
        match self.sealed {
            None => self.read(to),
            Some(_) => self.read_sealed(to),
        }
    }

    unsafe fn receive_spans(&mut self, spans: &[Span<'_>], tail: &mut [u8]) -> Option<usize> {
        if spans.len() > 1 && !std::mem::replace(&mut self.is_widened, true) {
            socket::widen_receive_buffer(&self.socket);
        }
        let all = spans.iter().flat_map(Span::parts);
        if self.sealed.is_some() {
            let most = spans
                .iter()
                .map(Span::total_len)
                .sum::<usize>()
                .min(MAX_RECEIVE);
            // SAFETY: the caller vouches for the parts.
            return self.with_records(|it, pipe| unsafe {
                it.receive_parts(all, most, |to| pipe.read(to))
            });
        }
        let mut parts = Parts::new(MAX_RECEIVE);
        parts.extend(all.chain([(tail.as_mut_ptr(), tail.len())]));
        // SAFETY: the caller vouches for the parts, and `tail` is borrowed for writing.
        self.received(checked(unsafe {
            libc::recvmsg(self.socket.as_raw_fd(), &mut parts.message(), 0)
        }))
    }

    fn encrypt(&mut self, cipher: Cipher, arrived: &[u8]) -> Result<(), Error> {
        self.sealed = Some(Box::new(Sealed::new(cipher, arrived)));
        Ok(())
    }

    fn failure(&mut self) -> Error {
        if self.sealed.as_ref().is_some_and(|it| it.is_damaged()) {
            let text = "encrypted bytes were changed on the way";
            tracing::warn!(from = ?self.route().ok().map(|it| it.remote), "{text}");
            // An orderly end would tell the peer that we are gone.
            self.reset();
            return Error::new(ErrorKind::Disconnected, text);
        }
        match self.error {
            None | Some(Errno::PIPE) => {
                Error::new(ErrorKind::Disconnected, "the peer closed the connection")
            }
            Some(error) => Error::system("the TCP connection broke", error),
        }
    }

    fn is_broken(&self) -> bool {
        self.is_shut
    }

    fn ended_in_order(&self, all_sent: bool) -> bool {
        all_sent
            && self.peer_finished
            && self.error.is_none()
            && sockopt::socket_error(&self.socket) == Ok(Ok(()))
            && self.is_acknowledged()
    }

    fn has_delivered(&self) -> bool {
        // Within one host what is sent has arrived, and its ACK may be delayed by 40 ms.
        let is_local = |route: Route| socket::is_local(&self.socket, route.remote);
        self.is_acknowledged()
            || (liveness::all_transmitted(&self.socket) && self.route().is_ok_and(is_local))
    }

    fn watch(&mut self, wants_room: bool) -> bool {
        self.watch_room(wants_room) && !self.sealed.as_ref().is_some_and(|it| it.has_news())
    }

    fn watch_room(&mut self, _wants_room: bool) -> bool {
        // An unread report would end every sleep at once.
        self.zero_copy.finish_check(&self.socket);
        true
    }

    fn tend(&mut self, config: &Config, idle: bool) -> Result<bool, Error> {
        if let Some(sealed) = self.sealed.as_mut().filter(|_| idle) {
            sealed.shrink();
        }
        let is_equipped = self.staging.tend() | self.zero_copy.tend();
        let waiting = !self.is_acknowledged();
        let limit = match self.fails_fast {
            true => SHORT_SILENCE.min(config.liveness),
            false => config.liveness,
        };
        let silent = waiting && liveness::is_silent(&self.socket, limit);
        // Asked twice, since the kernel's last attempt may have left only a moment ago.
        if std::mem::replace(&mut self.suspect, silent) && silent {
            let text = format_args!("the peer's host has not answered for {limit:?}");
            if self.fails_fast {
                self.reset();
                return Err(Error::new(ErrorKind::TimedOut, text));
            }
            return Err(Error::new(ErrorKind::Unreachable, text));
        }
        Ok(waiting || is_equipped)
    }

    fn fail_fast(&mut self) {
        self.fails_fast = true;
    }

    fn reset(&mut self) {
        let _ = rustix::net::connect_unspec(&self.socket);
    }

    fn shut(&mut self) {
        self.is_shut = true;
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
    }
}

impl Drop for TcpPipe {
    /// Closing a socket that has unread bytes resets it, which loses what it has yet to send.
    fn drop(&mut self) {
        if !self.release(self.position) {
            // The pages are about to be handed back, and what they hold later is not for the peer.
            self.reset();
        } else if self.is_shut {
            // The kernel writes nothing with `TRUNC`, but valgrind wants real memory. After the
            // shutdown no more arrives, so this ends.
            let mut unused = [const { std::mem::MaybeUninit::<u8>::uninit() }; 16 << 10];
            let (to, len) = (unused.as_mut_ptr().cast(), unused.len());
            // SAFETY: there is room for `len` bytes.
            while unsafe { libc::recv(self.socket.as_raw_fd(), to, len, libc::MSG_TRUNC) } > 0 {}
        }
    }
}
