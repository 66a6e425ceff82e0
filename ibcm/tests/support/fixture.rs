//! A device that connects to itself, whatever its back end.

use std::cell::RefCell;
use std::net::IpAddr;
use std::time::Duration;

use ibcm::*;

/// A hang guard.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Fixture {
    pub(crate) device: Device,
    pub(crate) path: Path,
    /// Runs when no event is waiting. A model moves its clock here.
    pub(crate) when_idle: Box<dyn Fn()>,
    set_aside: RefCell<Vec<Event>>,
}

impl Fixture {
    pub(crate) fn new(device: Device, ip: IpAddr) -> Self {
        let mut path = Path::roce(ip, ip);
        // It sets the length of time-wait.
        path.packet_lifetime = TimeCode(12);
        Self {
            device,
            path,
            when_idle: Box::new(|| {}),
            set_aside: RefCell::default(),
        }
    }

    pub(crate) fn id(&self) -> Id {
        self.device.create_id(0).unwrap()
    }

    /// A listener, and a request that reaches it.
    pub(crate) fn listener(&self) -> (Id, Req) {
        let listener = self.id();
        let service = listener.listen(ServiceId::ASSIGN).unwrap();
        (listener, Req::new(service, self.path, fresh_qpn()))
    }

    /// A listener, and a look-up that reaches it.
    pub(crate) fn sidr_listener(&self) -> (Id, SidrReq) {
        let wanted = if self.device.backend() == Backend::Ucm {
            ServiceId::ASSIGN
        } else {
            ServiceId::udp(7471)
        };
        let listener = self.id();
        let service = listener.listen(wanted).unwrap();
        (listener, SidrReq::new(service, self.path))
    }

    /// The next event of `id`, or the next request to it.
    pub(crate) fn next(&self, id: &Id) -> Event {
        let mut events = self.set_aside.borrow_mut();
        loop {
            if let Some(at) = events
                .iter()
                .position(|event| event.listener.unwrap_or(event.handle) == id.handle())
            {
                return events.remove(at);
            }
            events.push(self.device.poll_event().unwrap().unwrap_or_else(|| {
                (self.when_idle)();
                self.device.wait_event(PATIENCE).unwrap().expect("an event")
            }));
        }
    }

    /// Checks the next event of `id` and how its private data starts.
    #[track_caller]
    pub(crate) fn expect(&self, id: &Id, kind: EventKind, private_data: &[u8]) -> Event {
        let event = self.next(id);
        assert_eq!(event.kind, kind);
        assert!(event.private_data.starts_with(private_data), "{event:?}");
        event
    }

    /// Sends `req`; returns the client and the server's new id.
    pub(crate) fn requested(&self, listener: &Id, req: &Req) -> (Id, Id) {
        let client = self.id();
        client.send_req(req, b"").unwrap();
        (client, self.next(listener).new_id.unwrap())
    }

    /// A client that has the server's REP, and the server.
    pub(crate) fn replied(&self) -> (Id, Id) {
        let (listener, req) = self.listener();
        let (client, server) = self.requested(&listener, &req);
        server.send_rep(&Rep::new(fresh_qpn()), b"").unwrap();
        assert!(matches!(
            self.next(&client).kind,
            EventKind::RepReceived { .. }
        ));
        (client, server)
    }

    pub(crate) fn connected(&self) -> (Id, Id) {
        let (client, server) = self.replied();
        client.send_rtu(b"").unwrap();
        self.expect(&server, EventKind::RtuReceived, b"");
        (client, server)
    }
}

/// A number that no earlier connection, still in time-wait, makes look stale.
pub(crate) fn fresh_qpn() -> Qpn {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0x10_0000);
    Qpn(NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
}

/// `len` bytes, none of them zero.
pub(crate) fn pattern(len: usize) -> Vec<u8> {
    (1..=u8::MAX).take(len).collect()
}
