//! Preparing for a program that sleeps by itself.

use std::os::fd::{AsRawFd, RawFd};

use crate::shared::Shared;
use crate::state::{Exported, Outlet, State, Wakeup};
use crate::status::{AGAIN, Result};

impl Shared {
    /// `fi_trywait`. `is_ready` says, after progress, whether the program has something to read.
    pub(crate) fn try_wait(
        &self,
        outlet: Outlet,
        signal: Option<&Wakeup>,
        is_ready: impl FnOnce(&mut State) -> bool,
    ) -> Result<()> {
        self.enter_quietly(|state| {
            let wakeup = state.exported(outlet, signal)?.wakeup.clone();
            state.sleepers.end_sleep(&wakeup);
            state.advance(outlet);
            let watch = state.watch(outlet);
            let armed = if is_ready(state) {
                Ok(None)
            } else {
                state.arm(watch)
            };
            let outcome = armed
                .and_then(|descriptors| descriptors.ok_or(AGAIN))
                .and_then(|descriptors| state.exported(outlet, signal)?.follow(descriptors));
            match outcome {
                Ok(()) => state.sleepers.asleep.push((wakeup, watch)),
                Err(_) => state.sleepers.wake_all(),
            }
            state.wake_due();
            outcome
        })
    }

    /// The descriptor that the program sleeps on after `fi_trywait`.
    pub(crate) fn descriptor(&self, outlet: Outlet, signal: Option<&Wakeup>) -> Result<RawFd> {
        self.enter_quietly(|state| Ok(state.exported(outlet, signal)?.epoll.as_raw_fd()))
    }
}

impl State {
    fn exported(&mut self, outlet: Outlet, signal: Option<&Wakeup>) -> Result<&mut Exported> {
        let place = &mut self.feed(outlet).exported;
        let exported = place.take().map_or_else(|| Exported::new(signal), Ok)?;
        Ok(place.insert(exported))
    }
}
