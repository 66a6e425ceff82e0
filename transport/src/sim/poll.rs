//! What a host's program finds when it polls.

use std::net::SocketAddr;

use super::Path;
use super::state::{End, Node, Port, Stage, State};
use super::wire::Frame;
use crate::{Error, ErrorKind, Event, Handler};

/// Stands in for the port that a connector's kernel would pick.
const EPHEMERAL_PORT: u16 = 49152;

impl End {
    /// Returns the frame, unless a pause keeps it for later.
    fn hold_back(&mut self, frame: Frame) -> Option<Frame> {
        match &mut self.held {
            Some(held) if !matches!(frame, Frame::Room | Frame::Invalidated(_)) => held.push(frame),
            _ => return Some(frame),
        }
        None
    }

    /// A paused link notices its end only through a send or a keepalive that fails.
    fn ends_a_pause(&self, news: &Frame) -> bool {
        self.held.is_some() && (matches!(news, Frame::Silence) || !self.staged.is_empty())
    }
}

impl State {
    pub(super) fn poll(&mut self, node: usize, housekeeping: bool, handler: &mut impl Handler) {
        // Like a real one, the listener is looked at during housekeeping only.
        let seen =
            |(_, frame): &mut (_, Frame)| housekeeping || !matches!(frame, Frame::Request { .. });
        for _ in 0..self.nodes[node].host.poll_batch {
            if self.postpones(node, handler) {
                break;
            }
            let Some((link, frame)) = self.nodes[node].inbox.pop_front_if(seen) else {
                break;
            };
            self.report(Port { node, link }, frame, handler);
            if !link.kind().is_rdma() && handler.has_enough(link) {
                self.paths.take(Path::HadEnough);
                break;
            }
        }
        self.nodes[node].failed_writes.clear();
        for (token, result, memory) in self.nodes[node].finished.drain(..) {
            handler.done(token, result, memory);
        }
    }

    /// Now and then shows the handler the packets that come next from a socket. Says whether they wait
    /// for the next poll.
    fn postpones(&mut self, node: usize, handler: &mut impl Handler) -> bool {
        let Some(&(link, Frame::Packet { .. })) = self.nodes[node].inbox.front() else {
            return false;
        };
        let is_read = |end: &mut End| end.held.is_none();
        let asks = link.kind().is_ip_stream()
            && !std::mem::take(&mut self.nodes[node].has_postponed)
            && self.established(Port { node, link }).is_some_and(is_read)
            && self.rng.bool();
        let Node {
            inbox,
            has_postponed,
            ..
        } = &mut self.nodes[node];
        let mut packets = inbox.iter().map_while(|(from, frame)| match frame {
            Frame::Packet { bytes, .. } if *from == link => Some(&bytes[..]),
            _ => None,
        });
        *has_postponed = asks && handler.postpones(link, &mut packets);
        self.paths.take_if(Path::Postponed, *has_postponed)
    }

    /// Reports packets and the ends of transfers, up to the first arrival of any other kind, and
    /// says whether that was all.
    pub(super) fn fast_poll(&mut self, node: usize, handler: &mut impl Handler) -> bool {
        let cheap = |(_, frame): &mut (_, Frame)| {
            matches!(frame, Frame::Packet { .. } | Frame::Reply(Some(_)))
        };
        for _ in 0..self.rng.usize(..=self.nodes[node].host.poll_batch) {
            let Some((link, frame)) = self.nodes[node].inbox.pop_front_if(cheap) else {
                break;
            };
            self.report(Port { node, link }, frame, handler);
        }
        let was_all = self.nodes[node].is_idle() && self.rng.u8(..4) > 0;
        self.paths.take_if(Path::FastPoll, was_all)
    }

    fn report(&mut self, port: Port, frame: Frame, handler: &mut impl Handler) -> Option<()> {
        if self.traces {
            self.trace(port, &frame);
        }
        if let Frame::Unproven(remote) = frame {
            let cause = Error::new(ErrorKind::Refused, "it did not prove the key");
            self.tell(port, Event::Unproven { remote, cause }, handler);
            return None;
        }
        if frame.ends_the_link() && self.end(port)?.ends_a_pause(&frame) {
            self.nodes[port.node].inbox.push_front((port.link, frame));
            self.resume(port);
            return None;
        }
        let end = self.end(port)?;
        let link = port.link;
        let frame = end.hold_back(frame)?;
        match frame {
            Frame::Packet { bytes, .. } => {
                self.repost(port);
                // Shared memory frames some packets, and those are copied out as on a socket.
                let is_shared = link.kind().shares_memory() && self.rng.u8(..8) > 0;
                match self.paths.take_if(Path::SharedPacket, is_shared) {
                    true => {
                        handler.shared_packet(link, bytes[..].into(), &mut vec![0xa5; bytes.len()])
                    }
                    false => handler.packet(link, &bytes),
                }
            }
            Frame::Written { data, len } => {
                self.repost(port);
                let data = data.into();
                self.tell(port, Event::Written { data, len }, handler);
            }
            Frame::Read(_) | Frame::Write { .. } | Frame::Torn { .. } => {
                let used_a_receive = frame.uses_a_receive();
                let news = self.serve(port, frame)?;
                if used_a_receive && matches!(news, Frame::Denied) {
                    self.repost(port);
                }
                self.report(port, news, handler);
            }
            Frame::Denied => self.tell(port, Event::Denied, handler),
            Frame::Reply(None) if port.is_device() => {
                end.transfers.blame_oldest();
                self.paths.take(Path::Refused);
                self.hear_hangup(port, handler);
            }
            Frame::Reply(bytes) => self.complete(port, bytes, handler)?,
            Frame::Invalidated(id) => {
                let opened = end
                    .windows
                    .swap_remove(end.windows.iter().position(|it| it.id == id)?);
                self.paths.take(Path::Invalidated);
                let (token, result, memory) =
                    self.release(port, (opened.token, Ok(()), opened.memory));
                handler.done(token, result, memory);
            }
            Frame::Room => {
                if end.blocked && self.transmit(port) {
                    self.end(port)?.blocked = false;
                    self.tell(port, Event::Ready, handler);
                }
            }
            Frame::Request { from, to, data } => {
                let remote = SocketAddr::new(from, EPHEMERAL_PORT);
                handler.event(
                    link,
                    Event::Request {
                        remote,
                        local: to,
                        data: &data,
                    },
                );
            }
            Frame::Reached => handler.event(link, Event::Reached),
            Frame::Accept(data) => {
                end.stage = Stage::Established;
                if port.is_device() {
                    self.send(port, Frame::Confirm);
                }
                handler.event(link, Event::Established { data: &data });
            }
            Frame::Confirm => {
                end.stage = Stage::Established;
                handler.event(link, Event::Established { data: &[] });
            }
            Frame::Reject(data) => self.finish(port, Event::Rejected { data: &data }, handler),
            Frame::Hangup(ErrorKind::Disconnected) if port.is_device() => {
                self.hear_hangup(port, handler)?
            }
            Frame::Hangup(kind) => self.finish(port, Event::Closed(kind.into()), handler),
            Frame::Fin => {
                let acknowledged = end.staged.is_empty() && end.travelling == 0;
                if matches!(end.stage, Stage::Established | Stage::Requested)
                    && (acknowledged || !port.can_break())
                {
                    self.tell(port, Event::Finished, handler);
                }
                self.finish(port, Event::Closed(ErrorKind::Disconnected.into()), handler);
            }
            Frame::Silence => {
                self.finish(port, Event::Closed(ErrorKind::Unreachable.into()), handler)
            }
            Frame::Dial { .. } | Frame::Overdue | Frame::Unproven(_) => {
                unreachable!("no link has it")
            }
        }
        Some(())
    }

    /// Ends a pause: what was held back comes before anything else.
    pub(super) fn resume(&mut self, port: Port) {
        let held = self.end(port).and_then(|end| end.held.take());
        for frame in held.into_iter().flatten().rev() {
            self.nodes[port.node].inbox.push_front((port.link, frame));
        }
    }

    fn finish(&mut self, port: Port, event: Event<'_>, handler: &mut impl Handler) {
        self.close(port);
        self.tell(port, event, handler);
    }

    /// The peer has ended a device's link. Only an answer would have proved on iWARP that a packet
    /// had arrived, and the peer's poll stands in for that.
    fn hear_hangup(&mut self, port: Port, handler: &mut impl Handler) -> Option<()> {
        let is_on_iwarp = self.is_on_iwarp(port);
        let end = self.end(port)?;
        let in_doubt = if is_on_iwarp {
            end.unpolled
        } else {
            end.travelling
        };
        if in_doubt > 0 || end.transfers.any_under_way() {
            self.tell(port, Event::Unacknowledged, handler);
        }
        if is_on_iwarp {
            self.suspect_transfers(port);
        }
        self.finish(port, Event::Closed(ErrorKind::Disconnected.into()), handler);
        Some(())
    }

    fn tell(&mut self, port: Port, event: Event<'_>, handler: &mut impl Handler) {
        let path = match event {
            Event::Unproven { .. } => Some(Path::Unproven),
            Event::Rejected { .. } => Some(Path::Rejected),
            Event::Finished => Some(Path::Finished),
            Event::Unacknowledged => Some(Path::Unacknowledged),
            Event::Denied => Some(Path::Denied),
            Event::Ready => Some(Path::Ready),
            Event::Written { .. } => Some(Path::Written),
            _ => None,
        };
        path.into_iter().for_each(|path| self.paths.take(path));
        handler.event(port.link, event);
    }

    /// A receive is free again, which opens the sender's window.
    fn repost(&mut self, port: Port) -> Option<()> {
        let peer = self.end(port)?.peer?;
        let sender = self.end(peer)?;
        sender.unpolled -= 1;
        sender.blocked.then(|| self.launch_soon(peer, Frame::Room))
    }
}
