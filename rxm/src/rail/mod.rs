//! Rails: a session's further links, which carry slices and stand by for its main link.
//!
//! The acceptor of a session lists its listeners, and the connector dials one rail on each route that
//! it finds. Rails carry no packet, and end with the main link, on which all news of them travels.
//! This file has one session's state, without I/O.
//!
//! A slice can be repeated anywhere and in any order, so order, windows and acknowledgements stay on
//! the main link. A batch's notice is a message sent after the last slice is confirmed, which costs
//! half a round trip and needs no order between links.

mod info;
mod keys;
mod links;
mod routes;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use rxm_transport::{Link, Listener, MAX_LISTENERS};
use rxm_wire::{RailControl, Tickets};

pub use self::info::{Rail, RailState};
use self::keys::Keys;
pub(crate) use self::keys::Lookup;
pub(crate) use self::links::RailLinks;
use self::routes::{Route, State};
use crate::error::violation;
use crate::{Error, TransportKind};

/// The most answers that a peer may leave unread, far above what it can ask for at a time.
const MOST_UNSENT: usize = 1024;

/// One of a session's links, as a slice sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Path {
    pub(crate) link: Link,
    /// Its number, unless it is the main link.
    pub(crate) rail: Option<u32>,
    /// The peer's RDMA device.
    device: u8,
}

/// How to dial the main link.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Way {
    pub(crate) kind: TransportKind,
    pub(crate) own: Option<Listener>,
    pub(crate) remote: SocketAddr,
}

/// What lasts only as long as the main link.
#[derive(Debug, Default)]
struct Term {
    has_begun: bool,
    fails_fast: bool,
    /// The route on which a request of the peer has lost against ours.
    peers_route: Option<usize>,
    tickets: Option<Tickets>,
    /// The peer's listeners so far, and whether those are all and have yet to be paired.
    heard: (Vec<Listener>, bool),
    unsent: VecDeque<RailControl>,
    /// The peer's requests for keys, and rails that it has dropped.
    unanswered: Vec<RailControl>,
    /// Rails that we have closed and the peer may not have.
    half_closed: Vec<u32>,
    keys: Keys,
}

#[derive(Debug)]
pub(crate) struct Rails {
    /// The first is that of the session's first link.
    routes: Vec<Route>,
    /// The route of the main link, or on which that is being dialled.
    main: usize,
    rails_dialled: u32,
    /// From when the main link may go back to verbs, if it has ever been there.
    may_return: Option<Duration>,
    term: Term,
}

impl Rails {
    pub(crate) fn new(kind: TransportKind, remote: SocketAddr) -> Self {
        let is_proven = true;
        Self {
            routes: vec![Route {
                is_proven,
                ..Route::new(kind, None, remote)
            }],
            main: 0,
            rails_dialled: 0,
            may_return: kind.is_rdma().then_some(Duration::ZERO),
            term: Term::default(),
        }
    }

    /// The main link, and the rails that are up.
    pub(crate) fn paths(rails: Option<&Self>, link: Link) -> impl Iterator<Item = Path> + Clone {
        let path = |route: &Route| match route.state {
            State::Up(link, number) => Some(Path {
                link,
                rail: Some(number),
                device: route.device,
            }),
            _ => None,
        };
        let routes = rails.map_or(&[][..], |it| &it.routes);
        std::iter::once(Self::main_path(rails, link)).chain(routes.iter().filter_map(path))
    }

    pub(crate) fn main_path(rails: Option<&Self>, link: Link) -> Path {
        let device = rails.map_or(0, |it| it.routes[it.main].device);
        Path {
            link,
            rail: None,
            device,
        }
    }

    /// Whether a rail is up that would be given slices.
    pub(crate) fn any_up(&self) -> bool {
        let is_on_tcp = self.routes[self.main].kind.is_ip_stream();
        (self.routes.iter()).any(|it| it.is_up() && (is_on_tcp || it.kind.is_rdma()))
    }

    /// Whether nothing that was sent on this rail can still reach the peer's memory.
    pub(crate) fn is_closed_by_both(&self, path: Path) -> bool {
        let is_open = |it: &Route| it.rail().is_some_and(|rail| rail.0 == path.link);
        !self.routes.iter().any(is_open)
            && self
                .term
                .half_closed
                .iter()
                .all(|&it| Some(it) != path.rail)
    }

    pub(crate) fn count(&mut self, path: Path, bytes: u64) {
        let route = path
            .rail
            .map_or(Some(self.main), |it| self.route_numbered(it));
        if let Some(route) = route {
            self.routes[route].bytes += bytes;
        }
    }

    fn route_numbered(&self, number: u32) -> Option<usize> {
        (self.routes.iter()).position(|it| it.rail().is_some_and(|rail| rail.1 == number))
    }

    /// The route on which the peer has come from `remote`. `None` means that there are too many.
    fn route_from(
        &mut self,
        kind: TransportKind,
        remote: SocketAddr,
        device: u32,
    ) -> Option<usize> {
        let known = self.routes.iter().position(|it| it.is(kind, remote.ip()));
        let at = known.or((self.routes.len() <= MAX_LISTENERS).then_some(self.routes.len()))?;
        if known.is_none() {
            self.routes.push(Route::new(kind, None, remote));
        }
        self.routes[at].device = device as u8;
        Some(at)
    }

    /// Gives up the rail on a route, and returns its link for closing.
    fn lose(&mut self, at: usize, now: Duration) -> Option<Link> {
        let route = &mut self.routes[at];
        let (link, number) = route.rail()?;
        if route.is_up() {
            tracing::warn!(address = %route.remote, transport = %route.kind, "lost a rail");
            self.term.half_closed.push(number);
        }
        // The peer may have it up even if we never did.
        let is_answer = false;
        self.term
            .unsent
            .push_back(RailControl::Drop { number, is_answer });
        route.fail(now);
        Some(link)
    }

    /// Takes a packet from the peer. What needs the transport waits until the peer is served.
    pub(crate) fn hear(&mut self, control: RailControl) -> Result<(), Error> {
        let term = &mut self.term;
        match control {
            _ if term.unsent.len() + term.unanswered.len() >= MOST_UNSENT => {
                return Err(violation("it leaves the answers about its rails unread"));
            }
            RailControl::Listener {
                listener,
                remaining,
                tickets,
            } if term.tickets.is_none() && term.heard.0.len() < MAX_LISTENERS => {
                term.heard.0.push(listener);
                term.heard.1 = remaining == 0;
                term.tickets = term.heard.1.then_some(tickets);
            }
            RailControl::Drop {
                number,
                is_answer: true,
            } => term.half_closed.retain(|&it| it != number),
            RailControl::Drop { .. } | RailControl::KeyRequest { .. } => {
                term.unanswered.push(control)
            }
            RailControl::Key { device, key, rkey } if term.keys.hear(device, key, rkey) => {}
            _ => return Err(violation("it sent a packet about rails out of turn")),
        }
        Ok(())
    }

    /// The main link is gone. Yields the rails' links, for closing. If its route `is_at_fault`,
    /// another is dialled first, best of all one whose rail was up.
    fn end_term(&mut self, is_at_fault: bool, mut close: impl FnMut(Link)) {
        self.term = Term::default();
        if is_at_fault {
            self.routes[self.main].losses += 1;
            let up = self.routes.iter().enumerate().filter(|(_, it)| it.is_up());
            match up.min_by_key(|(_, it)| it.kind as u8) {
                Some((at, _)) => self.main = at,
                None => self.try_next_route(),
            }
        }
        for route in &mut self.routes {
            if let Some((link, _)) = route.rail() {
                route.state = State::Idle(Duration::ZERO);
                close(link);
            }
        }
    }

    /// Whether what answers at a route's address is known to be the peer's host.
    fn is_trusted(&self, route: &Route) -> bool {
        let is_same_host = |it: &Route| it.is_proven && it.remote.ip() == route.remote.ip();
        route.is_proven || (route.kind.is_ip_stream() && self.routes.iter().any(is_same_host))
    }

    /// TCP beside verbs on one network would add nothing while those work.
    fn is_spare(&self, at: usize) -> bool {
        let (route, mut others) = (&self.routes[at], self.routes.iter().enumerate());
        route.kind.is_ip_stream()
            && others.any(|(other, it)| {
                it.kind.is_rdma()
                    && it.remote.ip() == route.remote.ip()
                    && (other == self.main || it.failures == 0)
            })
    }

    pub(crate) fn knows(&self, remote: SocketAddr) -> bool {
        (self.routes.iter()).any(|it| it.is_proven && it.remote.ip() == remote.ip())
    }

    /// Whether the main link has more than one route to choose from.
    pub(crate) fn has_choice(&self) -> bool {
        self.routes.iter().filter(|it| self.is_trusted(it)).count() > 1
    }

    pub(crate) fn try_next_route(&mut self) {
        let count = self.routes.len();
        let mut others = (1..count).map(|step| (self.main + step) % count);
        self.main = (others.find(|&at| self.is_trusted(&self.routes[at]))).unwrap_or(self.main);
    }

    /// The peer's request for the main link has got through from `remote`, but ours takes precedence.
    pub(crate) fn note_crossing(&mut self, kind: TransportKind, remote: SocketAddr) {
        let route = self.routes.iter().position(|it| it.is(kind, remote.ip()));
        self.term.peers_route =
            route.filter(|&at| at != self.main && self.is_trusted(&self.routes[at]));
    }

    /// Our request has had no answer since then, although the peer polls. Says whether to dial anew,
    /// on the route that works.
    pub(crate) fn follow_peer(&mut self) -> bool {
        self.term
            .peers_route
            .take()
            .map(|at| self.main = at)
            .is_some()
    }

    pub(crate) fn way(&self) -> Way {
        let Route {
            kind, own, remote, ..
        } = self.routes[self.main];
        Way { kind, own, remote }
    }

    /// The peer has dialled the main link, from `remote` and its `device`.
    pub(crate) fn accept_main(&mut self, kind: TransportKind, remote: SocketAddr, device: u32) {
        self.main = self.route_from(kind, remote, device).unwrap_or(self.main);
    }
}
