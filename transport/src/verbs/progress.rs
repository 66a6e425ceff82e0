//! Polling, housekeeping and sleep.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{Timespec, epoll};
use rxm_base::fork::Descriptor;
use rxm_base::wait::epoll_over;
use rxm_verbs::{AsyncEvent, CompletionChannel, Context};

use super::async_events::AsyncEvents;
use super::connection::State;
use super::errors::device_gone;
use super::manager::keepalive_interval;
use super::retransmits::Retransmits;
use super::send_queue::SendQueue;
use super::{POLL_BATCH, VerbsTransport, explain};
use crate::{Error, ErrorKind, Handler, Idle, Transport};

const COMPLETIONS: u64 = 1;
const NOTICES: u64 = 2;
const DEVICE: u64 = 4;

/// Send queues that get a keepalive in one poll.
const KEEPALIVES_PER_POLL: usize = 64;

/// Every descriptor behind one, so that housekeeping with nothing to do is one system call.
pub(super) struct Wakeups {
    epoll: Descriptor,
    channel: CompletionChannel,
    context: Context,
    /// Completions taken since a poll last emptied the queue.
    burst: usize,
    /// Whether this poll is to go on until the queue is empty.
    is_behind: bool,
}

impl Wakeups {
    pub(super) fn new(
        channel: CompletionChannel,
        manager: BorrowedFd<'_>,
        context: &Context,
        async_events: &AsyncEvents,
    ) -> Result<Self, Error> {
        let sources = [
            (channel.as_fd(), COMPLETIONS),
            (manager, NOTICES),
            (context.as_fd(), DEVICE),
            (async_events.as_fd(), DEVICE),
        ];
        let epoll =
            epoll_over(sources).map_err(|cause| Error::system("creating an epoll set", cause))?;
        Ok(Self {
            epoll,
            channel,
            context: context.clone(),
            burst: 0,
            is_behind: false,
        })
    }

    /// The sources that are readable. An interrupted call finds none, and the next one finds them.
    #[inline]
    fn ready(&self) -> u64 {
        let mut events = [MaybeUninit::<epoll::Event>::uninit(); 4];
        match epoll::wait(&self.epoll, &mut events, Some(&Timespec::default())) {
            Ok(([], _)) | Err(_) => 0,
            Ok((events, _)) => events.iter().fold(0, |all, event| all | event.data.u64()),
        }
    }

    /// Stops watching a dead device, whose descriptors stay readable for ever.
    pub(super) fn silence(&self, manager: BorrowedFd<'_>, async_events: &AsyncEvents) {
        for fd in [
            self.channel.as_fd(),
            manager,
            self.context.as_fd(),
            async_events.as_fd(),
        ] {
            // It fails only for a descriptor that is not in the set.
            let _ = epoll::delete(&self.epoll, fd);
        }
    }
}

impl AsFd for Wakeups {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// A round of keepalives over all send queues. It costs a packet nothing, unlike a note of when
/// each peer was last heard.
pub(super) struct Sweep {
    interval: Duration,
    due: Duration,
    next_sq: usize,
}

impl Sweep {
    /// On iWARP the next sweep is what gives up on a keepalive, so there are twice as many.
    pub(super) fn new(liveness: Duration, is_iwarp: bool) -> Self {
        let interval = keepalive_interval(liveness) / if is_iwarp { 2 } else { 1 };
        Self {
            interval,
            due: rxm_base::clock::coarse_now().saturating_add(interval),
            next_sq: 0,
        }
    }
}

impl VerbsTransport {
    /// Handles one batch of completions, and says how many.
    #[inline]
    pub(super) fn take_completions(&mut self, handler: &mut impl Handler) -> usize {
        match std::mem::take(&mut self.prefetched) {
            0 => self.take_fresh_completions(handler),
            count => self.handle_batch(count, handler),
        }
    }

    /// The same, when none has been prefetched.
    #[inline(always)]
    pub(super) fn take_fresh_completions(&mut self, handler: &mut impl Handler) -> usize {
        let count = self.fetch();
        if (count == 1 && self.deliver_plainly(0, handler)) || count == 0 {
            self.wakeups.burst = 0;
            return count;
        }
        self.handle_batch(count, handler)
    }

    /// Bounded, because live links keep adding to the queue.
    pub(super) fn empty_completion_queue(&mut self, handler: &mut impl Handler) {
        for _ in 0..=self.completion_pool.capacity() / POLL_BATCH + 1 {
            let prefetched = self.prefetched > 0;
            if self.take_completions(handler) < POLL_BATCH && !prefetched {
                break;
            }
        }
    }

    #[inline(never)]
    fn handle_batch(&mut self, count: usize, handler: &mut impl Handler) -> usize {
        for index in 0..count.min(POLL_BATCH) {
            if !self.deliver_plainly(index, handler) {
                self.dispatch(index, handler);
            }
        }
        match count {
            POLL_BATCH => self.note_burst(),
            _ => self.wakeups.burst = 0,
        }
        count
    }

    #[inline(never)]
    fn dispatch(&mut self, index: usize, handler: &mut impl Handler) {
        let completion = self.polled[index];
        match SendQueue::request_of(&completion) {
            Some((sq, number)) => self.sent(sq, number, &completion, handler),
            None => self.received(&completion, handler),
        }
    }

    #[inline(always)]
    fn fetch(&mut self) -> usize {
        self.completions
            .poll(&mut self.polled[..])
            .unwrap_or_else(|error| {
                self.die(explain(error));
                0
            })
    }

    #[inline(never)]
    fn note_burst(&mut self) {
        // A packet that finds no receive is fatal there, and a libfabric peer may have no credits.
        self.wakeups.is_behind = self.is_iwarp();
        self.attention |= self.wakeups.is_behind;
        self.wakeups.burst += self
            .polled
            .iter()
            .filter(|entry| SendQueue::request_of(entry).is_none() && !self.shrinker.caused(entry))
            .count();
        if let Some(shared) = &mut self.shared
            && 2 * self.wakeups.burst >= self.sizes.first_receives
        {
            // Soft-RoCE's repeats would starve a receiver that grew one step at a time.
            let senders = if self.sizes.repeats_in_software {
                self.send_queues.len()
            } else {
                0
            };
            shared.keep_ahead_of(self.wakeups.burst, senders, &self.device);
            self.shrinker.note_burst(shared);
        }
    }

    /// Everything that a poll does besides taking completions.
    #[inline(never)]
    pub(super) fn attend(&mut self, now: Duration, housekeeping: bool, handler: &mut impl Handler) {
        if (housekeeping || self.connections.has_half_open()) && self.dead.is_none() {
            let mut ready = self.wakeups.ready();
            if self.manager.deadline().is_some_and(|due| due <= now) {
                ready |= NOTICES;
            }
            if ready != 0 || self.sweep.due <= now {
                self.keep_house(ready, now, handler);
            }
            if self.shrinker.deadline().is_some_and(|due| due <= now) {
                self.shrink_shared(now);
            }
            if self.pool.deadline().is_some_and(|due| due <= now) {
                self.pool.shrink(now);
            }
        }
        if self.attention {
            self.report(now, handler);
        }
    }

    /// Tells the owner what has ended, come back or gained room.
    #[inline(never)]
    fn report(&mut self, now: Duration, handler: &mut impl Handler) {
        if self.wakeups.is_behind {
            self.empty_completion_queue(handler);
            self.wakeups.is_behind = false;
        }
        self.take_turns(now);
        self.release_ended(handler);
        for (token, result, memory) in self.finished.drain(..) {
            handler.done(token, result, memory);
        }
        self.transfers.failed_writes.clear();
        if std::mem::take(&mut self.freed_room) {
            self.wake_waiting(handler);
        }
        self.attention = self.connections.has_half_open();
    }

    #[inline(never)]
    fn keep_house(&mut self, ready: u64, now: Duration, handler: &mut impl Handler) {
        if ready & COMPLETIONS != 0 {
            while self.wakeups.channel.take_event() == Ok(true) {}
        }
        if ready & DEVICE != 0 {
            self.take_device_events();
        }
        if ready & NOTICES != 0 && self.dead.is_none() {
            self.take_notices(now, handler);
        }
        if self.sweep.due <= now {
            if self.device.is_iwarp() {
                // An answer that has come must not be taken for silence.
                self.empty_completion_queue(handler);
            }
            self.keep_some_alive(now);
        }
    }

    pub(super) fn take_device_events(&mut self) {
        for event in self.async_events.collect() {
            self.on_device_event(event);
        }
    }

    /// A port that goes down ends nothing by itself: links outlast it if it returns in time.
    fn on_device_event(&mut self, event: AsyncEvent) {
        let shared = self
            .shared
            .as_ref()
            .and_then(|shared| shared.queue())
            .map(|queue| queue.id());
        let broke = |what| {
            Error::new(
                ErrorKind::System,
                format_args!("the device's {what} queue broke"),
            )
        };
        match event {
            AsyncEvent::DeviceFailed => self.die(device_gone(self.device.name())),
            AsyncEvent::CompletionQueueFailed(id) if self.completions.includes(id) => {
                self.die(broke("completion"))
            }
            AsyncEvent::SharedReceiveQueueFailed(id) if Some(id) == shared => {
                self.die(broke("shared receive"))
            }
            AsyncEvent::QueuePairFailed(number) => {
                let sharing = self
                    .xrc
                    .iter()
                    .flat_map(|xrc| xrc.receivers(number))
                    .copied();
                let links: Vec<_> = sharing
                    .chain(self.connections.by_queue_pair(number))
                    .collect();
                for link in links {
                    let text = "the device broke the connection, as it does when a peer asks for what it may not";
                    self.end(link, Some(Error::new(ErrorKind::Disconnected, text)));
                }
            }
            AsyncEvent::LastReceiveReached(number) => self.on_last_receive(number),
            AsyncEvent::PortDown(port) => {
                tracing::warn!(device = self.device.name(), port, "link down")
            }
            event => tracing::debug!(device = self.device.name(), ?event),
        }
    }

    fn keep_some_alive(&mut self, now: Duration) {
        let (first, mut retransmits) = (self.sweep.next_sq, Retransmits::default());
        self.sweep.next_sq += KEEPALIVES_PER_POLL;
        for index in first..self.sweep.next_sq {
            let links = self.send_queues.get(index).map_or(&[][..], |sq| &sq.links);
            let mut links = links.iter().copied();
            if let Some(link) = links.find(|&link| self.connections.state(link) == State::Open) {
                match self.send_queues[index].iwarp {
                    Some(_) => self.keep_alive_on_iwarp(index, link, &mut retransmits),
                    None => self.request_ack(link),
                }
            }
        }
        if self.sweep.next_sq >= self.send_queues.capacity() {
            (self.sweep.next_sq, self.sweep.due) = (0, now.saturating_add(self.sweep.interval));
        }
    }

    pub(super) fn prepare_to_sleep(&mut self) -> Idle {
        if self.dead.is_none() && self.prefetched == 0 {
            match self.completions.arm() {
                Ok(()) => self.prefetched = self.fetch(),
                Err(error) => self.die(explain(error)),
            }
            self.attention |= self.prefetched > 0;
        }
        if self.prefetched > 0
            || !self.turns.is_empty()
            || self.freed_room
            || !self.ending.is_empty()
            || !self.finished.is_empty()
        {
            return Idle::Busy;
        }
        let sweep = (!self.send_queues.is_empty()).then_some(self.sweep.due);
        let timers = sweep.into_iter().chain(self.manager.deadline());
        let timers = timers
            .chain(self.shrinker.deadline())
            .chain(self.pool.deadline());
        Idle::Until(timers.min().filter(|_| self.dead.is_none()))
    }
}
