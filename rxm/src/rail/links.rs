//! Dialling, accepting and closing rails.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use rxm_transport::{Event, Link, Listener, Transport, is_issued_key};
use rxm_wire::cm::{Accept, EndpointId, Flags, Offer, SessionId};
use rxm_wire::{Control, Packet, RailControl};

use super::routes::{Route, State, pair_up};
use super::{Lookup, Path, Rails};
use crate::endpoint::Core;
use crate::send::Sender;
use crate::{Endpoint, Error, ErrorKind, TransportKind};

/// How long a request may go without reaching the peer's host. Kernels repeat it ever more seldom.
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
/// The least time between two returns of the main link to verbs.
const RETURN_PAUSE: Duration = Duration::from_secs(10);

/// All rails of an endpoint.
#[derive(Debug, Default)]
pub(crate) struct RailLinks {
    slots: HashMap<Link, u32>,
}

impl Core {
    /// Closes the rails of a session whose main link is gone.
    pub(crate) fn end_rails(&mut self, slot: u32, is_at_fault: bool) {
        if let Some(rails) = &mut self.peers[slot].rails {
            rails.end_term(is_at_fault, |link| {
                self.rail_links.slots.remove(&link);
                self.map.close_later(link);
            });
        }
    }

    /// Returns the rail's peer, unless the event is no rail's.
    pub(crate) fn on_rail_event(&mut self, link: Link, event: &Event<'_>) -> Option<u32> {
        let slot = *self.rail_links.slots.get(&link)?;
        let state = &mut self.peers[slot];
        let is_dialled = state.session.partner().is_some_and(|it| it.was_dialled());
        let rails = state.rails.as_mut().expect("a rail ends with its session");
        let at = (rails.routes.iter()).position(|it| it.rail().is_some_and(|rail| rail.0 == link));
        let (at, ticket) = (
            at.expect("a rail has a route"),
            rails.term.tickets.map(|it| it.accept),
        );
        let route = &mut rails.routes[at];
        let is_peers =
            |data| Accept::parse(data).is_ok_and(|it| it.offer.map(|it| it.endpoint.0) == ticket);
        match (event, route.state) {
            (Event::Reached, State::Opening(_, number, _)) => {
                route.state = State::Opening(link, number, None)
            }
            (Event::Established { data }, State::Opening(_, number, _))
                if !is_dialled || is_peers(data) =>
            {
                tracing::debug!(address = %route.remote, transport = %route.kind, "a rail is up");
                (route.state, route.is_proven, route.failures) = (State::Up(link, number), true, 0);
                rails.term.fails_fast = false;
            }
            (Event::Established { .. } | Event::Rejected { .. } | Event::Closed(_), _) => {
                route.was_refused =
                    !matches!(event, Event::Closed(it) if it.kind() != ErrorKind::Refused);
                rails.lose(at, self.now);
                self.rail_links.slots.remove(&link);
                self.map.close_later(link);
            }
            _ => {}
        }
        Some(slot)
    }
}

impl<T: Transport> Endpoint<T> {
    /// Answers a request for a rail, from the peer's listener at `remote` to ours at `local`.
    /// `None` means that it proves no session.
    pub(crate) fn accept_rail(
        &mut self,
        link: Link,
        (remote, local): (SocketAddr, SocketAddr),
        offer: Offer,
    ) -> Option<()> {
        let (slot, kind, core) = (offer.session.0, link.kind(), &mut self.core);
        let state = core.peers.get_mut(slot).filter(|_| !kind.is_host_local())?;
        state.session.partner().filter(|it| !it.was_dialled())?;
        let rails = state.rails.as_mut()?;
        let tickets = rails
            .term
            .tickets
            .filter(|it| it.request == offer.endpoint.0)?;
        let at = rails
            .route_from(kind, remote, offer.window)
            .filter(|&at| at != rails.main)?;
        // A request that was long on its way must not take the place of a later one.
        (rails.routes[at]
            .rail()
            .is_none_or(|it| it.1 < offer.follows))
        .then_some(())?;
        if let Some(earlier) = rails.lose(at, core.now) {
            core.rail_links.slots.remove(&earlier);
            core.map.close_later(earlier);
        }
        let is_ours =
            |it: &&Listener| (TransportKind::of(**it), it.address.ip()) == (kind, local.ip());
        let route = &mut rails.routes[at];
        route.own = self.transport.listeners().iter().find(is_ours).copied();
        route.state = State::Opening(link, offer.follows, None);
        core.rail_links.slots.insert(link, slot);
        core.mark_if_due(slot);
        let offer = Offer {
            endpoint: EndpointId(tickets.accept),
            ..offer
        };
        let ours = core.identity.side(slot, kind, Some(offer));
        self.service_links();
        self.transport.accept(link, &ours.to_bytes());
        Some(())
    }

    /// Does what the rails of a session need of the transport.
    #[inline(never)]
    pub(crate) fn service_rails(&mut self, slot: u32) {
        let state = &mut self.core.peers[slot];
        let main = state.links.attached().filter(|_| state.session.has_link());
        let (Some(main), Some(partner)) = (main, state.session.partner().copied()) else {
            return;
        };
        let is_open = state.session.is_open();
        let Some(mut rails) = state.rails.take() else {
            return;
        };
        self.core.now = self.transport.now();
        self.hasten_links(&mut rails, main);
        if !is_open {
            return self.core.peers[slot].rails = Some(rails);
        }
        if !rails.term.has_begun {
            self.begin_term(&mut rails, partner.was_dialled());
        }
        self.answer_about_rails(&mut rails);
        let dials = partner.was_dialled() && self.core.closing.is_none();
        if dials && rails.term.tickets.is_some() {
            self.learn_routes(&mut rails);
            (0..rails.routes.len()).for_each(|at| self.service_route(slot, &mut rails, at));
        }
        let back =
            (dials && partner.is_direct()).then(|| self.route_to_return_to(slot, &mut rails));
        self.core.peers[slot].rails = Some(rails);
        if let Some(at) = back.flatten() {
            self.move_main_link(slot, main, at);
        }
    }

    /// Whether a link of `kind` to `peer` leaves this host, which has other ways to do that.
    pub(crate) fn has_many_ways(&mut self, kind: TransportKind, peer: SocketAddr) -> bool {
        let ip = peer.ip().to_canonical();
        !kind.is_host_local() && !ip.is_loopback() && {
            let ours = self.transport.listeners();
            ours.len() > 1 && ours.iter().all(|it| it.address.ip() != ip)
        }
    }

    fn begin_term(&mut self, rails: &mut Rails, is_dialler: bool) {
        let ours = self.transport.listeners();
        (rails.term.has_begun, rails.routes[rails.main].is_proven) = (true, true);
        if !is_dialler {
            let tickets = *rails.term.tickets.insert(self.core.identity.new_tickets());
            let listed = ours.iter().zip((0..ours.len() as u8).rev());
            rails
                .term
                .unsent
                .extend(listed.map(|(&listener, remaining)| RailControl::Listener {
                    listener,
                    remaining,
                    tickets,
                }));
        }
    }

    fn answer_about_rails(&mut self, rails: &mut Rails) {
        for request in std::mem::take(&mut rails.term.unanswered) {
            let answer = match request {
                RailControl::KeyRequest { device, key } => {
                    let rkey = self.transport.key_on(device, key);
                    RailControl::Key { device, key, rkey }
                }
                RailControl::Drop { number, .. } => {
                    if let Some(at) = rails.route_numbered(number) {
                        self.close_rail(rails, at);
                    }
                    RailControl::Drop {
                        number,
                        is_answer: true,
                    }
                }
                _ => continue,
            };
            rails.term.unsent.push_back(answer);
        }
    }

    fn close_rail(&mut self, rails: &mut Rails, at: usize) {
        if let Some(link) = rails.lose(at, self.core.now) {
            self.core.rail_links.slots.remove(&link);
            self.transport.close(link);
        }
    }

    /// Makes all links fail fast once a second network has reached the peer, since there is then
    /// one to fail over to.
    fn hasten_links(&mut self, rails: &mut Rails, main: Link) {
        let home = rails.routes[0].remote.ip();
        if !std::mem::replace(&mut rails.term.fails_fast, true)
            && (rails.routes.iter()).any(|it| it.is_proven && it.remote.ip() != home)
        {
            Rails::paths(Some(rails), main).for_each(|path| self.transport.fail_fast(path.link));
        }
    }

    fn learn_routes(&mut self, rails: &mut Rails) {
        let Some((theirs, _)) = rails
            .term
            .heard
            .1
            .then(|| std::mem::take(&mut rails.term.heard))
        else {
            return;
        };
        let home = rails.routes[0].remote;
        let home = (self.transport.source_for(home), home.ip());
        for route in pair_up(self.transport.listeners(), &theirs, home) {
            match rails
                .routes
                .iter()
                .position(|it| it.is(route.kind, route.remote.ip()))
            {
                Some(known) => rails.routes[known].own = route.own,
                None if rails.routes.len() <= rxm_transport::MAX_LISTENERS => {
                    rails.routes.push(route)
                }
                None => {}
            }
        }
    }

    fn service_route(&mut self, slot: u32, rails: &mut Rails, at: usize) {
        let (now, route) = (self.core.now, &rails.routes[at]);
        match route.state {
            State::Idle(_) if at == rails.main || rails.is_spare(at) => return,
            State::Idle(due) if due <= now && self.shares_source(rails, at) => {
                rails.routes[at].skip(now)
            }
            State::Idle(due) if due <= now => self.dial_rail(slot, rails, at),
            State::Opening(.., Some(deadline)) if deadline <= now => self.close_rail(rails, at),
            _ => {}
        }
        if let Some(due) = rails.routes[at].deadline() {
            self.core.timers.add_tick(due, slot);
        }
    }

    /// Whether a link of the same kind leaves from a route's address already. The peer knows a route
    /// by that address.
    fn shares_source(&self, rails: &Rails, at: usize) -> bool {
        let source = |it: &Route| (it.kind, it.source(&self.transport));
        let others = rails.routes.iter().enumerate();
        let mut in_use = others.filter(|&(other, it)| other == rails.main || it.rail().is_some());
        in_use.any(|(_, it)| source(it) == source(&rails.routes[at]))
    }

    fn dial_rail(&mut self, slot: u32, rails: &mut Rails, at: usize) {
        rails.rails_dialled += 1;
        let (core, route, number) = (&mut self.core, &mut rails.routes[at], rails.rails_dialled);
        let offer = Offer {
            flags: Flags::RAIL,
            endpoint: EndpointId(rails.term.tickets.unwrap_or_default().request),
            session: SessionId(core.peers[slot].terms.conn_id()),
            follows: number,
            ..Offer::default()
        };
        let way = super::Way {
            kind: route.kind,
            own: route.own,
            remote: route.remote,
        };
        match self.request(slot, way, Some(offer)) {
            Ok(link) => {
                route.state = State::Opening(link, number, Some(self.core.now + DIAL_TIMEOUT));
                self.core.rail_links.slots.insert(link, slot);
            }
            Err(cause) => {
                tracing::debug!(address = %route.remote, %cause, "cannot dial a rail");
                route.fail(self.core.now);
            }
        }
    }

    /// A main link that has failed over to TCP goes back to verbs, at a moment when that repeats no work.
    fn route_to_return_to(&mut self, slot: u32, rails: &mut Rails) -> Option<usize> {
        let is_due = rails.may_return.is_some_and(|from| from <= self.core.now)
            && rails.routes[rails.main].kind.is_ip_stream()
            && self.core.peers[slot].ops.is_empty();
        let mut routes = rails.routes.iter().filter(|_| is_due);
        let at = routes.position(|it| it.kind.is_rdma() && it.is_up())?;
        rails.may_return = Some(self.core.now + RETURN_PAUSE);
        Some(at)
    }

    #[cold]
    fn move_main_link(&mut self, slot: u32, main: Link, at: usize) {
        self.transport.reset(main);
        let cause = Error::new(ErrorKind::Disconnected, "the link was moved back to verbs");
        self.core.break_link(slot, cause);
        if let Some(rails) = &mut self.core.peers[slot].rails {
            rails.main = at;
        }
        self.service_links();
    }
}

impl<T: Transport> Sender<'_, T> {
    #[inline(never)]
    pub(crate) fn send_rail_packets(&mut self) {
        while let Some(control) = self
            .peer
            .rails
            .as_ref()
            .and_then(|it| it.term.unsent.front().copied())
            && (self.peer.terms.has_said_goodbye()
                || self.link_packet(&Packet::Control(Control::Rail(control))))
        {
            self.peer
                .rails
                .iter_mut()
                .for_each(|it| _ = it.term.unsent.pop_front());
        }
    }

    /// The key that opens on `path` what `key` opens on the peer's first device.
    #[inline]
    pub(crate) fn key_on(&mut self, path: Path, key: u64) -> Lookup {
        match &mut self.peer.rails {
            Some(rails) if path.device != 0 && is_issued_key(key) => {
                let (lookup, request) = rails.term.keys.look_up(path.device, key);
                rails.term.unsent.extend(request);
                lookup
            }
            Some(_) if path.device != 0 && path.rail.is_some() => Lookup::Refused,
            _ => Lookup::Known(key),
        }
    }
}
