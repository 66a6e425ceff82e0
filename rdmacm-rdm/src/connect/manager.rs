//! Who steps the connector: the endpoint's polls, or a thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use rxm_base::wait::EventFd;
use rxm_base::wait::sleep_on;
use rxm_queues::Error;
use rxm_verbs::cm::Channel;

use super::Connector;
use crate::device::VerbsPort;
use crate::fabric::{Command, Notice, Opened};

/// A flag that can be slept on.
struct WakeFlag {
    is_set: AtomicBool,
    fd: EventFd,
}

impl WakeFlag {
    fn new() -> Result<Self, Error> {
        Ok(Self {
            is_set: AtomicBool::new(false),
            fd: EventFd::new().map_err(|cause| Error::system("creating an eventfd", cause))?,
        })
    }

    /// Both this and `clear` are called under the connector's lock, which keeps the two fields in step.
    fn set(&self) {
        if !self.is_set.swap(true, Ordering::Release) {
            self.fd.set();
        }
    }

    fn clear(&self) {
        if self.is_set.swap(false, Ordering::Acquire) {
            self.fd.clear();
        }
    }
}

struct Shared {
    /// Taken when a connection changes, and never for a message.
    connector: Mutex<Connector>,
    channel: Channel,
    /// There are notices for the endpoint.
    news: WakeFlag,
    /// The thread has to look at its deadline again, or to stop.
    attention: WakeFlag,
    stop: AtomicBool,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Connector> {
        self.connector
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns how long the next step can wait.
    fn with_connector(&self, work: impl FnOnce(&mut Connector)) -> Option<Duration> {
        let mut connector = self.lock();
        work(&mut connector);
        if !connector.notices.is_empty() {
            self.news.set();
        }
        connector.patience()
    }

    fn run(&self) {
        loop {
            let patience = self.with_connector(|connector| {
                self.attention.clear();
                connector.step();
            });
            if self.stop.load(Ordering::Acquire) {
                return;
            }
            let descriptors = [self.channel.as_fd(), self.attention.fd.as_fd()];
            sleep_on(descriptors, patience.unwrap_or(Duration::MAX));
        }
    }
}

pub(crate) struct Manager {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Manager {
    pub(crate) fn new(connector: Connector) -> Result<Self, Error> {
        let threaded = connector.settings.connection_thread;
        let shared = Arc::new(Shared {
            channel: connector.channel.clone(),
            connector: Mutex::new(connector),
            news: WakeFlag::new()?,
            attention: WakeFlag::new()?,
            stop: AtomicBool::new(false),
        });
        let spawn = || {
            let shared = shared.clone();
            std::thread::Builder::new()
                .name("rdm-connect".into())
                .spawn(move || shared.run())
        };
        let thread = threaded.then(spawn).transpose();
        let thread =
            thread.map_err(|cause| Error::system("starting the connection thread", cause))?;
        Ok(Self {
            shared,
            thread,
            process: std::process::id(),
        })
    }

    /// Steps the connector, unless the thread does. Returns how long the next call can wait.
    pub(crate) fn step(&self) -> Option<Duration> {
        match self.thread {
            Some(_) => None,
            None => self.shared.with_connector(Connector::step),
        }
    }

    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.shared.news.is_set.load(Ordering::Relaxed)
    }

    /// Readable when a step is due, or when the thread has left news.
    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        match self.thread {
            Some(_) => self.shared.news.fd.as_fd(),
            None => self.shared.channel.as_fd(),
        }
    }

    pub(crate) fn command(&self, command: Command) {
        self.shared.with_connector(|connector| {
            connector.command(command);
            self.shared.attention.set();
        });
    }

    pub(crate) fn next_opened(&self) -> Option<Opened<VerbsPort>> {
        self.shared.lock().opened.pop_front()
    }

    pub(crate) fn take_notices(&self, into: &mut Vec<Notice>) {
        let mut connector = self.shared.lock();
        self.shared.news.clear();
        into.append(&mut connector.notices);
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        // A forked child has no such thread, and may have inherited its lock held.
        if self.process != std::process::id() {
            return std::mem::forget(self.thread.take());
        }
        self.shared.with_connector(|_| {
            self.shared.stop.store(true, Ordering::Release);
            self.shared.attention.set();
        });
        // A panic in the thread has been printed, and there is nobody else to tell.
        _ = self.thread.take().map(JoinHandle::join);
    }
}
