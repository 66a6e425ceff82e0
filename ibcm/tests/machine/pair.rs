//! Two machines, and a link that the test works by hand.

use std::time::Instant;

use ibcm::machine::Machine;
use ibcm::mad::{Datagram, Message};
use ibcm::{Call, EventKind, Guid, Handle, Path, Port, Qpn, Rep, Req, ServiceId};

pub(crate) const SERVICE: ServiceId = ServiceId(0x5000);
/// The side that connects.
pub(crate) const A: usize = 0;
/// The side that listens.
pub(crate) const B: usize = 1;

/// The way from `side` to the other.
pub(crate) fn path(side: usize) -> Path {
    let path = Path::roce([192, 0, 2, 1].into(), [192, 0, 2, 2].into());
    if side == A { path } else { path.reversed() }
}

pub(crate) fn req() -> Req {
    Req::new(SERVICE, path(A), Qpn(100))
}

pub(crate) fn rep() -> Rep {
    Rep::new(Qpn(200))
}

/// The name of a value's variant.
pub(crate) fn variant(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}")
        .chars()
        .take_while(char::is_ascii_alphanumeric)
        .collect()
}

pub(crate) struct Pair {
    pub(crate) machines: [Machine; 2],
    /// Each side's id; B's is the listener until a request has come.
    pub(crate) ids: [Handle; 2],
    pub(crate) listener: Handle,
    pub(crate) now: Instant,
}

impl Pair {
    pub(crate) fn new() -> Self {
        let mut machines = [A, B].map(|side| {
            Machine::new(
                Port::new(Guid(side as u64 + 1), path(side).source),
                side as u64,
            )
        });
        let ids = [A, B].map(|side| machines[side].create_id());
        machines[B].listen(ids[B], SERVICE, 0).unwrap();
        Self {
            machines,
            ids,
            listener: ids[B],
            now: Instant::now(),
        }
    }

    pub(crate) fn connected(req: &Req, rep: &Rep) -> Self {
        let mut pair = Self::new();
        pair.exchange(A, Call::Req(req));
        pair.exchange(B, Call::Rep(rep));
        assert_eq!(pair.exchange(A, Call::Rtu), [EventKind::RtuReceived]);
        pair
    }

    #[track_caller]
    pub(crate) fn call(&mut self, side: usize, call: Call<'_>) {
        self.machines[side]
            .send(self.ids[side], call, b"", self.now)
            .unwrap();
    }

    /// Takes what `side` has to send.
    pub(crate) fn sent(&mut self, side: usize) -> Vec<Datagram> {
        std::iter::from_fn(|| self.machines[side].poll_transmit())
            .map(|sent| sent.datagram)
            .collect()
    }

    pub(crate) fn sent_messages(&mut self, side: usize) -> Vec<Message> {
        self.sent(side)
            .into_iter()
            .map(|datagram| datagram.message)
            .collect()
    }

    pub(crate) fn deliver(&mut self, to: usize, datagram: Datagram) {
        self.machines[to].handle_datagram(&path(to), &datagram.emit(), self.now);
    }

    /// Takes `side`'s events, and follows a request to its new id.
    pub(crate) fn events(&mut self, side: usize) -> Vec<EventKind> {
        let mut kinds = Vec::new();
        while let Some(report) = self.machines[side].poll_event() {
            if report.listener.is_some() {
                self.ids[side] = report.handle;
            }
            kinds.push(report.kind);
        }
        kinds
    }

    /// Delivers what `from` has to send, and returns the other side's events.
    pub(crate) fn flush(&mut self, from: usize) -> Vec<EventKind> {
        for datagram in self.sent(from) {
            self.deliver(1 - from, datagram);
        }
        self.events(1 - from)
    }

    #[track_caller]
    pub(crate) fn exchange(&mut self, side: usize, call: Call<'_>) -> Vec<EventKind> {
        self.call(side, call);
        self.flush(side)
    }

    /// Jumps to `side`'s next deadline, and returns the milliseconds that passed.
    pub(crate) fn expire(&mut self, side: usize) -> Option<u128> {
        let (before, deadline) = (self.now, self.machines[side].deadline()?);
        self.now = self.now.max(deadline);
        self.machines[side].handle_timeout(self.now);
        Some((self.now - before).as_millis())
    }
}
