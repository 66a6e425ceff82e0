//! The requests that this endpoint has been sent, and which of them may come in.
//!
//! A request is *held* as an unexpected message until there is room for it. It is then a *job*: its
//! body is fetched, the program takes and answers it, and the reply leaves. Clients with held
//! requests take turns. A client that stops can keep neither of the others out: its unfetched
//! bodies take at most a quarter of the room, and its unsent replies count only against itself.

use std::collections::{BTreeMap, VecDeque};

use hashbrown::HashMap;
use rxm_queues::UnexpectedId;
use slab::Slab;

use super::{SERVED, Taken};
use crate::label::CallKind;
use crate::matching::release;
use crate::{Buffer, Completion, ErrorKind, Life, Memory, Peer};

/// Names a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(usize);

impl Ticket {
    pub(super) fn context(self) -> u64 {
        SERVED | self.0 as u64
    }

    pub(super) fn of(context: u64) -> Option<Self> {
        (context & SERVED != 0).then_some(Self((context & !SERVED) as usize))
    }
}

/// A session, and its slot.
pub(super) type Caller = (Life, u32);

/// A request that may be received now.
pub(super) struct Admission {
    pub(super) ticket: Ticket,
    /// The length of its body, unless it is to be refused.
    pub(super) room: Option<usize>,
}

#[derive(Debug)]
enum Stage {
    Fetching,
    Ready(Peer, Buffer),
    Taken,
    Replying,
    /// Its message is being thrown away, and then this is sent.
    Refusing(CallKind),
    Refused,
}

#[derive(Debug)]
struct Job {
    caller: Caller,
    id: u64,
    stage: Stage,
    /// Its share of the room, until it is answered.
    weight: usize,
    /// Whether draining waits for it.
    is_accepted: bool,
    is_abandoned: bool,
}

#[derive(Debug, Default)]
struct Client {
    slot: u32,
    /// By id, which is the order of arrival, each with its size.
    held: BTreeMap<u64, (UnexpectedId, u64)>,
    jobs: usize,
    /// The weight of its jobs that are being fetched.
    fetching: usize,
    has_turn: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Nobody has asked for a request yet.
    Waiting,
    Serving,
    Draining,
}

#[derive(Debug)]
pub(super) struct Server {
    phase: Phase,
    room: usize,
    /// A request weighs one for each of this many bytes, so that the room bounds memory too.
    unit: u64,
    max_body: u64,
    used: usize,
    unfinished: usize,
    fetching: usize,
    jobs: Slab<Job>,
    clients: HashMap<Life, Client>,
    turns: VecDeque<Life>,
    ready: VecDeque<Ticket>,
    refusals: Vec<(Ticket, CallKind)>,
}

impl Server {
    pub(super) fn new(max_requests: usize, max_body: usize, unexpected_limit: usize) -> Self {
        Self {
            phase: Phase::Waiting,
            room: max_requests,
            unit: (unexpected_limit / max_requests).max(1) as u64,
            max_body: max_body as u64,
            used: 0,
            unfinished: 0,
            fetching: 0,
            jobs: Slab::new(),
            clients: HashMap::new(),
            turns: VecDeque::new(),
            ready: VecDeque::new(),
            refusals: Vec::new(),
        }
    }

    pub(super) fn begin(&mut self) -> bool {
        let is_news = self.phase == Phase::Waiting;
        if is_news {
            self.phase = Phase::Serving;
        }
        is_news
    }

    pub(super) fn begin_drain(&mut self) {
        self.phase = Phase::Draining;
        for (&life, client) in &mut self.clients {
            client.queue(life, &mut self.turns);
        }
    }

    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn unfinished(&self) -> usize {
        self.unfinished
    }

    pub(super) fn has_no_more(&self) -> bool {
        self.phase == Phase::Draining && self.fetching == 0 && self.ready.is_empty()
    }

    pub(super) fn is_abandoned(&self, ticket: Ticket) -> bool {
        self.jobs[ticket.0].is_abandoned
    }

    /// Nothing if the request has to be [held](Self::hold).
    pub(super) fn arrive(&mut self, caller: Caller, id: u64, size: u64) -> Option<Admission> {
        let weight = self.weigh(size);
        let client = self.clients.entry(caller.0).or_default();
        let is_next = self.turns.is_empty() && client.held.is_empty();
        let fits = is_next && client.takes(weight, self.room) && self.takes(weight);
        fits.then(|| self.admit(caller, id, size))
    }

    /// Returns an earlier request with the same id, which only a broken client sends.
    pub(super) fn hold(
        &mut self,
        (life, slot): Caller,
        id: u64,
        message: (UnexpectedId, u64),
    ) -> Option<UnexpectedId> {
        let client = self.clients.entry(life).or_default();
        client.slot = slot;
        let earlier = client.held.insert(id, message);
        client.queue(life, &mut self.turns);
        earlier.map(|it| it.0)
    }

    /// The held request whose turn it is, if there is room for it.
    pub(super) fn admit_held(&mut self) -> Option<(UnexpectedId, Admission)> {
        loop {
            let life = *self.turns.front()?;
            let client = &self.clients[&life];
            let oldest = client.held.first_key_value().map(|(&id, &it)| (id, it));
            let next = oldest.filter(|(_, it)| client.takes(self.weigh(it.1), self.room));
            if next.is_some_and(|(_, it)| !self.takes(self.weigh(it.1))) {
                return None;
            }
            self.turns.pop_front();
            let client = self.clients.get_mut(&life)?;
            client.has_turn = false;
            // A client at its own limit is queued again when one of its jobs moves on.
            if let Some((id, (at, size))) = next {
                client.held.remove(&id);
                client.queue(life, &mut self.turns);
                let caller = (life, client.slot);
                return Some((at, self.admit(caller, id, size)));
            }
        }
    }

    /// None weighs more than a client may fetch at once, or it would keep all others out. One that
    /// will be refused weighs nothing.
    fn weigh(&self, size: u64) -> usize {
        match self.refusal_for(size) {
            Some(_) => 0,
            None => size.div_ceil(self.unit).min(self.room as u64 / 4).max(1) as usize,
        }
    }

    fn refusal_for(&self, size: u64) -> Option<CallKind> {
        match self.phase {
            Phase::Draining => Some(CallKind::Draining),
            _ => (size > self.max_body).then_some(CallKind::TooLong),
        }
    }

    fn takes(&self, weight: usize) -> bool {
        self.phase != Phase::Waiting && weight <= self.room - self.used
    }

    fn admit(&mut self, caller: Caller, id: u64, size: u64) -> Admission {
        let (weight, refusal) = (self.weigh(size), self.refusal_for(size));
        let client = self.clients.entry(caller.0).or_default();
        client.jobs += 1;
        client.fetching += weight;
        self.used += weight;
        self.fetching += weight;
        self.unfinished += usize::from(refusal.is_none());
        let ticket = Ticket(self.jobs.insert(Job {
            caller,
            id,
            stage: refusal.map_or(Stage::Fetching, Stage::Refusing),
            weight,
            is_accepted: refusal.is_none(),
            is_abandoned: false,
        }));
        let room = refusal.is_none().then_some(size as usize);
        Admission { ticket, room }
    }

    /// The receive of a job's request, or the send of its answer, is over.
    pub(super) fn complete(&mut self, ticket: Ticket, completion: Completion) {
        let job = &mut self.jobs[ticket.0];
        let error = completion.error.map(|it| it.kind());
        if let Stage::Fetching = job.stage {
            self.fetching -= job.weight;
            if let Some(client) = self.clients.get_mut(&job.caller.0) {
                client.fetching -= job.weight;
                client.queue(job.caller.0, &mut self.turns);
            }
        }
        let (refusal, memory) = match (&job.stage, error, completion.peer, completion.memory) {
            (.., memory) if job.is_abandoned => (None, memory),
            (Stage::Fetching, None, Some(peer), Memory::Buffer(body)) => {
                job.stage = Stage::Ready(peer, body);
                return self.ready.push_back(ticket);
            }
            (Stage::Fetching, Some(ErrorKind::Truncated), _, memory) => {
                (Some(CallKind::TooLong), memory)
            }
            (Stage::Fetching, .., memory) | (Stage::Replying, Some(_), _, memory) => {
                (Some(CallKind::Unanswered), memory)
            }
            (&Stage::Refusing(kind), .., memory) => (Some(kind), memory),
            (.., memory) => (None, memory),
        };
        release(memory);
        match refusal {
            Some(kind) => {
                job.stage = Stage::Refusing(kind);
                self.refusals.push((ticket, kind));
            }
            None => self.finish(ticket),
        }
    }

    pub(super) fn next_refusal(&mut self) -> Option<(Ticket, CallKind)> {
        self.refusals.pop()
    }

    pub(super) fn take(&mut self) -> Option<Taken> {
        let ticket = self.ready.pop_front()?;
        match std::mem::replace(&mut self.jobs[ticket.0].stage, Stage::Taken) {
            Stage::Ready(peer, body) => Some(Taken { ticket, peer, body }),
            stage => unreachable!("a job was listed as ready in {stage:?}"),
        }
    }

    /// Whom to send the answer, and under which id. Nothing if the job has ended without.
    pub(super) fn answer(&mut self, ticket: Ticket, kind: CallKind) -> Option<(Caller, u64)> {
        let job = &mut self.jobs[ticket.0];
        if job.is_abandoned {
            self.finish(ticket);
            return None;
        }
        self.used -= std::mem::take(&mut job.weight);
        job.stage = match kind {
            CallKind::Reply => Stage::Replying,
            _ => Stage::Refused,
        };
        Some((job.caller, job.id))
    }

    pub(super) fn finish(&mut self, ticket: Ticket) {
        let job = self.jobs.remove(ticket.0);
        self.used -= job.weight;
        self.unfinished -= usize::from(job.is_accepted);
        if let Some(client) = self.clients.get_mut(&job.caller.0) {
            client.jobs -= 1;
            client.queue(job.caller.0, &mut self.turns);
        }
        if let Stage::Ready(_, body) = job.stage {
            self.ready.retain(|&it| it != ticket);
            release(body.into());
        }
    }

    /// The client has given a call up. Returns its request if that is held, and its job if the reply
    /// is on its way.
    pub(super) fn cancel(&mut self, life: Life, id: u64) -> (Option<UnexpectedId>, Option<Ticket>) {
        let held = (self.clients.get_mut(&life)).and_then(|client| client.held.remove(&id));
        if let Some((at, _)) = held {
            return (Some(at), None);
        }
        let mut jobs = self.jobs.iter();
        let found = jobs.find(|(_, job)| (job.caller.0, job.id) == (life, id));
        let found = found.map(|(key, _)| Ticket(key));
        (None, found.filter(|&ticket| self.abandon(ticket)))
    }

    /// Says whether its reply is on its way.
    fn abandon(&mut self, ticket: Ticket) -> bool {
        let job = &mut self.jobs[ticket.0];
        job.is_abandoned = true;
        let is_replying = matches!(job.stage, Stage::Replying);
        if let Stage::Ready(..) = job.stage {
            self.finish(ticket);
        }
        is_replying
    }

    /// Whether the job is still one whose reply nobody wants.
    pub(super) fn is_unwanted(&self, ticket: Ticket) -> bool {
        self.jobs.get(ticket.0).is_some_and(|job| job.is_abandoned)
    }

    /// A session has ended. Returns its held requests.
    pub(super) fn lose(&mut self, life: Life) -> Vec<UnexpectedId> {
        let Some(client) = self.clients.remove(&life) else {
            return Vec::new();
        };
        if client.has_turn {
            self.turns.retain(|&it| it != life);
        }
        let its = self.jobs.iter().filter(|(_, job)| job.caller.0 == life);
        for key in Vec::from_iter(its.map(|(key, _)| key).take(client.jobs)) {
            self.abandon(Ticket(key));
        }
        client.held.into_values().map(|it| it.0).collect()
    }

    pub(super) fn take_held(&mut self) -> Vec<UnexpectedId> {
        let held = (self.clients.values_mut()).flat_map(|it| std::mem::take(&mut it.held));
        held.map(|(_, it)| it.0).collect()
    }
}

impl Client {
    /// Refusals have room of their own, so that they do not wait for the client's other requests.
    fn takes(&self, weight: usize, room: usize) -> bool {
        match weight {
            0 => self.jobs / 2 < room,
            _ => self.jobs < room && (self.fetching == 0 || self.fetching + weight <= room / 4),
        }
    }

    fn queue(&mut self, life: Life, turns: &mut VecDeque<Life>) {
        if !self.held.is_empty() && !std::mem::replace(&mut self.has_turn, true) {
            turns.push_back(life);
        }
    }
}
