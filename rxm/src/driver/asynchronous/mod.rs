//! Operations as futures, on Tokio.

mod handover;
mod peek;
mod pending;
mod relay;
mod routes;
mod service;
mod streams;
mod table;
mod waiting;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use self::pending::Pending;
use self::routes::Routes;
pub use self::streams::Incoming;
use self::table::Wanted;
use self::waiting::{Guard, Hub, State};
use super::progress::{Awaited, Topic};
use crate::{
    Atomic, Closed, Completion, Endpoint, Error, ErrorKind, Failure, Label, Life, Memory, Options,
    Peer, PeerEvent, PeerInfo, RemoteKey, Select, Statistics,
};

/// A cloneable handle to an [`Endpoint`] on Tokio. A task that waits makes the progress, and
/// the endpoint has tasks of its own for when several wait, or none.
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

/// Stops the endpoint's tasks when the last handle and the last future have gone.
#[derive(Debug)]
struct Owner(Arc<Hub>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Endpoint {
    /// Spawns the tasks that keep this endpoint moving on the current Tokio runtime. That needs its
    /// I/O and time drivers, and the endpoint must have nothing posted.
    pub fn into_async(mut self) -> Result<AsyncEndpoint, Error> {
        let invalid = |text| Error::new(ErrorKind::InvalidInput, text);
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| invalid("an async endpoint must be made inside a Tokio runtime"))?;
        let held = self.statistics();
        if held.pending_operations + held.posted_receives + self.core.matching.completions.len() > 0
        {
            return Err(invalid(
                "an endpoint with operations or completions cannot become async",
            ));
        }
        self.core.settings.hide_completions();
        let routes = Routes::new(&self, runtime.metrics().num_workers());
        let hub = Arc::new(Hub::new(self, routes)?);
        waiting::spawn(&runtime, &hub)?;
        Ok(AsyncEndpoint(Arc::new(Owner(hub))))
    }
}

impl AsyncEndpoint {
    #[inline]
    fn hub(&self) -> &Hub {
        &self.0.0
    }

    /// Does something that no wait need follow.
    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut guard = self.hub().lock();
        let result = guard.change(change);
        guard.flush_soon();
        result
    }

    /// Lends the endpoint for the calls that post nothing: addresses, buffers, grants, statistics.
    pub fn inspect<R>(&self, look: impl FnOnce(&Endpoint) -> R) -> R {
        look(&self.hub().lock().endpoint)
    }

    /// See [`Endpoint::local_addr`].
    pub fn local_addr(&self) -> SocketAddr {
        self.hub().lock().endpoint.local_addr()
    }

    /// See [`Endpoint::statistics`].
    pub fn statistics(&self) -> Statistics {
        self.inspect(Endpoint::statistics)
    }

    /// See [`Endpoint::list_peers`].
    pub fn list_peers(&self) -> Vec<PeerInfo> {
        self.inspect(Endpoint::list_peers)
    }

    /// See [`Endpoint::peer`].
    pub fn peer(&self, address: SocketAddr) -> Result<Peer, Error> {
        self.change(|state| state.endpoint.peer(address))
    }

    /// See [`Endpoint::remove_peer`].
    pub fn remove_peer(&self, peer: Peer) -> Result<(), Error> {
        self.change(|state| state.endpoint.remove_peer(peer))
    }

    /// See [`Endpoint::disconnect`].
    pub fn disconnect(&self, peer: Peer) -> Result<(), Error> {
        self.change(|state| state.endpoint.disconnect(peer))
    }

    /// See [`Endpoint::send`].
    pub fn send(&self, peer: Peer, label: impl Into<Label>, memory: impl Into<Memory>) -> Pending {
        self.post(|endpoint, options| endpoint.send(peer, label, memory, options))
    }

    /// Like [`send`](Self::send), and ready only once the peer's endpoint has the message.
    pub fn send_delivered(
        &self,
        peer: Peer,
        label: impl Into<Label>,
        memory: impl Into<Memory>,
    ) -> Pending {
        self.post(|endpoint, options| endpoint.send(peer, label, memory, options.delivered()))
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
        self.post(|endpoint, options| endpoint.send(peer, label, memory, options.only_to(life)))
    }

    /// See [`Endpoint::recv`].
    pub fn recv(
        &self,
        source: impl Into<Option<Peer>>,
        select: impl Into<Select>,
        memory: impl Into<Memory>,
    ) -> Pending {
        self.receive(Wanted::new(source, select), memory.into())
    }

    /// See [`Endpoint::recv_up_to`].
    pub fn recv_up_to(
        &self,
        source: impl Into<Option<Peer>>,
        select: impl Into<Select>,
        most: usize,
    ) -> Pending {
        self.receive(Wanted::new(source, select).up_to(most), Memory::None)
    }

    /// See [`Endpoint::read`].
    pub fn read(
        &self,
        peer: Peer,
        remote: impl AsRef<[RemoteKey]>,
        memory: impl Into<Memory>,
    ) -> Pending {
        self.post(|endpoint, options| endpoint.read(peer, remote, memory, options))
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
        self.post(|endpoint, options| endpoint.write_with_data(peer, remote, memory, data, options))
    }

    /// See [`Endpoint::write_batch`].
    pub fn write_batch(&self, peer: Peer, batch: &crate::Batch) -> Pending {
        let refused = |error| Failure::new(error, Memory::None);
        self.post(|endpoint, options| endpoint.write_batch(peer, batch, options).map_err(refused))
    }

    /// See [`Endpoint::read_batch`].
    pub fn read_batch(&self, peer: Peer, batch: &crate::Batch) -> Pending {
        let refused = |error| Failure::new(error, Memory::None);
        self.post(|endpoint, options| endpoint.read_batch(peer, batch, options).map_err(refused))
    }

    /// See [`Endpoint::atomic`].
    pub fn atomic(
        &self,
        peer: Peer,
        remote: impl AsRef<[RemoteKey]>,
        atomic: Atomic<'_>,
        result: impl Into<Memory>,
    ) -> Pending {
        self.post(|endpoint, options| endpoint.atomic(peer, remote, atomic, result, options))
    }

    /// The next [`Written`](crate::Operation::Written) completion, or `None` once closed.
    pub async fn written(&self) -> Option<Completion> {
        self.next_of(Topic::Completion, |guard| {
            let written = guard.front.next_written()?;
            // Senders may have been held back because so many were unread.
            guard.settle();
            Some(written)
        })
        .await
    }

    /// The next [event](Endpoint::next_event), or `None` once closed.
    pub async fn event(&self) -> Option<PeerEvent> {
        (self.next_of(Topic::Event, |guard| guard.endpoint.next_event())).await
    }

    /// Like [`Endpoint::close`]. Operations that have a future report to it; the result holds the
    /// failures of those whose future was dropped.
    pub async fn close(&self, timeout: Duration) -> Closed {
        self.change(|state| state.endpoint.begin_close());
        _ = tokio::time::timeout(timeout, self.next_of(Topic::Closed, |_| None::<()>)).await;
        self.change(State::end_close)
    }

    /// Waits until `take` finds something, or the endpoint has closed.
    async fn next_of<R>(
        &self,
        topic: Topic,
        mut take: impl FnMut(&mut Guard<'_>) -> Option<R>,
    ) -> Option<R> {
        let news = self.hub().until(Awaited::Topic(topic), |guard| {
            let news = take(guard);
            (news.is_some() || guard.endpoint.is_closed()).then_some(news)
        });
        news.await
    }

    /// Its future is likely to be polled next, which flushes it.
    #[inline]
    fn post(&self, post: impl FnOnce(&mut Endpoint, Options) -> Result<(), Failure>) -> Pending {
        let posted = self.hub().lock().change(|state| {
            let more = state.front.relay.has_more();
            state.post(None, |endpoint, context| {
                let options = Options::new(context);
                post(endpoint, if more { options.more() } else { options })
            })
        });
        Pending::new(self, posted)
    }

    #[inline]
    fn receive(&self, wanted: Wanted, memory: Memory) -> Pending {
        let posted = (self.hub().lock()).change(|state| state.receive(wanted, memory));
        Pending::new(self, posted)
    }
}
