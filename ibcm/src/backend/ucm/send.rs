//! The commands that send a message. Everything that one points at outlives its `write`.

use std::io::Write;

use super::{Ucm, source};
use crate::ucm::{self, PathRecord};
use crate::{Addresses, Call, Handle, Rep, Req, Result, SidrReq};

/// In an MRA's time-out: hold it until a duplicate arrives.
const DEFERRED: u8 = 0x80;

impl<N: Write> Ucm<N> {
    pub(super) fn send_call(
        &mut self,
        handle: Handle,
        call: Call<'_>,
        private_data: &[u8],
    ) -> Result<()> {
        let (name, id) = (call.name(), self.number(handle)?);
        let (data, len) = (source(private_data), private_data.len() as u8);
        let plain = ucm::PrivateData {
            data,
            id,
            len,
            ..Default::default()
        };
        let with_info = |status: u32, info: &[u8]| ucm::Info {
            id,
            status,
            info: source(info),
            data,
            info_len: info.len() as u8,
            data_len: len,
            ..Default::default()
        };
        match call {
            Call::Req(req) => self.send_req(id, req, private_data),
            Call::Rep(rep) => self.write(name, rep_command(handle, rep, plain)),
            Call::Rtu => self.write(name, ucm::SendRtu(plain)),
            Call::Dreq => self.write(name, ucm::SendDreq(plain)),
            Call::Drep => self.write(name, ucm::SendDrep(plain)),
            Call::Rej(reason, info) => {
                self.write(name, ucm::SendRej(with_info(reason.0.into(), info)))
            }
            Call::Apr(status, info) => {
                self.write(name, ucm::SendApr(with_info(status.0.into(), info)))
            }
            Call::Mra(mra) => {
                let timeout = mra.service_timeout.0 | if mra.deferred { DEFERRED } else { 0 };
                self.write(
                    name,
                    ucm::SendMra {
                        data,
                        id,
                        len,
                        timeout,
                        ..Default::default()
                    },
                )
            }
            Call::Lap(path) => {
                let record = PathRecord::from(path);
                self.write(
                    name,
                    ucm::SendLap {
                        path: source(&record),
                        data,
                        id,
                        len,
                        ..Default::default()
                    },
                )
            }
            Call::SidrReq(req) => self.send_sidr_req(id, req, private_data),
            Call::SidrRep(rep, info) => {
                let ucm::Info {
                    status,
                    info,
                    info_len,
                    ..
                } = with_info(rep.status.0.into(), info);
                let (qpn, qkey) = (rep.qpn.0, rep.qkey);
                self.write(
                    name,
                    ucm::SendSidrRep {
                        id,
                        qpn,
                        qkey,
                        status,
                        info,
                        data,
                        info_len,
                        data_len: len,
                        ..Default::default()
                    },
                )
            }
        }
    }

    fn send_req(&mut self, id: u32, req: &Req, private_data: &[u8]) -> Result<()> {
        let data = Addresses::prefix(req.wire_addresses(), private_data);
        let (primary, alternate) = (
            PathRecord::from(&req.path),
            req.alternate_path.as_ref().map(PathRecord::from),
        );
        let command = ucm::SendReq {
            id,
            qpn: req.offer.qpn.0,
            qp_type: req.qp_type as u32,
            psn: req.offer.starting_psn.unwrap_or_default().0,
            sid: req.service.0.into(),
            data: source(&data[..]),
            primary_path: source(&primary),
            alternate_path: alternate.as_ref().map_or(0, source),
            len: data.len() as u8,
            responder_resources: req.offer.responder_resources,
            initiator_depth: req.offer.initiator_depth,
            remote_cm_response_timeout: req.remote_response_timeout.0,
            flow_control: req.offer.flow_control.into(),
            local_cm_response_timeout: req.local_response_timeout.0,
            retry_count: req.retry_count,
            rnr_retry_count: req.offer.rnr_retry_count,
            max_cm_retries: req.max_retries,
            srq: req.offer.srq.into(),
            ..Default::default()
        };
        self.write("send_req", command)
    }

    fn send_sidr_req(&mut self, id: u32, req: &SidrReq, private_data: &[u8]) -> Result<()> {
        let (data, path) = (
            Addresses::prefix(req.wire_addresses(), private_data),
            PathRecord::from(&req.path),
        );
        let command = ucm::SendSidrReq {
            id,
            // The kernel reads 0 as "expect no answer".
            timeout_ms: (req.timeout.as_millis() as u32).max(1),
            sid: req.service.0.into(),
            data: source(&data[..]),
            path: source(&path),
            pkey: req.path.pkey,
            len: data.len() as u8,
            max_cm_retries: req.max_retries,
            ..Default::default()
        };
        self.write("send_sidr_req", command)
    }
}

fn rep_command(handle: Handle, rep: &Rep, plain: ucm::PrivateData) -> ucm::SendRep {
    ucm::SendRep {
        uid: handle.0,
        data: plain.data,
        id: plain.id,
        qpn: rep.offer.qpn.0,
        psn: rep.offer.starting_psn.unwrap_or_default().0,
        len: plain.len,
        responder_resources: rep.offer.responder_resources,
        initiator_depth: rep.offer.initiator_depth,
        target_ack_delay: rep.target_ack_delay.0,
        failover_accepted: rep.failover,
        flow_control: rep.offer.flow_control.into(),
        rnr_retry_count: rep.offer.rnr_retry_count,
        srq: rep.offer.srq.into(),
        ..Default::default()
    }
}
