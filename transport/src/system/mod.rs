//! The real transports, behind one address.
//!
//! The matches name every kind or carrier, so the compiler finds them for a new transport. It does
//! not find `on_each!`, or the place where `poll` tells TCP whether other transports have links.

mod bind;
mod further;
mod listeners;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use arrayvec::ArrayVec;
use rxm_base::fork::Descriptor;
use rxm_base::wait::MAX_DESCRIPTORS;
use rxm_buffers::Memory;

use self::further::Further;
use self::listeners::Listeners;
pub use self::listeners::{Interfaces, MAX_LISTENERS};
use crate::link::Carrier;
use crate::shm::Shm;
use crate::tcp::Tcp;
use crate::{
    Access, Domain, Error, ErrorKind, Failure, Handler, Idle, Link, Listener, Parts,
    RendezvousWindow, Transfer, Transport, TransportKind, VerbsTransport,
};

/// Every transport that works at one address, all listening on the same port number.
///
/// ```
/// use rxm_transport::{Config, System, Transport, TransportKind};
///
/// let system = System::bind(&Config::new("127.0.0.1:0".parse()?))?;
/// assert!(system.kinds().contains(&TransportKind::Tcp));
/// for (kind, cause) in system.skipped() {
///     println!("no {kind} at {}: {cause}", system.local_addr());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct System {
    shm: Option<Shm>,
    verbs: Option<VerbsTransport>,
    further: Further,
    tcp: Option<Tcp>,
    address: SocketAddr,
    domain: Domain,
    kinds: Vec<TransportKind>,
    skipped: Vec<(TransportKind, Error)>,
    listeners: Listeners,
    /// Holds the port where TCP is not in use, so that no other endpoint is given this address.
    port: Option<Descriptor>,
}

/// Runs `$call` on the transport of this kind, or gives `$otherwise` if there is none.
macro_rules! on_kind {
    ($system:expr, $kind:expr, |$transport:ident| $call:expr, $otherwise:expr) => {
        match (
            $kind,
            &mut $system.shm,
            &mut $system.verbs,
            &mut $system.tcp,
        ) {
            (TransportKind::Shm, Some($transport), _, _) => $call,
            (TransportKind::Verbs, _, Some($transport), _) => $call,
            (TransportKind::Tcp, _, _, Some($transport)) => $call,
            (TransportKind::Shm | TransportKind::Verbs | TransportKind::Tcp, ..) => $otherwise,
        }
    };
}

/// Runs `$call` on what has this link, or gives `$otherwise` if there is nothing.
macro_rules! on_link {
    ($system:expr, $link:expr, |$transport:ident| $call:expr, $otherwise:expr) => {
        match (
            $link.carrier(),
            &mut $system.shm,
            &mut $system.verbs,
            &mut $system.tcp,
        ) {
            (Carrier::Shm, Some($transport), _, _) => $call,
            (Carrier::Verbs, _, Some($transport), _) => $call,
            (Carrier::Tcp, _, _, Some($transport)) => $call,
            (Carrier::FurtherVerbs, _, Some(first), _) => {
                first.ask_for_poll();
                let $transport = &mut $system.further;
                $call
            }
            (Carrier::Shm | Carrier::Verbs | Carrier::Tcp | Carrier::FurtherVerbs, ..) => {
                $otherwise
            }
        }
    };
}

/// Runs `$call` on every transport, best first.
macro_rules! on_each {
    ($system:expr, |$transport:ident| $call:expr) => {
        let System {
            shm, verbs, tcp, ..
        } = $system;
        if let Some($transport) = shm {
            $call;
        }
        if let Some($transport) = verbs {
            $call;
        }
        if let Some($transport) = tcp {
            $call;
        }
    };
}

fn not_in_use(kind: TransportKind) -> Error {
    Error::new(
        ErrorKind::Unavailable,
        format_args!("this endpoint does not use {kind}"),
    )
}

impl System {
    /// While a further device is busy, the first keeps the owner from its short cut.
    #[inline(never)]
    fn poll_further(&mut self, now: Duration, housekeeping: bool, handler: &mut dyn Handler) {
        self.further.poll(now, housekeeping, handler);
        if let Some(first) = self.verbs.as_mut().filter(|_| self.further.is_busy()) {
            first.ask_for_poll();
        }
    }
}

impl Transport for System {
    fn local_addr(&self) -> SocketAddr {
        self.address
    }

    fn kinds(&self) -> &[TransportKind] {
        &self.kinds
    }

    fn domain(&self) -> &Domain {
        &self.domain
    }

    fn receive_depth(&self, kind: TransportKind) -> Option<u32> {
        self.verbs
            .as_ref()
            .filter(|_| kind == TransportKind::Verbs)?
            .receive_depth(kind)
    }

    fn is_iwarp(&self) -> bool {
        self.verbs.as_ref().is_some_and(Transport::is_iwarp)
    }

    fn listeners(&mut self) -> &[Listener] {
        self.current_listeners()
    }

    fn key_on(&mut self, device: u8, key: u64) -> Option<u32> {
        self.domain.key_on(device, key)
    }

    fn source_for(&self, peer: SocketAddr) -> Option<IpAddr> {
        crate::address::source(self.address, peer)
    }

    fn stop_listening(&mut self) {
        self.port = None;
        self.further.stop_listening();
        on_each!(self, |it| it.stop_listening());
    }

    fn hand_over(&mut self) -> Option<System> {
        let shell = Self {
            shm: None,
            verbs: None,
            further: Further::default(),
            tcp: None,
            address: self.address,
            domain: self.domain.clone(),
            kinds: Vec::new(),
            skipped: Vec::new(),
            listeners: Listeners::default(),
            port: None,
        };
        Some(std::mem::replace(self, shell))
    }

    fn connect(
        &mut self,
        kind: TransportKind,
        peer: SocketAddr,
        data: &[u8],
    ) -> Result<Link, Error> {
        on_kind!(
            self,
            kind,
            |it| it.connect(kind, peer, data),
            Err(not_in_use(kind))
        )
    }

    fn connect_from(
        &mut self,
        own: Listener,
        peer: SocketAddr,
        data: &[u8],
    ) -> Result<Link, Error> {
        if let (Some(1..), Some(first)) = (own.device, &mut self.verbs) {
            first.ask_for_poll();
            return self.further.connect_from(own, peer, data);
        }
        let kind = TransportKind::of(own);
        on_kind!(
            self,
            kind,
            |it| it.connect_from(own, peer, data),
            Err(not_in_use(kind))
        )
    }

    fn accept(&mut self, link: Link, data: &[u8]) {
        on_link!(self, link, |it| it.accept(link, data), ())
    }

    fn reject(&mut self, link: Link, data: &[u8]) {
        on_link!(self, link, |it| it.reject(link, data), ())
    }

    fn close(&mut self, link: Link) {
        on_link!(self, link, |it| it.close(link), ())
    }

    fn reset(&mut self, link: Link) {
        on_link!(self, link, |it| it.reset(link), ())
    }

    fn fail_fast(&mut self, link: Link) {
        on_link!(self, link, |it| it.fail_fast(link), ())
    }

    fn pause(&mut self, link: Link, paused: bool) -> bool {
        on_link!(self, link, |it| it.pause(link, paused), false)
    }

    #[inline(always)]
    fn reserve(&mut self, link: Link, len: usize, joinable: bool) -> Option<&mut [u8]> {
        on_link!(self, link, |it| it.reserve(link, len, joinable), None)
    }

    #[inline]
    fn flush(&mut self, link: Link) -> bool {
        on_link!(self, link, |it| it.flush(link), false)
    }

    #[inline(always)]
    fn send_now(&mut self, link: Link, head: &[u8], payload: &[u8]) -> bool {
        match link.carrier() {
            Carrier::Shm => (self.shm.as_mut()).is_some_and(|it| it.send_now(link, head, payload)),
            // Only the first device has an inline send, and it knows no link but its own.
            Carrier::Verbs | Carrier::Tcp | Carrier::FurtherVerbs => {
                (self.verbs.as_mut()).is_some_and(|it| it.send_now(link, head, payload))
            }
        }
    }

    fn send_in_place(
        &mut self,
        link: Link,
        packets: &[[&[u8]; 2]],
        unread: Option<Range<u64>>,
    ) -> usize {
        match (link.carrier(), &mut self.shm, &mut self.tcp) {
            (Carrier::Shm, Some(it), _) => it.send_in_place(link, packets, unread),
            (Carrier::Tcp, _, Some(it)) => it.send_in_place(link, packets, unread),
            (Carrier::Shm | Carrier::Verbs | Carrier::Tcp | Carrier::FurtherVerbs, ..) => 0,
        }
    }

    fn is_clear_for(&mut self, link: Link, len: usize) -> bool {
        on_link!(self, link, |it| it.is_clear_for(link, len), false)
    }

    fn drain(&mut self, link: Link) -> bool {
        on_link!(self, link, |it| it.drain(link), false)
    }

    fn read(&mut self, link: Link, transfer: Transfer) {
        on_link!(self, link, |it| it.read(link, transfer), ())
    }

    fn write(&mut self, link: Link, transfer: Transfer, data: Option<u32>) {
        on_link!(self, link, |it| it.write(link, transfer, data), ())
    }

    fn transfer_parts(
        &mut self,
        link: Link,
        purpose: (u64, Access),
        memory: Memory,
        remote: Parts<'_>,
    ) -> Result<(), Memory> {
        on_link!(
            self,
            link,
            |it| it.transfer_parts(link, purpose, memory, remote),
            Err(memory)
        )
    }

    fn max_window_parts(&self, link: Link) -> usize {
        let parts = match link.kind() {
            TransportKind::Shm => self.shm.as_ref().map(|it| it.max_window_parts(link)),
            TransportKind::Tcp => self.tcp.as_ref().map(|it| it.max_window_parts(link)),
            TransportKind::Verbs => None,
        };
        parts.unwrap_or(crate::MAX_RANGES)
    }

    fn open_window(
        &mut self,
        link: Link,
        token: u64,
        memory: Memory,
        len: usize,
        access: Access,
    ) -> Result<RendezvousWindow, Failure> {
        on_link!(
            self,
            link,
            |it| it.open_window(link, token, memory, len, access),
            Err(Failure::new(not_in_use(link.kind()), memory))
        )
    }

    fn invalidate(&mut self, link: Link, window: u32) {
        on_link!(self, link, |it| it.invalidate(link, window), ())
    }

    #[inline]
    fn poll(&mut self, now: Duration, housekeeping: bool, handler: &mut impl Handler) {
        if housekeeping && let Some(tcp) = &mut self.tcp {
            let on_shm = self.shm.as_ref().is_some_and(|it| it.has_links());
            let on_verbs = self.verbs.as_ref().is_some_and(|it| it.has_links());
            tcp.set_others_have_links(on_shm || on_verbs || self.further.has_links());
        }
        on_each!(self, |it| it.poll(now, housekeeping, handler));
        if (housekeeping | self.further.is_busy()) && self.further.has_devices() {
            self.poll_further(now, housekeeping, handler);
        }
    }

    #[inline(always)]
    fn fast_poll(&mut self, handler: &mut impl Handler) -> bool {
        on_each!(self, |it| if !it.fast_poll(handler) {
            return false;
        });
        true
    }

    fn arm(&mut self) -> Idle {
        let mut idle = self.further.arm();
        on_each!(self, |it| idle = sooner(idle, it.arm()));
        idle
    }

    fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let mut all = ArrayVec::<_, MAX_DESCRIPTORS>::from_iter(self.further.descriptors());
        on_each!(self, |it| all.extend(it.descriptors()));
        all.into_iter()
    }
}

fn sooner(one: Idle, other: Idle) -> Idle {
    match (one, other) {
        (Idle::Until(one), Idle::Until(other)) => Idle::Until(one.into_iter().chain(other).min()),
        _ => Idle::Busy,
    }
}

impl fmt::Debug for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "System({} on {:?})", self.address, self.kinds)
    }
}
