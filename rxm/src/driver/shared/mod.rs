//! An endpoint that several threads use, and that a thread of its own keeps moving.

#[cfg(test)]
mod model;
mod pump;

use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{JoinHandle, yield_now};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags};

use self::pump::{Bed, Guard, Machine, Pump};
use crate::{Closed, Completion, Counter, Endpoint, Error, ErrorKind, PeerEvent, ledger};

/// A cloneable, thread-safe handle to an [`Endpoint`] with automatic progress: connections,
/// rendezvous, remote access and atomics advance while the program computes.
///
/// ```
/// # use std::time::Duration;
/// let shared = rxm::Endpoint::bind("127.0.0.1:0")?.into_shared()?;
/// let address = shared.lock().local_addr();
/// let myself = shared.lock().peer(address)?;
///
/// let clone = shared.clone();
/// std::thread::spawn(move || clone.lock().send_copy(myself, rxm::Tag(1), b"hello"));
///
/// shared.lock().recv(None, rxm::Tag(1), vec![0; 64], 0)?;
/// assert_eq!(&shared.wait(Duration::from_secs(60))?.into_buffer()?[..], b"hello");
/// # Ok::<(), rxm::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SharedEndpoint(Arc<Owner>);

/// Stops the thread when the last handle goes.
#[derive(Debug)]
struct Owner {
    pump: Arc<Pump<Endpoint, Descriptors>>,
    thread: Option<JoinHandle<()>>,
    /// The process that the thread runs in.
    process: u32,
}

/// What ends the thread's sleep.
#[derive(Debug)]
struct Descriptors {
    work: OwnedFd,
    /// An eventfd.
    alarm: OwnedFd,
}

impl Endpoint {
    /// Starts a progress thread for this endpoint. It sleeps while there is no work.
    pub fn into_shared(mut self) -> Result<SharedEndpoint, Error> {
        let failed = |cause: std::io::Error| Error::system("starting the progress thread", cause);
        let work = self.owned_descriptor()?;
        let alarm = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|cause| failed(cause.into()))?;
        let pump = Arc::new(Pump::new(self, Descriptors { work, alarm }));
        let for_thread = pump.clone();
        let builder = std::thread::Builder::new().name("rxm-progress".into());
        let thread = Some(builder.spawn(move || for_thread.run()).map_err(failed)?);
        Ok(SharedEndpoint(Arc::new(Owner {
            pump,
            thread,
            process: std::process::id(),
        })))
    }
}

impl Machine for Endpoint {
    fn progress(&mut self) {
        Endpoint::progress(self);
    }

    fn arm(&mut self) -> bool {
        self.arm_for_work()
    }
}

impl Bed for Descriptors {
    fn sleep(&self) {
        let mut watched = [&self.work, &self.alarm].map(|fd| PollFd::new(fd, PollFlags::IN));
        // A signal only costs one more round.
        _ = rustix::event::poll(&mut watched, None);
        if !watched[1].revents().is_empty() {
            _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        }
    }

    fn ring(&self) {
        // It fails only when the counter is full, and so readable.
        _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
    }
}

impl SharedEndpoint {
    /// The endpoint, for any of its calls. All progress and all other threads wait while the
    /// guard lives, so wait with the methods of this type and not through it.
    pub fn lock(&self) -> EndpointGuard<'_> {
        EndpointGuard(self.0.pump.lock())
    }

    /// Takes the oldest completion, whichever thread posted it, waiting for one if need be.
    pub fn wait(&self, timeout: Duration) -> Result<Completion, Error> {
        self.wait_for(timeout, Endpoint::next_completion)
    }

    /// Takes the oldest [event](Endpoint::next_event), waiting for one if need be.
    pub fn wait_event(&self, timeout: Duration) -> Result<PeerEvent, Error> {
        self.wait_for(timeout, Endpoint::next_event)
    }

    /// Like [`Endpoint::wait_counter`].
    pub fn wait_counter(
        &self,
        counter: &Counter,
        threshold: u64,
        timeout: Duration,
    ) -> Result<bool, Error> {
        let outcome = ledger::watch(counter, threshold);
        self.wait_for(timeout, |_| outcome())
    }

    /// Like [`Endpoint::close`]. Posts through other handles are refused from now on.
    pub fn close(&self, timeout: Duration) -> Closed {
        self.lock().begin_close();
        _ = self.wait_for(timeout, |endpoint| endpoint.is_closed().then_some(()));
        self.lock().end_close()
    }

    fn wait_for<R>(
        &self,
        timeout: Duration,
        mut ready: impl FnMut(&mut Endpoint) -> Option<R>,
    ) -> Result<R, Error> {
        let outcome = |endpoint: &mut Endpoint| match ready(endpoint) {
            None if endpoint.is_closed() => Some(Err(ErrorKind::Closed)),
            result => result.map(Ok),
        };
        let outcome = self.0.pump.wait_for(timeout, outcome);
        Ok(outcome.unwrap_or(Err(ErrorKind::TimedOut))?)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        match self.thread.take() {
            Some(thread) if self.process == std::process::id() => {
                self.pump.stop();
                _ = thread.join();
            }
            // A forked child has the handle but not the thread, which may have held the lock.
            thread => std::mem::forget(thread),
        }
    }
}

/// Sole use of a [`SharedEndpoint`].
#[derive(Debug)]
#[must_use = "dropping it unlocks the endpoint"]
pub struct EndpointGuard<'a>(Guard<'a, Endpoint, Descriptors>);

impl Deref for EndpointGuard<'_> {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.0
    }
}

impl DerefMut for EndpointGuard<'_> {
    fn deref_mut(&mut self) -> &mut Endpoint {
        &mut self.0
    }
}
