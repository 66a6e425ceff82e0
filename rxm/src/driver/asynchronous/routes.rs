//! From the endpoint's completions to the futures, and from a dropped receive to the next.

use std::collections::{HashMap, VecDeque};
use std::task::Waker;

use rxm_queues::Envelope;

use super::relay::Relay;
use super::table::{Key, Origin, Table, Wanted};
use super::waiting::{Polling, State};
use crate::driver::progress::{Front, Topic};
use crate::matching::check_destination;
use crate::{Closed, Completion, Endpoint, Failure, Memory, Operation};

#[derive(Debug)]
pub(super) struct Routes {
    pub(super) table: Table,
    pub(super) polling: Polling,
    pub(super) relay: Relay,
    /// What [`Endpoint::receives_in_flight`] found since the latest post, so that dropping many
    /// receives walks the operations once.
    in_flight: HashMap<u64, Origin>,
    written: VecDeque<Completion>,
    /// How many messages had begun to wait for a receive when those who peek were last woken.
    arrivals_seen: u64,
}

impl Front for Routes {
    #[inline]
    fn dispatch(&mut self, endpoint: &mut Endpoint, woken: &mut Vec<Waker>) -> usize {
        let longest = self.take_completions(endpoint);
        while let Some(stray) = self.table.next_stray() {
            self.abandon(endpoint, stray);
        }
        endpoint.core.matching.unread_above = self.written.len() + self.table.unread_pieces();
        self.table.take_woken(woken);
        longest
    }

    #[inline]
    fn allow_for(&mut self, len: usize) {
        self.polling.allow_for(len);
        self.relay.allow_for(len);
    }

    #[inline]
    fn release(&mut self, woken: &mut Vec<Waker>) {
        self.relay.release(woken);
    }

    fn available(&mut self, topic: Topic, endpoint: &Endpoint) -> usize {
        if topic == Topic::Completion {
            return self.written.len();
        }
        let arrivals = endpoint.core.unexpected.arrivals() + self.table.dropped_count();
        let is_news = std::mem::replace(&mut self.arrivals_seen, arrivals) != arrivals;
        match is_news || endpoint.core.closing.is_some() {
            true => usize::MAX,
            false => 0,
        }
    }

    #[inline]
    fn set_waker(&mut self, context: u64, waker: Option<&Waker>) {
        if let Some(key) = Key::of(context) {
            self.table.set_waker(key, waker);
        }
    }

    fn request_poll(&mut self, woken: &mut Vec<Waker>) -> bool {
        self.polling.wake_poller(woken);
        true
    }
}

impl Routes {
    pub(super) fn new(endpoint: &Endpoint, workers: usize) -> Self {
        Self {
            table: Table::default(),
            polling: Polling::new(endpoint.core.settings.spin),
            relay: Relay::new(workers),
            in_flight: HashMap::new(),
            written: VecDeque::new(),
            arrivals_seen: 0,
        }
    }

    /// Returns the most bytes that one of them has moved.
    #[inline]
    pub(super) fn take_completions(&mut self, endpoint: &mut Endpoint) -> usize {
        let mut longest = 0;
        while let Some(completion) = endpoint.next_completion() {
            longest = longest.max(completion.len);
            match completion.operation {
                Operation::Written => self.written.push_back(completion),
                _ => self.table.complete(completion),
            }
        }
        longest
    }

    pub(super) fn next_written(&mut self) -> Option<Completion> {
        self.written.pop_front()
    }

    /// The future of `key` has been dropped.
    pub(super) fn abandon(&mut self, endpoint: &mut Endpoint, key: Key) {
        if self.table.is_posted_receive(key) {
            self.cancel(endpoint, key);
        }
        let in_flight = self
            .table
            .is_posted_receive(key)
            .then(|| self.matched_by(endpoint, key));
        let origin = self.table.abandon(key, in_flight.flatten());
        let Some(successor) = origin.and_then(|origin| receive_for(endpoint, origin)) else {
            return;
        };
        if self.table.is_group(successor) {
            self.table.hand_to_stream(key, successor);
        } else if self.cancel(endpoint, successor) {
            let memory = self.table.take_cancelled(successor);
            self.table.hand_over(key, successor, memory);
        }
    }

    /// The message that a receive which has not completed is getting, if it has one.
    pub(super) fn matched_by(&mut self, endpoint: &Endpoint, key: Key) -> Option<Origin> {
        if !self.in_flight.contains_key(&key.context()) {
            self.in_flight = endpoint.receives_in_flight().collect();
        }
        self.in_flight.get(&key.context()).copied()
    }

    fn cancel(&mut self, endpoint: &mut Endpoint, key: Key) -> bool {
        let cancelled = endpoint.cancel(key.context());
        self.take_completions(endpoint);
        cancelled
    }
}

/// The oldest posted receive that would take such a message.
fn receive_for(endpoint: &mut Endpoint, Origin { peer, tag, .. }: Origin) -> Option<Key> {
    let core = &mut endpoint.core;
    // No receive can name a peer whose handle is stale.
    let source = core.check_peer(peer).unwrap_or(u32::MAX);
    Key::of(core.matching.receive_for(Envelope { source, tag })?)
}

impl State {
    #[inline]
    pub(super) fn post(
        &mut self,
        wanted: Option<Wanted>,
        post: impl FnOnce(&mut Endpoint, u64) -> Result<(), Failure>,
    ) -> Result<Key, Failure> {
        // The new entry may get the context of one that is listed.
        if !self.front.in_flight.is_empty() {
            self.front.in_flight = HashMap::new();
        }
        let key = self.front.table.open(wanted);
        let posted = post(&mut self.endpoint, key.context());
        (posted.map(|()| key)).inspect_err(|_| self.front.table.forget(key))
    }

    /// The message of a dropped receive comes before any that the endpoint holds.
    #[inline]
    pub(super) fn receive(&mut self, wanted: Wanted, memory: Memory) -> Result<Key, Failure> {
        match self.front.table.dropped_for(wanted) {
            Some(dropped) if check_destination(&memory).is_ok() => {
                Ok(self.front.table.take_over(dropped, wanted, memory))
            }
            _ => self.post(Some(wanted), |endpoint, context| {
                let Wanted { source, select, .. } = wanted;
                match wanted.most {
                    Some(most) => (endpoint.recv_up_to(source, select, most, context))
                        .map_err(|error| Failure::new(error, memory)),
                    None => endpoint.recv(source, select, memory, context),
                }
            }),
        }
    }

    pub(super) fn abandon(&mut self, key: Key) {
        self.front.abandon(&mut self.endpoint, key);
    }

    pub(super) fn end_close(&mut self) -> Closed {
        let unconfirmed = self.endpoint.abort();
        self.front.take_completions(&mut self.endpoint);
        let mut closed = self.endpoint.core.matching.end_close(unconfirmed);
        (closed.completions).extend(self.front.table.take_unheard_failures());
        closed
    }
}

impl Endpoint {
    /// The messages that receives have matched and not yet completed, by context.
    fn receives_in_flight(&self) -> impl Iterator<Item = (u64, Origin)> {
        let pending = self.core.peers.iter().flat_map(|state| {
            let operations = state.ops.iter().map(|(_, op)| op.pending());
            operations.chain(state.outbox.unflushed().receives())
        });
        (pending.filter(|it| it.policy == crate::matching::CompletionPolicy::User))
            .filter_map(|it| Some((it.completion.context, Origin::of(&it.completion)?)))
    }
}
