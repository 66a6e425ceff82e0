//! Request and reply, and peers by name, for tasks.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;

use rxm_base::address::bad_address;
use tokio::net::ToSocketAddrs;
use tokio::time::{Instant, timeout};

use super::waiting::{Guard, charge};
use super::{AsyncEndpoint, Owner};
use crate::call::{Answer, Ticket, not_drained};
use crate::driver::progress::{Awaited, Topic, Wait};
use crate::driver::request::Server;
use crate::peer::Search;
use crate::{Buffer, Error, ErrorKind, Memory, Peer, Request};

impl AsyncEndpoint {
    /// Like [`Endpoint::connect_to`](crate::Endpoint::connect_to). It blocks none of the runtime's
    /// workers, and may be dropped at any point.
    pub async fn connect_to(&self, name: impl ToSocketAddrs) -> Result<Peer, Error> {
        let addresses = tokio::net::lookup_host(name).await.map_err(bad_address)?;
        let mut searching = Searching {
            endpoint: self,
            search: Search::new(addresses),
            found: None,
        };
        loop {
            let search = &mut searching.search;
            self.change(|state| state.endpoint.try_next_address(search));
            let step = (self.hub()).until(Awaited::Topic(Topic::Session), |state| {
                state.endpoint.search_step(search)
            });
            let patience = search.patience().unwrap_or(Duration::MAX);
            if let Ok(Some(found)) = timeout(patience, step).await {
                searching.found = found.as_ref().ok().copied();
                return found;
            }
        }
    }

    /// Sends a request to `server` now, and returns a future of its reply. Dropping that ends the call
    /// as its deadline would. [`SharedEndpoint::call`](crate::SharedEndpoint::call) lists the errors.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), rxm::Error> {
    /// let server = rxm::Endpoint::bind("127.0.0.1:0")?.into_async()?;
    /// let address = server.local_addr();
    /// tokio::spawn(async move {
    ///     while let Some(request) = server.next_request().await {
    ///         let shouted = request.body().to_ascii_uppercase();
    ///         request.reply(shouted);
    ///     }
    /// });
    ///
    /// let client = rxm::Endpoint::client()?.into_async()?;
    /// let server = client.connect_to(address).await?;
    /// let patience = std::time::Duration::from_secs(60);
    /// assert_eq!(client.call(server, b"hey".to_vec(), patience).await?, b"HEY");
    /// # Ok(())
    /// # }
    /// ```
    pub fn call<B: Into<Memory>>(
        &self,
        server: Peer,
        body: B,
        timeout: Duration,
    ) -> impl Future<Output = Result<Buffer, Error>> + Send + use<B> {
        let (body, start) = (body.into(), Instant::now());
        let len = body.len();
        let begun = (self.hub().lock()).change(|state| {
            let more = state.front.relay.has_more();
            state.endpoint.begin_call(server, body, more)
        });
        let call = begun.map(|id| Call {
            endpoint: self.clone(),
            id: Some(id),
            wait: Wait::new(Awaited::Reply(id)),
        });
        async move { call?.finish(start, timeout, len).await }
    }

    /// The next request, or `None` once the endpoint is draining and has no more, or is closed. Any
    /// number of tasks may wait, and the future may be dropped at any point.
    pub async fn next_request(&self) -> Option<Request> {
        let taken = (self.hub()).until(Awaited::Topic(Topic::Request), |guard| {
            if guard.endpoint.core.calls.begin_serving() {
                guard.settle();
            }
            let taken = guard.endpoint.core.take_request();
            // That may have been the last, which ends the others' wait.
            if guard.endpoint.core.has_no_more_requests() {
                guard.settle();
            }
            taken
        });
        let taken = taken.await?;
        charge(taken.body.len());
        Some(Request::new(taken, self.0.clone()))
    }

    /// See [`SharedEndpoint::drain`](crate::SharedEndpoint::drain).
    pub async fn drain(&self, patience: Duration) -> Result<(), Error> {
        self.change(|state| state.endpoint.core.calls.begin_drain());
        let drained = (self.hub()).until(Awaited::Topic(Topic::Drained), |state| {
            let is_drained = state.endpoint.core.calls.is_drained();
            (is_drained.then_some(Ok(())))
                .or(state.endpoint.is_closed().then_some(Err(ErrorKind::Closed)))
        });
        let outcome = timeout(patience, drained).await;
        (outcome.unwrap_or(Err(ErrorKind::TimedOut)))
            .map_err(|kind| self.inspect(|it| not_drained(kind, &it.core.calls)))
    }
}

/// Ends its search when it is dropped.
struct Searching<'a> {
    endpoint: &'a AsyncEndpoint,
    search: Search,
    found: Option<Peer>,
}

impl Drop for Searching<'_> {
    fn drop(&mut self) {
        (self.endpoint).change(|state| state.endpoint.end_search(&self.search, self.found));
    }
}

/// Abandons its call when it is dropped.
struct Call {
    endpoint: AsyncEndpoint,
    /// Nothing once the call is over.
    id: Option<u64>,
    wait: Wait,
}

impl Call {
    async fn finish(
        mut self,
        start: Instant,
        timeout: Duration,
        len: usize,
    ) -> Result<Buffer, Error> {
        let Self { endpoint, id, wait } = &mut self;
        let (hub, own) = (endpoint.hub(), id.unwrap_or_default());
        let mut deadline = pin!(start.checked_add(timeout).map(tokio::time::sleep_until));
        let reply = poll_fn(|context| {
            let take = |it: &mut Guard<'_>| it.endpoint.core.calls.take_reply(own);
            let has_yielded = wait.is_registered();
            if let Poll::Ready(reply) = hub.poll_wait(wait, context, take) {
                // Otherwise earlier polls have moved the bytes.
                if !has_yielded {
                    charge(len + reply.as_ref().map_or(0, |it| it.len()));
                }
                return Poll::Ready(reply);
            }
            let deadline = deadline.as_mut().as_pin_mut();
            ready!(deadline.map_or(Poll::Pending, |it| it.poll(context)));
            Poll::Ready(Err(endpoint.change(|state| {
                wait.deregister(state);
                state.endpoint.time_out_call(own, timeout)
            })))
        });
        let reply = reply.await;
        *id = None;
        reply
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.endpoint.change(|state| {
                self.wait.deregister(state);
                state.endpoint.abandon_call(id);
            });
        }
    }
}

impl Server for Owner {
    fn answer(&self, ticket: Ticket, answer: Answer) {
        let len = match &answer {
            Answer::Reply(body) => body.len(),
            Answer::Unanswered => 0,
        };
        let mut guard = self.0.lock();
        // The replies to requests that came together leave together.
        let more = guard.endpoint.core.calls.requests_ready() > 0;
        guard.change(|state| state.endpoint.answer(ticket, answer, more));
        guard.flush_soon();
        drop(guard);
        charge(len);
    }

    fn is_abandoned(&self, ticket: Ticket) -> bool {
        self.0.lock().endpoint.core.calls.is_abandoned(ticket)
    }
}
