//! An endpoint that several threads use, and that a thread of its own keeps moving.

use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags};

use crate::wait::watch;
use crate::{Closed, Completion, Counter, Endpoint, Error, ErrorKind, PeerEvent};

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
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    progressed: Condvar,
    /// An eventfd that ends the thread's sleep.
    alarm: OwnedFd,
}

#[derive(Debug)]
struct State {
    endpoint: Endpoint,
    /// The thread has armed the endpoint, and nobody has rung the alarm since.
    asleep: bool,
    waiters: usize,
    stop: bool,
}

impl Endpoint {
    /// Starts a progress thread for this endpoint. It sleeps while there is no work.
    pub fn into_shared(mut self) -> Result<SharedEndpoint, Error> {
        let failed = |cause: std::io::Error| Error::system("starting the progress thread", cause);
        let work = self.owned_descriptor()?;
        let alarm = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|cause| failed(cause.into()))?;
        let state = Mutex::new(State {
            endpoint: self,
            asleep: false,
            waiters: 0,
            stop: false,
        });
        let shared = Arc::new(Shared {
            state,
            progressed: Condvar::new(),
            alarm,
        });
        let for_thread = shared.clone();
        let builder = std::thread::Builder::new().name("rxm-progress".into());
        let thread = Some(
            builder
                .spawn(move || for_thread.run(&work))
                .map_err(failed)?,
        );
        Ok(SharedEndpoint(Arc::new(Owner { shared, thread })))
    }
}

impl Shared {
    /// The endpoint is consistent between calls, so a panic in a holder's own code spoils nothing.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, work: &OwnedFd) {
        loop {
            let mut state = self.lock();
            if state.stop {
                return;
            }
            state.endpoint.progress();
            let asleep = state.endpoint.arm_for_work();
            state.asleep = asleep;
            if state.waiters > 0 {
                self.progressed.notify_all();
            }
            drop(state);
            if asleep {
                self.sleep(work)
            } else {
                std::thread::yield_now()
            }
        }
    }

    fn sleep(&self, work: &OwnedFd) {
        let mut watched = [work, &self.alarm].map(|fd| PollFd::new(fd, PollFlags::IN));
        // A signal only costs one more round.
        _ = rustix::event::poll(&mut watched, None);
        if !watched[1].revents().is_empty() {
            _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        }
    }

    fn wake(&self, state: &mut State) {
        if std::mem::take(&mut state.asleep) {
            // It fails only when the counter is full, and so readable.
            _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
        }
    }
}

impl SharedEndpoint {
    /// The endpoint, for any of its calls. All progress and all other threads wait while the
    /// guard lives, so wait with the methods of this type and not through it.
    pub fn lock(&self) -> EndpointGuard<'_> {
        let shared = &*self.0.shared;
        EndpointGuard {
            shared,
            state: shared.lock(),
            changed: false,
        }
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
        let outcome = watch(counter, threshold);
        self.wait_for(timeout, |_| outcome())
    }

    /// Like [`Endpoint::close`]. Posts through other handles are refused from now on.
    pub fn close(&self, timeout: Duration) -> Closed {
        self.lock().begin_close();
        _ = self.wait_for(timeout, |endpoint| endpoint.is_closed().then_some(()));
        self.lock().end_close()
    }

    /// `ready` only takes things out, which gives the thread no work.
    fn wait_for<R>(
        &self,
        timeout: Duration,
        mut ready: impl FnMut(&mut Endpoint) -> Option<R>,
    ) -> Result<R, Error> {
        let (shared, start) = (&self.0.shared, Instant::now());
        let mut state = shared.lock();
        loop {
            if let Some(result) = ready(&mut state.endpoint) {
                return Ok(result);
            }
            if state.endpoint.is_closed() {
                return Err(ErrorKind::Closed.into());
            }
            let left = timeout
                .checked_sub(start.elapsed())
                .ok_or(ErrorKind::TimedOut)?;
            state.waiters += 1;
            let woken = shared.progressed.wait_timeout(state, left);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
            state.waiters -= 1;
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.stop = true;
        self.shared.wake(&mut state);
        // A forked child has the handle but not the thread.
        let ours = state.endpoint.core.identity.process == std::process::id();
        drop(state);
        match self.thread.take() {
            Some(thread) if ours => _ = thread.join(),
            thread => std::mem::forget(thread),
        }
    }
}

/// Sole use of a [`SharedEndpoint`].
#[derive(Debug)]
pub struct EndpointGuard<'a> {
    shared: &'a Shared,
    state: MutexGuard<'a, State>,
    changed: bool,
}

impl Deref for EndpointGuard<'_> {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.state.endpoint
    }
}

impl DerefMut for EndpointGuard<'_> {
    fn deref_mut(&mut self) -> &mut Endpoint {
        self.changed = true;
        &mut self.state.endpoint
    }
}

impl Drop for EndpointGuard<'_> {
    /// Whatever the holder did may have undone the arming, or ended someone's wait.
    fn drop(&mut self) {
        if self.changed {
            self.shared.wake(&mut self.state);
        }
    }
}
