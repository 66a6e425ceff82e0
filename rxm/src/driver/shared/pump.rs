//! How the progress thread, those who post and those who wait hand an endpoint to each other.
//!
//! The locks come from the parent module, so that the model can compile this file with loom's.

use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use super::{Condvar, Mutex, MutexGuard, yield_now};

/// What the thread keeps moving.
pub(super) trait Machine {
    fn progress(&mut self);

    /// Says whether the thread may sleep. Any later use of the machine may undo this.
    fn arm(&mut self) -> bool;
}

/// Where the thread sleeps.
pub(super) trait Bed {
    /// Returns once the armed machine has work or the alarm has rung, and silences the alarm.
    fn sleep(&self);

    fn ring(&self);
}

#[derive(Debug)]
pub(super) struct Pump<M, B> {
    state: Mutex<State<M>>,
    progressed: Condvar,
    bed: B,
}

#[derive(Debug)]
struct State<M> {
    machine: M,
    /// The thread has armed the machine, and nobody has rung the alarm since.
    asleep: bool,
    waiters: usize,
    stop: bool,
}

impl<M: Machine, B: Bed> Pump<M, B> {
    pub(super) fn new(machine: M, bed: B) -> Self {
        let state = Mutex::new(State {
            machine,
            asleep: false,
            waiters: 0,
            stop: false,
        });
        Self {
            state,
            progressed: Condvar::new(),
            bed,
        }
    }

    /// The machine is consistent between calls, so a panic in a holder's own code spoils nothing.
    fn state(&self) -> MutexGuard<'_, State<M>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The body of the thread.
    pub(super) fn run(&self) {
        loop {
            let mut state = self.state();
            if state.stop {
                return;
            }
            state.machine.progress();
            let asleep = state.machine.arm();
            state.asleep = asleep;
            if state.waiters > 0 {
                self.progressed.notify_all();
            }
            drop(state);
            if asleep {
                self.bed.sleep()
            } else {
                yield_now()
            }
        }
    }

    /// Has [`run`](Self::run) return soon.
    pub(super) fn stop(&self) {
        let mut guard = self.lock();
        (guard.state.stop, guard.changed) = (true, true);
    }

    pub(super) fn lock(&self) -> Guard<'_, M, B> {
        Guard {
            bed: &self.bed,
            state: self.state(),
            changed: false,
        }
    }

    /// Waits until `ready` returns something, or for `timeout`. `ready` may only take things
    /// out, which gives the thread no work.
    pub(super) fn wait_for<R>(
        &self,
        timeout: Duration,
        mut ready: impl FnMut(&mut M) -> Option<R>,
    ) -> Option<R> {
        let (start, mut state) = (Instant::now(), self.state());
        loop {
            if let Some(result) = ready(&mut state.machine) {
                return Some(result);
            }
            let left = timeout.checked_sub(start.elapsed())?;
            state.waiters += 1;
            let woken = self.progressed.wait_timeout(state, left);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
            state.waiters -= 1;
        }
    }
}

/// Sole use of the machine.
#[derive(Debug)]
pub(super) struct Guard<'a, M, B: Bed> {
    bed: &'a B,
    state: MutexGuard<'a, State<M>>,
    changed: bool,
}

impl<M, B: Bed> Deref for Guard<'_, M, B> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.state.machine
    }
}

impl<M, B: Bed> DerefMut for Guard<'_, M, B> {
    fn deref_mut(&mut self) -> &mut M {
        self.changed = true;
        &mut self.state.machine
    }
}

impl<M, B: Bed> Drop for Guard<'_, M, B> {
    /// Whatever the holder did may have undone the arming, or ended someone's wait.
    fn drop(&mut self) {
        if self.changed && std::mem::take(&mut self.state.asleep) {
            self.bed.ring();
        }
    }
}
