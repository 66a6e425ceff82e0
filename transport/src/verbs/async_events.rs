//! A device's asynchronous events, copied to every transport that shares its domain.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rxm_base::wait::EventFd;
use rxm_verbs::{AsyncEvent, Context};

use crate::Error;

/// Bounds what is kept for a transport that does not poll. A broken queue pair whose event is
/// dropped still fails its next keepalive.
const MAX_UNREAD: usize = 4096;

pub(super) type Subscribers = Mutex<Vec<Weak<Inbox>>>;

#[derive(Debug)]
pub(super) struct Inbox {
    events: Mutex<Vec<AsyncEvent>>,
    wakeup: EventFd,
}

/// One transport's copy of the events. Whoever reads the device first delivers to all.
pub(super) struct AsyncEvents {
    inbox: Arc<Inbox>,
    subscribers: Arc<Subscribers>,
    context: Context,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl AsyncEvents {
    pub(super) fn new(context: &Context, subscribers: &Arc<Subscribers>) -> Result<Self, Error> {
        let wakeup = EventFd::new().map_err(|cause| Error::system("creating an eventfd", cause))?;
        let inbox = Arc::new(Inbox {
            events: Mutex::default(),
            wakeup,
        });
        let mut all = lock(subscribers);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&inbox));
        Ok(Self {
            inbox,
            subscribers: subscribers.clone(),
            context: context.clone(),
        })
    }

    /// Reads the device, and returns what this transport has not seen yet.
    pub(super) fn collect(&self) -> Vec<AsyncEvent> {
        // The kernel ends the stream of a device that it has removed.
        while let Some(event) = self
            .context
            .next_event()
            .unwrap_or(Some(AsyncEvent::DeviceFailed))
        {
            self.broadcast(event);
            if event == AsyncEvent::DeviceFailed {
                break;
            }
        }
        self.inbox.wakeup.clear();
        std::mem::take(&mut lock(&self.inbox.events))
    }

    fn broadcast(&self, event: AsyncEvent) {
        for inbox in lock(&self.subscribers).iter().filter_map(Weak::upgrade) {
            let mut events = lock(&inbox.events);
            if events.len() < MAX_UNREAD || event == AsyncEvent::DeviceFailed {
                events.push(event);
            }
            inbox.wakeup.set();
        }
    }
}

impl AsFd for AsyncEvents {
    /// Readable when another transport has delivered something.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inbox.wakeup.as_fd()
    }
}
