//! The descriptors that a program sleeps on by itself, after `fi_trywait`.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::event::epoll;

use super::wakeup::Wakeup;
use crate::status::Result;

/// One descriptor for a wake-up eventfd and for all the endpoints of a queue or a counter.
pub(crate) struct Exported {
    pub(crate) epoll: OwnedFd,
    pub(crate) wakeup: Arc<Wakeup>,
    followed: Vec<Arc<OwnedFd>>,
}

impl Exported {
    pub(crate) fn new(signal: Option<&Wakeup>) -> Result<Self> {
        let exported = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            wakeup: Arc::new(Wakeup::new()?),
            followed: Vec::new(),
        };
        signal
            .into_iter()
            .chain([&*exported.wakeup])
            .try_for_each(|wakeup| exported.add(wakeup))?;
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
    pub(crate) fn follow(&mut self, descriptors: Vec<Arc<OwnedFd>>) -> Result<()> {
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
