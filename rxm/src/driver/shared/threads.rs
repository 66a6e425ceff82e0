//! How threads wait on the progress core.

use std::fmt;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rxm_base::wait;
use slab::Slab;

use crate::Endpoint;
use crate::driver::progress::{Awaited, Front, Guard, Hub, Next, State, Topic, Wait};

/// A thread that polls reads the clock for its time-out once in so many polls.
const POLLS_PER_LOOK: u32 = 16;
/// So many posts between two polls are flushed by their own thread. A longer run is worth waking the
/// watcher for, which lets them share packets.
const OWN_FLUSHES: u32 = 3;

pub(super) type Condition = Box<dyn Fn() -> bool + Send>;

#[derive(Default)]
pub(super) struct Threads {
    /// A thread that polls has let go of the lock for a moment. One is enough, so others sleep.
    has_poller: bool,
    /// What the threads in `wait_counter` wait for.
    pub(super) conditions: Slab<Condition>,
}

impl Front for Threads {
    fn available(&mut self, topic: Topic, endpoint: &Endpoint) -> usize {
        match topic {
            Topic::Completion => endpoint.core.matching.completions.len(),
            _ if self.conditions.iter().any(|(_, holds)| holds()) => usize::MAX,
            _ => 0,
        }
    }

    fn request_poll(&mut self, _woken: &mut Vec<Waker>) -> bool {
        self.has_poller
    }
}

impl fmt::Debug for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Threads").finish_non_exhaustive()
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn this_thread() -> Waker {
    let fresh = || Waker::from(Arc::new(Unpark(thread::current())));
    thread_local!(static WAKER: std::cell::OnceCell<Waker> = const { std::cell::OnceCell::new() });
    (WAKER.try_with(|waker| waker.get_or_init(fresh).clone())).unwrap_or_else(|_| fresh())
}

impl Hub<Threads> {
    /// The body of the watcher's thread.
    pub(super) fn run(&self) {
        let mut wake = wait::Wake::Work;
        loop {
            wake = match self.watch(wake) {
                Next::Stop => return,
                Next::Sleep => self.wake_set().sleep(),
                Next::Again => wait::Wake::Work,
            };
        }
    }

    /// Waits until `take` returns something, or for `timeout`. `take` gives the endpoint no work.
    #[inline]
    pub(super) fn wait<'a, R>(
        &'a self,
        mut guard: Guard<'a, Threads>,
        awaited: Awaited,
        timeout: Duration,
        mut take: impl FnMut(&mut State<Threads>) -> Option<R>,
    ) -> (Guard<'a, Threads>, Option<R>) {
        let (mut wait, mut start, mut polls) = (Wait::new(awaited), None, 0);
        let mut result = take(&mut guard);
        while result.is_none() {
            let polls_on = wait.is_urgent() && !guard.front.has_poller && guard.poll_as_waiter();
            result = take(&mut guard);
            if result.is_some() {
                break;
            }
            let mut left = timeout;
            if !polls_on || polls % POLLS_PER_LOOK == 0 {
                let now = Instant::now();
                left = timeout.saturating_sub(now - *start.get_or_insert(now));
            }
            polls = polls.wrapping_add(1);
            if left.is_zero() {
                break;
            } else if !polls_on {
                guard = self.sleep(guard, &mut wait, left);
            } else if self.is_owed() || !guard.woken.is_empty() {
                guard = self.pause(guard);
            } else {
                continue;
            }
            result = take(&mut guard);
        }
        let leaves_sleepers = guard.waiters() > 0 && !guard.front.has_poller;
        if leaves_sleepers && !guard.is_watched() && !guard.arm() {
            guard.request_poll();
        }
        (guard, result)
    }

    fn sleep<'a>(
        &'a self,
        mut guard: Guard<'a, Threads>,
        wait: &mut Wait,
        delay: Duration,
    ) -> Guard<'a, Threads> {
        wait.register(&mut guard, &this_thread());
        drop(guard);
        thread::park_timeout(delay);
        let mut guard = self.lock();
        wait.deregister(&mut guard);
        guard
    }

    fn pause<'a>(&'a self, mut guard: Guard<'a, Threads>) -> Guard<'a, Threads> {
        guard.front.has_poller = true;
        drop(guard);
        let mut guard = self.lock_after_others();
        guard.front.has_poller = false;
        // Others have left their posts to this thread, which may be about to leave.
        if guard.has_unflushed() {
            guard.change(|state| state.endpoint.serve_marked());
        }
        guard
    }
}

impl Guard<'_, Threads> {
    /// Follows whatever a thread has done, which may never wait.
    #[inline]
    pub(super) fn release(&mut self) {
        if self.has_unflushed() && self.flushes < OWN_FLUSHES {
            self.flushes += 1;
            self.endpoint.serve_marked();
        }
        self.settle();
        self.flush_soon();
    }
}
