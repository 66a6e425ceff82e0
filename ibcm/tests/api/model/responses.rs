//! What the model stores through a command's response address.

use ibcm::*;
use rxm_verbs::AddressVector;

/// `len` bytes with each piece at its offset.
fn record(len: usize, pieces: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; len];
    for &(at, piece) in pieces {
        bytes[at..at + piece.len()].copy_from_slice(piece);
    }
    bytes
}

fn words(values: &[u32]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_ne_bytes())
        .collect()
}

pub(super) fn attributes(a: &Attributes) -> Vec<u8> {
    let (service, mask) = (a.service.0.to_be_bytes(), a.service_mask.to_be_bytes());
    record(
        24,
        &[
            (0, &service),
            (8, &mask),
            (16, &a.local_id.0.to_be_bytes()),
            (20, &a.remote_id.0.to_be_bytes()),
        ],
    )
}

fn address(ah: &AddressVector) -> Vec<u8> {
    record(
        32,
        &[
            (0, &ah.grh.dgid.0),
            (16, &ah.grh.flow_label.to_ne_bytes()),
            (
                20,
                &[ah.grh.sgid_index, ah.grh.hop_limit, ah.grh.traffic_class],
            ),
            (24, &ah.dlid.to_ne_bytes()),
            (
                26,
                &[
                    ah.sl,
                    ah.src_path_bits,
                    ah.static_rate,
                    ah.is_global,
                    ah.port_num,
                ],
            ),
        ],
    )
}

pub(super) fn qp_attr(
    QpAttr {
        attributes: a,
        mask,
    }: &QpAttr,
) -> Vec<u8> {
    record(
        144,
        &[
            (0, &words(&[mask.bits(), a.qp_state.0])),
            (12, &words(&[a.path_mtu, a.path_mig_state])),
            (
                24,
                &words(&[a.rq_psn, a.sq_psn, a.dest_qp_num, a.qp_access_flags.bits()]),
            ),
            (40, &address(&a.ah_attr)),
            (72, &address(&a.alt_ah_attr)),
            (124, &a.pkey_index.to_ne_bytes()),
            (126, &a.alt_pkey_index.to_ne_bytes()),
            (
                130,
                &[
                    a.max_rd_atomic,
                    a.max_dest_rd_atomic,
                    a.min_rnr_timer,
                    a.port_num,
                    a.timeout,
                ],
            ),
            (
                135,
                &[a.retry_cnt, a.rnr_retry, a.alt_port_num, a.alt_timeout],
            ),
        ],
    )
}

fn path(p: &Path) -> Vec<u8> {
    record(
        64,
        &[
            (0, &p.destination.0),
            (16, &p.source.0),
            (32, &p.destination_lid.to_be_bytes()),
            (34, &p.source_lid.to_be_bytes()),
            (40, &p.flow_label.to_be_bytes()),
            (48, &words(&[p.mtu as u32])),
            (52, &p.pkey.to_be_bytes()),
            (54, &[p.hop_limit, p.traffic_class, 1, p.service_level]),
            (60, &[p.rate, 2, p.packet_lifetime.0]),
        ],
    )
}

fn req(req: &Req, guid: Guid, qkey: u32, port: u8) -> Vec<u8> {
    let o = req.offer;
    record(
        168,
        &[
            (0, &path(&req.path)),
            (
                64,
                &req.alternate_path.as_ref().map(path).unwrap_or_default(),
            ),
            (128, &guid.0.to_be_bytes()),
            (
                136,
                &words(&[qkey, o.qpn.0, req.qp_type as u32, o.starting_psn.unwrap().0]),
            ),
            (
                152,
                &[
                    o.responder_resources,
                    o.initiator_depth,
                    req.local_response_timeout.0,
                    o.flow_control.into(),
                ],
            ),
            (
                156,
                &[
                    req.remote_response_timeout.0,
                    req.retry_count,
                    o.rnr_retry_count,
                    o.srq.into(),
                    port,
                ],
            ),
        ],
    )
}

fn rep(rep: &Rep, guid: Guid, qkey: u32) -> Vec<u8> {
    let o = rep.offer;
    record(
        32,
        &[
            (0, &guid.0.to_be_bytes()),
            (8, &words(&[qkey, o.qpn.0, o.starting_psn.unwrap().0])),
            (
                20,
                &[
                    o.responder_resources,
                    o.initiator_depth,
                    rep.target_ack_delay.0,
                    rep.failover,
                ],
            ),
            (
                24,
                &[o.flow_control.into(), o.rnr_retry_count, o.srq.into()],
            ),
        ],
    )
}

pub(super) fn event(uid: u64, id: u32, report: &Report) -> Vec<u8> {
    use EventKind::*;
    let (code, body) = match &report.kind {
        ReqError(status) => (0, words(&[status.0])),
        ReqReceived {
            req: r,
            remote_guid,
            remote_qkey,
            port,
        } => (1, req(r, *remote_guid, *remote_qkey, *port)),
        RepError(status) => (2, words(&[status.0])),
        RepReceived {
            rep: r,
            remote_guid,
            remote_qkey,
        } => (3, rep(r, *remote_guid, *remote_qkey)),
        RtuReceived => (4, vec![]),
        UserEstablished => (5, vec![]),
        DreqError(status) => (6, words(&[status.0])),
        DreqReceived => (7, vec![]),
        DrepReceived => (8, vec![]),
        TimewaitExit => (9, vec![]),
        MraReceived(timeout) => (10, vec![timeout.0]),
        RejReceived(reason) => (11, words(&[reason.0.into()])),
        LapError(status) => (12, words(&[status.0])),
        LapReceived(proposed) => (13, path(proposed)),
        AprReceived(status) => (14, words(&[status.0.into()])),
        SidrReqError(status) => (15, words(&[status.0])),
        SidrReqReceived { pkey, port, .. } => {
            (16, record(4, &[(0, &pkey.to_ne_bytes()), (2, &[*port])]))
        }
        SidrRepReceived(answer) => (
            17,
            words(&[answer.status.0.into(), answer.qkey, answer.qpn.0]),
        ),
        other => panic!("ucm has no {other:?}"),
    };
    let paths = match &report.kind {
        ReqReceived { req, .. } => 4 | u32::from(req.alternate_path.is_some()) << 3,
        LapReceived(_) => 8,
        _ => 0,
    };
    let present = u32::from(!report.private_data.is_empty())
        | u32::from(!report.info.is_empty()) << 1
        | paths;
    record(
        192,
        &[
            (0, &uid.to_ne_bytes()),
            (8, &words(&[id, code, present])),
            (24, &body),
        ],
    )
}
