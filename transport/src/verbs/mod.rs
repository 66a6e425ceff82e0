//! Reliable queue pairs on an RDMA device, as libfabric's `verbs;ofi_rxm` uses them.
//!
//! A packet is one SEND. Each link sends through a [`SendQueue`], and all work completes on one queue
//! while the device has one that large, so an idle poll is one call into the driver.

mod ack_region;
mod async_events;
mod choice;
mod connection;
mod cursor;
mod device;
mod direct;
mod errors;
mod handshake;
mod iwarp;
mod manager;
mod parts;
mod pins;
mod pool;
mod progress;
mod receive;
mod retransmits;
mod send;
mod send_queue;
mod shrink;
mod sizes;
mod staging;
mod teardown;
mod transfer;
mod window;
pub(crate) mod xrc;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rxm_buffers::Memory;
use rxm_verbs::{Completion, CompletionChannel, CompletionPool, CompletionQueue};
use rxm_verbs::{Poller, SharedReceiveQueue};
use slab::Slab;

pub use self::ack_region::AckRegion;
use self::async_events::AsyncEvents;
use self::connection::Connections;
pub use self::device::{LocalKey, VerbsDevice};
use self::direct::Direct;
use self::errors::Done;
pub use self::errors::{explain, leak};
use self::handshake::Wiring;
pub use self::iwarp::IWARP_REQUEST;
use self::manager::Manager;
pub use self::manager::{ack_timeout, silence_limit};
pub use self::pins::Pin;
use self::pins::with_room;
use self::pool::SendPool;
use self::progress::{Sweep, Wakeups};
use self::receive::Receives;
use self::send_queue::{Chain, SendQueue};
use self::shrink::Shrinker;
use self::sizes::{FIRST_COMPLETIONS, Sizes};
use self::transfer::Transfers;
use self::window::{Mw, OpenWindow};
use self::xrc::Xrc;
use crate::{Access, Config, Domain, Error, Failure, Handler, Idle, Link, RendezvousWindow};
use crate::{Listener, Parts, ReceiveQueues, Transfer, Transport, TransportKind};

/// Completions taken from the device in one call.
const POLL_BATCH: usize = 32;

/// The [`Transport`] over an RDMA device.
pub(crate) struct VerbsTransport {
    // Fields drop in this order: whatever lets a device or peer reach memory goes before the memory.
    manager: Box<dyn Manager>,
    send_queues: Slab<SendQueue>,
    xrc: Option<Xrc>,
    wiring: &'static Wiring,
    /// Only on iWARP.
    ack_region: Option<AckRegion>,
    shrinker: Shrinker,
    /// `None` when each link has receives of its own.
    shared: Option<Receives>,
    connections: Connections,
    pool: SendPool,
    transfers: Transfers,
    windows: Slab<OpenWindow>,
    /// Unbound MWs, kept because making one is a system call.
    #[expect(clippy::vec_box, reason = "the boxes move to and from the windows")]
    spare_mws: Vec<Box<Mw>>,

    completions: Poller,
    completion_pool: CompletionPool,
    polled: Box<[Completion; POLL_BATCH]>,
    /// How much of `polled` was taken by the check before sleeping, and waits for the next poll.
    prefetched: usize,
    chain: Box<Chain>,
    direct: Box<Direct>,

    /// Whether the next poll has more to do than to look at the completion queue.
    attention: bool,
    /// Links that have ended and still hold their resources.
    ending: Vec<Link>,
    /// Links whose request had to wait, and may leave now.
    turns: VecDeque<Link>,
    /// Memory that is free to go back.
    finished: Vec<Done>,
    /// Links that are owed an [`Event::Ready`](crate::Event::Ready).
    waiting: Vec<Link>,
    /// Whether room has been freed since `waiting` was last looked at.
    freed_room: bool,
    sweep: Sweep,
    wakeups: Wakeups,
    async_events: AsyncEvents,
    /// Why nothing works any more.
    dead: Option<Error>,
    /// Whether the driver tells when a stopped queue pair has done with the shared queue.
    reports_last_wqe: bool,
    /// Whether a queue pair could not be destroyed, and may still reach the packet buffers.
    has_stray_queue_pair: bool,

    is_replaceable: fn(&[u8]) -> bool,
    short_ack_timeout: u8,
    sizes: Sizes,
    device: VerbsDevice,
    domain: Domain,
}

impl VerbsTransport {
    /// Opens the device of `config.address`, or joins `config.domain`, and listens.
    pub(crate) fn bind(config: &Config) -> Result<Self, Error> {
        let (domain, device) = choice::for_config(config)?;
        Self::bind_on(config, domain, device)
    }

    /// Listens on one of the devices of `domain`.
    pub(crate) fn bind_on(
        config: &Config,
        domain: Domain,
        device: VerbsDevice,
    ) -> Result<Self, Error> {
        let context = device.protection_domain().context();
        let sizes = Sizes::new(config, context)?;
        let manager = manager::listen(config, context)?;
        let channel = CompletionChannel::new(context).map_err(explain)?;
        let completion_pool =
            with_room(|| CompletionPool::new(&channel, FIRST_COMPLETIONS, sizes.shared_receives))
                .map_err(explain)?;
        let (xrc, shared) = shared_receives(config, &device, completion_pool.first(), &sizes)?;
        let limits = context.limits();
        let wiring = match xrc {
            Some(_) => &xrc::WIRING,
            None if limits.iwarp => &iwarp::WIRING,
            None => &handshake::RELIABLE,
        };
        let async_events = device.subscribe()?;
        Ok(Self {
            wakeups: Wakeups::new(channel, manager.descriptor(), context, &async_events)?,
            manager,
            send_queues: Slab::new(),
            chain: Chain::new(),
            direct: Direct::new(),
            xrc,
            wiring,
            ack_region: (limits
                .iwarp
                .then(|| AckRegion::new(device.protection_domain())))
            .transpose()?,
            shrinker: Shrinker::default(),
            shared,
            connections: Connections::default(),
            pool: SendPool::new(&device, &sizes)?,
            transfers: Transfers::default(),
            windows: Slab::new(),
            spare_mws: Vec::new(),
            completions: Poller::new(completion_pool.first()),
            completion_pool,
            polled: Box::new([Completion::default(); POLL_BATCH]),
            prefetched: 0,

            attention: false,
            ending: Vec::new(),
            turns: VecDeque::new(),
            finished: Vec::new(),
            waiting: Vec::new(),
            freed_room: false,
            sweep: Sweep::new(config.liveness, limits.iwarp),
            async_events,
            dead: None,
            reports_last_wqe: !limits.soft_roce,
            has_stray_queue_pair: false,
            is_replaceable: config.is_replaceable,
            short_ack_timeout: manager::short_ack_timeout(config.liveness),
            sizes,
            device,
            domain,
        })
    }

    pub(crate) fn has_links(&self) -> bool {
        !self.send_queues.is_empty()
    }

    /// Whether it has work that should not wait for housekeeping, packets apart.
    pub(crate) fn is_busy(&self) -> bool {
        self.attention || !self.transfers.running.is_empty()
    }

    /// Has its owner make a whole poll next, and take no short cut.
    pub(crate) fn ask_for_poll(&mut self) {
        self.attention = true;
    }

    /// The name of its device, unless that has failed.
    pub(crate) fn working_device(&self) -> Option<&str> {
        self.dead.is_none().then(|| self.device.name())
    }

    /// Queues memory to go back at the next poll.
    fn finish(&mut self, token: u64, result: Result<(), Error>, memory: Memory) {
        self.finished.push((token, result, memory));
        self.attention = true;
    }
}

/// The receives that all links draw on, unless each has its own, and the XRC domain that leads to them.
fn shared_receives(
    config: &Config,
    device: &VerbsDevice,
    completions: &CompletionQueue,
    sizes: &Sizes,
) -> Result<(Option<Xrc>, Option<Receives>), Error> {
    let (xrc, queue) = match (config.receive_queues, sizes.shared_receives) {
        (ReceiveQueues::Xrc, depth) => {
            let (xrc, queue) = Xrc::open(device, completions, depth)?;
            (Some(xrc), queue)
        }
        (_, 0) => return Ok((None, None)),
        (_, depth) => {
            let queue = with_room(|| SharedReceiveQueue::new(device.protection_domain(), depth));
            (None, queue.map_err(explain)?)
        }
    };
    Ok((xrc, Some(Receives::shared(queue, device, sizes)?)))
}

impl Transport for VerbsTransport {
    fn local_addr(&self) -> SocketAddr {
        self.manager.local_addr()
    }

    fn kinds(&self) -> &[TransportKind] {
        &[TransportKind::Verbs]
    }

    fn domain(&self) -> &Domain {
        &self.domain
    }

    fn receive_depth(&self, _kind: TransportKind) -> Option<u32> {
        self.shared.is_none().then_some(self.sizes.own_receives)
    }

    fn is_iwarp(&self) -> bool {
        self.device.is_iwarp()
    }

    fn stop_listening(&mut self) {
        self.manager.stop_listening();
    }

    fn connect(
        &mut self,
        _kind: TransportKind,
        peer: SocketAddr,
        data: &[u8],
    ) -> Result<Link, Error> {
        self.dial(None, peer, data)
    }

    fn connect_from(
        &mut self,
        own: Listener,
        peer: SocketAddr,
        data: &[u8],
    ) -> Result<Link, Error> {
        let mut source = own.address;
        source.set_port(0);
        self.dial(Some(source), peer, data)
    }

    fn accept(&mut self, link: Link, data: &[u8]) {
        self.answer_yes(link, data);
    }

    fn reject(&mut self, link: Link, data: &[u8]) {
        self.answer_no(link, data);
    }

    fn close(&mut self, link: Link) {
        self.end(link, None);
    }

    #[inline]
    fn reserve(&mut self, link: Link, len: usize, joinable: bool) -> Option<&mut [u8]> {
        self.reserve_packet(link, len, joinable)
    }

    #[inline]
    fn flush(&mut self, link: Link) -> bool {
        self.flush_link(link)
    }

    #[inline(always)]
    fn send_now(&mut self, link: Link, head: &[u8], payload: &[u8]) -> bool {
        self.send_inline(link, head, payload)
    }

    fn is_clear_for(&mut self, link: Link, _len: usize) -> bool {
        self.flush_link(link) && self.sq_is_clear(link)
    }

    fn drain(&mut self, link: Link) -> bool {
        self.flush_link(link) && self.confirm_arrival(link)
    }

    fn read(&mut self, link: Link, transfer: Transfer) {
        self.queue_transfer(link, transfer, transfer::Direction::Read);
    }

    fn write(&mut self, link: Link, transfer: Transfer, data: Option<u32>) {
        self.queue_transfer(link, transfer, transfer::Direction::Write(data));
    }

    fn transfer_parts(
        &mut self,
        link: Link,
        purpose: (u64, Access),
        memory: Memory,
        remote: Parts<'_>,
    ) -> Result<(), Memory> {
        self.queue_parts(link, purpose, memory, remote)
    }

    fn open_window(
        &mut self,
        link: Link,
        token: u64,
        memory: Memory,
        len: usize,
        access: Access,
    ) -> Result<RendezvousWindow, Failure> {
        self.add_window(link, token, memory, len, access)
    }

    fn invalidate(&mut self, link: Link, window: u32) {
        self.invalidate_window(link, window as usize);
    }

    #[inline]
    fn poll(&mut self, now: Duration, housekeeping: bool, handler: &mut impl Handler) {
        self.take_completions(handler);
        if housekeeping | self.attention {
            self.attend(now, housekeeping, handler);
        }
    }

    #[inline]
    fn fast_poll(&mut self, handler: &mut impl Handler) -> bool {
        if !self.attention {
            self.take_fresh_completions(handler);
        }
        !self.attention
    }

    fn arm(&mut self) -> Idle {
        self.prepare_to_sleep()
    }

    fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        std::iter::once(self.wakeups.as_fd())
    }
}
