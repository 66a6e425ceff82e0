//! Transports that record what they are told.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rxm_buffers::Memory;
use rxm_transport::{Error, ErrorKind, Event, Handler, Link, Ranges, System, Transfer, Transport};

use super::Network;

pub(crate) const MAX_PACKET: usize = 64 + 16384;
const HANG: Duration = Duration::from_secs(120);

/// An owned `Event`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Seen {
    Request {
        remote: SocketAddr,
        local: SocketAddr,
        data: Vec<u8>,
    },
    Established(Vec<u8>),
    Rejected(Vec<u8>),
    Closed(ErrorKind),
    Finished,
    Denied,
    Ready,
    Written {
        data: u64,
        len: usize,
    },
}

#[derive(Default)]
pub(crate) struct Log {
    pub(crate) events: Vec<(Link, Seen)>,
    pub(crate) packets: Vec<(Link, Vec<u8>)>,
    pub(crate) done: HashMap<u64, (Result<(), Error>, Memory)>,
    /// The links that reported it before their end.
    pub(crate) unacknowledged: Vec<Link>,
    /// Whether to postpone every batch, and the packets that were shown of those.
    pub(crate) postpones: bool,
    pub(crate) shown: usize,
    /// Whether each link that was established is still up.
    up: HashMap<Link, bool>,
}

impl Log {
    pub(crate) fn saw(&self, link: Link, seen: &Seen) -> bool {
        self.events
            .iter()
            .any(|event| event.0 == link && event.1 == *seen)
    }

    pub(crate) fn is_up(&self, link: Link) -> bool {
        self.up.get(&link) == Some(&true)
    }

    pub(crate) fn is_over(&self, link: Link) -> bool {
        self.up.get(&link) == Some(&false)
    }

    /// Why the link was closed, if it was.
    pub(crate) fn closed(&self, link: Link) -> Option<ErrorKind> {
        self.events.iter().find_map(|event| match event {
            (closed, Seen::Closed(kind)) if *closed == link => Some(*kind),
            _ => None,
        })
    }

    pub(crate) fn take_request(&mut self) -> Option<(Link, Seen)> {
        let at = self
            .events
            .iter()
            .position(|event| matches!(event.1, Seen::Request { .. }))?;
        Some(self.events.remove(at))
    }
}

impl Handler for Log {
    fn packet(&mut self, link: Link, packet: &[u8]) {
        assert!(self.is_up(link), "a packet on {link:?}, which is not up");
        self.packets.push((link, packet.to_vec()));
    }

    fn postpones(&mut self, _link: Link, packets: &mut dyn Iterator<Item = &[u8]>) -> bool {
        self.shown += if self.postpones { packets.count() } else { 0 };
        self.postpones
    }

    fn done(&mut self, token: u64, result: Result<(), Error>, memory: Memory) {
        let earlier = self.done.insert(token, (result, memory));
        assert!(earlier.is_none(), "{token} was done twice");
    }

    fn event(&mut self, link: Link, event: Event<'_>) {
        assert_ne!(self.up.get(&link), Some(&false), "{event:?} after the end");
        let seen = match event {
            Event::Reached => return,
            Event::Unacknowledged => return self.unacknowledged.push(link),
            Event::Request {
                remote,
                local,
                data,
            } => Seen::Request {
                remote,
                local,
                data: data.to_vec(),
            },
            Event::Established { data } => Seen::Established(data.to_vec()),
            Event::Rejected { data } => Seen::Rejected(data.to_vec()),
            Event::Closed(error) => Seen::Closed(error.kind()),
            Event::Finished => Seen::Finished,
            Event::Denied => Seen::Denied,
            Event::Ready => Seen::Ready,
            Event::Written { data, len } => Seen::Written { data, len },
            _ => panic!("the contract tests do not know {event:?}"),
        };
        if matches!(
            seen,
            Seen::Established(_) | Seen::Rejected(_) | Seen::Closed(_)
        ) {
            self.up.insert(link, matches!(seen, Seen::Established(_)));
        }
        self.events.push((link, seen));
    }
}

pub(crate) struct Side {
    pub(crate) transport: System,
    pub(crate) log: Log,
    /// The time of the last housekeeping; `None` asks for it at the next poll.
    pub(crate) kept_house: Option<Duration>,
}

impl Side {
    pub(crate) fn new(transport: System) -> Self {
        Self {
            transport,
            log: Log::default(),
            kept_house: None,
        }
    }

    pub(crate) fn poll(&mut self) {
        let now = self.transport.now();
        let housekeeping = self.kept_house.replace(now) != Some(now);
        self.transport.poll(now, housekeeping, &mut self.log);
    }

    /// Polls until `check` gives something.
    #[track_caller]
    pub(crate) fn wait<R>(&mut self, mut check: impl FnMut(&mut Self) -> Option<R>) -> R {
        eventually(|| {
            self.poll();
            std::thread::yield_now();
            check(self)
        })
    }

    pub(crate) fn connect(&mut self, peer: SocketAddr, data: &[u8]) -> Result<Link, Error> {
        self.transport
            .connect(self.transport.kinds()[0], peer, data)
    }

    /// Queues a packet if there is room.
    pub(crate) fn queue(&mut self, link: Link, packet: &[u8], joinable: bool) -> bool {
        let place = self.transport.reserve(link, packet.len(), joinable);
        place.map(|place| place.copy_from_slice(packet)).is_some()
    }

    pub(crate) fn send(&mut self, link: Link, packet: &[u8]) {
        assert!(self.queue(link, packet, false), "no room");
        self.transport.flush(link);
    }

    pub(crate) fn read(
        &mut self,
        link: Link,
        token: u64,
        memory: impl Into<Memory>,
        remote: Ranges,
    ) {
        self.transport
            .read(link, Transfer::new(token, memory.into(), remote));
        self.transport.flush(link);
    }

    pub(crate) fn write(
        &mut self,
        link: Link,
        token: u64,
        memory: impl Into<Memory>,
        remote: Ranges,
        data: Option<u32>,
    ) {
        self.transport
            .write(link, Transfer::new(token, memory.into(), remote), data);
        self.transport.flush(link);
    }
}

/// Repeats `step` until it gives something.
#[track_caller]
pub(crate) fn eventually<R>(mut step: impl FnMut() -> Option<R>) -> R {
    let start = Instant::now();
    loop {
        if let Some(result) = step() {
            return result;
        }
        assert!(start.elapsed() < HANG, "it never happened");
    }
}

/// Two transports on one network.
pub(crate) struct Pair {
    pub(crate) a: Side,
    pub(crate) b: Side,
    pub(crate) network: Network,
}

impl Pair {
    pub(crate) fn new(network: Network) -> Self {
        Self {
            a: Side::new(network.bind()),
            b: Side::new(network.bind()),
            network,
        }
    }

    /// A pair, and the two ends of a link between them.
    pub(crate) fn linked(network: Network) -> (Self, Link, Link) {
        let mut pair = Self::new(network);
        let (ab, ba) = pair.link();
        (pair, ab, ba)
    }

    /// Polls both sides until `check` gives something.
    #[track_caller]
    pub(crate) fn wait<R>(&mut self, mut check: impl FnMut(&mut Self) -> Option<R>) -> R {
        eventually(|| {
            check(self).or_else(|| {
                self.a.poll();
                self.b.poll();
                std::thread::yield_now();
                None
            })
        })
    }

    #[track_caller]
    pub(crate) fn until(&mut self, mut check: impl FnMut(&mut Self) -> bool) {
        self.wait(|pair| check(pair).then_some(()));
    }

    /// Has `a` ask `b`. Returns both ends and the request as `b` saw it.
    pub(crate) fn request(&mut self, data: &[u8]) -> (Link, Link, Seen) {
        let ab = self.a.connect(self.b.transport.local_addr(), data).unwrap();
        let (ba, request) = self.wait(|pair| pair.b.log.take_request());
        (ab, ba, request)
    }

    pub(crate) fn link(&mut self) -> (Link, Link) {
        let (ab, ba, _) = self.request(b"hello");
        self.b.transport.accept(ba, b"welcome");
        self.until(|pair| pair.a.log.is_up(ab) && pair.b.log.is_up(ba));
        (ab, ba)
    }

    /// Waits for the memory with this token to come back, on either side.
    #[track_caller]
    pub(crate) fn done(&mut self, token: u64) -> (Result<(), ErrorKind>, Vec<u8>) {
        let (result, memory) = self.wait(|pair| {
            pair.a
                .log
                .done
                .remove(&token)
                .or_else(|| pair.b.log.done.remove(&token))
        });
        let mut bytes = vec![0; memory.len()];
        memory.copy_out(0, &mut bytes);
        (result.map_err(|error| error.kind()), bytes)
    }

    /// Checks that a transfer or rendezvous window ends well, with these bytes in its memory.
    #[track_caller]
    pub(crate) fn expect(&mut self, token: u64, expected: &[u8]) {
        let (result, bytes) = self.done(token);
        assert_eq!(result, Ok(()));
        assert!(
            bytes == expected,
            "{} bytes differ from what was expected",
            bytes.len()
        );
    }
}

/// Bytes that differ by `seed`, with a period that divides no power of two.
pub(crate) fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..len.min(1021))
        .map(|at| (at * 7 + at / 256 + seed * 13 + 1) as u8)
        .collect();
    let mut bytes = period.repeat(len.div_ceil(1021));
    bytes.truncate(len);
    bytes
}
