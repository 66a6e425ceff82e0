//! What the application's calls do in each state.

use std::time::{Duration, Instant};

use super::alternate::Phase;
use super::connection::Connection;
use super::context::Context;
use super::convert;
use super::terms::Terms;
use crate::mad::{self, Confirm, Info, Message, Padded, Subject};
use crate::{
    Addresses, Call, CommId, Error, EventKind, Mra, Notification, RejectReason, Rep, Req, Result,
    SidrRep, SidrReq, State,
};

impl Connection {
    pub(super) fn call(
        &mut self,
        cx: &mut Context,
        call: Call<'_>,
        data: &[u8],
        now: Instant,
    ) -> Result<()> {
        use State::*;
        match (self.state.base(), call) {
            (Idle, Call::Req(req)) => self.send_req(cx, req, data, now),
            (ReqRcvd, Call::Rep(rep)) => self.send_rep(cx, rep, data, now),
            (RepRcvd, Call::Rtu) => self.send_rtu(cx, data),
            (Established, Call::Dreq) => self.send_dreq(cx, data, now),
            (DreqRcvd, Call::Drep) => self.send_drep(cx, data, now),
            (ReqSent | ReqRcvd | RepSent | RepRcvd, Call::Rej(reason, info)) => {
                self.send_rej(cx, reason, info, data, now)
            }
            (_, Call::Mra(mra)) => self.send_mra(cx, mra, data),
            (Established, Call::Lap(path)) if self.lap.is_idle() => {
                self.send_lap(cx, path, data, now)
            }
            (Established, Call::Apr(status, info)) if self.lap.owes_answer() => {
                self.send_apr(cx, status, info, data)
            }
            (Idle, Call::SidrReq(req)) => self.send_sidr_req(cx, req, data, now),
            (SidrReqRcvd, Call::SidrRep(rep, info)) => self.send_sidr_rep(cx, rep, info, data),
            _ => Err(Error::wrong_state(call.name(), self.state)),
        }
    }

    pub(super) fn notify(&mut self, cx: &mut Context, notification: Notification) -> Result<()> {
        match (self.state.base(), notification) {
            (State::RepSent, Notification::Established) => {
                self.enter_established();
                self.report(cx, EventKind::UserEstablished, &[], &[]);
                Ok(())
            }
            (State::Established, Notification::PathMigrated) if self.lap.is_idle() => {
                self.migrate()
            }
            _ => Err(Error::wrong_state("notify", self.state)),
        }
    }

    fn send_req(&mut self, cx: &mut Context, req: &Req, data: &[u8], now: Instant) -> Result<()> {
        for path in std::iter::once(&req.path).chain(&req.alternate_path) {
            cx.port.resolve(path)?;
        }
        let req = &mut { *req };
        req.offer.starting_psn.get_or_insert(cx.random_psn());
        self.begin(cx, State::ReqSent, req.service, req.path);
        let wait = 2 * req.path.packet_lifetime.duration() + req.remote_response_timeout.duration();
        self.terms = Terms::new(req, wait);
        self.terms.offered(&req.offer);
        let wire = convert::req_to_wire(req, self.ids.sender, &cx.port, data)?;
        self.send_until_answered(cx, Message::Req(wire), now);
        Ok(())
    }

    fn send_rep(&mut self, cx: &mut Context, rep: &Rep, data: &[u8], now: Instant) -> Result<()> {
        let rep = &mut { *rep };
        rep.offer.starting_psn.get_or_insert(self.terms.rq_psn);
        let wire = convert::rep_to_wire(rep, self.ids, self.terms.qp_type, &cx.port, data)?;
        self.terms.offered(&rep.offer);
        self.state = State::RepSent;
        self.send_until_answered(cx, Message::Rep(wire), now);
        Ok(())
    }

    fn confirm(
        &mut self,
        cx: &mut Context,
        kind: fn(Confirm) -> Message,
        data: &[u8],
    ) -> Result<()> {
        let message = kind(Confirm {
            ids: self.ids,
            private_data: Padded::new(data)?,
        });
        self.saved_confirmation = Some(message);
        self.send(cx, message);
        Ok(())
    }

    fn send_rtu(&mut self, cx: &mut Context, data: &[u8]) -> Result<()> {
        self.confirm(cx, Message::Rtu, data)?;
        self.enter_established();
        Ok(())
    }

    fn send_dreq(&mut self, cx: &mut Context, data: &[u8], now: Instant) -> Result<()> {
        let dreq = mad::Dreq {
            ids: self.ids,
            remote_qpn: self.terms.remote_qpn,
            private_data: Padded::new(data)?,
        };
        self.state = State::DreqSent;
        self.send_until_answered(cx, Message::Dreq(dreq), now);
        Ok(())
    }

    fn send_drep(&mut self, cx: &mut Context, data: &[u8], now: Instant) -> Result<()> {
        self.confirm(cx, Message::Drep, data)?;
        self.enter_timewait(now);
        Ok(())
    }

    fn send_rej(
        &mut self,
        cx: &mut Context,
        reason: RejectReason,
        info: &[u8],
        data: &[u8],
        now: Instant,
    ) -> Result<()> {
        let subject = match self.state.base() {
            State::ReqRcvd => Subject::Req,
            State::RepRcvd => Subject::Rep,
            _ => Subject::Other,
        };
        let mut rej = mad::Rej {
            ids: self.ids,
            subject,
            reason,
            info: Info::new(info)?,
            private_data: Padded::new(data)?,
        };
        if self.state == State::ReqRcvd {
            // The peer has never been told our id.
            rej.ids.sender = CommId(0);
        }
        self.send(cx, Message::Rej(rej));
        self.half_open_at = None;
        match self.state.base() {
            // The peer may have our REP, and be sending already.
            State::RepSent => self.enter_timewait(now),
            _ => self.enter_idle(cx),
        }
        Ok(())
    }

    fn send_mra(&mut self, cx: &mut Context, mra: Mra, data: &[u8]) -> Result<()> {
        let private_data = Padded::new(data)?;
        let subject = match (self.state, self.lap.phase) {
            (State::ReqRcvd, _) => Subject::Req,
            (State::RepRcvd, _) => Subject::Rep,
            (State::Established, Phase::Rcvd) => Subject::Other,
            _ => return Err(Error::wrong_state("send_mra", self.state)),
        };
        match subject {
            Subject::Req => self.state = State::MraReqSent,
            Subject::Rep => self.state = State::MraRepSent,
            Subject::Other => self.lap.phase = Phase::MraSent,
        }
        let message = Message::Mra(mad::Mra {
            ids: self.ids,
            subject,
            service_timeout: mra.service_timeout,
            private_data,
        });
        self.saved_mra = Some(message);
        if !mra.deferred {
            self.send(cx, message);
        }
        Ok(())
    }

    fn send_sidr_req(
        &mut self,
        cx: &mut Context,
        req: &SidrReq,
        data: &[u8],
        now: Instant,
    ) -> Result<()> {
        cx.port.resolve(&req.path)?;
        let private_data = Padded::new(&Addresses::prefix(req.wire_addresses(), data))?;
        self.begin(cx, State::SidrReqSent, req.service, req.path);
        (self.terms.wait, self.terms.max_retries) =
            (req.timeout.max(Duration::from_millis(1)), req.max_retries);
        let wire = mad::SidrReq {
            request: self.ids.sender,
            pkey: req.path.pkey,
            service: req.service,
            private_data,
        };
        self.send_until_answered(cx, Message::SidrReq(wire), now);
        Ok(())
    }

    fn send_sidr_rep(
        &mut self,
        cx: &mut Context,
        rep: &SidrRep,
        info: &[u8],
        data: &[u8],
    ) -> Result<()> {
        let wire = mad::SidrRep {
            request: self.ids.receiver,
            status: rep.status,
            qpn: rep.qpn,
            service: self.service,
            qkey: rep.qkey,
            info: Info::new(info)?,
            private_data: Padded::new(data)?,
        };
        self.send(cx, Message::SidrRep(wire));
        self.half_open_at = None;
        self.enter_idle(cx);
        Ok(())
    }
}
