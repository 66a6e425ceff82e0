//! Request and reply, on messages that no receive can match. `docs/protocol.md` has the format.
//!
//! The state is in [`client`] and [`server`], which do no I/O. This file routes to them what
//! arrives and what completes, and `post` sends what they decide.
//!
//! Calls live inside the endpoint, since only it can drop a late reply, or hold a request back without
//! a receive. Their completions go to a queue of their own, so the program keeps every context. They
//! take one tag, and only with remote data: a third kind of envelope would cost every message a test.

mod client;

mod post;
mod server;

use std::task::Waker;

use rxm_queues::UnexpectedId;

use self::client::Client;

pub(crate) use self::post::Answer;
pub(crate) use self::server::Ticket;
use self::server::{Admission, Server};
use crate::endpoint::Core;
use crate::label::{CallHeader, CallKind};
use crate::matching::{Receive, release};
use crate::{Buffer, Completion, Error, ErrorKind, Label, Life, Memory, Operation, Peer};

/// In a context: the rest is a [`Ticket`], and not the id of a call.
const SERVED: u64 = 1 << 63;
/// The context of a cancel, whose outcome changes nothing. No call has this id.
const UNHEARD: u64 = 0;

#[derive(Debug)]
pub(crate) struct Calls {
    client: Client,
    server: Server,
    /// Replies whose calls have been cancelled.
    to_recall: Vec<Ticket>,
    /// Something has happened that [`service_calls`](crate::Endpoint::service_calls) has to follow up.
    is_due: bool,
}

/// A request for the program to answer.
pub(crate) struct Taken {
    pub(crate) ticket: Ticket,
    pub(crate) peer: Peer,
    pub(crate) body: Buffer,
}

impl Calls {
    pub(crate) fn new(max_requests: usize, max_body: usize, unexpected_limit: usize) -> Self {
        Self {
            client: Client::default(),
            server: Server::new(max_requests, max_body, unexpected_limit),
            to_recall: Vec::new(),
            is_due: false,
        }
    }

    pub(crate) fn set_waker(&mut self, id: u64, waker: Option<&Waker>) {
        self.client.set_waker(id, waker);
    }

    /// Ends a call that has its outcome.
    pub(crate) fn take_reply(&mut self, id: u64) -> Option<Result<Buffer, Error>> {
        self.client.take_outcome(id)
    }

    /// Lets requests in, which until now have waited. Says whether that is news.
    pub(crate) fn begin_serving(&mut self) -> bool {
        let is_news = self.server.begin();
        self.is_due |= is_news;
        is_news
    }

    pub(crate) fn begin_drain(&mut self) {
        self.server.begin_drain();
        self.is_due = true;
    }

    pub(crate) fn note_closing(&mut self) {
        self.is_due = true;
    }

    pub(crate) fn requests_ready(&self) -> usize {
        self.server.ready()
    }

    /// The calls that wait for a reply, and the requests that have been let in and are not finished.
    pub(crate) fn in_flight(&self) -> (usize, usize) {
        (self.client.len(), self.server.unfinished())
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.server.unfinished() == 0
    }

    pub(crate) fn is_abandoned(&self, ticket: Ticket) -> bool {
        self.server.is_abandoned(ticket)
    }
}

pub(crate) fn not_drained(kind: ErrorKind, calls: &Calls) -> Error {
    let left = calls.server.unfinished();
    let text = format_args!("draining ended with {left} requests unanswered or replies unsent");
    Error::new(kind, text)
}

impl Core {
    /// The next request if one is ready, or `Some(None)` if no more will be.
    pub(crate) fn take_request(&mut self) -> Option<Option<Taken>> {
        match self.closing.is_none().then(|| self.calls.server.take()) {
            Some(Some(taken)) => Some(Some(taken)),
            _ => self.has_no_more_requests().then_some(None),
        }
    }

    pub(crate) fn has_no_more_requests(&self) -> bool {
        self.closing.is_some() || self.calls.server.has_no_more()
    }

    /// The receive for a message of this layer. A request that gets none waits as an unexpected
    /// message, and so holds its sender back as any other would.
    #[inline(never)]
    pub(crate) fn match_call(&mut self, slot: u32, label: Label, size: u64) -> Option<Receive> {
        let life = self.peers[slot].session.life();
        let Some((CallHeader { kind, id }, life)) = CallHeader::of(label).zip(life) else {
            return Some(Receive::discarding());
        };
        match kind {
            CallKind::Request if self.matching.is_closing() => {}
            CallKind::Request => {
                let admission = self.calls.server.arrive((life, slot), id, size)?;
                return Some(self.receive_request(admission));
            }
            CallKind::Cancel => {
                let (held, replying) = self.calls.server.cancel(life, id);
                held.into_iter().for_each(|it| self.drop_held(it));
                self.calls.to_recall.extend(replying);
                self.calls.is_due = true;
            }
            _ if self.calls.client.expects(id, slot, self.map.addresses()) => {
                return Some(self.receive_answer(kind, id, size));
            }
            _ => {}
        }
        Some(Receive::discarding())
    }

    fn receive_request(&mut self, admission: Admission) -> Receive {
        let Admission { ticket, room } = admission;
        let memory = room.map(|len| self.matching.allocator.allocate(len));
        Receive::for_calls(memory.unwrap_or_default(), ticket.context())
    }

    fn receive_answer(&mut self, kind: CallKind, id: u64, size: u64) -> Receive {
        let most = self.settings.max_body;
        let error = match kind {
            CallKind::Reply if size <= most as u64 => {
                return Receive::for_calls(self.matching.allocator.allocate(size as usize), id);
            }
            CallKind::Reply => Error::new(
                ErrorKind::Truncated,
                format_args!("a reply of {size} bytes is longer than `max_body`, which is {most}"),
            ),
            refusal => refusal.explain(),
        };
        self.fail_call(id, error);
        Receive::discarding()
    }

    fn fail_call(&mut self, id: u64, error: Error) {
        let kind = error.kind();
        if self.calls.client.finish(id, Err(error)) {
            self.matching.completions.count_error(kind);
            self.calls.is_due = true;
        }
    }

    /// Hides a request that has just become an unexpected message, and queues it.
    #[cold]
    pub(crate) fn hold_request(&mut self, slot: u32, label: Label, size: u64, at: UnexpectedId) {
        self.unexpected.claim(at);
        if let Some((header, life)) = CallHeader::of(label).zip(self.peers[slot].session.life()) {
            let repeated = self.calls.server.hold((life, slot), header.id, (at, size));
            repeated.into_iter().for_each(|it| self.drop_held(it));
        }
    }

    fn drop_held(&mut self, at: UnexpectedId) {
        self.hand_to(at, Receive::discarding());
    }

    /// Throws away the requests that wait, since the endpoint is closing.
    pub(crate) fn drop_held_requests(&mut self) {
        for at in self.calls.server.take_held() {
            self.drop_held(at);
        }
    }

    /// Fails the calls that the session in `slot` had taken, and forgets its requests. Its operations
    /// have failed already, and its unfinished messages belong to no session.
    pub(crate) fn end_calls(&mut self, slot: u32, life: Option<Life>, error: &Error) {
        self.route_call_completions();
        for id in self.calls.client.sent_to(slot, self.map.addresses()) {
            self.fail_call(id, error.clone());
        }
        for at in life.map_or(Vec::new(), |life| self.calls.server.lose(life)) {
            self.drop_held(at);
        }
    }

    fn route_call_completions(&mut self) {
        while let Some(completion) = self.matching.for_calls.pop_front() {
            self.calls.is_due = true;
            match Ticket::of(completion.context) {
                Some(ticket) => self.calls.server.complete(ticket, completion),
                None => self.complete_call(completion),
            }
        }
    }

    fn complete_call(&mut self, completion: Completion) {
        let (id, memory) = (completion.context, completion.memory);
        match (completion.error, completion.operation, memory) {
            (None, Operation::Receive, Memory::Buffer(reply)) => {
                self.calls.client.finish(id, Ok(reply));
            }
            (None, _, memory) => {
                self.calls.client.note_sent(id);
                release(memory);
            }
            (Some(error), _, memory) => {
                self.fail_call(id, error);
                release(memory);
            }
        }
    }
}
