//! Listeners, and the requests that make new ids.

use std::time::Instant;

use super::connection::Connection;
use super::context::{Context, Key};
use super::receive::Outcome;
use super::terms::Terms;
use super::{MAX_HALF_OPEN, Machine, convert};
use crate::mad::{self, Ids, Message, Subject};
use crate::{
    Addresses, CommId, Error, EventKind, Handle, Path, RejectReason, Result, ServiceId, SidrStatus,
    State, TimeCode,
};

/// The time that rdma_cm asks for when a request has to wait for the application: about a minute.
const BUSY_SERVICE_TIMEOUT: TimeCode = TimeCode(24);

#[derive(Debug)]
struct Listener {
    handle: Handle,
    service: ServiceId,
    mask: u64,
    half_open: usize,
}

impl Listener {
    fn overlaps(&self, service: ServiceId, mask: u64) -> bool {
        (self.service.0 ^ service.0) & self.mask & mask == 0
    }
}

#[derive(Debug, Default)]
pub(super) struct Listeners {
    all: Vec<Listener>,
    assigned: u64,
}

impl Listeners {
    /// Returns the service id and mask in effect.
    pub(super) fn add(
        &mut self,
        handle: Handle,
        service: ServiceId,
        mask: u64,
    ) -> Result<(ServiceId, u64)> {
        let (mut service, mask) = service.listening(mask)?;
        if service == ServiceId::ASSIGN {
            self.assigned += 1;
            service.0 |= self.assigned;
        }
        if self
            .all
            .iter()
            .any(|listener| listener.overlaps(service, mask))
        {
            return Err(Error::ServiceInUse(service));
        }
        self.all.push(Listener {
            handle,
            service,
            mask,
            half_open: 0,
        });
        Ok((service, mask))
    }

    pub(super) fn remove(&mut self, handle: Handle) {
        self.all.retain(|listener| listener.handle != handle);
    }

    /// One of the listener's requests is no longer half open.
    pub(super) fn release(&mut self, handle: Handle) {
        if let Some(listener) = self
            .all
            .iter_mut()
            .find(|listener| listener.handle == handle)
        {
            listener.half_open -= 1;
        }
    }

    /// Finds the listener for a request, and counts the request against it.
    fn admit(&mut self, service: ServiceId) -> Result<Handle, RejectReason> {
        let listener = self
            .all
            .iter_mut()
            .find(|listener| listener.overlaps(service, u64::MAX));
        let listener = listener.ok_or(RejectReason::INVALID_SERVICE_ID)?;
        if listener.half_open == MAX_HALF_OPEN {
            return Err(RejectReason::NO_RESOURCES);
        }
        listener.half_open += 1;
        Ok(listener.handle)
    }
}

impl Machine {
    pub(super) fn on_req(
        &mut self,
        from: &Path,
        transaction: u64,
        wire: &mad::Req,
        now: Instant,
    ) -> Outcome {
        let original = self.cx.find(Key::Remote(wire.guid, wire.sender));
        if let Some(connection) = original.and_then(|handle| self.connections.get(&handle)) {
            return connection.on_duplicate_req(&mut self.cx);
        }
        if let Err(reason) = self.admit_req(from, transaction, wire, now) {
            let ids = Ids {
                sender: CommId(0),
                receiver: wire.sender,
            };
            self.cx.refuse(from, transaction, ids, Subject::Req, reason);
        }
        Outcome::Handled
    }

    fn admit_req(
        &mut self,
        from: &Path,
        transaction: u64,
        wire: &mad::Req,
        now: Instant,
    ) -> Result<(), RejectReason> {
        if self.end_stale(Key::QueuePair(wire.guid, wire.qpn), now) {
            return Err(RejectReason::STALE_CONNECTION);
        }
        let (req, private_data) = convert::req_from_wire(wire, &self.cx.port, from)?;
        let listener = self.listeners.admit(req.service)?;
        let handle = self.create_id();
        self.step(handle, |connection, cx| {
            connection.begin(cx, State::ReqRcvd, req.service, *from);
            connection.open_half(listener, wire.sender, transaction);
            connection.claim(cx, Key::Remote(wire.guid, wire.sender));
            connection.claim(cx, Key::QueuePair(wire.guid, wire.qpn));
            connection.terms = Terms::new(&req, req.remote_response_timeout.duration());
            connection.terms.received(&req.offer);
            // Chosen now, because the queue pair is readied before the REP that announces it.
            connection.terms.rq_psn = cx.random_psn();
            let port = cx.port.number;
            let kind = EventKind::ReqReceived {
                req,
                remote_guid: wire.guid,
                remote_qkey: wire.qkey,
                port,
            };
            connection.report(cx, kind, private_data, &[]);
        });
        Ok(())
    }

    pub(super) fn on_sidr_req(
        &mut self,
        from: &Path,
        transaction: u64,
        wire: &mad::SidrReq,
    ) -> Outcome {
        let key = Key::Lookup(from.destination, from.destination_lid, wire.request);
        if self.cx.find(key).is_some() {
            return Outcome::Duplicate;
        }
        match self.listeners.admit(wire.service) {
            Ok(listener) => {
                let handle = self.create_id();
                self.step(handle, |connection, cx| {
                    connection.begin(cx, State::SidrReqRcvd, wire.service, *from);
                    connection.open_half(listener, wire.request, transaction);
                    connection.claim(cx, key);
                    let (addresses, private_data) =
                        Addresses::split(wire.service, &wire.private_data);
                    let kind = EventKind::SidrReqReceived {
                        pkey: wire.pkey,
                        port: cx.port.number,
                        addresses,
                    };
                    connection.report(cx, kind, private_data, &[]);
                });
            }
            Err(reason) => {
                let full = reason == RejectReason::NO_RESOURCES;
                let status = if full {
                    SidrStatus::NO_QP
                } else {
                    SidrStatus::UNSUPPORTED
                };
                let rep = mad::SidrRep {
                    request: wire.request,
                    status,
                    service: wire.service,
                    ..Default::default()
                };
                self.cx.counters.refused += 1;
                self.cx.send(from, transaction, Message::SidrRep(rep));
            }
        }
        Outcome::Handled
    }
}

impl Connection {
    fn open_half(&mut self, listener: Handle, remote: CommId, transaction: u64) {
        (self.half_open_at, self.ids.receiver, self.transaction) =
            (Some(listener), remote, transaction);
    }

    /// Once our REP is out, its own timer repairs a loss, so a duplicate REQ needs no answer.
    fn on_duplicate_req(&self, cx: &mut Context) -> Outcome {
        let (ids, subject) = (self.ids, Subject::Req);
        let answer = match self.state {
            State::MraReqSent => self.saved_mra,
            // Requesters of these services count on rdma_cm's patience with a busy listener.
            State::ReqRcvd if self.service.ip_port().is_some() => Some(Message::Mra(mad::Mra {
                ids,
                subject,
                service_timeout: BUSY_SERVICE_TIMEOUT,
                ..Default::default()
            })),
            State::Timewait => Some(Message::Rej(mad::Rej {
                ids,
                subject,
                reason: RejectReason::STALE_CONNECTION,
                ..Default::default()
            })),
            _ => None,
        };
        self.repeat(cx, answer)
    }
}
