//! The connection manager of one port, with no I/O: calls, datagrams and the time go in; datagrams,
//! events and the next deadline come out.
//!
//! It behaves like Linux's `ib_cm`, which is what it usually talks to. After any input, drain
//! [`Machine::poll_transmit`] and [`Machine::poll_event`], and call [`Machine::handle_timeout`] at
//! [`Machine::deadline`].
//!
//! ```
//! use std::time::Instant;
//! use ibcm::machine::Machine;
//! use ibcm::{Call, EventKind, Guid, Path, Port, Qpn, RejectReason, Req, ServiceId};
//!
//! let (now, ip) = (Instant::now(), "192.0.2.1".parse().unwrap());
//! let path = Path::roce(ip, ip);
//! let mut machine = Machine::new(Port::new(Guid(1), path.source), 7);
//! let id = machine.create_id();
//! machine.send(id, Call::Req(&Req::new(ServiceId(5), path, Qpn(17))), b"", now)?;
//! while let Some(sent) = machine.poll_transmit() {
//!     machine.handle_datagram(&sent.path.reversed(), &sent.datagram.emit(), now);
//! }
//! let refusal = EventKind::RejReceived(RejectReason::INVALID_SERVICE_ID);
//! assert_eq!(machine.poll_event().unwrap().kind, refusal);
//! # Ok::<(), ibcm::Error>(())
//! ```

mod alternate;
mod calls;
mod connection;
mod context;
mod convert;
mod receive;
mod requests;
mod terms;

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use connection::Connection;
use context::{Context, Key};
use requests::Listeners;

use crate::mad::Datagram;
use crate::{
    Attributes, Call, Error, Handle, Notification, Path, Port, QpAttr, QpState, Report, Result,
    ServiceId, State, event,
};

/// Requests that one listener may have half open: neither established, refused nor destroyed.
/// Further ones are refused for lack of resources.
pub const MAX_HALF_OPEN: usize = 4096;

/// Destroyed ids that may sit out their time-wait, whose length a peer chooses. Further ones skip it.
pub const MAX_LINGERING: usize = 65536;

/// A datagram to send.
#[derive(Clone, Copy, Debug)]
pub struct Transmit {
    /// Where to.
    pub path: Path,
    /// What.
    pub datagram: Datagram,
    /// The id that waits for an answer to it.
    waiter: Option<Handle>,
}

/// What a machine has seen since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Datagrams received, of any kind.
    pub received: u64,
    /// Those that were not CM datagrams.
    pub malformed: u64,
    /// Those that named no id, or meant nothing in its state.
    pub unexpected: u64,
    /// Those that repeated an earlier one.
    pub duplicates: u64,
    /// Those refused without asking the application: no listener, a bad path, stale, or too many.
    pub refused: u64,
    /// Datagrams sent again for want of an answer.
    pub retransmitted: u64,
    /// Datagrams that the link could not send.
    pub unsent: u64,
}

/// Every id of one port.
#[derive(Debug)]
pub struct Machine {
    connections: HashMap<Handle, Connection>,
    listeners: Listeners,
    timers: BTreeSet<(Instant, Handle)>,
    last_handle: Handle,
    lingering: usize,
    cx: Context,
}

impl Machine {
    /// A machine with no ids. `seed` picks communication ids, so it must differ from run to run.
    pub fn new(port: Port, seed: u64) -> Self {
        Self {
            connections: HashMap::new(),
            listeners: Listeners::default(),
            timers: BTreeSet::new(),
            last_handle: Handle(0),
            lingering: 0,
            cx: Context::new(port, seed),
        }
    }

    /// The port as the machine knows it.
    pub fn port(&self) -> &Port {
        &self.cx.port
    }

    /// Replaces the port's tables, after its addresses changed.
    pub fn set_port(&mut self, port: Port) {
        self.cx.port = port;
    }

    /// What the machine has seen.
    pub fn counters(&self) -> Counters {
        self.cx.counters
    }

    /// Whether nothing is held for any id, destroyed ones in time-wait included.
    pub fn is_empty(&self) -> bool {
        self.connections.is_empty() && self.timers.is_empty() && self.cx.names.is_empty()
    }

    /// Makes an idle id.
    pub fn create_id(&mut self) -> Handle {
        let handle = self.last_handle.advance();
        self.connections
            .insert(handle, Connection::new(handle, &mut self.cx));
        handle
    }

    /// Destroys an id, telling its peer, and the requests that it has not yet reported.
    pub fn destroy_id(&mut self, handle: Handle, now: Instant) -> Result<()> {
        self.live(handle)?;
        self.listeners.remove(handle);
        self.lingering += 1;
        self.step(handle, |connection, cx| connection.destroy(cx, now));
        let requests = event::discard(&mut self.cx.reports, handle);
        requests
            .into_iter()
            .try_for_each(|request| self.destroy_id(request, now))
    }

    /// An id's state.
    pub fn state(&self, handle: Handle) -> Result<State> {
        Ok(self.live(handle)?.state)
    }

    /// An id's service and communication ids.
    pub fn attributes(&self, handle: Handle) -> Result<Attributes> {
        Ok(self.live(handle)?.attributes())
    }

    /// The attributes that take the id's queue pair to `target`.
    pub fn qp_attr(&self, handle: Handle, target: QpState) -> Result<QpAttr> {
        self.live(handle)?.qp_attr(&self.cx.port, target)
    }

    /// Listens for services that equal `service` in the bits of `mask` (0 means all), and returns
    /// the service id in use.
    pub fn listen(&mut self, handle: Handle, service: ServiceId, mask: u64) -> Result<ServiceId> {
        self.live(handle)?.require("listen", &[State::Idle])?;
        let (service, mask) = self.listeners.add(handle, service, mask)?;
        self.step(handle, |connection, _| {
            (connection.state, connection.service, connection.mask) =
                (State::Listen, service, mask);
        });
        Ok(service)
    }

    /// Sends a message. Requests for rdma_cm's services get their IP header here.
    pub fn send(
        &mut self,
        handle: Handle,
        call: Call<'_>,
        private_data: &[u8],
        now: Instant,
    ) -> Result<()> {
        self.live(handle)?;
        call.check(private_data)?;
        self.step(handle, |connection, cx| {
            connection.call(cx, call, private_data, now)
        })
        .ok_or(Error::UnknownId)?
    }

    /// Passes on what the id's queue pair reported.
    pub fn notify(&mut self, handle: Handle, notification: Notification) -> Result<()> {
        self.live(handle)?;
        self.step(handle, |connection, cx| connection.notify(cx, notification))
            .ok_or(Error::UnknownId)?
    }

    /// Takes a received datagram. `from` leads back to its sender.
    pub fn handle_datagram(&mut self, from: &Path, bytes: &[u8], now: Instant) {
        self.cx.counters.received += 1;
        match Datagram::parse(bytes) {
            Ok(datagram) => self.receive(from, &datagram, now),
            Err(error) => {
                tracing::debug!(%error, peer = %from.destination, "dropped a datagram");
                self.cx.counters.malformed += 1;
            }
        }
    }

    /// Notes that the link could not send `transmit`, so that its id gives up early.
    pub fn handle_send_failure(&mut self, transmit: &Transmit, now: Instant) {
        self.cx.counters.unsent += 1;
        if let Some(handle) = transmit.waiter {
            self.step(handle, |connection, _| {
                connection.note_unsent(&transmit.datagram, now)
            });
        }
    }

    /// Runs the timers that are due.
    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(&(_, handle)) = self.timers.first().filter(|timer| timer.0 <= now) {
            self.step(handle, |connection, cx| connection.expire(cx, now));
        }
    }

    /// When the next timer is due.
    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|timer| timer.0)
    }

    /// The next datagram to send.
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        self.cx.transmits.pop_front()
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<Report> {
        self.cx.reports.pop_front()
    }

    fn live(&self, handle: Handle) -> Result<&Connection> {
        self.connections
            .get(&handle)
            .filter(|connection| !connection.destroyed)
            .ok_or(Error::UnknownId)
    }

    /// Runs `change` on one id, then brings the timers, the half-open counts and the table in line with it.
    fn step<T>(
        &mut self,
        handle: Handle,
        change: impl FnOnce(&mut Connection, &mut Context) -> T,
    ) -> Option<T> {
        let connection = self.connections.get_mut(&handle)?;
        if let Some(deadline) = connection.deadline {
            self.timers.remove(&(deadline, handle));
        }
        let listener = connection.half_open_at;
        let result = change(connection, &mut self.cx);
        if let (Some(listener), None) = (listener, connection.half_open_at) {
            self.listeners.release(listener);
        }
        if connection.destroyed
            && (connection.state == State::Idle || self.lingering > MAX_LINGERING)
        {
            connection.enter_idle(&mut self.cx);
            self.cx.names.remove(&Key::Local(connection.ids.sender));
            self.connections.remove(&handle);
            self.lingering -= 1;
        } else if let Some(deadline) = connection.deadline {
            self.timers.insert((deadline, handle));
        }
        Some(result)
    }
}
