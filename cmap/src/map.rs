//! The connection map: its state, and the events that can end any connection.

mod accept;
mod dial;

use self::accept::Repeats;
use crate::address_vector::reserve_gently;
use crate::attempt::{Attempt, Jitter};
use crate::{Action, AddressVector, Config, Loss, Status};
use hashbrown::HashMap;
use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;
use std::mem;
use std::time::Duration;

/// Which life of a peer a link belongs to.
#[derive(Clone, Copy, Debug)]
struct Life {
    /// Zero if the peer has none.
    incarnation: u32,
    /// The incarnation that this one evicted, whose requests may still be in flight.
    replaced: u32,
}

/// Attempts are boxed, since nearly all peers are idle or connected.
#[derive(Clone, Debug)]
enum State<L, C> {
    Idle,
    /// `link` is `None` until the owner answers [`Action::Dial`].
    Dialling {
        attempt: Box<Attempt<C>>,
        route: u8,
        link: Option<L>,
        reached: bool,
    },
    BackingOff {
        attempt: Box<Attempt<C>>,
    },
    /// `wanted` is there if we have something to send.
    Accepting {
        link: L,
        life: Life,
        wanted: Option<Box<Attempt<C>>>,
    },
    Connected {
        link: L,
        life: Life,
    },
}

#[derive(Clone, Debug)]
struct Connection<L, C> {
    state: State<L, C>,
    /// The accepted end of a connection to ourselves; `state` has the dialled end.
    loopback: Option<L>,
    timer: Option<Duration>,
    repeats: Repeats,
}

/// The state machine that keeps at most one connection to each peer.
///
/// `L` names a link of the transport and is never reused; events for links that the map does not
/// know, or no longer knows, are ignored. `C` is the owner's error type, handed back in [`Loss`].
/// Time is a [`Duration`] since any fixed origin.
///
/// After each event, call [`poll_action`](Self::poll_action) until it returns `None`. Report the
/// transport's events before calling [`timeout`](Self::timeout).
#[derive(Clone, Debug)]
pub struct ConnectionMap<L, C> {
    config: Config,
    /// Each connection that is not idle, and each action that names a slot, has a hold in here.
    addresses: AddressVector,
    connections: Vec<Connection<L, C>>,
    slots: HashMap<L, u32>,
    timers: BTreeSet<(Duration, u32)>,
    actions: VecDeque<Action<L, C>>,
    /// The slot of the action polled last, which the owner may still be working on.
    lent: Option<u32>,
    half_open: usize,
    jitter: Jitter,
    shut_down: bool,
}

impl<L: Copy + Eq + Hash, C> ConnectionMap<L, C> {
    /// A map with no peers.
    pub fn new(config: Config) -> Self {
        Self {
            addresses: AddressVector::new(config.max_peers),
            connections: Vec::new(),
            slots: HashMap::new(),
            timers: BTreeSet::new(),
            actions: VecDeque::new(),
            lent: None,
            half_open: 0,
            jitter: Jitter(config.seed),
            shut_down: false,
            config,
        }
    }

    /// The peers.
    #[inline]
    pub fn addresses(&self) -> &AddressVector {
        &self.addresses
    }

    /// The peers, to insert, remove, hold and release. None of these disturbs a connection.
    #[inline]
    pub fn addresses_mut(&mut self) -> &mut AddressVector {
        &mut self.addresses
    }

    /// The slot that `link` belongs to, from its dial or accept until it is closed.
    #[inline]
    pub fn slot_of(&self, link: L) -> Option<u32> {
        self.slots.get(&link).copied()
    }

    /// The link to send on, if `slot` is connected.
    #[inline]
    pub fn link(&self, slot: u32) -> Option<L> {
        match self.state(slot) {
            State::Connected { link, .. } => Some(*link),
            _ => None,
        }
    }

    /// How far the connection of `slot` has come.
    pub fn status(&self, slot: u32) -> Status {
        match self.state(slot) {
            State::Idle => Status::Idle,
            State::Dialling { reached: false, .. } => Status::Dialling,
            State::Dialling { reached: true, .. } => Status::Reached,
            State::BackingOff { .. } => Status::BackingOff,
            State::Accepting { .. } => Status::Accepting,
            State::Connected { .. } => Status::Connected,
        }
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<Action<L, C>> {
        loop {
            if let Some(slot) = self.lent.take() {
                self.addresses.release(slot);
            }
            let action = self.actions.pop_front()?;
            self.lent = slot_named_by(&action);
            match action {
                // A later event overtook it.
                Action::Dial { slot, route, .. } if !self.awaits_dial(slot, route) => {}
                action => return Some(action),
            }
        }
    }

    /// When [`timeout`](Self::timeout) next has work.
    #[inline]
    pub fn next_deadline(&self) -> Option<Duration> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// Acts on every deadline up to `now`.
    pub fn timeout(&mut self, now: Duration) {
        while let Some(&(due, slot)) = self.timers.first()
            && due <= now
        {
            match self.state(slot) {
                State::Accepting { wanted: None, .. } => drop(self.end(slot)),
                State::Accepting { .. } | State::Dialling { reached: true, .. } => {
                    self.lose(slot, Loss::Unanswered);
                }
                _ => self.dial_timer_expired(slot, now),
            }
        }
    }

    /// `link` is ready for use. `incarnation` comes from the peer's accept; for a link that we
    /// accepted it is ignored, since the request carried it.
    pub fn established(&mut self, link: L, incarnation: u32) {
        let Some(slot) = self.slot_of(link) else {
            return;
        };
        let life = match *self.state(slot) {
            State::Dialling {
                link: Some(own), ..
            } if own == link => Life {
                incarnation,
                replaced: 0,
            },
            State::Accepting { life, .. } => life,
            _ => return,
        };
        self.emit(Action::Connected { slot, link });
        self.enter(slot, State::Connected { link, life }, None);
    }

    /// `link` broke, or never came up: nobody listens there, or the host cannot be reached.
    pub fn closed(&mut self, link: L, cause: C, now: Duration) {
        let Some(slot) = self.slot_of(link) else {
            return;
        };
        match *self.state(slot) {
            State::Connected { .. } => self.lose(slot, Loss::Closed(cause)),
            State::Accepting { .. } => self.handshake_failed(slot, cause, now),
            State::Dialling {
                link: Some(own), ..
            } if own == link => {
                self.route_failed(slot, Some(cause), now);
            }
            // The accepted end of an earlier dial to ourselves says nothing about this one.
            _ => self.close_loopback(slot),
        }
    }

    /// Ends the connection or attempt of `slot`, if there is one, with [`Loss::Closed`].
    pub fn disconnect(&mut self, slot: u32, cause: C) {
        self.abort(slot, Loss::Closed(cause));
    }

    /// Ends the connection or attempt of `slot` with no [`Action::Lost`], for an owner that goes on
    /// in another way.
    pub fn forget(&mut self, slot: u32) {
        self.end(slot);
    }

    /// Ends every connection and attempt, and refuses new ones from now on.
    pub fn shutdown(&mut self) {
        self.shut_down = true;
        for slot in 0..self.connections.len() as u32 {
            self.abort(slot, Loss::Shutdown);
        }
    }

    fn abort(&mut self, slot: u32, cause: Loss<C>) {
        if !matches!(self.state(slot), State::Idle) {
            self.lose(slot, cause);
        }
    }

    #[inline]
    fn state(&self, slot: u32) -> &State<L, C> {
        self.connections
            .get(slot as usize)
            .map_or(&State::Idle, |connection| &connection.state)
    }

    fn connection(&mut self, slot: u32) -> &mut Connection<L, C> {
        if self.connections.len() <= slot as usize {
            let idle = || Connection {
                state: State::Idle,
                loopback: None,
                timer: None,
                repeats: Repeats::default(),
            };
            reserve_gently(&mut self.connections);
            self.connections.resize_with(slot as usize + 1, idle);
        }
        &mut self.connections[slot as usize]
    }

    /// The one place where a state changes, so that holds, counts and timers follow it.
    fn enter(&mut self, slot: u32, state: State<L, C>, timer: Option<Duration>) -> State<L, C> {
        self.set_timer(slot, timer);
        self.connection(slot).repeats = Repeats::default();
        if !matches!(state, State::Idle) {
            self.addresses.hold(slot);
        }
        self.half_open += usize::from(matches!(state, State::Accepting { .. }));
        let old = mem::replace(&mut self.connection(slot).state, state);
        self.half_open -= usize::from(matches!(old, State::Accepting { .. }));
        if !matches!(old, State::Idle) {
            self.addresses.release(slot);
        }
        old
    }

    fn set_timer(&mut self, slot: u32, timer: Option<Duration>) {
        if let Some(due) = mem::replace(&mut self.connection(slot).timer, timer) {
            self.timers.remove(&(due, slot));
        }
        self.timers.extend(timer.map(|due| (due, slot)));
    }

    /// Closes the links of `slot` and leaves it idle, which may free it. Returns its attempt.
    fn end(&mut self, slot: u32) -> Option<Box<Attempt<C>>> {
        let (link, attempt) = match self.enter(slot, State::Idle, None) {
            State::Idle => (None, None),
            State::Dialling { link, attempt, .. } => (link, Some(attempt)),
            State::BackingOff { attempt } => (None, Some(attempt)),
            State::Accepting { link, wanted, .. } => (Some(link), wanted),
            State::Connected { link, .. } => (Some(link), None),
        };
        if let Some(link) = link {
            self.close(link);
        }
        self.close_loopback(slot);
        attempt
    }

    /// Ends what `slot` is doing and lets `next` carry on, keeping the slot in between.
    fn restart(&mut self, slot: u32, next: impl FnOnce(&mut Self, Option<Box<Attempt<C>>>)) {
        self.addresses.hold(slot);
        let attempt = self.end(slot);
        next(self, attempt);
        self.addresses.release(slot);
    }

    fn lose(&mut self, slot: u32, cause: Loss<C>) {
        self.restart(slot, |map, _| map.emit(Action::Lost { slot, cause }));
    }

    fn close(&mut self, link: L) {
        self.slots.remove(&link);
        self.emit(Action::Close { link });
    }

    fn close_loopback(&mut self, slot: u32) {
        if let Some(link) = self.connection(slot).loopback.take() {
            self.close(link);
        }
    }

    fn emit(&mut self, action: Action<L, C>) {
        if let Some(slot) = slot_named_by(&action) {
            self.addresses.hold(slot);
        }
        self.actions.push_back(action);
    }
}

fn slot_named_by<L, C>(action: &Action<L, C>) -> Option<u32> {
    match *action {
        Action::Dial { slot, .. } | Action::Connected { slot, .. } | Action::Lost { slot, .. } => {
            Some(slot)
        }
        Action::Close { .. } => None,
    }
}
