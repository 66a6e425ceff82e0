//! Between the kernel's records and this crate's values.

use rxm_verbs::{Access, AddressVector, GlobalRoute, QpAttributes, QpCapacity, QpMask, QpState};
use zerocopy::FromBytes;

use super::{
    AhAttr, Event, IdAttr, MraEvent, PathRecord, QpAttr, RepEvent, ReqEvent, SidrRepEvent,
    SidrReqEvent, StatusEvent,
};
use crate::{
    AprStatus, Attributes, CommId, Error, EventKind, Gid, Guid, Mtu, Offer, Path, Psn, QpType, Qpn,
    RejectReason, Rep, Req, Result, SendStatus, ServiceId, SidrRep, SidrStatus, TimeCode, limits,
};

/// The selector that means "exactly this value".
const EXACTLY: u8 = 2;

impl From<&Path> for PathRecord {
    fn from(path: &Path) -> Self {
        Self {
            dgid: path.destination.0,
            sgid: path.source.0,
            dlid: path.destination_lid.into(),
            slid: path.source_lid.into(),
            raw_traffic: 0,
            flow_label: path.flow_label.into(),
            reversible: 1,
            mtu: path.mtu as u32,
            pkey: path.pkey.into(),
            hop_limit: path.hop_limit,
            traffic_class: path.traffic_class,
            numb_path: 1,
            sl: path.service_level,
            mtu_selector: EXACTLY,
            rate_selector: EXACTLY,
            rate: path.rate,
            packet_life_time_selector: EXACTLY,
            packet_life_time: path.packet_lifetime.0,
            preference: 0,
        }
    }
}

impl From<&PathRecord> for Path {
    /// The kernel passes on a peer's MTU code unchecked; one that means nothing becomes the smallest.
    fn from(record: &PathRecord) -> Self {
        Self {
            source: Gid(record.sgid),
            destination: Gid(record.dgid),
            source_lid: record.slid.get(),
            destination_lid: record.dlid.get(),
            flow_label: record.flow_label.get(),
            hop_limit: record.hop_limit,
            traffic_class: record.traffic_class,
            pkey: record.pkey.get(),
            service_level: record.sl,
            mtu: Mtu::from_code(record.mtu).unwrap_or(Mtu::B256),
            rate: record.rate,
            packet_lifetime: TimeCode(record.packet_life_time),
        }
    }
}

impl From<IdAttr> for Attributes {
    fn from(attr: IdAttr) -> Self {
        Self {
            service: ServiceId(attr.service_id.get()),
            service_mask: attr.service_mask.get(),
            local_id: CommId(attr.local_id.get()),
            remote_id: CommId(attr.remote_id.get()),
        }
    }
}

impl From<AhAttr> for AddressVector {
    fn from(ah: AhAttr) -> Self {
        let AhAttr {
            flow_label,
            sgid_index,
            hop_limit,
            traffic_class,
            dlid,
            sl,
            src_path_bits,
            static_rate,
            is_global,
            port_num,
            ..
        } = ah;
        let grh = GlobalRoute {
            dgid: Gid(ah.dgid),
            flow_label,
            sgid_index,
            hop_limit,
            traffic_class,
        };
        Self {
            grh,
            dlid,
            sl,
            src_path_bits,
            static_rate,
            is_global,
            port_num,
        }
    }
}

impl From<QpAttr> for crate::QpAttr {
    fn from(attr: QpAttr) -> Self {
        let attributes = QpAttributes {
            qp_state: QpState(attr.qp_state),
            cur_qp_state: QpState(attr.cur_qp_state),
            path_mtu: attr.path_mtu,
            path_mig_state: attr.path_mig_state,
            qkey: attr.qkey,
            rq_psn: attr.rq_psn,
            sq_psn: attr.sq_psn,
            dest_qp_num: attr.dest_qp_num,
            qp_access_flags: Access::from_bits_truncate(attr.access_flags),
            cap: QpCapacity {
                max_send_wr: attr.max_send_wr,
                max_recv_wr: attr.max_recv_wr,
                max_send_sge: attr.max_send_sge,
                max_recv_sge: attr.max_recv_sge,
                max_inline_data: attr.max_inline_data,
            },
            ah_attr: attr.ah.into(),
            alt_ah_attr: attr.alt_ah.into(),
            pkey_index: attr.pkey_index,
            alt_pkey_index: attr.alt_pkey_index,
            en_sqd_async_notify: attr.en_sqd_async_notify,
            sq_draining: attr.sq_draining,
            max_rd_atomic: attr.max_rd_atomic,
            max_dest_rd_atomic: attr.max_dest_rd_atomic,
            min_rnr_timer: attr.min_rnr_timer,
            port_num: attr.port_num,
            timeout: attr.timeout,
            retry_cnt: attr.retry_cnt,
            rnr_retry: attr.rnr_retry,
            alt_port_num: attr.alt_port_num,
            alt_timeout: attr.alt_timeout,
            rate_limit: 0,
        };
        Self {
            attributes,
            mask: QpMask::from_bits_truncate(attr.mask),
        }
    }
}

impl Event {
    /// Whether `id` is a new id, made by a request to the listener that `uid` names.
    pub fn is_request(&self) -> bool {
        matches!(self.event, 1 | 16)
    }

    /// What happened, and how many bytes of private data came with it. A REQ's service id is left
    /// zero: ATTR_ID on the new id tells it.
    pub fn decode(&self) -> Result<(EventKind, usize)> {
        let status = self.body::<StatusEvent>().status;
        Ok(match self.event {
            0 => (EventKind::ReqError(SendStatus(status)), 0),
            1 => (self.req_received()?, limits::REQ),
            2 => (EventKind::RepError(SendStatus(status)), 0),
            3 => (self.rep_received(), limits::REP),
            4 => (EventKind::RtuReceived, limits::RTU),
            5 => (EventKind::UserEstablished, 0),
            6 => (EventKind::DreqError(SendStatus(status)), 0),
            7 => (EventKind::DreqReceived, limits::DREQ),
            8 => (EventKind::DrepReceived, limits::DREP),
            9 => (EventKind::TimewaitExit, 0),
            10 => (
                EventKind::MraReceived(TimeCode(self.body::<MraEvent>().timeout)),
                limits::MRA,
            ),
            11 => (
                EventKind::RejReceived(RejectReason(status as u16)),
                limits::REJ,
            ),
            12 => (EventKind::LapError(SendStatus(status)), 0),
            13 => (
                EventKind::LapReceived(Path::from(&self.body::<PathRecord>())),
                limits::LAP,
            ),
            14 => (EventKind::AprReceived(AprStatus(status as u8)), limits::APR),
            15 => (EventKind::SidrReqError(SendStatus(status)), 0),
            16 => {
                let SidrReqEvent { pkey, port, .. } = self.body();
                (
                    EventKind::SidrReqReceived {
                        pkey,
                        port,
                        addresses: None,
                    },
                    limits::SIDR_REQ,
                )
            }
            17 => {
                let SidrRepEvent { qkey, qpn, .. } = self.body();
                let answer = SidrRep {
                    status: SidrStatus(status as u8),
                    qpn: Qpn(qpn),
                    qkey,
                };
                (EventKind::SidrRepReceived(answer), limits::SIDR_REP)
            }
            value => {
                return Err(Error::BadResponse {
                    what: "event",
                    value,
                });
            }
        })
    }

    fn body<T: FromBytes>(&self) -> T {
        T::read_from_prefix(&self.body)
            .expect("the body is as large as the largest record")
            .0
    }

    fn req_received(&self) -> Result<EventKind> {
        let body: ReqEvent = self.body();
        let bad_type = Error::BadResponse {
            what: "queue-pair type",
            value: body.qp_type,
        };
        let req = Req {
            service: ServiceId(0),
            path: Path::from(&body.primary_path),
            alternate_path: (self.present & Self::HAS_ALTERNATE != 0)
                .then(|| Path::from(&body.alternate_path)),
            addresses: None,
            qp_type: QpType::from_code(body.qp_type).ok_or(bad_type)?,
            offer: Offer {
                qpn: Qpn(body.remote_qpn),
                starting_psn: Some(Psn(body.starting_psn)),
                responder_resources: body.responder_resources,
                initiator_depth: body.initiator_depth,
                flow_control: body.flow_control != 0,
                rnr_retry_count: body.rnr_retry_count,
                srq: body.srq != 0,
            },
            retry_count: body.retry_count,
            remote_response_timeout: TimeCode(body.remote_cm_response_timeout),
            local_response_timeout: TimeCode(body.local_cm_response_timeout),
            max_retries: 0,
        };
        Ok(EventKind::ReqReceived {
            req,
            remote_guid: Guid(body.remote_ca_guid.get()),
            remote_qkey: body.remote_qkey,
            port: body.port,
        })
    }

    fn rep_received(&self) -> EventKind {
        let body: RepEvent = self.body();
        let offer = Offer {
            qpn: Qpn(body.remote_qpn),
            starting_psn: Some(Psn(body.starting_psn)),
            responder_resources: body.responder_resources,
            initiator_depth: body.initiator_depth,
            flow_control: body.flow_control != 0,
            rnr_retry_count: body.rnr_retry_count,
            srq: body.srq != 0,
        };
        let rep = Rep {
            offer,
            failover: body.failover_accepted,
            target_ack_delay: TimeCode(body.target_ack_delay),
        };
        EventKind::RepReceived {
            rep,
            remote_guid: Guid(body.remote_ca_guid.get()),
            remote_qkey: body.remote_qkey,
        }
    }
}
