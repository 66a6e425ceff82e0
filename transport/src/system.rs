//! The real transports, behind one address.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rxm_buffers::Memory;

use crate::fork::Descriptor;
use crate::shm::{self, Shm};
use crate::tcp::{self, Tcp};
use crate::{
    Access, Config, Domain, Error, ErrorKind, Exposure, Failure, Handler, Idle, Link,
    ReceiveQueues, Transfer, Transport, TransportKind, VerbsTransport,
};

/// How many ports to try for one that is free on every transport.
const PORT_ATTEMPTS: usize = 16;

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
    tcp: Option<Tcp>,
    address: SocketAddr,
    domain: Domain,
    kinds: Vec<TransportKind>,
    skipped: Vec<(TransportKind, Error)>,
    /// Holds the port where TCP is not in use, so that no other endpoint is given this address.
    _port: Option<Descriptor>,
}

/// Runs `$call` on the transport of this kind, or gives `$otherwise` if there is none.
macro_rules! on_kind {
    ($system:expr, $kind:expr, |$transport:ident| $call:expr, $otherwise:expr) => {
        match ($kind, &mut *$system) {
            (
                TransportKind::Shm,
                System {
                    shm: Some($transport),
                    ..
                },
            ) => $call,
            (
                TransportKind::Verbs,
                System {
                    verbs: Some($transport),
                    ..
                },
            ) => $call,
            (
                TransportKind::Tcp,
                System {
                    tcp: Some($transport),
                    ..
                },
            ) => $call,
            _ => $otherwise,
        }
    };
}

/// Runs `$call` on every transport, best first.
macro_rules! on_each {
    ($system:expr, |$transport:ident| $call:expr) => {
        if let System {
            shm: Some($transport),
            ..
        } = $system
        {
            $call;
        }
        if let System {
            verbs: Some($transport),
            ..
        } = $system
        {
            $call;
        }
        if let System {
            tcp: Some($transport),
            ..
        } = $system
        {
            $call;
        }
    };
}

impl System {
    /// Listens at the configured address.
    ///
    /// A transport that was asked for by name must work. Otherwise, those that do not are
    /// [`skipped`](Self::skipped), unless another endpoint has the address on one of them.
    pub fn bind(config: &Config) -> Result<Self, Error> {
        let mut attempts = if config.address.port() == 0 {
            PORT_ATTEMPTS
        } else {
            1
        };
        loop {
            attempts -= 1;
            match Self::bind_once(config.clone()) {
                Err(error) if error.kind() == ErrorKind::AddressInUse && attempts > 0 => {}
                outcome => return outcome,
            }
        }
    }

    fn bind_once(mut config: Config) -> Result<Self, Error> {
        let (socket, address) = tcp::bind(tcp::canonical(config.address))?;
        config.address = address;
        let mut port = Some(socket);
        let mut choice = Choice {
            named: config.transport,
            kinds: Vec::new(),
            skipped: Vec::new(),
        };
        // First, because the others must join the domain that it opens.
        let verbs = choice.start(TransportKind::Verbs, || VerbsTransport::bind(&config))?;
        if let (ReceiveQueues::Xrc, Some((_, cause))) =
            (config.receive_queues, choice.skipped.last())
        {
            return Err(cause.about("XRC was asked for"));
        }
        let opened = verbs.as_ref().map(|verbs| verbs.domain().clone());
        let domain = opened.or_else(|| config.domain.clone()).unwrap_or_default();
        let tcp = choice.start(TransportKind::Tcp, || {
            let socket = port.take().expect("only TCP takes the socket");
            Tcp::listen(socket, &config, domain.clone())
        })?;

        let shm = choice.start(TransportKind::Shm, || {
            Shm::listen(shm::bind(address)?, &config, domain.clone())
        })?;

        let Choice {
            mut kinds, skipped, ..
        } = choice;
        if kinds.is_empty() {
            return Err(skipped
                .last()
                .map_or(ErrorKind::Unavailable.into(), |(_, cause)| cause.clone()));
        }
        kinds.sort_by_key(|&kind| kind as u8);
        Ok(Self {
            shm,
            verbs,
            tcp,
            address,
            domain,
            kinds,
            skipped,
            _port: port,
        })
    }

    /// The transports that were tried and do not work at this address, each with the cause.
    pub fn skipped(&self) -> &[(TransportKind, Error)] {
        &self.skipped
    }
}

/// Which transports are wanted, and what came of each.
struct Choice {
    named: Option<TransportKind>,
    kinds: Vec<TransportKind>,
    skipped: Vec<(TransportKind, Error)>,
}

impl Choice {
    fn start<T>(
        &mut self,
        kind: TransportKind,
        listen: impl FnOnce() -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        if self.named.is_some_and(|named| named != kind) {
            return Ok(None);
        }
        match listen() {
            Ok(transport) => {
                self.kinds.push(kind);
                Ok(Some(transport))
            }
            Err(error) if error.kind() == ErrorKind::AddressInUse => Err(error),
            Err(error) => {
                self.skipped.push((kind, error));
                Ok(None)
            }
        }
    }
}

fn not_in_use(kind: TransportKind) -> Error {
    Error::new(
        ErrorKind::Unavailable,
        format_args!("this endpoint does not use {kind}"),
    )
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

    fn accept(&mut self, link: Link, data: &[u8]) {
        on_kind!(self, link.kind(), |it| it.accept(link, data), ())
    }

    fn reject(&mut self, link: Link, data: &[u8]) {
        on_kind!(self, link.kind(), |it| it.reject(link, data), ())
    }

    fn close(&mut self, link: Link) {
        on_kind!(self, link.kind(), |it| it.close(link), ())
    }

    #[inline(always)]
    fn reserve(&mut self, link: Link, len: usize, joinable: bool) -> Option<&mut [u8]> {
        on_kind!(
            self,
            link.kind(),
            |it| it.reserve(link, len, joinable),
            None
        )
    }

    #[inline]
    fn flush(&mut self, link: Link) -> bool {
        on_kind!(self, link.kind(), |it| it.flush(link), false)
    }

    #[inline(always)]
    fn send_now(&mut self, link: Link, head: &[u8], payload: &[u8]) -> bool {
        on_kind!(
            self,
            link.kind(),
            |it| it.send_now(link, head, payload),
            false
        )
    }

    fn is_clear_for(&mut self, link: Link, len: usize) -> bool {
        on_kind!(self, link.kind(), |it| it.is_clear_for(link, len), false)
    }

    fn drain(&mut self, link: Link) -> bool {
        on_kind!(self, link.kind(), |it| it.drain(link), false)
    }

    fn read(&mut self, link: Link, transfer: Transfer) {
        on_kind!(self, link.kind(), |it| it.read(link, transfer), ())
    }

    fn write(&mut self, link: Link, transfer: Transfer, data: Option<u32>) {
        on_kind!(self, link.kind(), |it| it.write(link, transfer, data), ())
    }

    fn expose(
        &mut self,
        link: Link,
        token: u64,
        memory: Memory,
        len: usize,
        access: Access,
    ) -> Result<Exposure, Failure> {
        on_kind!(
            self,
            link.kind(),
            |it| it.expose(link, token, memory, len, access),
            Err(Failure::new(not_in_use(link.kind()), memory))
        )
    }

    fn withdraw(&mut self, link: Link, exposure: u32) {
        on_kind!(self, link.kind(), |it| it.withdraw(link, exposure), ())
    }

    #[inline]
    fn poll(&mut self, now: Duration, housekeeping: bool, handler: &mut impl Handler) {
        on_each!(self, |it| it.poll(now, housekeeping, handler));
    }

    #[inline(always)]
    fn glance(&mut self, handler: &mut impl Handler) -> bool {
        on_each!(self, |it| if !it.glance(handler) {
            return false;
        });
        true
    }

    fn arm(&mut self) -> Idle {
        let mut idle = Idle::Until(None);
        on_each!(self, |it| idle = sooner(idle, it.arm()));
        idle
    }

    fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let mut all = Vec::new();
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
