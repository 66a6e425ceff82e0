//! Operations as futures, on Tokio.

mod driver;
mod tasks;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use self::driver::{Driver, State};
use self::tasks::{Key, Wanted};
use crate::{
    Atomic, Closed, Completion, Endpoint, Error, ErrorKind, Failure, Label, Life, Memory, Options,
    Peer, PeerEvent, RemoteKey, Select,
};

/// A cloneable handle to an [`Endpoint`] that a Tokio task keeps moving.
///
/// An operation is posted by the call, not by the first poll of its future, so calls keep their
/// order. Any future may be dropped at any point; see [`Pending`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), rxm::Error> {
/// let endpoint = rxm::Endpoint::bind("127.0.0.1:0")?.into_async()?;
/// let myself = endpoint.peer(endpoint.local_addr())?;
///
/// endpoint.send(myself, rxm::Tag(1), b"hello".to_vec()).await?;
/// let message = endpoint.recv(None, rxm::Tag(1), vec![0; 64]).await?;
/// assert_eq!(&message.into_buffer()?[..], b"hello");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct AsyncEndpoint(Arc<Owner>);

/// Stops the task when the last handle and the last future have gone.
#[derive(Debug)]
struct Owner(Arc<Mutex<State>>);

impl Drop for Owner {
    fn drop(&mut self) {
        lock(&self.0).stop();
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Endpoint {
    /// Spawns a task on the current Tokio runtime to drive this endpoint. The runtime needs its
    /// I/O and time drivers, and the endpoint must have nothing posted.
    pub fn into_async(mut self) -> Result<AsyncEndpoint, Error> {
        let invalid = |text| Error::new(ErrorKind::InvalidInput, text);
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| invalid("an async endpoint must be made inside a Tokio runtime"))?;
        let held = self.statistics();
        if held.pending_operations + held.posted_receives + self.core.ledger.completions.len() > 0 {
            return Err(invalid(
                "an endpoint with operations or completions cannot become async",
            ));
        }
        let descriptor = self.owned_descriptor()?;
        let state = Arc::new(Mutex::new(State::new(self)));
        runtime.spawn(Driver::new(state.clone(), descriptor)?.run());
        Ok(AsyncEndpoint(Arc::new(Owner(state))))
    }
}

impl AsyncEndpoint {
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0.0)
    }

    /// Lends the endpoint for the calls that post nothing: addresses, buffers, grants, statistics.
    pub fn inspect<R>(&self, look: impl FnOnce(&Endpoint) -> R) -> R {
        look(&self.lock().endpoint)
    }

    /// See [`Endpoint::local_addr`].
    pub fn local_addr(&self) -> SocketAddr {
        self.lock().endpoint.local_addr()
    }

    /// See [`Endpoint::peer`].
    pub fn peer(&self, address: SocketAddr) -> Result<Peer, Error> {
        self.lock().endpoint.peer(address)
    }

    /// See [`Endpoint::remove_peer`].
    pub fn remove_peer(&self, peer: Peer) -> Result<(), Error> {
        self.lock().change(|endpoint| endpoint.remove_peer(peer))
    }

    /// See [`Endpoint::disconnect`].
    pub fn disconnect(&self, peer: Peer) -> Result<(), Error> {
        self.lock().change(|endpoint| endpoint.disconnect(peer))
    }

    /// See [`Endpoint::send`].
    pub fn send(&self, peer: Peer, label: impl Into<Label>, memory: impl Into<Memory>) -> Pending {
        self.post(|endpoint, context| endpoint.send(peer, label, memory, context))
    }

    /// Like [`send`](Self::send), and ready only once the peer's endpoint has the message.
    pub fn send_delivered(
        &self,
        peer: Peer,
        label: impl Into<Label>,
        memory: impl Into<Memory>,
    ) -> Pending {
        self.post(|endpoint, context| {
            endpoint.send(peer, label, memory, Options::new(context).delivered())
        })
    }

    /// Like [`send`](Self::send), for a reply that only the `life` that asked may get; see
    /// [`Options::only_to`].
    pub fn send_only_to(
        &self,
        peer: Peer,
        life: impl Into<Option<Life>>,
        label: impl Into<Label>,
        memory: impl Into<Memory>,
    ) -> Pending {
        self.post(|endpoint, context| {
            endpoint.send(peer, label, memory, Options::new(context).only_to(life))
        })
    }

    /// See [`Endpoint::recv`].
    pub fn recv(
        &self,
        source: impl Into<Option<Peer>>,
        select: impl Into<Select>,
        memory: impl Into<Memory>,
    ) -> Pending {
        let wanted = Wanted {
            source: source.into(),
            select: select.into(),
            most: None,
        };
        let posted = self.lock().receive(wanted, memory.into());
        self.pending(posted)
    }

    /// See [`Endpoint::recv_up_to`].
    pub fn recv_up_to(
        &self,
        source: impl Into<Option<Peer>>,
        select: impl Into<Select>,
        most: usize,
    ) -> Pending {
        let wanted = Wanted {
            source: source.into(),
            select: select.into(),
            most: Some(most),
        };
        let posted = self.lock().receive(wanted, Memory::None);
        self.pending(posted)
    }

    /// See [`Endpoint::read`].
    pub fn read(
        &self,
        peer: Peer,
        remote: impl AsRef<[RemoteKey]>,
        memory: impl Into<Memory>,
    ) -> Pending {
        self.post(|endpoint, context| endpoint.read(peer, remote, memory, context))
    }

    /// See [`Endpoint::write`].
    pub fn write(
        &self,
        peer: Peer,
        remote: impl AsRef<[RemoteKey]>,
        memory: impl Into<Memory>,
    ) -> Pending {
        self.write_with_data(peer, remote, memory, None)
    }

    /// See [`Endpoint::write_with_data`]. The peer hears of it from [`written`](Self::written).
    pub fn write_with_data(
        &self,
        peer: Peer,
        remote: impl AsRef<[RemoteKey]>,
        memory: impl Into<Memory>,
        data: impl Into<Option<u32>>,
    ) -> Pending {
        self.post(|endpoint, context| endpoint.write_with_data(peer, remote, memory, data, context))
    }

    /// See [`Endpoint::atomic`].
    pub fn atomic(
        &self,
        peer: Peer,
        remote: impl AsRef<[RemoteKey]>,
        atomic: Atomic<'_>,
        result: impl Into<Memory>,
    ) -> Pending {
        self.post(|endpoint, context| endpoint.atomic(peer, remote, atomic, result, context))
    }

    /// The next [`Written`](crate::Operation::Written) completion, or `None` once closed.
    pub async fn written(&self) -> Option<Completion> {
        poll_fn(|context| self.lock().poll_news(context, State::next_written)).await
    }

    /// The next [event](Endpoint::next_event), or `None` once closed.
    pub async fn event(&self) -> Option<PeerEvent> {
        poll_fn(|context| {
            self.lock()
                .poll_news(context, |state| state.endpoint.next_event())
        })
        .await
    }

    /// Like [`Endpoint::close`]. Operations that have a future report to it; the result holds the
    /// failures of those whose future was dropped.
    pub async fn close(&self, timeout: Duration) -> Closed {
        self.lock().change(Endpoint::begin_close);
        let closed = poll_fn(|context| self.lock().poll_news(context, |_| None::<()>));
        _ = tokio::time::timeout(timeout, closed).await;
        self.lock().end_close()
    }

    fn post(&self, post: impl FnOnce(&mut Endpoint, u64) -> Result<(), Failure>) -> Pending {
        let posted = self.lock().post(None, post);
        self.pending(posted)
    }

    fn pending(&self, posted: Result<Key, Failure>) -> Pending {
        Pending {
            endpoint: self.clone(),
            posted: Some(posted),
        }
    }
}

/// An operation that has been posted.
///
/// Dropping this does not stop a send, read, write or atomic; the endpoint keeps the memory until
/// the operation is over. Dropping a receive cancels it. If it had matched a message, the next
/// receive that accepts that message gets it, as far as it fitted the dropped one.
#[derive(Debug)]
#[must_use = "the result says whether the operation worked, and dropping a receive cancels it"]
pub struct Pending {
    endpoint: AsyncEndpoint,
    posted: Option<Result<Key, Failure>>,
}

impl Pending {
    /// Asks to take the operation back, as [`Endpoint::cancel`] and [`Endpoint::cancel_outbound`]
    /// do. The future says how it ended, and returns the memory.
    pub fn cancel(&self) -> bool {
        let Some(Ok(key)) = self.posted else {
            return false;
        };
        let mut state = self.endpoint.lock();
        match state.tasks.is_posted_receive(key) {
            true => state.change(|endpoint| endpoint.cancel(key.context())),
            false => state.change(|endpoint| endpoint.cancel_outbound(key.context())),
        }
    }
}

impl Future for Pending {
    type Output = Result<Completion, Failure>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let key = self.posted.take().expect("a finished future was polled")?;
        let completion = self.endpoint.lock().tasks.poll(key, context.waker());
        if completion.is_pending() {
            self.posted = Some(Ok(key));
        }
        completion.map(Completion::ok)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(Ok(key)) = self.posted {
            self.endpoint.lock().abandon(key);
        }
    }
}
