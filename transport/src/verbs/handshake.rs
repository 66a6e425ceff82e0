//! Opening links: what the connection manager's notices and the owner's answers set in motion.

use std::net::SocketAddr;
use std::time::Duration;

use rxm_verbs::cm::Parameters;
use rxm_verbs::{QpState, QueuePair};
use rxm_wire::cm::{PrivateData, strip_length_byte};

use super::connection::{Handshake, State};
use super::lane::Lane;
use super::manager::Notice;
use super::receive::Receives;
use super::{VerbsTransport, explain};
use crate::{Error, ErrorKind, Event, Handler, Link};

/// Notices handled in one poll. Each can cost a queue pair's creation.
const NOTICES_PER_POLL: usize = 64;

fn frame(data: &[u8]) -> Result<PrivateData, Error> {
    PrivateData::new(data).ok_or_else(|| {
        let text = format_args!(
            "private data holds at most {} bytes, not {}",
            PrivateData::CAPACITY,
            data.len()
        );
        Error::new(ErrorKind::InvalidInput, text)
    })
}

fn unframe(padded: &[u8]) -> Result<&[u8], Error> {
    strip_length_byte(padded).map_err(|error| Error::new(ErrorKind::Protocol, error))
}

impl VerbsTransport {
    pub(super) fn dial(&mut self, peer: SocketAddr, data: &[u8]) -> Result<Link, Error> {
        if let Some(error) = &self.dead {
            return Err(error.clone());
        }
        let link = self
            .connections
            .insert(State::Resolving, Handshake::Ours(frame(data)?));
        let mut peer = peer;
        peer.set_ip(peer.ip().to_canonical());
        self.attention = true;
        if let Err(error) = self.manager.resolve(link, peer) {
            self.end(link, Some(error));
        }
        Ok(link)
    }

    pub(super) fn answer_yes(&mut self, link: Link, data: &[u8]) {
        let requested = self.connections.in_state(link, State::Requested);
        if let Some(Handshake::Theirs(peer)) = requested
            .and_then(|connection| connection.handshake.take())
            .as_deref()
        {
            self.connections.set_state(link, State::Accepted);
            self.attention = true;
            if let Err(error) = self.send_response(link, peer, data) {
                self.end(link, Some(error));
            }
        }
    }

    fn send_response(&mut self, link: Link, peer: &Parameters, data: &[u8]) -> Result<(), Error> {
        let data = frame(data)?;
        let lane = self.equip(link)?;
        let agreed = self.activate(link, lane, peer)?;
        self.manager.accept(link, &agreed, data.with_length_byte())
    }

    pub(super) fn answer_no(&mut self, link: Link, data: &[u8]) {
        if let (State::Requested, Ok(data)) = (self.connections.state(link), frame(data)) {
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
                self.connections
                    .insert(State::Requested, Handshake::Theirs(peer));
                match unframe(&data) {
                    Ok(data) => handler.event(
                        link,
                        Event::Request {
                            remote,
                            local,
                            data,
                        },
                    ),
                    Err(_) => self.end(link, None),
                }
            }
            (State::Resolving, Notice::Resolved) => self.send_request(link, now)?,
            (State::Dialling, Notice::Reached) => handler.event(link, Event::Reached),
            (State::Dialling, Notice::Response { peer, data }) => {
                let data = unframe(&data)?;
                let lane = self
                    .connections
                    .get(link)
                    .ok_or(ErrorKind::Disconnected)?
                    .lane;
                self.activate(link, lane, &peer)?;
                self.manager.establish(link)?;
                self.opened(link, data, handler);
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
            // Such as the end of a handshake that a packet has already completed.
            _ => {}
        }
        Ok(())
    }

    fn send_request(&mut self, link: Link, now: Duration) -> Result<(), Error> {
        let handshake = self
            .connections
            .get(link)
            .and_then(|connection| connection.handshake.take());
        let Some(Handshake::Ours(data)) = handshake.as_deref() else {
            return Err(ErrorKind::Disconnected.into());
        };
        self.connections.set_state(link, State::Dialling);
        let lane = self.equip(link)?;
        let ours = Parameters::for_queue_pair(&self.lanes[lane].queue_pair);
        self.manager
            .connect(link, &ours, data.with_length_byte(), now)
    }

    pub(super) fn opened(&mut self, link: Link, data: &[u8], handler: &mut impl Handler) {
        self.connections.set_state(link, State::Open);
        handler.event(link, Event::Established { data });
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

    fn add_lane(&mut self, link: Link) -> Result<usize, Error> {
        let connection = self.connections.get(link).ok_or(ErrorKind::Disconnected)?;
        let (queue, sizes) = (&self.completions, &self.sizes);
        let depth = self
            .budget
            .take(sizes.own_receives, sizes.max_send_depth, |entries| {
                queue.resize(entries).is_ok()
            });
        let depth = depth.ok_or_else(|| {
            let text = format_args!(
                "the completion queue of {} has no room for more than {} links",
                self.device.name(),
                self.lanes.len()
            );
            Error::new(ErrorKind::OutOfResources, text)
        })?;
        let shared = self.shared.as_ref().and_then(Receives::queue);
        let queue_pair = QueuePair::new(
            self.device.protection_domain(),
            queue,
            queue,
            shared,
            sizes.queue_pair(depth),
        )
        .inspect_err(|_| self.budget.give(depth + sizes.own_receives))
        .map_err(explain)?;
        let mut lane = Lane::new(self.lanes.vacant_key(), queue_pair, depth);
        lane.links.push(link);
        connection.lane = self.lanes.insert(lane);
        Ok(connection.lane)
    }

    /// Makes the lane ready to send, and returns what both sides can do.
    fn activate(&self, link: Link, lane: usize, peer: &Parameters) -> Result<Parameters, Error> {
        let queue_pair = &self.lanes[lane].queue_pair;
        let agreed = Parameters::for_queue_pair(queue_pair).limited_by(peer);
        for state in Parameters::ACTIVATION {
            let (attributes, mask) = self.manager.attributes(link, state)?;
            queue_pair
                .modify(&agreed.applied_to(attributes), mask)
                .map_err(explain)?;
        }
        Ok(agreed)
    }
}
