//! How one thread wakes another that sleeps in `poll`.

use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};

use crate::fork::Withheld;

/// An eventfd, which is readable from when it is set until it is cleared.
#[derive(Debug)]
pub struct EventFd<F = OwnedFd>(F);

/// An [`EventFd`] that a forked child can neither set nor clear.
pub type WithheldEventFd = EventFd<Withheld<OwnedFd>>;

fn open() -> Result<OwnedFd> {
    Ok(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)
}

impl EventFd {
    /// One that is clear.
    pub fn new() -> Result<Self> {
        open().map(Self)
    }
}

impl WithheldEventFd {
    /// One that is clear.
    pub fn withheld() -> Result<Self> {
        Withheld::open(open).map(Self)
    }
}

impl<F: AsFd> EventFd<F> {
    /// Makes it readable.
    pub fn set(&self) {
        // EAGAIN means that the counter is full, so the eventfd is already readable.
        _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }

    /// Says whether it was set.
    pub fn clear(&self) -> bool {
        rustix::io::read(self, &mut [0; 8]).is_ok()
    }
}

impl<F: AsFd> AsFd for EventFd<F> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
