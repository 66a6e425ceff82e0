//! Sleeping: in a blocking call, in the progress thread, or in the program's own `poll`.
//!
//! A sleeper arms its endpoints and sleeps on their descriptors and on an eventfd, without the lock.
//! Any other call into the domain may undo that arming, so it wakes every sleeper. One sleeper's look
//! at the endpoints wakes only those for whom it found something, or two would wake each other
//! for ever.

mod try_wait;
mod wait_object;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

pub(crate) use self::wait_object::WaitObject;
use crate::shared::Shared;
use crate::state::{Outlet, State, Wakeup, Watch};
use crate::status::{INTERRUPTED, Result};

/// Sleeps until a descriptor is readable or the time is up. Says whether a signal ended it.
pub(crate) fn on<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    limit: Duration,
) -> bool {
    let watch = |descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN);
    let mut watched: Vec<_> = descriptors.into_iter().map(watch).collect();
    rustix::event::poll(&mut watched, Timespec::try_from(limit).ok().as_ref())
        == Err(rustix::io::Errno::INTR)
}

impl State {
    fn watch(&self, outlet: Outlet) -> Watch {
        match outlet {
            Outlet::Queue(queue) => Watch::Entry { queue },
            Outlet::Counter(counter) => Watch::Change {
                counter,
                from: self.counters[counter].counts(),
            },
        }
    }

    fn ports_of(&self, watch: Watch) -> Vec<usize> {
        match watch {
            Watch::Entry { queue } => self.queues[queue].feed.ports.clone(),
            Watch::Change { counter, .. } if !self.is_fed_by_all(Outlet::Counter(counter)) => {
                self.counters[counter].feed.ports.clone()
            }
            Watch::Change { .. } | Watch::Work => self.ports.iter().map(|(key, _)| key).collect(),
        }
    }

    /// Arms the endpoints and gives their descriptors, unless one of them has work.
    fn arm(&mut self, watch: Watch) -> Result<Option<Vec<Arc<OwnedFd>>>> {
        let mut descriptors = Vec::new();
        for key in self.ports_of(watch) {
            match self.ports[key].arm()? {
                Some(descriptor) => descriptors.push(descriptor),
                None => return Ok(None),
            }
        }
        Ok(Some(descriptors))
    }

    /// Wakes those for whom there is something.
    pub(crate) fn wake_due(&mut self) {
        self.sleepers.asleep.retain(|(wakeup, watch)| {
            let due = match *watch {
                Watch::Entry { queue } => !self.queues[queue].is_empty(),
                Watch::Change { counter, from } => self.counters[counter].counts() != from,
                Watch::Work => false,
            };
            if due {
                wakeup.set();
            }
            !due
        });
    }
}

/// One thread's sleeps.
#[derive(Default)]
pub(crate) struct Sleep {
    wakeup: Option<Arc<Wakeup>>,
    /// Copies, which outlive an endpoint that another thread closes.
    descriptors: Vec<Arc<OwnedFd>>,
}

impl Sleep {
    /// Says whether it is safe to [`wait`](Self::wait).
    pub(crate) fn prepare(&mut self, state: &mut State, watch: Watch) -> Result<bool> {
        let wakeup = match self
            .wakeup
            .clone()
            .or_else(|| state.sleepers.spare_wakeups.pop())
        {
            Some(wakeup) => wakeup,
            None => Arc::new(Wakeup::new()?),
        };
        self.wakeup = Some(wakeup.clone());
        let Some(descriptors) = state.arm(watch)? else {
            return Ok(false);
        };
        self.descriptors = descriptors;
        state.sleepers.asleep.push((wakeup, watch));
        Ok(true)
    }

    /// Says whether a signal of the process ended it.
    pub(crate) fn wait(&self, signal: Option<&Wakeup>, limit: Duration) -> bool {
        let wakeups = self
            .wakeup
            .as_deref()
            .into_iter()
            .chain(signal)
            .map(Wakeup::as_fd);
        on(
            wakeups.chain(self.descriptors.iter().map(AsFd::as_fd)),
            limit,
        )
    }

    /// Follows each wait. Says whether another call into the domain ended it.
    pub(crate) fn end_sleep(&mut self, state: &mut State) -> bool {
        self.descriptors.clear();
        self.wakeup
            .as_ref()
            .is_some_and(|wakeup| state.sleepers.end_sleep(wakeup))
    }
}

enum Step<R> {
    Done(Result<Option<R>>),
    LookAgain,
    Wait,
}

impl Shared {
    /// Calls `ready`, which makes progress, until it returns something. `None` means that the
    /// time is up or `signal` is set. A signal of the process ends it with [`INTERRUPTED`].
    pub(crate) fn block<R>(
        &self,
        outlet: Outlet,
        limit: Duration,
        signal: Option<&Wakeup>,
        mut ready: impl FnMut(&mut State) -> Option<R>,
    ) -> Result<Option<R>> {
        let (start, mut sleep, mut slept) = (Instant::now(), Sleep::default(), false);
        let mut interrupted = false;
        loop {
            let waited = start.elapsed();
            let step = self.enter_quietly(|state| {
                let woke = std::mem::take(&mut slept);
                if woke {
                    sleep.end_sleep(state);
                }
                let is_signalled = |wakeup: &Wakeup| (woke || wakeup.seems_set()) && wakeup.clear();
                let step = match ready(state) {
                    None if interrupted => Step::Done(Err(INTERRUPTED)),
                    None if waited < limit && !signal.is_some_and(is_signalled) => {
                        self.next_step(&mut sleep, state, outlet, waited)
                    }
                    found => Step::Done(Ok(found)),
                };
                if let Step::Done(_) = step {
                    state.sleepers.spare_wakeups.extend(sleep.wakeup.take());
                    state.sleepers.wake_all();
                }
                state.wake_due();
                step
            });
            match step {
                Step::Done(outcome) => return outcome,
                Step::LookAgain => {}
                Step::Wait => {
                    interrupted = sleep.wait(signal, limit.saturating_sub(start.elapsed()));
                    slept = true;
                }
            }
        }
    }

    fn next_step<R>(
        &self,
        sleep: &mut Sleep,
        state: &mut State,
        outlet: Outlet,
        waited: Duration,
    ) -> Step<R> {
        if waited < self.settings.spin {
            return Step::LookAgain;
        }
        match sleep.prepare(state, state.watch(outlet)) {
            Ok(true) => Step::Wait,
            Ok(false) => Step::LookAgain,
            Err(error) => Step::Done(Err(error)),
        }
    }
}
