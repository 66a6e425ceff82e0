//! The descriptors that a program sleeps on by itself, after `fi_trywait`.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use rustix::event::epoll;

use super::Bell;

use crate::domain::Shared;

use crate::state::{Outlet, State};
use crate::status::{AGAIN, Result};

impl Shared {
    /// `fi_trywait`. `is_ready` says, after progress, whether the program has something to read.
    pub(crate) fn try_wait(
        &self,
        outlet: Outlet,
        signal: Option<&Bell>,
        is_ready: impl FnOnce(&mut State) -> bool,
    ) -> Result<()> {
        self.enter_quietly(|state| {
            let bell = state.exported(outlet, signal)?.bell.clone();
            state.sleepers.rise(&bell);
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
                Ok(()) => state.sleepers.asleep.push((bell, watch)),
                Err(_) => state.sleepers.wake_all(),
            }
            state.wake_due();
            outcome
        })
    }

    /// The descriptor that the program sleeps on after `fi_trywait`.
    pub(crate) fn descriptor(&self, outlet: Outlet, signal: Option<&Bell>) -> Result<RawFd> {
        self.enter_quietly(|state| Ok(state.exported(outlet, signal)?.epoll.as_raw_fd()))
    }
}

/// One descriptor for a bell and for all the endpoints of a queue or a counter.
pub(crate) struct Exported {
    epoll: OwnedFd,
    bell: Arc<Bell>,
    followed: Vec<Arc<OwnedFd>>,
}

impl State {
    fn exported(&mut self, outlet: Outlet, signal: Option<&Bell>) -> Result<&mut Exported> {
        let place = &mut self.feed(outlet).exported;
        let exported = place.take().map_or_else(|| Exported::new(signal), Ok)?;
        Ok(place.insert(exported))
    }
}

impl Exported {
    fn new(signal: Option<&Bell>) -> Result<Self> {
        let exported = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            bell: Arc::new(Bell::new()?),
            followed: Vec::new(),
        };
        signal
            .into_iter()
            .chain([&*exported.bell])
            .try_for_each(|bell| exported.add(bell))?;
        Ok(exported)
    }

    fn add(&self, descriptor: impl AsFd) -> Result<()> {
        let nothing = epoll::EventData::new_u64(0);
        Ok(epoll::add(
            &self.epoll,
            descriptor,
            nothing,
            epoll::EventFlags::IN,
        )?)
    }

    /// Catches up with the endpoints that were bound or closed since the last time.
    fn follow(&mut self, descriptors: Vec<Arc<OwnedFd>>) -> Result<()> {
        if self
            .followed
            .iter()
            .map(Arc::as_ptr)
            .eq(descriptors.iter().map(Arc::as_ptr))
        {
            return Ok(());
        }
        for old in self.followed.drain(..) {
            epoll::delete(&self.epoll, old)?;
        }
        for new in descriptors {
            self.add(&new)?;
            self.followed.push(new);
        }
        Ok(())
    }
}
