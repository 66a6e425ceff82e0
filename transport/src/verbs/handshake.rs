//! Opening links: what the connection manager's notices and the owner's answers set in motion.

use std::net::SocketAddr;
use std::time::Duration;

use rxm_verbs::cm::Parameters;
use rxm_verbs::{QpState, QueuePair};
use rxm_wire::cm::strip_length_byte;

use super::connection::{Handshake, State};
use super::lane::Lane;
use super::manager::Notice;
use super::receive::Receives;
use super::xrc::Xrc;
use super::{VerbsTransport, explain, with_room};
use crate::address::canonical;
use crate::{Error, ErrorKind, Event, Handler, Link, Transport, check};

/// Notices handled in one poll. Each can cost a queue pair's creation.
const NOTICES_PER_POLL: usize = 64;
/// 41 ms between a sender's tries at a queue that has run dry. It must stay below the sender's wait
/// for an acknowledgement, or Soft-RoCE takes a busy receiver for a dead one.
const LONG_RNR_TIMER: u8 = 24;

fn unframe(padded: &[u8]) -> Result<&[u8], Error> {
    strip_length_byte(padded).map_err(|error| Error::new(ErrorKind::Protocol, error))
}

impl VerbsTransport {
    pub(super) fn dial(&mut self, peer: SocketAddr, data: &[u8]) -> Result<Link, Error> {
        if let Some(error) = &self.dead {
            return Err(error.clone());
        }
        let peer = canonical(peer);
        let ours = Handshake {
            remote: peer.ip(),
            data: check::private_data(data)?.with_length_byte().into(),
            peer: Parameters::default(),
        };
        let link = self.connections.insert(State::Resolving, ours);
        self.attention = true;
        if let Err(error) = self.manager.resolve(link, peer) {
            self.end(link, Some(error));
        }
        Ok(link)
    }

    pub(super) fn answer_yes(&mut self, link: Link, data: &[u8]) {
        if let Some(theirs) = self.take_handshake(link, State::Requested) {
            self.connections.set_state(link, State::Accepted);
            self.attention = true;
            if let Err(error) = self.send_response(link, &theirs, data) {
                self.end(link, Some(error));
            }
        }
    }

    fn take_handshake(&mut self, link: Link, state: State) -> Option<Box<Handshake>> {
        self.connections.in_state(link, state)?.handshake.take()
    }

    fn note_accept(&mut self, link: Link, data: &[u8]) {
        if let Some(connection) = self.connections.get(link) {
            connection.is_replaceable = (self.is_replaceable)(data);
        }
    }

    fn send_response(&mut self, link: Link, theirs: &Handshake, data: &[u8]) -> Result<(), Error> {
        self.note_accept(link, data);
        let data = check::private_data(data)?;
        if self.xrc.is_some() {
            let (agreed, data) = self.xrc_response(link, theirs, data.with_length_byte())?;
            return self.manager.accept(link, &agreed, &data);
        }
        let lane = self.equip(link)?;
        let agreed = self.activate(link, &self.lanes[lane].queue_pair, &theirs.peer)?;
        self.manager.accept(link, &agreed, data.with_length_byte())
    }

    pub(super) fn answer_no(&mut self, link: Link, data: &[u8]) {
        if let (State::Requested, Ok(data)) =
            (self.connections.state(link), check::private_data(data))
        {
            self.manager.reject(link, data.with_length_byte());
        }
        self.end(link, None);
    }

    pub(super) fn take_notices(&mut self, now: Duration, handler: &mut impl Handler) {
        for _ in 0..NOTICES_PER_POLL {
            match self.manager.next(now, self.connections.vacant()) {
                Ok(Some((link, notice))) => {
                    if let Err(error) = self.on_notice(link, notice, now, handler) {
                        self.end(link, Some(error));
                    }
                }
                Ok(None) => return,
                Err(error) => return self.die(error),
            }
        }
    }

    fn on_notice(
        &mut self,
        link: Link,
        notice: Notice,
        now: Duration,
        handler: &mut impl Handler,
    ) -> Result<(), Error> {
        match (self.connections.state(link), notice) {
            (
                _,
                Notice::Request {
                    remote,
                    local,
                    peer,
                    data,
                },
            ) => {
                let theirs = Handshake {
                    remote: remote.ip(),
                    data,
                    peer,
                };
                self.on_request(remote, local, theirs, handler);
            }
            (State::Resolving, Notice::Resolved) => self.send_request(link, now)?,
            (State::Dialling, Notice::Reached) => handler.event(link, Event::Reached),
            (State::Dialling, Notice::Response { peer, data }) => {
                let theirs = unframe(&data)?;
                self.note_accept(link, theirs);
                self.complete_handshake(link, &peer, &data)?;
                self.opened(link, theirs, handler);
            }
            (State::Dialling, Notice::Established { data }) => {
                self.opened(link, unframe(&data)?, handler)
            }
            (State::Accepted, Notice::Established { .. }) => self.opened(link, &[], handler),
            (State::Dialling, Notice::Rejected { data }) => {
                self.end(link, None);
                handler.event(
                    link,
                    Event::Rejected {
                        data: unframe(&data).unwrap_or_default(),
                    },
                );
            }
            (_, Notice::Rejected { .. }) => return Err(ErrorKind::Disconnected.into()),
            (_, Notice::Lost(error)) => return Err(error),
            (_, Notice::Unproven(remote, cause)) => {
                handler.event(link, Event::Unproven { remote, cause })
            }
            // Such as the end of a handshake that a packet has already completed.
            _ => {}
        }
        Ok(())
    }

    fn on_request(
        &mut self,
        remote: SocketAddr,
        local: SocketAddr,
        theirs: Handshake,
        handler: &mut impl Handler,
    ) {
        let padded = theirs.data.clone();
        let link = self.connections.insert(State::Requested, theirs);
        match unframe(&padded) {
            Ok(data) if self.xrc.is_none() || Xrc::is_offered(&padded) => handler.event(
                link,
                Event::Request {
                    remote,
                    local,
                    data,
                },
            ),
            _ => {
                tracing::warn!(%remote, "refused a request that is malformed, or lacks XRC");
                self.end(link, None);
            }
        }
    }

    fn send_request(&mut self, link: Link, now: Duration) -> Result<(), Error> {
        let Some(ours) = self.take_handshake(link, State::Resolving) else {
            return Ok(());
        };
        let (parameters, data) = if self.xrc.is_none() {
            let lane = self.equip(link)?;
            (
                Parameters::for_queue_pair(&self.lanes[lane].queue_pair),
                ours.data,
            )
        } else if let Some(request) = self.xrc_request(link, &ours)? {
            request
        } else {
            self.connections
                .get(link)
                .ok_or(ErrorKind::Disconnected)?
                .handshake = Some(ours);
            return Ok(());
        };
        self.connections.set_state(link, State::Dialling);
        self.manager.connect(link, &parameters, &data, now)
    }

    /// Sends the request of a link that has waited for its turn, unless it has ended meanwhile.
    pub(super) fn request_if_resolving(&mut self, link: Link, now: Duration) {
        if let Err(error) = self.send_request(link, now) {
            self.end(link, Some(error));
        }
    }

    fn complete_handshake(
        &mut self,
        link: Link,
        peer: &Parameters,
        data: &[u8],
    ) -> Result<(), Error> {
        if self.xrc.is_some() {
            self.xrc_activate(link, peer, data)?;
        } else {
            let lane = self
                .connections
                .get(link)
                .ok_or(ErrorKind::Disconnected)?
                .lane;
            self.activate(link, &self.lanes[lane].queue_pair, peer)?;
        }
        self.manager.establish(link)
    }

    pub(super) fn opened(&mut self, link: Link, data: &[u8], handler: &mut impl Handler) {
        self.connections.set_state(link, State::Open);
        handler.event(link, Event::Established { data });
        self.xrc_opened(link, self.now());
    }

    /// Gives the link a queue pair that has its receives posted, and returns its lane.
    fn equip(&mut self, link: Link) -> Result<usize, Error> {
        let index = self.add_lane(link)?;
        let queue_pair = &self.lanes[index].queue_pair;
        self.connections.add_queue_pair(queue_pair.number(), link);
        let (attributes, mask) = self.manager.attributes(link, QpState::INIT)?;
        queue_pair.modify(&attributes, mask).map_err(explain)?;
        if let (None, Some(connection)) = (&self.shared, self.connections.get(link)) {
            let own = connection
                .receives
                .insert(Box::new(Receives::own(&self.sizes)));
            own.add(usize::MAX, &self.device, Some(queue_pair))?;
        }
        Ok(index)
    }

    pub(super) fn add_lane(&mut self, link: Link) -> Result<usize, Error> {
        let (sizes, depth) = (&self.sizes, self.sizes.max_send_depth);
        let share = with_room(|| self.completion_pool.share(depth + sizes.own_receives))
            .map_err(explain)?;
        let queue = share.queue();
        self.completions.include(queue);
        let shared = self.shared.as_ref().and_then(Receives::queue);
        let (domain, capacity) = (self.device.protection_domain(), sizes.queue_pair(depth));
        let created = with_room(|| match &self.xrc {
            Some(xrc) => xrc.domain.initiator(domain, queue, capacity),
            None => QueuePair::new(domain, queue, queue, shared, capacity),
        });
        let lane = Lane::new(
            self.lanes.vacant_key(),
            created.map_err(explain)?,
            depth,
            share,
        );
        let lane = self.lanes.insert(lane);
        self.board(link, lane);
        Ok(lane)
    }

    pub(super) fn board(&mut self, link: Link, lane: usize) {
        if let Some(connection) = self.connections.get(link) {
            connection.lane = lane;
            if self.xrc.is_none() {
                connection.express_limit = self.lanes[lane].inline.try_into().unwrap_or(u8::MAX);
            }
            self.lanes[lane].links.push(link);
        }
    }

    /// Connects a queue pair to the peer's, and returns what both sides can do.
    pub(super) fn activate(
        &self,
        link: Link,
        queue_pair: &QueuePair,
        peer: &Parameters,
    ) -> Result<Parameters, Error> {
        let agreed = Parameters::for_queue_pair(queue_pair).limited_by(peer);
        for state in Parameters::ACTIVATION {
            let (mut attributes, mask) = self.manager.attributes(link, state)?;
            if self.xrc.is_some() {
                // The manager knows only the number that the peer reserved.
                attributes.dest_qp_num = peer.qp_num;
            }
            attributes = agreed.applied_to(attributes);
            if self.sizes.repeats_in_software {
                attributes.min_rnr_timer = LONG_RNR_TIMER;
            }
            if self.connections.is_replaceable(link) {
                attributes.timeout = self.short_ack_timeout;
            }
            queue_pair.modify(&attributes, mask).map_err(explain)?;
            self.shrinker.note_step(&attributes, mask);
        }
        Ok(agreed)
    }
}
