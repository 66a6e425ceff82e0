//! Sleeping and waking.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rxm_base::wait::WithheldEventFd;

use crate::{Error, Result};

/// Locks even after another thread's panic, since ids must still be destroyed as it unwinds.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sleeps until a descriptor is readable, the deadline passes or a signal arrives.
pub(crate) fn wait_readable<const N: usize>(
    fds: [BorrowedFd<'_>; N],
    deadline: Option<Instant>,
) -> Result<()> {
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let timeout = left.and_then(|left| Timespec::try_from(left).ok());
    match poll(
        &mut fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)),
        timeout.as_ref(),
    ) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(errno) => Err(Error::io("wait for an event")(errno)),
    }
}

/// An eventfd that is readable while a queue has items.
#[derive(Debug)]
pub(crate) struct EventFd(WithheldEventFd);

impl EventFd {
    pub(crate) fn new() -> Result<Self> {
        WithheldEventFd::withheld()
            .map(Self)
            .map_err(Error::io("create an eventfd"))
    }

    pub(crate) fn set(&self) {
        self.0.set();
    }

    pub(crate) fn clear(&self) {
        self.0.clear();
    }

    /// Pops the queue whose readiness this reports, and clears the eventfd with the last item.
    pub(crate) fn pop<T>(&self, queue: &mut VecDeque<T>) -> Option<T> {
        let item = queue.pop_front()?;
        self.clear_if_empty(queue);
        Some(item)
    }

    pub(crate) fn clear_if_empty<T>(&self, queue: &VecDeque<T>) {
        if queue.is_empty() {
            self.clear();
        }
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
