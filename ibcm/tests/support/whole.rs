//! The API tests of what rdma_cm cannot carry.

use std::time::Duration;

use ibcm::*;
use rxm_verbs::QpMask;

use crate::support::fixture::{Fixture, fresh_qpn, pattern};

macro_rules! tests {
    ($fixture:expr $(, #[$attribute:meta])?) => {
        crate::support::subset::cases!([$(#[$attribute])?] $fixture, whole:
            a_mask_covers_a_range_of_services
            a_request_carries_its_paths_and_timing
            every_message_carries_private_data
            a_rejection_carries_any_reason_and_information
            an_alternate_path_is_loaded
            unanswered_requests_time_out
        );
    };
}
pub(crate) use tests;

const MRA: Mra = Mra {
    service_timeout: TimeCode(25),
    deferred: false,
};

pub(crate) fn a_mask_covers_a_range_of_services(f: &Fixture) {
    let listener = f.id();
    assert_eq!(
        listener.listen_masked(ServiceId(0x77_1234), !0xFF).unwrap(),
        ServiceId(0x77_1200)
    );
    assert_eq!(listener.attributes().unwrap().service_mask, !0xFF);
    assert!(matches!(
        f.id().listen(ServiceId(0x77_12FF)),
        Err(Error::ServiceInUse(_))
    ));

    let (client, server) = f.requested(
        &listener,
        &Req::new(ServiceId(0x77_1256), f.path, fresh_qpn()),
    );
    let (theirs, ours) = (server.attributes().unwrap(), client.attributes().unwrap());
    assert_eq!(
        (theirs.service, theirs.remote_id),
        (ServiceId(0x77_1256), ours.local_id)
    );
}

pub(crate) fn a_request_carries_its_paths_and_timing(f: &Fixture) {
    let ((listener, mut sent), client) = (f.listener(), f.id());
    let path = &mut sent.path;
    (
        path.flow_label,
        path.traffic_class,
        path.service_level,
        path.rate,
    ) = (0xabcde, 8, 3, 7);
    (path.mtu, path.packet_lifetime) = (Mtu::B512, TimeCode(19));
    let mut alternate = sent.path;
    alternate.hop_limit = 9;
    (sent.alternate_path, sent.qp_type, sent.offer.starting_psn) =
        (Some(alternate), QpType::Uc, Some(Psn(0x123456)));
    (sent.remote_response_timeout, sent.local_response_timeout) = (TimeCode(21), TimeCode(22));
    client.send_req(&sent, b"").unwrap();

    let request = f.next(&listener);
    let EventKind::ReqReceived {
        req, remote_guid, ..
    } = request.kind
    else {
        panic!("{request:?}")
    };
    assert_eq!(
        (req.path, req.alternate_path),
        (sent.path, sent.alternate_path)
    );
    assert_eq!((req.offer, req.qp_type), (sent.offer, QpType::Uc));
    assert_eq!(
        (req.remote_response_timeout, req.local_response_timeout),
        (TimeCode(22), TimeCode(21))
    );
    assert_ne!(remote_guid, Guid(0));
    let rtr = request.new_id.unwrap().qp_attr(QpState::Rtr).unwrap();
    let (primary, second) = (rtr.attributes.ah_attr, rtr.attributes.alt_ah_attr);
    assert_eq!(
        (
            primary.grh.flow_label,
            primary.grh.traffic_class,
            primary.sl,
            primary.static_rate
        ),
        (0xabcde, 8, 3, 7)
    );
    assert_eq!(
        (
            rtr.attributes.path_mtu,
            second.grh.hop_limit,
            rtr.attributes.alt_timeout
        ),
        (2, 9, 20)
    );
}

pub(crate) fn every_message_carries_private_data(f: &Fixture) {
    let (listener, req) = f.listener();
    let (client, server) = f.requested(&listener, &req);
    let more_time = EventKind::MraReceived(MRA.service_timeout);
    server.send_mra(MRA, &pattern(limits::MRA)).unwrap();
    f.expect(&client, more_time.clone(), &pattern(limits::MRA));

    let mut sent = Rep::new(fresh_qpn());
    (sent.failover, sent.offer.starting_psn, sent.offer.srq) = (2, Some(Psn(0x654321)), true);
    server.send_rep(&sent, b"").unwrap();
    let EventKind::RepReceived { rep, .. } = f.next(&client).kind else {
        panic!("no REP")
    };
    assert_eq!(
        (rep.offer, rep.failover, rep.target_ack_delay),
        (sent.offer, 2, TimeCode(16))
    );
    client.send_mra(MRA, b"").unwrap();
    f.expect(&server, more_time, b"");

    client.send_rtu(&pattern(limits::RTU)).unwrap();
    f.expect(&server, EventKind::RtuReceived, &pattern(limits::RTU));
    client.send_dreq(&pattern(limits::DREQ)).unwrap();
    f.expect(&server, EventKind::DreqReceived, &pattern(limits::DREQ));
    server.send_drep(&pattern(limits::DREP)).unwrap();
    f.expect(&client, EventKind::DrepReceived, &pattern(limits::DREP));
}

pub(crate) fn a_rejection_carries_any_reason_and_information(f: &Fixture) {
    let ((listener, req), info) = (f.listener(), pattern(limits::INFO));
    let (client, server) = f.requested(&listener, &req);
    server
        .send_rej(RejectReason::PORT_REDIRECT, &info, b"")
        .unwrap();
    assert_eq!(
        f.expect(
            &client,
            EventKind::RejReceived(RejectReason::PORT_REDIRECT),
            b""
        )
        .info,
        info
    );

    let ((listener, lookup), answer) = (f.sidr_listener(), SidrRep::refused(SidrStatus::REDIRECT));
    client.send_sidr_req(&lookup, b"").unwrap();
    f.next(&listener)
        .new_id
        .unwrap()
        .send_sidr_rep(&answer, &info, b"")
        .unwrap();
    assert_eq!(
        f.expect(&client, EventKind::SidrRepReceived(answer), b"")
            .info,
        info
    );
}

pub(crate) fn an_alternate_path_is_loaded(f: &Fixture) {
    let ((client, server), mut path) = (f.connected(), f.path);
    (path.service_level, path.packet_lifetime) = (5, TimeCode(19));
    client.send_lap(&path, &pattern(limits::LAP)).unwrap();
    f.expect(&server, EventKind::LapReceived(path), &pattern(limits::LAP));
    server
        .send_apr(AprStatus::SUCCESS, b"why", &pattern(limits::APR))
        .unwrap();
    let answer = f.expect(
        &client,
        EventKind::AprReceived(AprStatus::SUCCESS),
        &pattern(limits::APR),
    );
    assert!(answer.info.starts_with(b"why"));

    for id in [&client, &server] {
        let QpAttr { attributes, mask } = id.qp_attr(QpState::Rts).unwrap();
        assert_eq!(mask, QpMask::ALT_PATH | QpMask::PATH_MIG_STATE);
        assert_eq!(
            (attributes.alt_ah_attr.sl, attributes.path_mig_state),
            (5, 1)
        );
        id.notify(Notification::PathMigrated).unwrap();
        assert_eq!(id.qp_attr(QpState::Rtr).unwrap().attributes.ah_attr.sl, 5);
    }
}

pub(crate) fn unanswered_requests_time_out(f: &Fixture) {
    let (timed_out, (listener, patient)) = (SendStatus::RESPONSE_TIMEOUT, f.listener());
    let mut req = patient;
    (req.remote_response_timeout, req.max_retries) = (TimeCode(10), 2);
    let (client, _silent) = f.requested(&listener, &req);
    f.expect(&client, EventKind::ReqError(timed_out), b"");

    req = patient;
    (req.local_response_timeout, req.offer.qpn) = (TimeCode(10), fresh_qpn());
    let (_silent, server) = f.requested(&listener, &req);
    server.send_rep(&Rep::new(fresh_qpn()), b"").unwrap();
    f.expect(&server, EventKind::RepError(timed_out), b"");

    let (_listener, mut lookup) = f.sidr_listener();
    lookup.timeout = Duration::from_millis(2);
    client.send_sidr_req(&lookup, b"").unwrap();
    f.expect(&client, EventKind::SidrReqError(timed_out), b"");
}
