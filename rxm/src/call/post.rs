//! Sending the messages of calls.

use std::task::Waker;
use std::time::Duration;

use super::{Ticket, UNHEARD};
use crate::label::{CallHeader, CallKind};
use crate::matching::{CompletionPolicy, PendingCompletion, release};
use crate::operation::Posted;
use crate::{Endpoint, Error, ErrorKind, Memory, Operation, Options, Peer};

pub(crate) enum Answer {
    Reply(Memory),
    Unanswered,
}

fn options(context: u64, more: bool) -> Options {
    let mut options = Options::new(context);
    options.more = more;
    options
}

impl Endpoint {
    /// Sends a request, and returns the id of its call. `more` is as in [`Options`].
    pub(crate) fn begin_call(
        &mut self,
        server: Peer,
        body: Memory,
        more: bool,
    ) -> Result<u64, Error> {
        let slot = self.core.admit(server, None)?;
        self.core
            .matching
            .check_room(self.core.calls.client.len())?;
        let id = self.core.calls.client.open(server, slot);
        let kind = CallKind::Request;
        self.send_for_call(slot, CallHeader { kind, id }, body, options(id, more));
        Ok(id)
    }

    /// Ends a call whose caller has left, and has the server do the same.
    pub(crate) fn abandon_call(&mut self, id: u64) {
        self.core.route_call_completions();
        self.recall_request(id);
        if let Some(call) = self.core.calls.client.remove(id) {
            call.discard();
        }
    }

    pub(crate) fn time_out_call(&mut self, id: u64, timeout: Duration) -> Error {
        self.abandon_call(id);
        (self.core.matching.completions).count_error(ErrorKind::TimedOut);
        let text = format_args!("no reply came within {timeout:?}");
        Error::new(ErrorKind::TimedOut, text)
    }

    fn recall_request(&mut self, id: u64) {
        let Some(call) = self.core.calls.client.get(id).filter(|it| it.is_open()) else {
            return;
        };
        let slot = call.slot(self.core.map.addresses());
        if !call.is_sent && self.cancel_for(CompletionPolicy::Calls, id) {
            let mut completions = self.core.matching.for_calls.iter().rev();
            // Only a request of which nothing has left fails at once.
            if completions.any(|it| it.context == id && it.error.is_some()) {
                return;
            }
        }
        let state = &self.core.peers[slot];
        if let Some(life) = state
            .session
            .life()
            .filter(|_| !state.terms.has_said_goodbye())
        {
            let kind = CallKind::Cancel;
            let options = Options::new(UNHEARD).only_to(life);
            self.send_for_call(slot, CallHeader { kind, id }, Memory::None, options);
        }
    }

    pub(crate) fn answer(&mut self, ticket: Ticket, answer: Answer, more: bool) {
        let (kind, body) = match answer {
            Answer::Reply(body) => (CallKind::Reply, body),
            Answer::Unanswered => (CallKind::Unanswered, Memory::None),
        };
        self.send_answer(ticket, kind, body, more);
    }

    fn send_answer(&mut self, ticket: Ticket, kind: CallKind, body: Memory, more: bool) {
        let calls = &mut self.core.calls;
        calls.is_due = true;
        if self.core.matching.is_closing() {
            calls.server.finish(ticket);
        } else if let Some(((life, slot), id)) = calls.server.answer(ticket, kind) {
            let options = options(ticket.context(), more).only_to(life);
            return self.send_for_call(slot, CallHeader { kind, id }, body, options);
        }
        release(body);
    }

    /// The layer's own limits bound these, so they need no place within the queue depth.
    fn send_for_call(&mut self, slot: u32, header: CallHeader, body: Memory, options: Options) {
        let peer = (self.core.handle(slot)).expect("a slot that is in use has a handle");
        let mut pending =
            PendingCompletion::outbound(Operation::Send, peer, body.len(), body, options);
        pending.policy = CompletionPolicy::Calls;
        let stage = Posted::Message { delivered: false };
        self.enqueue(slot, stage, pending.labelled(header.label()), None, options);
    }

    /// Acts on what has happened to calls and requests. Adds the callers that can go on to `woken`.
    #[inline]
    pub(crate) fn service_calls(&mut self, woken: &mut Vec<Waker>) {
        if self.core.calls.is_due || !self.core.matching.for_calls.is_empty() {
            self.follow_up_calls();
            woken.append(&mut self.core.calls.client.woken);
        }
    }

    fn follow_up_calls(&mut self) {
        self.core.route_call_completions();
        while std::mem::take(&mut self.core.calls.is_due) {
            if self.take_call_steps() {
                self.serve_marked();
            }
            self.core.route_call_completions();
        }
    }

    /// Says whether it took any.
    fn take_call_steps(&mut self) -> bool {
        let mut any = false;
        if self.core.matching.is_closing() {
            for id in self.core.calls.client.open_ones(|_| true) {
                self.recall_request(id);
                self.core.fail_call(id, ErrorKind::Closed.into());
                any = true;
            }
        }
        while let Some(ticket) = self.core.calls.to_recall.pop() {
            any |= self.core.calls.server.is_unwanted(ticket)
                && self.cancel_for(CompletionPolicy::Calls, ticket.context());
        }
        while let Some((ticket, kind)) = self.core.calls.server.next_refusal() {
            self.send_answer(ticket, kind, Memory::None, false);
            any = true;
        }
        while let Some((at, admission)) = self.core.calls.server.admit_held() {
            let receive = self.core.receive_request(admission);
            self.core.hand_to(at, receive);
            any = true;
        }
        any
    }
}
