//! How one thread wakes another.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::EventfdFlags;

use crate::status::Result;

/// An eventfd, which is readable from when it is set until it is cleared.
pub(crate) struct Wakeup {
    descriptor: OwnedFd,
    /// Mirrors the eventfd, so that a polling loop can check without a system call.
    is_set: AtomicBool,
}

impl Wakeup {
    pub(crate) fn new() -> Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        Ok(Self {
            descriptor: rustix::event::eventfd(0, flags)?,
            is_set: AtomicBool::new(false),
        })
    }

    pub(crate) fn set(&self) {
        // It fails only when the count is full, and so readable.
        _ = rustix::io::write(self, &1u64.to_ne_bytes());
        self.is_set.store(true, Ordering::SeqCst);
    }

    /// Whether it is worth a [`clear`](Self::clear). It takes no system call.
    pub(crate) fn seems_set(&self) -> bool {
        self.is_set.load(Ordering::SeqCst)
    }

    /// Says whether it was set.
    pub(crate) fn clear(&self) -> bool {
        self.is_set.store(false, Ordering::SeqCst);
        rustix::io::read(self, &mut [0; 8]).is_ok()
    }

    pub(crate) fn raw(&self) -> RawFd {
        self.descriptor.as_raw_fd()
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
