//! A request in the hands of its server.

use std::fmt;
use std::sync::Arc;

use crate::call::{Answer, Taken, Ticket};
use crate::{Buffer, Memory, Peer};

/// The endpoint that a request came from, of either kind.
pub(super) trait Server: Send + Sync {
    fn answer(&self, ticket: Ticket, answer: Answer);

    fn is_abandoned(&self, ticket: Ticket) -> bool;
}

/// A client's call, which is answered once.
///
/// It counts towards [`max_requests`](crate::Builder::max_requests) until it is answered. Dropping
/// it fails the call with `Cancelled`. Both lock its endpoint, so do neither while you hold an
/// [`EndpointGuard`](crate::EndpointGuard).
#[must_use = "dropping a request fails its call"]
pub struct Request {
    body: Buffer,
    peer: Peer,
    ticket: Ticket,
    /// Until it has been answered.
    server: Option<Arc<dyn Server>>,
}

impl Request {
    pub(super) fn new(taken: Taken, server: Arc<dyn Server>) -> Self {
        Self {
            body: taken.body,
            peer: taken.peer,
            ticket: taken.ticket,
            server: Some(server),
        }
    }

    /// What the client sent.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// Takes that without a copy, and leaves an empty body.
    pub fn take_body(&mut self) -> Buffer {
        std::mem::take(&mut self.body)
    }

    /// The client.
    pub fn peer(&self) -> Peer {
        self.peer
    }

    /// Whether the call is known to be over, because it was dropped, its deadline has passed or its
    /// client has gone. A reply would be thrown away.
    pub fn is_abandoned(&self) -> bool {
        (self.server.as_ref()).is_some_and(|server| server.is_abandoned(self.ticket))
    }

    /// Sends the answer, to the life of the client that asked and to no other. It does not wait: the
    /// endpoint frees the memory once the client has it, has given the call up, or has gone.
    pub fn reply(mut self, body: impl Into<Memory>) {
        self.answer(Answer::Reply(body.into()));
    }

    fn answer(&mut self, answer: Answer) {
        if let Some(server) = self.server.take() {
            server.answer(self.ticket, answer);
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.answer(Answer::Unanswered);
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("peer", &self.peer)
            .field("len", &self.body.len())
            .finish()
    }
}
