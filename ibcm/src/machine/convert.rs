//! Between the caller's parameters and the wire's fields.

use crate::mad::{self, Ids, Padded, PathBlock};
use crate::{Addresses, CommId, Mtu, Offer, Path, Port, QpType, RejectReason, Rep, Req, Result};

/// Stands for both LIDs of a routed path.
const PERMISSIVE_LID: u16 = 0xFFFF;

pub(super) fn path_to_wire(path: &Path, port: &Port) -> PathBlock {
    // A zero LID would mark an alternate path as absent, and RoCE has no other.
    let lid = |lid| {
        if path.is_routed() || port.ethernet {
            PERMISSIVE_LID
        } else {
            lid
        }
    };
    PathBlock {
        local_lid: lid(path.source_lid),
        remote_lid: lid(path.destination_lid),
        local_gid: path.source,
        remote_gid: path.destination,
        flow_label: path.flow_label,
        rate: path.rate,
        traffic_class: path.traffic_class,
        hop_limit: path.hop_limit,
        service_level: path.service_level,
        subnet_local: !path.is_routed(),
        ack_timeout: path.packet_lifetime.doubled().plus(port.ack_delay),
    }
}

/// The receiver's view of a path. A routed one takes its LIDs from the datagram that brought it.
pub(super) fn path_from_wire(block: &PathBlock, pkey: u16, mtu: Mtu, from: &Path) -> Path {
    let lid = |named, seen| if named == PERMISSIVE_LID { seen } else { named };
    Path {
        source: block.remote_gid,
        destination: block.local_gid,
        source_lid: lid(block.remote_lid, from.source_lid),
        destination_lid: lid(block.local_lid, from.destination_lid),
        flow_label: block.flow_label,
        hop_limit: block.hop_limit,
        traffic_class: block.traffic_class,
        pkey,
        service_level: block.service_level,
        mtu,
        rate: block.rate,
        packet_lifetime: block.ack_timeout.halved(),
    }
}

pub(super) fn req_to_wire(
    req: &Req,
    sender: CommId,
    port: &Port,
    private_data: &[u8],
) -> Result<mad::Req> {
    let (transport, extended_transport) = match req.qp_type {
        QpType::Rc => (0, 0),
        QpType::Uc => (1, 0),
        QpType::XrcInitiator | QpType::XrcTarget => (3, 1),
    };
    Ok(mad::Req {
        sender,
        service: req.service,
        guid: port.guid,
        qkey: 0,
        qpn: req.offer.qpn,
        responder_resources: req.offer.responder_resources,
        initiator_depth: req.offer.initiator_depth,
        remote_response_timeout: req.remote_response_timeout,
        transport,
        flow_control: req.offer.flow_control,
        psn: req.offer.starting_psn.unwrap_or_default(),
        local_response_timeout: req.local_response_timeout,
        retry_count: req.retry_count,
        pkey: req.path.pkey,
        mtu: req.path.mtu as u8,
        rnr_retry_count: req.offer.rnr_retry_count,
        max_retries: req.max_retries,
        srq: req.offer.srq,
        extended_transport,
        primary: path_to_wire(&req.path, port),
        alternate: req
            .alternate_path
            .map(|path| path_to_wire(&path, port))
            .unwrap_or_default(),
        private_data: Padded::new(&Addresses::prefix(req.wire_addresses(), private_data))?,
    })
}

/// A request in the receiver's terms, with the application's part of its private data, or the
/// reason to refuse it.
pub(super) fn req_from_wire<'a>(
    wire: &'a mad::Req,
    port: &Port,
    from: &Path,
) -> Result<(Req, &'a [u8]), RejectReason> {
    let qp_type = match (wire.transport, wire.extended_transport) {
        (0, _) => QpType::Rc,
        (1, _) => QpType::Uc,
        (3, 1) => QpType::XrcTarget,
        _ => return Err(RejectReason::INVALID_TRANSPORT),
    };
    let mtu = Mtu::from_code(wire.mtu.into()).ok_or(RejectReason::INVALID_MTU)?;
    let usable = |block, reason| {
        let path = path_from_wire(block, wire.pkey, mtu, from);
        port.resolve(&path).map(|_| path).or(Err(reason))
    };
    let (addresses, private_data) = Addresses::split(wire.service, &wire.private_data);
    let req = Req {
        service: wire.service,
        path: usable(&wire.primary, RejectReason::INVALID_GID)?,
        alternate_path: match wire.alternate.local_lid {
            0 => None,
            _ => Some(usable(&wire.alternate, RejectReason::INVALID_ALT_GID)?),
        },
        addresses,
        qp_type,
        offer: Offer {
            qpn: wire.qpn,
            starting_psn: Some(wire.psn),
            responder_resources: wire.initiator_depth,
            initiator_depth: wire.responder_resources,
            flow_control: wire.flow_control,
            rnr_retry_count: wire.rnr_retry_count,
            srq: wire.srq,
        },
        retry_count: wire.retry_count,
        remote_response_timeout: wire.local_response_timeout,
        local_response_timeout: wire.remote_response_timeout,
        max_retries: wire.max_retries,
    };
    Ok((req, private_data))
}

pub(super) fn rep_to_wire(
    rep: &Rep,
    ids: Ids,
    qp_type: QpType,
    port: &Port,
    private_data: &[u8],
) -> Result<mad::Rep> {
    let mut wire = mad::Rep {
        ids,
        psn: rep.offer.starting_psn.unwrap_or_default(),
        responder_resources: rep.offer.responder_resources,
        initiator_depth: rep.offer.initiator_depth,
        target_ack_delay: port.ack_delay,
        failover: rep.failover,
        flow_control: rep.offer.flow_control,
        rnr_retry_count: rep.offer.rnr_retry_count,
        srq: rep.offer.srq,
        guid: port.guid,
        private_data: Padded::new(private_data)?,
        ..mad::Rep::default()
    };
    match qp_type {
        QpType::XrcTarget => wire.eecn = rep.offer.qpn,
        _ => wire.qpn = rep.offer.qpn,
    }
    Ok(wire)
}

pub(super) fn rep_from_wire(wire: &mad::Rep, qp_type: QpType) -> Rep {
    Rep {
        offer: Offer {
            qpn: if qp_type == QpType::XrcInitiator {
                wire.eecn
            } else {
                wire.qpn
            },
            starting_psn: Some(wire.psn),
            responder_resources: wire.initiator_depth,
            initiator_depth: wire.responder_resources,
            flow_control: wire.flow_control,
            rnr_retry_count: wire.rnr_retry_count,
            srq: wire.srq,
        },
        failover: wire.failover,
        target_ack_delay: wire.target_ack_delay,
    }
}
