//! How one thread wakes another.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use rxm_base::wait::EventFd;

use crate::status::Result;

/// An eventfd that a polling loop can check without a system call.
pub(crate) struct Wakeup {
    descriptor: EventFd,
    /// Mirrors the eventfd.
    is_set: AtomicBool,
}

impl Wakeup {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            descriptor: EventFd::new()?,
            is_set: AtomicBool::new(false),
        })
    }

    pub(crate) fn set(&self) {
        self.descriptor.set();
        self.is_set.store(true, Ordering::SeqCst);
    }

    /// Whether it is worth a [`clear`](Self::clear). It takes no system call.
    pub(crate) fn seems_set(&self) -> bool {
        self.is_set.load(Ordering::SeqCst)
    }

    /// Says whether it was set.
    pub(crate) fn clear(&self) -> bool {
        self.is_set.store(false, Ordering::SeqCst);
        self.descriptor.clear()
    }

    pub(crate) fn raw(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
