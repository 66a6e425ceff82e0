//! librdmacm's events in the connection manager's terms.

use rxm_verbs::cm::{self, EventKind as Cm, Parameters, PathRecord};

use super::{Entry, RdmaCm};
use crate::{
    Addresses, EventKind, Guid, Handle, Mtu, Offer, Path, Qpn, RejectReason, Rep, Report, Req,
    SendStatus, ServiceId, SidrRep, SidrStatus, State, TimeCode,
};

const TIMED_OUT: SendStatus = SendStatus::RESPONSE_TIMEOUT;

impl RdmaCm {
    /// Queues the report that `event` amounts to, if any.
    pub(super) fn take(&mut self, event: cm::Event) {
        let handle = Handle(event.token);
        let Some(entry) = self.entries.get_mut(&handle) else {
            return;
        };
        if let Cm::Request(id) = event.kind {
            let service = entry.service;
            return self.take_request(handle, service, id, &event.parameters, &event.data);
        }
        if let Some((state, kind)) = entry.translate(&event) {
            entry.enter(state);
            self.queue(Report::new(handle, kind, &event.data));
        }
    }

    fn take_request(
        &mut self,
        listener: Handle,
        service: ServiceId,
        mut id: cm::Id,
        parameters: &Parameters,
        data: &[u8],
    ) {
        // The listener hears every device. Dropping the id refuses what came to another.
        let ours = id.device().as_ref() == Some(&self.device);
        let (true, Some(source), Some(local)) = (ours, id.peer_address(), id.local_address())
        else {
            return;
        };
        let (addresses, port) = (
            Some(Addresses {
                source,
                destination: local.ip(),
            }),
            self.device.1,
        );
        let path = id
            .path()
            .map_or(Path::roce(local.ip(), source.ip()), path_from_record);
        let (state, kind) = if service == ServiceId::udp(local.port()) {
            (
                State::SidrReqRcvd,
                EventKind::SidrReqReceived {
                    pkey: path.pkey,
                    port,
                    addresses,
                },
            )
        } else {
            let usual = Req::new(service, path, Qpn(0));
            let req = Req {
                addresses,
                offer: Offer::from(parameters),
                retry_count: parameters.retry_count,
                max_retries: 0,
                ..usual
            };
            (
                State::ReqRcvd,
                EventKind::ReqReceived {
                    req,
                    remote_guid: Guid(0),
                    remote_qkey: 0,
                    port,
                },
            )
        };
        let handle = self.last_handle.advance();
        id.set_token(handle.0);
        self.entries
            .insert(handle, Entry::new(state, service, Some(id)));
        self.queue(Report {
            listener: Some(listener),
            ..Report::new(handle, kind, data)
        });
    }
}

impl Entry {
    fn translate(&self, event: &cm::Event) -> Option<(State, EventKind)> {
        use State::*;
        Some(match (self.state, &event.kind) {
            (ReqSent, Cm::Response) => {
                let rep = Rep {
                    offer: Offer::from(&event.parameters),
                    ..Rep::new(Qpn(0))
                };
                (
                    RepRcvd,
                    EventKind::RepReceived {
                        rep,
                        remote_guid: Guid(0),
                        remote_qkey: 0,
                    },
                )
            }
            (RepSent, Cm::Established) => (Established, EventKind::RtuReceived),
            (_, Cm::Established) if self.notified => (self.state, EventKind::UserEstablished),
            (SidrReqSent, Cm::Established) => {
                let service = event.datagram?;
                (
                    Idle,
                    EventKind::SidrRepReceived(SidrRep::resolved(
                        Qpn(service.qp_num),
                        service.qkey,
                    )),
                )
            }
            (SidrReqSent, Cm::Unreachable) if event.status > 0 => (
                Idle,
                EventKind::SidrRepReceived(SidrRep::refused(SidrStatus(event.status as u8))),
            ),
            (SidrReqSent, Cm::Unreachable) => (Idle, EventKind::SidrReqError(TIMED_OUT)),
            (ReqSent, Cm::Unreachable) => (Idle, EventKind::ReqError(TIMED_OUT)),
            (RepSent, Cm::Unreachable) => (Idle, EventKind::RepError(TIMED_OUT)),
            (SidrReqSent, Cm::AddressError | Cm::DeviceRemoved) => {
                (Idle, EventKind::SidrReqError(SendStatus::UNREACHABLE))
            }
            (ReqSent, Cm::ConnectError | Cm::DeviceRemoved) => {
                (Idle, EventKind::ReqError(SendStatus::UNREACHABLE))
            }
            (RepSent, Cm::ConnectError | Cm::DeviceRemoved) => {
                (Idle, EventKind::RepError(SendStatus::UNREACHABLE))
            }
            (Established | DreqSent, Cm::DeviceRemoved) => {
                (Idle, EventKind::DreqError(SendStatus::UNREACHABLE))
            }
            (_, Cm::Rejected) => (
                Idle,
                EventKind::RejReceived(RejectReason(event.status as u16)),
            ),
            (DreqSent, Cm::Disconnected) if event.status != 0 => {
                (Timewait, EventKind::DreqError(TIMED_OUT))
            }
            (DreqSent, Cm::Disconnected) => {
                // A DREQ that crossed ours looks the same and needs a DREP. Otherwise this does nothing.
                self.id.as_ref()?.disconnect().ok();
                (Timewait, EventKind::DrepReceived)
            }
            (Established | RepSent, Cm::Disconnected) => (DreqRcvd, EventKind::DreqReceived),
            (_, Cm::TimeWaitExit) => (Idle, EventKind::TimewaitExit),
            _ => return None,
        })
    }
}

fn path_from_record(record: PathRecord) -> Path {
    Path {
        source: record.sgid,
        destination: record.dgid,
        source_lid: u16::from_be_bytes(record.slid),
        destination_lid: u16::from_be_bytes(record.dlid),
        flow_label: u32::from_be_bytes(record.flow_label),
        hop_limit: record.hop_limit,
        traffic_class: record.traffic_class,
        pkey: u16::from_be_bytes(record.pkey),
        service_level: record.sl,
        mtu: Mtu::from_code(record.mtu.into()).unwrap_or_default(),
        rate: record.rate,
        packet_lifetime: TimeCode(record.packet_life_time),
    }
}
