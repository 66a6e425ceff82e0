//! Frames on their way, and what a host does with them before its program polls.

use std::cmp::Ordering;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::state::{End, Port, State};
use crate::{ErrorKind, RemoteKey};

#[derive(Debug)]
pub(super) enum Frame {
    /// Flies with the connector's own port, since the other end does not exist yet.
    Dial {
        from: IpAddr,
        to: SocketAddr,
        data: Vec<u8>,
    },
    Request {
        from: IpAddr,
        to: SocketAddr,
        data: Vec<u8>,
    },
    /// A connector at this address has failed to prove the key.
    Unproven(SocketAddr),
    Reached,
    Accept(Vec<u8>),
    Reject(Vec<u8>),
    /// Establishes the accepting side.
    Confirm,
    Hangup(ErrorKind),
    /// A hang-up in order, behind all that its sender had sent.
    Fin,
    /// The host's own probes have gone unanswered.
    Silence,
    /// Something that the end has sent may still be waiting for a cable.
    Overdue,
    Packet {
        bytes: Vec<u8>,
        joinable: bool,
    },
    Read(Vec<RemoteKey>),
    Write {
        ranges: Vec<RemoteKey>,
        bytes: Vec<u8>,
        data: Option<u32>,
        is_answered: bool,
    },
    /// The start of a write whose end was lost.
    Torn {
        ranges: Vec<RemoteKey>,
        bytes: Vec<u8>,
    },
    Written {
        data: u32,
        len: usize,
    },
    Denied,
    /// Ends the oldest read, with its bytes, or write. `None` is an access error.
    Reply(Option<Vec<u8>>),
    Invalidated(u32),
    /// A blocked link may have room again.
    Room,
}

impl Frame {
    pub(super) fn ends_the_link(&self) -> bool {
        matches!(self, Self::Hangup(_) | Self::Fin | Self::Silence)
    }

    pub(super) fn is_transfer(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Write { .. })
    }

    pub(super) fn uses_a_receive(&self) -> bool {
        matches!(
            self,
            Self::Packet { .. } | Self::Write { data: Some(_), .. }
        )
    }
}

pub(super) struct Flight {
    arrival: Duration,
    serial: u64,
    to: Port,
    frame: Frame,
}

impl Ord for Flight {
    /// The earliest is the greatest, and so on top of the heap.
    fn cmp(&self, other: &Self) -> Ordering {
        (other.arrival, other.serial).cmp(&(self.arrival, self.serial))
    }
}

impl PartialOrd for Flight {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Flight {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl Eq for Flight {}

impl State {
    pub(super) fn some_time_within(&mut self, longest: Duration) -> Duration {
        self.now + Duration::from_nanos(self.rng.u64(0..=longest.as_nanos() as u64))
    }

    pub(super) fn launch(&mut self, arrival: Duration, to: Port, frame: Frame) {
        self.serial += 1;
        self.flights.push(Flight {
            arrival,
            serial: self.serial,
            to,
            frame,
        });
    }

    /// Sends a frame that keeps no order with others.
    pub(super) fn launch_soon(&mut self, to: Port, frame: Frame) {
        let arrival = self.some_time_within(self.conditions.max_delay);
        self.launch(arrival, to, frame);
    }

    /// Sends a frame to the other end of the link, behind those sent before.
    pub(super) fn send(&mut self, from: Port, frame: Frame) {
        let soon = self.some_time_within(self.conditions.max_delay);
        let Some(end) = self.end(from).filter(|end| !end.mute) else {
            return;
        };
        end.last_arrival = end.last_arrival.max(soon);
        if let (Some(to), arrival) = (end.peer, end.last_arrival)
            && let Some(far) = self.end(to)
        {
            far.incoming += 1;
            self.launch(arrival, to, frame);
        }
    }

    /// Sends what is staged as far as the window allows, and says whether that was all.
    pub(super) fn transmit(&mut self, port: Port) -> bool {
        let window = self.nodes[port.node].host.window;
        let posted = self.receives_posted_for(port);
        if self
            .end(port)
            .is_some_and(|end| end.mute && !end.staged.is_empty())
        {
            // The send fails, which ends even a paused link.
            self.resume(port);
        }
        while !self.is_held_on_trial(port)
            && let Some(end) = self.end(port)
        {
            let fits = |frame: &mut Frame| end.unpolled < window || !frame.uses_a_receive();
            let Some(mut frame) = end.staged.pop_front_if(fits) else {
                return end.staged.is_empty();
            };
            if frame.uses_a_receive() {
                end.unpolled += 1;
                end.travelling += 1;
                assert!(
                    end.unpolled <= posted,
                    "{port:?} overran the peer's {posted} receives"
                );
            }
            if frame.is_transfer() {
                self.depart(port, &mut frame);
            }
            self.send(port, frame);
        }
        false
    }

    /// Credits pace a link only if both sides have per-link queues.
    fn receives_posted_for(&mut self, port: Port) -> usize {
        let peer = self
            .end(port)
            .and_then(|end| end.peer)
            .filter(|_| port.is_device());
        let depth = |node: usize| self.nodes[node].host.receive_depth;
        depth(port.node)
            .and_then(|_| depth(peer?.node))
            .map_or(usize::MAX, |depth| depth as usize)
    }

    pub(super) fn far_end(&mut self, port: Port) -> Option<&mut End> {
        let peer = self.end(port)?.peer?;
        self.end(peer)
    }

    pub(super) fn next_arrival(&self) -> Option<Duration> {
        self.flights.peek().map(|flight| flight.arrival)
    }

    pub(super) fn advance_to(&mut self, time: Duration) {
        while self.next_arrival().is_some_and(|arrival| arrival <= time)
            && let Some(flight) = self.flights.pop()
        {
            self.now = self.now.max(flight.arrival);
            self.arrive(flight.to, flight.frame);
        }
        self.now = self.now.max(time);
    }

    pub(super) fn arrive(&mut self, port: Port, frame: Frame) {
        if let Frame::Dial { from, to, data } = frame {
            return self.route_dial(port, from, to, data);
        }
        let Some(mut frame) = self.pass_cable(port, frame) else {
            return;
        };
        let Some(end) = self.end(port) else { return };
        match frame {
            _ if frame.ends_the_link() => end.cut_off(),
            Frame::Room | Frame::Invalidated(_) => {}
            _ if end.audible == 0 => return,
            _ => (end.incoming, end.audible) = (end.incoming - 1, end.audible - 1),
        }
        // The last frame that a broken link carries may end at any byte.
        if end.audible == 0 && self.rng.bool() {
            frame = self.tear(frame);
        }
        self.deliver(port, frame);
    }

    fn deliver(&mut self, port: Port, frame: Frame) {
        if frame.uses_a_receive()
            && let Some(sender) = self.far_end(port)
        {
            sender.travelling -= 1;
        }
        let left_for_the_program = match frame {
            frame if port.is_device() => self.serve(port, frame),
            frame => Some(frame),
        };
        self.nodes[port.node]
            .inbox
            .extend(left_for_the_program.map(|frame| (port.link, frame)));
    }
}
