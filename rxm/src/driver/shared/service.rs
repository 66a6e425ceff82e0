//! Request and reply, and peers by name, for threads.

use std::net::ToSocketAddrs;
use std::time::Duration;

use rxm_base::address::resolve;

use super::{Owner, SharedEndpoint};
use crate::call::{Answer, Ticket, not_drained};
use crate::driver::progress::{Awaited, Topic};
use crate::driver::request::Server;
use crate::peer::Search;
use crate::{Buffer, Error, ErrorKind, Memory, Peer, Request};

impl SharedEndpoint {
    /// Like [`Endpoint::connect_to`](crate::Endpoint::connect_to). Other threads go on meanwhile.
    pub fn connect_to(&self, name: impl ToSocketAddrs) -> Result<Peer, Error> {
        let mut search = Search::new(resolve(name)?);
        let found = loop {
            self.lock().try_next_address(&mut search);
            let patience = search.patience().unwrap_or(Duration::MAX);
            match self.wait_for(Topic::Session, patience, |it| it.search_step(&search)) {
                Ok(Some(found)) => break found,
                Err(error) if error.kind() == ErrorKind::Closed => break Err(error),
                _ => {}
            }
        };
        self.lock()
            .end_search(&search, found.as_ref().ok().copied());
        found
    }

    /// Sends a request to `server`, and returns its reply.
    ///
    /// | Error | Means |
    /// |---|---|
    /// | `TimedOut` | No reply came within `timeout`. The server is told, and both sides free what they held |
    /// | `Refused` | Nothing listens there, or the server is draining. The request was not handled |
    /// | `Disconnected` | The server died or closed. The request may have been handled |
    /// | `Cancelled` | The server dropped the request without an answer |
    /// | `Truncated` | A body was longer than its receiver's [`max_body`](crate::Builder::max_body) |
    ///
    /// ```
    /// # use std::time::Duration;
    /// let server = rxm::Endpoint::bind("127.0.0.1:0")?.into_shared()?;
    /// let address = server.lock().local_addr();
    /// std::thread::spawn(move || {
    ///     while let Ok(request) = server.next_request(Duration::from_secs(60)) {
    ///         let shouted = request.body().to_ascii_uppercase();
    ///         request.reply(shouted);
    ///     }
    /// });
    ///
    /// let client = rxm::Endpoint::client()?.into_shared()?;
    /// let server = client.connect_to(address)?;
    /// assert_eq!(client.call(server, b"hey".to_vec(), Duration::from_secs(60))?, b"HEY");
    /// # Ok::<(), rxm::Error>(())
    /// ```
    pub fn call(
        &self,
        server: Peer,
        body: impl Into<Memory>,
        timeout: Duration,
    ) -> Result<Buffer, Error> {
        let (hub, body) = (&self.0.hub, body.into());
        let mut guard = hub.lock();
        let id = guard.change(|state| state.endpoint.begin_call(server, body, false))?;
        let (mut guard, reply) = hub.wait(guard, Awaited::Reply(id), timeout, |state| {
            state.endpoint.core.calls.take_reply(id)
        });
        reply.unwrap_or_else(|| {
            let late = guard.endpoint.time_out_call(id, timeout);
            guard.release();
            Err(late)
        })
    }

    /// Takes the next request, waiting for one if need be. Any number of threads may. The error is
    /// `TimedOut`, or `Closed` once the endpoint is draining and has no more.
    pub fn next_request(&self, timeout: Duration) -> Result<Request, Error> {
        let hub = &self.0.hub;
        let mut guard = hub.lock();
        if guard.endpoint.core.calls.begin_serving() {
            guard.settle();
        }
        let (mut guard, taken) = hub.wait(guard, Awaited::Topic(Topic::Request), timeout, |it| {
            it.endpoint.core.take_request()
        });
        // That may have been the last, which ends the others' wait.
        if guard.endpoint.core.has_no_more_requests() {
            guard.settle();
        }
        drop(guard);
        let taken = taken.ok_or(ErrorKind::TimedOut)?.ok_or(ErrorKind::Closed)?;
        Ok(Request::new(taken, self.0.clone()))
    }

    /// Refuses new requests from now on, and waits until those in flight have been answered and the
    /// replies have left. Go on taking requests meanwhile, and [`close`](Self::close) afterwards.
    pub fn drain(&self, timeout: Duration) -> Result<(), Error> {
        self.lock().core.calls.begin_drain();
        let drained = self.wait_for(Topic::Drained, timeout, |endpoint| {
            endpoint.core.calls.is_drained().then_some(())
        });
        drained.map_err(|error| not_drained(error.kind(), &self.lock().core.calls))
    }
}

impl Server for Owner {
    fn answer(&self, ticket: Ticket, answer: Answer) {
        let mut guard = self.hub.lock();
        guard.endpoint.answer(ticket, answer, false);
        guard.release();
    }

    fn is_abandoned(&self, ticket: Ticket) -> bool {
        self.hub.lock().endpoint.core.calls.is_abandoned(ticket)
    }
}
