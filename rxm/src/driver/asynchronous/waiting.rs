//! How tasks wait on the progress core, and the tasks that stand behind them.
//!
//! A task that waits alone polls the endpoint itself for a moment. After that, or when several wait, the
//! *poller* does it for them, since any of them may leave, or never poll its future again. It
//! [runs them](super::relay) on its own thread, and flushes their posts together.

use std::future::poll_fn;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use rxm_base::wait::Wake;
use tokio::net::unix::pipe;
use tokio::task::coop;

use super::relay::{Handoff, Relay};
use super::routes::Routes;
use crate::driver::finisher::{self, Owner};
use crate::driver::progress::{self, Awaited, Next, Spin, Wait};
use crate::{Endpoint, Error};

pub(super) type Hub = progress::Hub<Routes>;
pub(super) type Guard<'a> = progress::Guard<'a, Routes>;
pub(super) type State = progress::State<Routes>;

/// The units that Tokio gives a task before it must yield.
const BUDGET: usize = 128;
/// Moving this many bytes costs one more.
const BYTES_PER_UNIT: usize = 16 << 10;
/// So does polling for this long without a yield.
const MICROS_PER_UNIT: usize = 8;
/// The limit of such polling, which [`Spin`] stretches after a miss and for large messages.
const TIGHT_SPIN: Duration = Duration::from_micros(10);
/// A transport looks at its silent links once in some hundred polls, which suits a tight loop. Polls
/// with a yield between them have it look once in this many.
const POLLS_PER_LOOK: u32 = 32;

/// Who polls the endpoint for the tasks that wait.
#[derive(Debug)]
pub(super) struct Polling {
    /// The waker that all waiting futures share, or last shared.
    sole: Option<Waker>,
    /// That task has let others run since it became the only one, and none has begun to wait.
    has_yielded: bool,
    is_crowded: bool,
    /// That task has polled since the poller last did, and will again.
    waiter_polls: bool,
    /// The poller's, while it has nothing to do.
    idle_poller: Option<Waker>,
    is_requested: bool,
    /// It has just been asked to poll, or its last poll has woken a task.
    poller_is_fresh: bool,
    /// The polling that does not yield. It is in vain if the answer depends on another task here.
    tight: Spin,
    polls: u32,
}

impl Polling {
    pub(super) fn new(spin: Duration) -> Self {
        Self {
            sole: None,
            has_yielded: false,
            is_crowded: false,
            waiter_polls: false,
            idle_poller: None,
            is_requested: false,
            poller_is_fresh: false,
            tight: Spin::new(spin.min(TIGHT_SPIN)),
            polls: 0,
        }
    }

    fn is_sole(&self, waker: &Waker) -> bool {
        self.sole.as_ref().is_some_and(|it| it.will_wake(waker))
    }

    /// Tasks that take turns are ready to run, and a spin would make their requests serial.
    fn may_spin(&self, waker: &Waker) -> bool {
        self.has_yielded && self.is_sole(waker)
    }

    /// Notes a future that waits beside `others`, and says whether they are all one task's.
    fn join(&mut self, others: usize, waker: &Waker) -> bool {
        let is_same = self.is_sole(waker);
        self.is_crowded = others > 0 && (self.is_crowded || !is_same);
        self.waiter_polls = false;
        self.has_yielded &= is_same && !self.is_crowded;
        if !self.is_crowded && !is_same {
            self.sole = Some(waker.clone());
        }
        !self.is_crowded
    }

    #[inline]
    pub(super) fn allow_for(&mut self, len: usize) {
        self.tight.allow_for(len);
    }

    pub(super) fn wake_poller(&mut self, woken: &mut Vec<Waker>) {
        self.waiter_polls = false;
        self.is_requested |= self.idle_poller.is_some();
        woken.extend(self.idle_poller.take());
    }
}

/// Has the task polled again once its worker has run its other tasks. Unlike a plain wake-up, this
/// keeps the task on its thread.
fn poll_again(context: &mut Context<'_>) {
    _ = pin!(tokio::task::yield_now()).poll(context);
}

/// Charges the task for bytes that it has moved, so that a run of large messages yields in time.
#[inline]
pub(super) fn charge(len: usize) {
    spend(len / BYTES_PER_UNIT);
}

fn spend(units: usize) {
    let mut context = Context::from_waker(Waker::noop());
    for _ in 0..units {
        match coop::poll_proceed(&mut context) {
            // It owns nothing, and dropping it would take longer than spending it did.
            Poll::Ready(unit) => std::mem::forget(unit),
            Poll::Pending => return,
        }
    }
}

impl State {
    /// Lends the relay, and the list of those to wake.
    #[inline]
    fn with_relay<R>(&mut self, act: impl FnOnce(&mut Relay, &mut Vec<Waker>) -> R) -> R {
        act(&mut self.front.relay, &mut self.woken)
    }
}

impl Hub {
    /// Ready once `take` returns something.
    #[inline]
    pub(super) fn poll_wait<R>(
        &self,
        wait: &mut Wait,
        context: &mut Context<'_>,
        mut take: impl FnMut(&mut Guard<'_>) -> Option<R>,
    ) -> Poll<R> {
        if !coop::has_budget_remaining() && self.yield_to_poller(context.waker()) {
            return Poll::Pending;
        }
        let budget = ready!(coop::poll_proceed(context));
        let is_fresh = !wait.is_registered();
        let mut guard = self.lock_after_others();
        wait.deregister(&mut guard);
        let mut result = take(&mut guard);
        if result.is_none() && wait.is_urgent() {
            let others = guard.waiters();
            let may_spin = is_fresh && guard.front.polling.may_spin(context.waker());
            if guard.front.polling.join(others, context.waker()) {
                let polls_on = self.poll_as_waiter(&mut guard, may_spin, |guard| {
                    result = take(guard);
                    result.is_some()
                });
                guard.front.polling.has_yielded |= result.is_none();
                // The others are this task's too, and may have been polled already.
                if polls_on && (result.is_none() || others > 0) {
                    if guard.front.relay.takes_this_task() {
                        guard.request_poll();
                    } else {
                        guard.front.polling.waiter_polls = result.is_none();
                        poll_again(context);
                    }
                }
            } else if guard.front.polling.idle_poller.is_some()
                && (!guard.is_watched() || guard.is_worth_polling())
            {
                guard.request_poll();
            }
        }
        let Some(result) = result else {
            wait.register(&mut guard, context.waker());
            guard.with_relay(|relay, woken| relay.pass_on(woken, context.waker()));
            return Poll::Pending;
        };
        budget.made_progress();
        Poll::Ready(result)
    }

    /// Has the poller wake a task that has used up its budget, and says whether it will.
    #[cold]
    fn yield_to_poller(&self, waker: &Waker) -> bool {
        let mut guard = self.lock();
        let is_taken = !guard.is_stopped() && guard.front.relay.takes_this_task();
        if is_taken {
            guard.with_relay(|relay, woken| relay.add_yielded(woken, waker));
            guard.request_poll();
        }
        is_taken
    }

    /// The same as a future, which may be dropped at any point.
    pub(super) async fn until<R>(
        &self,
        awaited: Awaited,
        mut take: impl FnMut(&mut Guard<'_>) -> Option<R>,
    ) -> R {
        let mut waiting = Waiting(self, Wait::new(awaited));
        poll_fn(|context| self.poll_wait(&mut waiting.1, context, &mut take)).await
    }

    /// One poll of the poller, which ends only with the endpoint.
    fn poll_for_others(&self, context: &mut Context<'_>) -> Poll<()> {
        let (mut guard, poller) = (self.lock_after_others(), context.waker());
        if guard.is_stopped() {
            guard.with_relay(Relay::dismiss_usher);
            return Poll::Ready(());
        }
        let handoff = match guard.with_relay(|it, woken| it.go_on(woken, poller, Instant::now())) {
            Some(handoff) => handoff,
            None if self.poll_unless_requested(&mut guard) => {
                let now = Instant::now();
                guard.put_off_watcher(now);
                guard.with_relay(|it, woken| it.begin(woken, poller, now))
            }
            None => {
                guard.front.relay.rest(Instant::now());
                guard.front.polling.idle_poller = Some(poller.clone());
                return Poll::Pending;
            }
        };
        drop(guard);
        if handoff != Handoff::ToUsher {
            poll_again(context);
        }
        if handoff != Handoff::Yield {
            spend(BUDGET);
        }
        Poll::Pending
    }

    /// Says whether the poller is to come again.
    fn poll_unless_requested(&self, guard: &mut Guard<'_>) -> bool {
        guard.with_relay(Relay::release);
        let has_tasks = !guard.woken.is_empty();
        let polling = &mut guard.front.polling;
        // Tokio runs a woken task next. Yield once, so that the posts of ready tasks share the flush.
        if std::mem::take(&mut polling.is_requested) && !has_tasks {
            polling.poller_is_fresh = true;
            return true;
        }
        let is_fresh = polling.poller_is_fresh;
        let is_relieved = std::mem::take(&mut polling.waiter_polls);
        let polls_on = self.poll_as_waiter(guard, is_fresh && !is_relieved, |_| false);
        guard.front.polling.poller_is_fresh = !guard.woken.is_empty();
        polls_on && !is_relieved
    }

    /// One poll of the [usher](super::relay), which also ends with the endpoint.
    fn usher(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut guard = self.lock();
        guard.with_relay(|relay, woken| relay.usher(woken, context.waker()));
        match guard.is_stopped() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    }

    /// Polls the endpoint, and says whether to come again. A wait that `is_fresh` first tries to do
    /// without yielding, since every yield has the runtime wake another of its threads.
    #[inline]
    fn poll_as_waiter(
        &self,
        guard: &mut Guard<'_>,
        is_fresh: bool,
        mut is_done: impl FnMut(&mut Guard<'_>) -> bool,
    ) -> bool {
        let polling = &mut guard.front.polling;
        polling.polls = (polling.polls + 1) % POLLS_PER_LOOK;
        if polling.polls == 0 {
            guard.endpoint.core.polls.request_housekeeping();
        }
        let mut is_tight = false;
        loop {
            let polls_on = guard.poll_as_waiter();
            let found = is_done(guard) || !guard.woken.is_empty();
            let tight = &mut guard.front.polling.tight;
            if !is_tight {
                if found || !polls_on || !is_fresh || !tight.begin() {
                    return polls_on;
                }
                is_tight = true;
                tight.interrupt();
                spend((tight.allowance().as_micros() as usize).div_ceil(MICROS_PER_UNIT));
            }
            if !tight.goes_on(found, Instant::now) || found || !polls_on || self.is_owed() {
                return polls_on;
            }
        }
    }
}

struct Waiting<'a>(&'a Hub, Wait);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.1.is_registered() {
            // If it had been woken, this passes the wake-up on to another waiter.
            self.0.lock().change(|state| self.1.deregister(state));
        }
    }
}

/// Starts the watcher, the poller and the usher.
pub(super) fn spawn(runtime: &tokio::runtime::Handle, hub: &Arc<Hub>) -> Result<(), Error> {
    let descriptor = (hub.wake_set().as_fd().try_clone_to_owned())
        .and_then(pipe::Receiver::from_owned_fd_unchecked)
        .map_err(|cause| Error::system("registering the endpoint with Tokio", cause))?;
    let watcher = Watcher {
        descriptor,
        unfinished: Some(Wake::Work),
        closer: Closer(hub.clone()),
    };
    runtime.spawn(watcher.run());
    for task in [Hub::poll_for_others, Hub::usher] {
        let hub = hub.clone();
        runtime.spawn(poll_fn(move |context| task(&hub, context)));
    }
    Ok(())
}

struct Watcher {
    /// It is no pipe and is never read. This type is only Tokio's safe way to watch an owned
    /// descriptor.
    descriptor: pipe::Receiver,
    /// The reason for a step that has yet to be taken.
    unfinished: Option<Wake>,
    closer: Closer,
}

impl Watcher {
    async fn run(mut self) {
        poll_fn(|context| self.step(context)).await;
        let closer = self.closer;
        tokio::task::spawn_blocking(move || drop(closer));
    }

    fn step(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let mut is_ready = false;
        while let Poll::Ready(readiness) = self.descriptor.poll_read_ready(context) {
            // An error means that the runtime is shutting down.
            if readiness.is_err() {
                return Poll::Ready(());
            }
            is_ready = true;
            // This is how Tokio is told to forget the readiness.
            _ = (self.descriptor).try_io(|| Err::<(), _>(std::io::ErrorKind::WouldBlock.into()));
        }
        let hub = &self.closer.0;
        // The reason matters only while others poll, and asking for it takes a system call.
        let assumed = (is_ready && !hub.is_polled()).then_some(Wake::Work);
        let wake = self.unfinished.take().or(assumed);
        let Some(wake) = wake.or_else(|| hub.wake_set().check()) else {
            return Poll::Pending;
        };
        self.unfinished = match hub.watch(wake) {
            Next::Stop => return Poll::Ready(()),
            // Tokio reports only changes, and the transport may have been readable all along.
            Next::Sleep => hub.wake_set().check(),
            Next::Again => Some(Wake::Work),
        };
        if self.unfinished.is_some() {
            poll_again(context);
        }
        Poll::Pending
    }
}

/// Closes the endpoint when the watcher ends in any way, so that no future waits for ever.
struct Closer(Arc<Hub>);

impl Drop for Closer {
    fn drop(&mut self) {
        let shared = Shared(self.0.clone());
        if !self.0.lock().endpoint.core.identity.is_this_process() {
            return;
        }
        self.0.stop();
        if !shared.with_endpoint(|it| it.is_closed() || it.begin_linger()) {
            return finisher::finish(shared);
        }
        let unconfirmed = shared.with_endpoint(Endpoint::abort);
        finisher::report(shared.take_failure(), &unconfirmed);
    }
}

/// The endpoint, still with the futures that wait for its completions.
struct Shared(Arc<Hub>);

impl Owner for Shared {
    fn with_endpoint<R>(&self, act: impl FnOnce(&mut Endpoint) -> R) -> R {
        self.0.lock().change(|state| act(&mut state.endpoint))
    }

    fn take_failure(&self) -> Option<Error> {
        let failures = self.0.lock().front.table.take_unheard_failures();
        failures.into_iter().find_map(finisher::outbound_error)
    }
}
