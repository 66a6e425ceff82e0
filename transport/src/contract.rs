//! What every transport promises.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rxm_buffers::{Memory, View};

use self::sealed::Sealed;
use crate::{Access, Domain, Error, Failure, Link, Listener, Ranges, System, TransportKind};

mod sealed {
    pub trait Sealed {}

    impl Sealed for crate::System {}
    impl Sealed for crate::VerbsTransport {}
    impl<P: crate::stream::Pipe> Sealed for crate::stream::Stream<P> {}
    #[cfg(feature = "sim")]
    impl Sealed for crate::sim::SimTransport {}
}

/// Reliable, ordered connections, driven by one owner. No call waits for a peer.
///
/// # Links
/// A link begins with [`connect`](Self::connect) or an [`Event::Request`], and is usable from
/// [`Event::Established`], which comes before its first packet on both sides. It ends with
/// [`reject`](Self::reject), [`close`](Self::close), [`Event::Rejected`] or [`Event::Closed`];
/// after that only [`Handler::done`] is heard of it. Packets that arrived before a link broke
/// are delivered before its `Closed`. A failure found inside any call is reported by the next
/// poll, and calls that name a link which has ended are harmless. A handshake's private data is at
/// most 55 bytes; more ends the attempt with [`InvalidInput`](crate::ErrorKind::InvalidInput).
///
/// # Order
/// Packets, reads and writes start in the order of the calls. A packet reaches the peer after the
/// bytes of every earlier write on its link.
///
/// # Memory
/// Memory that [`read`](Self::read), [`write`](Self::write) or [`open_window`](Self::open_window) took
/// comes back through [`Handler::done`] exactly once, when neither the device nor the peer can
/// reach it any more. When a link ends, all its memory comes back with an error by the end of the
/// next poll, and after the `Closed` if there is one. Dropping a transport frees memory only after
/// access to it has ended. If a driver refuses to end it, the memory is leaked: `done` then gives
/// the error `System`, and `Memory::None`.
///
/// # Sealed
/// Only this crate implements the trait, so that the contract can grow.
pub trait Transport: Sealed {
    /// The address that it listens at.
    fn local_addr(&self) -> SocketAddr;

    /// The kinds of link that it can open, best first.
    fn kinds(&self) -> &[TransportKind];

    /// The domain whose grants its peers can reach.
    fn domain(&self) -> &Domain;

    /// How many receives each link of this kind has posted, if links have queues of their own.
    /// A packet or a write with data uses one, and it is posted again before that poll returns.
    /// `None` means that senders need no pacing.
    fn receive_depth(&self, _kind: TransportKind) -> Option<u32> {
        None
    }

    /// Whether its verbs links are on iWARP, where a device ends the link without saying that it has
    /// refused a transfer. `RemoteAccess` then means only that the transfer was under way when the
    /// peer's side ended the link. A link's first transfers go one at a time, so one that is repeated
    /// at the start of new links fails again only if it is the cause, or by chance.
    fn is_iwarp(&self) -> bool {
        false
    }

    /// The time since some fixed moment. It may advance in steps of a few milliseconds.
    #[inline]
    fn now(&self) -> Duration {
        rxm_base::clock::coarse_now()
    }

    /// The time since some fixed moment, fine enough to time one transfer.
    fn precise_now(&self) -> Duration {
        rxm_base::clock::precise_now()
    }

    /// The addresses at which it takes TCP and verbs links, at most [`MAX_LISTENERS`](crate::MAX_LISTENERS).
    /// They are also those that it can [dial from](Self::connect_from).
    fn listeners(&mut self) -> &[Listener] {
        &[]
    }

    /// The key with which a verbs link to our `device` reaches the grant that has `key`. The first
    /// device, number 0, takes a grant's own key.
    fn key_on(&mut self, _device: u8, _key: u64) -> Option<u32> {
        None
    }

    /// The canonical source address that a TCP connection to `peer` would have, if there is a route.
    /// Nothing is sent.
    fn source_for(&self, _peer: SocketAddr) -> Option<IpAddr> {
        Some(self.local_addr().ip())
    }

    /// Frees the listening address for another endpoint, and drops the connections whose request has
    /// not been reported. Other links go on, and new ones can be dialled.
    fn stop_listening(&mut self) {}

    /// Moves everything into the returned value, for another thread to drive. What is left has no
    /// links and no kinds, and is harmless to call. `None` means that nothing has moved.
    fn hand_over(&mut self) -> Option<System> {
        None
    }

    /// Starts to connect to the listener at `peer`, from the address that we listen at unless
    /// that is a wildcard. `data` arrives in the peer's [`Event::Request`].
    fn connect(
        &mut self,
        kind: TransportKind,
        peer: SocketAddr,
        data: &[u8],
    ) -> Result<Link, Error>;

    /// Like [`connect`](Self::connect), from one of its own [listeners](Self::listeners).
    fn connect_from(
        &mut self,
        own: Listener,
        peer: SocketAddr,
        data: &[u8],
    ) -> Result<Link, Error> {
        self.connect(TransportKind::of(own), peer, data)
    }

    /// Says yes to a request. `data` arrives in the peer's [`Event::Established`].
    fn accept(&mut self, link: Link, data: &[u8]);

    /// Says no to a request, and ends the link. `data` arrives in the peer's [`Event::Rejected`].
    fn reject(&mut self, link: Link, data: &[u8]);

    /// Ends a link, in any state, at once. Only what had [drained](Self::drain) is sure to arrive.
    fn close(&mut self, link: Link);

    /// Like [`close`](Self::close), but the peer gets no [`Event::Finished`], so that it does not take
    /// this for the end of our process.
    fn reset(&mut self, link: Link) {
        self.close(link);
    }

    /// The owner has another way to the peer. So the link is to be reset, with `TimedOut`, within
    /// about a second once the peer's host leaves its traffic unanswered.
    fn fail_fast(&mut self, _link: Link) {}

    /// Stops or resumes delivery from an established link, so that the transport holds the peer
    /// back. Returns `false` if it cannot, as on verbs.
    ///
    /// A paused link still sends and reports [`Event::Ready`], and its unread bytes wake no sleeper.
    /// If a send on it fails, it delivers what had arrived and ends. A mere hang-up is seen only
    /// once it is resumed, and so are the answers to our reads and writes.
    fn pause(&mut self, _link: Link, _paused: bool) -> bool {
        false
    }

    /// Queues a packet of `len` bytes, from 1 to the configured maximum, and lends its place.
    /// The caller overwrites all of it. The packet leaves by the next [`flush`](Self::flush).
    ///
    /// Consecutive `joinable` packets may arrive as one, up to the maximum length.
    ///
    /// `None` means that there is no room: an [`Event::Ready`] or the link's end will follow,
    /// even without a flush. A link whose last flush returned `false` has no room.
    ///
    /// # Panics
    /// A length outside those bounds may panic, or end the link.
    fn reserve(&mut self, link: Link, len: usize, joinable: bool) -> Option<&mut [u8]>;

    /// Starts everything queued on the link, and says whether all its packets have left: whether
    /// they need no further call to arrive. If not, [`Event::Ready`] or the link's end will follow.
    fn flush(&mut self, link: Link) -> bool;

    /// A short cut for a reserve and a flush: sends `head` and then `payload` as one packet, which
    /// has left if this returns `true`. Otherwise none of it has, and no event is promised.
    #[inline]
    fn send_now(&mut self, _link: Link, _head: &[u8], _payload: &[u8]) -> bool {
        false
    }

    /// Like a reserve for each of the first `packets`, as far as that spares their bytes a copy.
    /// Each is a header and a payload. Returns how many it took, and promises no event. They may take a
    /// system call of their own, so it pays only right before a flush. This short cut saves one of a
    /// segment's copies.
    ///
    /// If the owners acknowledge the bytes that they have read, `unread` counts from the first that is
    /// not acknowledged to the end of `packets`. It lets TCP know when pages are free again.
    fn send_in_place(
        &mut self,
        link: Link,
        packets: &[[&[u8]; 2]],
        unread: Option<Range<u64>>,
    ) -> usize {
        let _ = unread;
        send_each_now(self, link, packets)
    }

    /// Flushes, and says whether a packet of `len` bytes would now leave in one more flush. If not,
    /// it is worth asking again after a poll; no event announces the change.
    fn is_clear_for(&mut self, link: Link, _len: usize) -> bool {
        self.flush(link)
    }

    /// Flushes, and says whether every packet has reached the peer's host, so that closing loses
    /// nothing. It is asked again after later polls; no event announces the change. On a socket,
    /// packets may overtake the answers to the peer's reads until this is first called.
    fn drain(&mut self, link: Link) -> bool;

    /// Fills the start of writable memory from the peer's ranges. It starts by the next flush,
    /// queueing if it must. A wrong key, range or right ends it with
    /// [`RemoteAccess`](crate::ErrorKind::RemoteAccess), and may end the link.
    fn read(&mut self, link: Link, transfer: Transfer);

    /// Copies the start of the memory into the peer's ranges, like [`read`](Self::read). It is
    /// done once the bytes are in place. With `data`, the peer then gets one [`Event::Written`].
    /// On verbs, one with `data` is `Cancelled` if a write before it fails on our side and has not
    /// been reported by the time of this call.
    fn write(&mut self, link: Link, transfer: Transfer, data: Option<u32>);

    /// A short cut for a read or write of each of some parts, which lie inside one buffer. One
    /// [`Handler::done`] tells of them all. `Err` means that it has done nothing. On verbs a part then
    /// takes a tenth of the instructions, and on a stream they share frames.
    fn transfer_parts(
        &mut self,
        _link: Link,
        (_token, _access): (u64, Access),
        memory: Memory,
        _remote: Parts<'_>,
    ) -> Result<(), Memory> {
        Err(memory)
    }

    /// The most parts of memory that one rendezvous window on this link can cover.
    fn max_window_parts(&self, _link: Link) -> usize {
        crate::MAX_RANGES
    }

    /// Lets the link's peer read or write the first `len` bytes of `memory`, which are not none
    /// and lie in no more [parts](Self::max_window_parts) than it takes. The ranges hold exactly those
    /// bytes, none is empty, and they work by the time a packet reserved later arrives.
    fn open_window(
        &mut self,
        link: Link,
        token: u64,
        memory: Memory,
        len: usize,
        access: Access,
    ) -> Result<RendezvousWindow, Failure>;

    /// Ends a window; it needs no flush. Its memory comes back with success. If the peer is
    /// still in the middle of using it, the link is broken first.
    fn invalidate(&mut self, link: Link, window: u32);

    /// Does a bounded amount of work and reports what happened. Its cost does not grow with idle
    /// links.
    ///
    /// `housekeeping` is set once for each step of the clock, and after every [`arm`](Self::arm).
    /// Only then must a transport spend system calls on listeners, connection events, timers and
    /// its wake-up descriptors; it also does so while it has a connection half open.
    fn poll(&mut self, now: Duration, housekeeping: bool, handler: &mut impl Handler);

    /// A short cut for a poll without housekeeping, which needs no clock and no system call. It
    /// reports what is cheap to find, and says whether that was all; if not, a poll must follow.
    /// No link ends in it. It saves a sixth of a small message's instructions.
    #[inline]
    fn fast_poll(&mut self, _handler: &mut impl Handler) -> bool {
        false
    }

    /// Prepares to sleep: asks for wake-ups, and then checks again for work. After
    /// [`Idle::Until`], anything that a poll would report makes a descriptor readable, and
    /// nothing else keeps one readable.
    fn arm(&mut self) -> Idle;

    /// The descriptors to sleep on, at most 16. They stay the same for the transport's life.
    fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>>;
}

/// [`Transport::send_in_place`] for a transport whose inline send makes no extra copy.
pub(crate) fn send_each_now<T: Transport + ?Sized>(
    transport: &mut T,
    link: Link,
    packets: &[[&[u8]; 2]],
) -> usize {
    let has_left = |[head, payload]: &&[&[u8]; 2]| transport.send_now(link, head, payload);
    packets.iter().take_while(has_left).count()
}

/// Takes what a [poll](Transport::poll) reports.
pub trait Handler {
    /// A packet arrived. Its bytes are lent for this call, and no peer can still change them.
    fn packet(&mut self, link: Link, packet: &[u8]);

    /// A packet arrived in memory that the peer can still change. `space` is at least as long, and
    /// may hold anything. A handler that overrides this can copy a payload straight to its place.
    fn shared_packet(&mut self, link: Link, packet: View<'_>, space: &mut [u8]) {
        let copy = &mut space[..packet.len()];
        packet.copy_to(copy);
        self.packet(link, copy);
    }

    /// A read, write or rendezvous window is over, and here is its memory.
    fn done(&mut self, token: u64, result: Result<(), Error>, memory: Memory);

    /// Something rarer happened on a link.
    fn event(&mut self, link: Link, event: Event<'_>);

    /// Whether the owner may [pause](Transport::pause) `link` after this poll, which then reads no
    /// further batch from it.
    fn has_enough(&self, _link: Link) -> bool {
        false
    }

    /// Shows the start of a long batch that has come from a socket, before any of it is delivered.
    /// If this returns `true`, the batch may be left for the next poll, which does not ask again.
    fn postpones(&mut self, _link: Link, _packets: &mut dyn Iterator<Item = &[u8]>) -> bool {
        false
    }
}

/// News of one link. A kind that you do not know can be ignored.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A peer asks to connect. It waits for `accept`, `reject` or `close`.
    Request {
        /// Where the request came from. The port is not the peer's listening port.
        remote: SocketAddr,
        /// The address that it was sent to, which is never a wildcard.
        local: SocketAddr,
        /// The connector's private data.
        data: &'a [u8],
    },
    /// A connector did not prove the [key](crate::Config::key), and has been turned away. Nothing
    /// else is heard of its link.
    Unproven {
        /// Where it came from.
        remote: SocketAddr,
        /// What was wrong.
        cause: Error,
    },
    /// The peer's host has our request, or has a listener with no room for it yet; the listener has
    /// yet to answer. It may come more than once.
    Reached,
    /// The link is usable.
    Established {
        /// The acceptor's private data. It is empty on the accepting side.
        data: &'a [u8],
    },
    /// The peer's listener said no.
    Rejected {
        /// The rejecter's private data, if any.
        data: &'a [u8],
    },
    /// The link could not be opened, or broke, or the peer closed it. The kind is `Refused` when
    /// nothing listens, and `Unreachable` when nothing answers.
    Closed(Error),
    /// The peer's host ended the link in order, and `Closed` comes next. On TCP it had acknowledged
    /// all that we queued; on shared memory this is any hang-up of the peer. Verbs cannot tell.
    Finished,
    /// A verbs link was ended by its peer while something that had left was not acknowledged, or on
    /// iWARP not proved to have arrived. `Closed` comes next.
    Unacknowledged,
    /// We refused one of the peer's writes. Only TCP and shared memory report it, in stream order.
    Denied,
    /// A reserve or flush that was turned down is worth trying again.
    Ready,
    /// The peer wrote `len` bytes into our memory, and sent `data` with them.
    Written {
        /// The remote data. Verbs carry 32 bits of it.
        data: u64,
        /// How many bytes were written.
        len: usize,
    },
}

/// One remote read or write.
#[derive(Debug)]
#[non_exhaustive]
pub struct Transfer {
    /// Comes back in [`Handler::done`].
    pub token: u64,
    /// The local side: any number of parts, at least as long as the ranges together. Device
    /// memory fails with [`Unsupported`](crate::ErrorKind::Unsupported) where it would need the CPU.
    pub memory: Memory,
    /// The remote side: one range or more. Only a lone range may be empty.
    pub remote: Ranges,
    /// Whether a write is done only once its bytes are in place, as by default. If not, it may be
    /// done once it has left, and its refusal may only end the link.
    pub needs_proof: bool,
}

impl Transfer {
    /// A transfer between `memory` and the peer's `remote` ranges.
    #[inline]
    pub fn new(token: u64, memory: Memory, remote: Ranges) -> Self {
        Self {
            token,
            memory,
            remote,
            needs_proof: true,
        }
    }
}

/// The remote side of a scattered transfer.
#[derive(Clone, Copy, Debug)]
pub struct Parts<'a> {
    /// The key of the grant that they lie in.
    pub key: u64,
    /// The parts, in order.
    pub list: &'a [Part],
    /// Whether the peer knows rxm's extensions, and so takes frames with more than four parts.
    pub is_extended: bool,
    /// Whether TCP may send a write's pages without a copy. If the write then fails, what they hold
    /// after they are handed back may land. Nothing that follows it may vouch for it before it is done.
    pub by_reference: bool,
}

/// One run of bytes of a scattered transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// Its offset in the local buffer.
    pub local: usize,
    /// Its address at the peer.
    pub remote: u64,
    /// Its length, which is not zero.
    pub len: usize,
}

/// Memory that a link's peer can reach.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RendezvousWindow {
    /// What to [invalidate](Transport::invalidate).
    pub id: u32,
    /// What to tell the peer. No grant has any of the keys.
    pub ranges: Ranges,
}

impl RendezvousWindow {
    /// Describes memory that the owner has opened to the peer by itself.
    pub fn new(id: u32, ranges: Ranges) -> Self {
        Self { id, ranges }
    }
}

/// Whether a transport's owner may sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idle {
    /// No: there is work for a poll.
    Busy,
    /// Yes, until a descriptor is readable or [`now`](Transport::now) reaches this time.
    Until(Option<Duration>),
}
