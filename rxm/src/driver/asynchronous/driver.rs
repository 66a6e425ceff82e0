//! The task that makes progress, and the state that it shares with the futures.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use rustix::event::{PollFd, PollFlags, Timespec};
use rxm_queues::Envelope;
use tokio::net::unix::pipe;

use super::lock;
use super::tasks::{Key, Origin, Tasks, Wanted};
use crate::driver::finisher::{self, Owner};
use crate::ledger::check_destination;
use crate::{Closed, Completion, Endpoint, Error, Failure, Memory, Operation};

#[derive(Debug)]
pub(super) struct State {
    pub(super) endpoint: Endpoint,
    pub(super) tasks: Tasks,
    /// What [`Endpoint::receives_in_flight`] found since the latest post, so that dropping many
    /// receives walks the operations once.
    in_flight: HashMap<u64, Origin>,
    written: VecDeque<Completion>,
    /// Those who wait for an event, a `Written` or the end of closing.
    listeners: Vec<Waker>,
    driver: Option<Waker>,
    stopped: bool,
}

impl State {
    pub(super) fn new(mut endpoint: Endpoint) -> Self {
        endpoint.core.settings.hides_completions = true;
        Self {
            endpoint,
            tasks: Tasks::default(),
            in_flight: HashMap::new(),
            written: VecDeque::new(),
            listeners: Vec::new(),
            driver: None,
            stopped: false,
        }
    }

    /// Does something that may complete operations, or give the driver work.
    pub(super) fn change<R>(&mut self, change: impl FnOnce(&mut Endpoint) -> R) -> R {
        let result = change(&mut self.endpoint);
        self.dispatch();
        self.wake_driver();
        result
    }

    pub(super) fn post(
        &mut self,
        wanted: Option<Wanted>,
        post: impl FnOnce(&mut Endpoint, u64) -> Result<(), Failure>,
    ) -> Result<Key, Failure> {
        // The new task may get the context of one that is listed.
        if !self.in_flight.is_empty() {
            self.in_flight = HashMap::new();
        }
        let key = self.tasks.open(wanted);
        let posted = self.change(|endpoint| post(endpoint, key.context()));
        posted.map(|()| key).inspect_err(|_| self.tasks.forget(key))
    }

    /// The message of a dropped receive comes before any that the endpoint holds.
    pub(super) fn receive(&mut self, wanted: Wanted, memory: Memory) -> Result<Key, Failure> {
        match self.tasks.orphan_for(wanted) {
            Some(orphan) if check_destination(&memory).is_ok() => {
                let heir = self.tasks.open(Some(wanted));
                self.tasks.bequeath(orphan, heir, memory);
                Ok(heir)
            }
            _ => self.post(Some(wanted), |endpoint, context| {
                let Wanted { source, select, .. } = wanted;
                match wanted.most {
                    Some(most) => (endpoint.recv_up_to(source, select, most, context))
                        .map_err(|error| Failure::new(error, memory)),
                    None => endpoint.recv(source, select, memory, context),
                }
            }),
        }
    }

    /// The future of `key` has been dropped.
    pub(super) fn abandon(&mut self, key: Key) {
        if self.tasks.is_posted_receive(key) {
            self.cancel(key);
        }
        let in_flight = || {
            if !self.in_flight.contains_key(&key.context()) {
                self.in_flight = self.endpoint.receives_in_flight().collect();
            }
            self.in_flight.remove(&key.context())
        };
        let origin = self.tasks.abandon(key, in_flight);
        if let Some(heir) = origin.and_then(|origin| self.receive_for(origin))
            && self.cancel(heir)
        {
            let memory = self.tasks.take_cancelled(heir);
            self.tasks.bequeath(key, heir, memory);
        }
    }

    /// The oldest posted receive that would take such a message.
    fn receive_for(&mut self, Origin { peer, tag }: Origin) -> Option<Key> {
        let core = &mut self.endpoint.core;
        // No receive can name a peer whose handle is stale.
        let source = core.check_peer(peer).unwrap_or(u32::MAX);
        Key::of(core.ledger.receive_for(Envelope { source, tag })?)
    }

    fn cancel(&mut self, key: Key) -> bool {
        self.change(|endpoint| endpoint.cancel(key.context()))
    }

    pub(super) fn next_written(&mut self) -> Option<Completion> {
        let written = self.written.pop_front();
        self.endpoint.core.ledger.unread_above = self.written.len();
        if self.endpoint.core.quota.any_stalled() {
            self.wake_driver();
        }
        written
    }

    /// Ready when `take` finds something, or with `None` when the endpoint has closed.
    pub(super) fn poll_news<R>(
        &mut self,
        context: &Context<'_>,
        take: impl FnOnce(&mut Self) -> Option<R>,
    ) -> Poll<Option<R>> {
        let news = take(self);
        if news.is_some() || self.endpoint.is_closed() {
            return Poll::Ready(news);
        }
        if !self
            .listeners
            .iter()
            .any(|waker| waker.will_wake(context.waker()))
        {
            self.listeners.push(context.waker().clone());
        }
        Poll::Pending
    }

    pub(super) fn end_close(&mut self) -> Closed {
        let unconfirmed = self.change(Endpoint::abort);
        let mut closed = self.endpoint.core.ledger.end_close(unconfirmed);
        closed
            .completions
            .extend(self.tasks.take_unheard_failures());
        closed
    }

    pub(super) fn stop(&mut self) {
        self.stopped = true;
        self.wake_driver();
    }

    fn wake_driver(&mut self) {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }

    fn dispatch(&mut self) {
        while let Some(completion) = self.endpoint.next_completion() {
            match completion.operation {
                Operation::Written => self.written.push_back(completion),
                _ => self.tasks.complete(completion),
            }
        }
        self.endpoint.core.ledger.unread_above = self.written.len();
        let quiet = self.written.is_empty() && self.endpoint.core.events.is_empty();
        if !quiet || self.endpoint.is_closed() {
            self.listeners.drain(..).for_each(Waker::wake);
        }
    }
}

impl Endpoint {
    /// The messages that receives have matched and not yet completed, by context.
    fn receives_in_flight(&self) -> impl Iterator<Item = (u64, Origin)> {
        let reports = self.core.peers.iter().flat_map(|state| {
            state
                .ops
                .iter()
                .map(|(_, op)| &op.report)
                .chain(state.leaving.receives())
        });
        reports.filter_map(|it| Some((it.completion.context, Origin::of(&it.completion)?)))
    }
}

pub(super) struct Driver {
    /// No pipe, and never read: this is Tokio's safe way to watch an owned descriptor.
    descriptor: pipe::Receiver,
    closer: Closer,
}

impl Driver {
    pub(super) fn new(state: Arc<Mutex<State>>, descriptor: OwnedFd) -> Result<Self, Error> {
        let descriptor = pipe::Receiver::from_owned_fd_unchecked(descriptor)
            .map_err(|cause| Error::system("registering the endpoint with Tokio", cause))?;
        Ok(Self {
            descriptor,
            closer: Closer(state),
        })
    }

    pub(super) async fn run(self) {
        poll_fn(|context| self.step(context)).await;
        let closer = self.closer;
        tokio::task::spawn_blocking(move || drop(closer));
    }

    fn step(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut state = lock(&self.closer.0);
        if state.stopped {
            return Poll::Ready(());
        }
        state.endpoint.progress();
        let idle = state.endpoint.arm_for_work();
        state.dispatch();
        state.driver = Some(context.waker().clone());
        drop(state);

        while let Poll::Ready(readiness) = self.descriptor.poll_read_ready(context) {
            // An error means that the runtime is shutting down.
            if readiness.is_err() {
                return Poll::Ready(());
            }
            // This is how Tokio is told to forget the readiness.
            _ = self
                .descriptor
                .try_io(|| Err::<(), _>(std::io::ErrorKind::WouldBlock.into()));
        }
        // Tokio reports only changes, and the descriptor may have been readable all along.
        if !idle || self.is_readable() {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn is_readable(&self) -> bool {
        let mut watched = [PollFd::new(&self.descriptor, PollFlags::IN)];
        rustix::event::poll(&mut watched, Some(&Timespec::default())) != Ok(0)
    }
}

/// Closes the endpoint when the task ends in any way, so that no future waits for ever.
struct Closer(Arc<Mutex<State>>);

impl Drop for Closer {
    fn drop(&mut self) {
        let shared = Shared(self.0.clone());
        if !lock(&self.0).endpoint.core.identity.is_this_process() {
            return;
        }
        if !shared.with_endpoint(|it| it.is_closed() || it.begin_leaving()) {
            return finisher::finish(shared);
        }
        let unconfirmed = shared.with_endpoint(Endpoint::abort);
        finisher::report(shared.take_failure(), &unconfirmed);
    }
}

/// The endpoint, still with the futures that wait for its completions.
struct Shared(Arc<Mutex<State>>);

impl Owner for Shared {
    fn with_endpoint<R>(&self, act: impl FnOnce(&mut Endpoint) -> R) -> R {
        lock(&self.0).change(act)
    }

    fn take_failure(&self) -> Option<Error> {
        let failures = lock(&self.0).tasks.take_unheard_failures();
        failures.into_iter().find_map(finisher::outbound_error)
    }
}
