//! What the peer's messages do in each state.

use std::time::Instant;

use super::alternate::Phase;
use super::connection::Connection;
use super::context::{Context, Key};
use super::{Machine, convert};
use crate::mad::{self, Confirm, Datagram, Ids, Message, Subject};
use crate::{Call, EventKind, Guid, Handle, Path, RejectReason, SidrRep, State};

/// How a datagram is counted.
pub(super) enum Outcome {
    Handled,
    Duplicate,
    Unexpected,
}

impl Machine {
    pub(super) fn receive(&mut self, from: &Path, datagram: &Datagram, now: Instant) {
        let transaction = datagram.transaction;
        let outcome = match (&datagram.message, self.addressee(&datagram.message)) {
            (Message::Req(req), _) => self.on_req(from, transaction, req, now),
            (Message::SidrReq(req), _) => self.on_sidr_req(from, transaction, req),
            (Message::Rep(rep), Some(handle))
                if self.refuse_stale_rep(handle, transaction, rep, now) =>
            {
                Outcome::Handled
            }
            (_, Some(handle)) => self
                .step(handle, |connection, cx| {
                    connection.receive(cx, from, datagram, now)
                })
                .unwrap_or(Outcome::Unexpected),
            // We have forgotten the connection, which is all that the peer wants to hear.
            (Message::Dreq(dreq), None) => {
                self.cx.send(from, transaction, empty_drep(dreq));
                Outcome::Unexpected
            }
            (_, None) => Outcome::Unexpected,
        };
        match outcome {
            Outcome::Handled => {}
            Outcome::Duplicate => self.cx.counters.duplicates += 1,
            Outcome::Unexpected => self.cx.counters.unexpected += 1,
        }
    }

    /// The id that a message is for. Both communication ids must agree once both are known.
    fn addressee(&self, message: &Message) -> Option<Handle> {
        let ids = match message {
            Message::Req(_) | Message::SidrReq(_) => return None,
            Message::SidrRep(rep) => return self.cx.find(Key::Local(rep.request)),
            Message::Rej(rej) if rej.reason == RejectReason::TIMEOUT && rej.ids.receiver.0 == 0 => {
                let guid = Guid(u64::from_be_bytes(*rej.info.as_bytes().first_chunk()?));
                return self.cx.find(Key::Remote(guid, rej.ids.sender));
            }
            Message::Rej(mad::Rej { ids, .. })
            | Message::Mra(mad::Mra { ids, .. })
            | Message::Rep(mad::Rep { ids, .. })
            | Message::Rtu(Confirm { ids, .. })
            | Message::Dreq(mad::Dreq { ids, .. })
            | Message::Drep(Confirm { ids, .. })
            | Message::Lap(mad::Lap { ids, .. })
            | Message::Apr(mad::Apr { ids, .. }) => ids,
        };
        let connection = self
            .connections
            .get(&self.cx.find(Key::Local(ids.receiver))?)?;
        let agrees = match connection.state.base() {
            State::Idle => false,
            State::ReqSent => true,
            _ => connection.ids.receiver == ids.sender,
        };
        agrees.then_some(connection.handle)
    }

    /// Refuses a REP whose ids or queue pair belong to a connection that we still hold.
    fn refuse_stale_rep(
        &mut self,
        handle: Handle,
        transaction: u64,
        rep: &mad::Rep,
        now: Instant,
    ) -> bool {
        let Some(connection) = self
            .connections
            .get(&handle)
            .filter(|c| c.state.base() == State::ReqSent)
        else {
            return false;
        };
        let (route, qpn) = (
            connection.route,
            convert::rep_from_wire(rep, connection.terms.qp_type)
                .offer
                .qpn,
        );
        let stale = self
            .cx
            .find(Key::Remote(rep.guid, rep.ids.sender))
            .is_some()
            || self.end_stale(Key::QueuePair(rep.guid, qpn), now);
        if stale {
            self.cx.refuse(
                &route,
                transaction,
                rep.ids.reversed(),
                Subject::Rep,
                RejectReason::STALE_CONNECTION,
            );
        }
        stale
    }

    /// If a connection holds the peer's queue pair `key`, the peer has forgotten it: disconnects it.
    pub(super) fn end_stale(&mut self, key: Key, now: Instant) -> bool {
        let Some(older) = self.cx.find(key) else {
            return false;
        };
        // Short of established, the older one is already on its way to an end.
        self.step(older, |connection, cx| {
            connection.call(cx, Call::Dreq, &[], now).ok()
        });
        true
    }
}

fn empty_drep(dreq: &mad::Dreq) -> Message {
    Message::Drep(Confirm {
        ids: Ids::reversed(dreq.ids),
        ..Confirm::default()
    })
}

impl Connection {
    fn receive(
        &mut self,
        cx: &mut Context,
        from: &Path,
        datagram: &Datagram,
        now: Instant,
    ) -> Outcome {
        use State::*;
        let transaction = datagram.transaction;
        match (self.state.base(), &datagram.message) {
            (ReqSent, Message::Rep(rep)) => self.on_rep(cx, rep),
            (RepRcvd, Message::Rep(_)) => self.repeat(cx, self.saved_mra),
            (Established, Message::Rep(_)) => self.repeat(cx, self.saved_confirmation),
            (RepSent, Message::Rtu(rtu)) => {
                self.enter_established();
                self.handled(cx, EventKind::RtuReceived, &rtu.private_data)
            }
            (_, Message::Mra(mra)) => self.on_mra(cx, mra, now),
            (_, Message::Rej(rej)) => self.on_rej(cx, rej, now),
            (_, Message::Dreq(dreq)) if dreq.remote_qpn == self.terms.local_qpn => {
                self.on_dreq(cx, transaction, dreq)
            }
            (DreqSent | DreqRcvd, Message::Drep(drep)) => {
                self.enter_timewait(now);
                self.handled(cx, EventKind::DrepReceived, &drep.private_data)
            }
            (Established, Message::Lap(lap)) => self.on_lap(cx, from, transaction, lap),
            (Established, Message::Apr(apr)) => self.on_apr(cx, transaction, apr),
            (SidrReqSent, Message::SidrRep(rep)) => {
                self.enter_idle(cx);
                let answer = SidrRep {
                    status: rep.status,
                    qpn: rep.qpn,
                    qkey: rep.qkey,
                };
                self.report(
                    cx,
                    EventKind::SidrRepReceived(answer),
                    &rep.private_data,
                    rep.info.as_bytes(),
                );
                Outcome::Handled
            }
            _ => Outcome::Unexpected,
        }
    }

    fn handled(&self, cx: &mut Context, kind: EventKind, private_data: &[u8]) -> Outcome {
        self.report(cx, kind, private_data, &[]);
        Outcome::Handled
    }

    /// Answers a duplicate as the original was answered, if it was.
    pub(super) fn repeat(&self, cx: &mut Context, answer: Option<Message>) -> Outcome {
        if let Some(answer) = answer {
            self.send(cx, answer);
        }
        Outcome::Duplicate
    }

    fn on_rep(&mut self, cx: &mut Context, wire: &mad::Rep) -> Outcome {
        let rep = convert::rep_from_wire(wire, self.terms.qp_type);
        self.stop_timer();
        (self.state, self.ids.receiver) = (State::RepRcvd, wire.ids.sender);
        self.claim(cx, Key::Remote(wire.guid, wire.ids.sender));
        self.claim(cx, Key::QueuePair(wire.guid, rep.offer.qpn));
        self.terms.received(&rep.offer);
        self.terms.remote_ack_delay = rep.target_ack_delay;
        self.terms.qp_timeout = self.terms.ack_timeout(&self.terms.path);
        let kind = EventKind::RepReceived {
            rep,
            remote_guid: wire.guid,
            remote_qkey: wire.qkey,
        };
        self.handled(cx, kind, &wire.private_data)
    }

    fn on_mra(&mut self, cx: &mut Context, mra: &mad::Mra, now: Instant) -> Outcome {
        match (self.state, mra.subject, self.lap.phase) {
            (State::ReqSent, Subject::Req, _) => self.state = State::MraReqRcvd,
            (State::RepSent, Subject::Rep, _) => self.state = State::MraRepRcvd,
            (State::Established, Subject::Other, Phase::Sent) => self.lap.phase = Phase::MraRcvd,
            (State::MraReqRcvd | State::MraRepRcvd, ..)
            | (State::Established, _, Phase::MraRcvd) => {
                return Outcome::Duplicate;
            }
            _ => return Outcome::Unexpected,
        }
        self.extend_wait(
            mra.service_timeout.duration() + self.terms.qp_timeout.duration(),
            now,
        );
        self.handled(
            cx,
            EventKind::MraReceived(mra.service_timeout),
            &mra.private_data,
        )
    }

    fn on_rej(&mut self, cx: &mut Context, rej: &mad::Rej, now: Instant) -> Outcome {
        use State::*;
        let stale = rej.reason == RejectReason::STALE_CONNECTION;
        match (self.state.base(), self.lap.phase) {
            (ReqSent | ReqRcvd | RepSent, _) if !stale => self.enter_idle(cx),
            (ReqSent | ReqRcvd | RepSent | RepRcvd | DreqSent, _) => self.enter_timewait(now),
            // An answered LAP proves that the peer was established too, so this REJ is a stray.
            (Established, Phase::Unused | Phase::Sent) => self.enter_timewait(now),
            _ => return Outcome::Unexpected,
        }
        self.report(
            cx,
            EventKind::RejReceived(rej.reason),
            &rej.private_data,
            rej.info.as_bytes(),
        );
        Outcome::Handled
    }

    fn on_dreq(&mut self, cx: &mut Context, transaction: u64, dreq: &mad::Dreq) -> Outcome {
        match self.state.base() {
            State::Established | State::RepSent | State::DreqSent => {
                self.stop_timer();
                (self.state, self.transaction) = (State::DreqRcvd, transaction);
                self.handled(cx, EventKind::DreqReceived, &dreq.private_data)
            }
            State::DreqRcvd => Outcome::Duplicate,
            State::Timewait => {
                let saved = self
                    .saved_confirmation
                    .filter(|saved| matches!(saved, Message::Drep(_)));
                self.transaction = transaction;
                self.repeat(cx, saved.or(Some(empty_drep(dreq))))
            }
            _ => Outcome::Unexpected,
        }
    }
}
