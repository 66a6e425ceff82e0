//! The API tests that every back end passes.

use std::time::{Duration, Instant};

use ibcm::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::support::fixture::{Fixture, PATIENCE, fresh_qpn, pattern};

/// Declares a test for each function that is named, run on the fixture that `$fixture` makes.
macro_rules! cases {
    ([$(#[$attribute:meta])?] $fixture:expr, $module:ident: $name:ident $($rest:ident)*) => {
        #[test]
        $(#[$attribute])?
        fn $name() {
            crate::support::$module::$name(&$fixture);
        }
        crate::support::subset::cases!([$(#[$attribute])?] $fixture, $module: $($rest)*);
    };
    ([$(#[$attribute:meta])?] $fixture:expr, $module:ident:) => {};
}
pub(crate) use cases;

macro_rules! tests {
    ($fixture:expr $(, #[$attribute:meta])?) => {
        crate::support::subset::cases!([$(#[$attribute])?] $fixture, subset:
            a_handshake_carries_offers_data_and_context
            either_side_disconnects
            a_request_is_rejected_with_data
            a_reply_is_rejected
            a_service_without_a_listener_rejects
            dropping_tells_the_peer
            an_id_is_destroyed_while_its_events_are_held
            a_notification_establishes
            a_look_up_is_resolved_or_refused
            bad_calls_get_typed_errors
            the_descriptor_shows_events_and_waiting_times_out
        );
    };
}
pub(crate) use tests;

fn req_limit(req: &Req) -> usize {
    if req.service.ip_port().is_some() {
        56
    } else {
        92
    }
}

pub(crate) fn a_handshake_carries_offers_data_and_context(f: &Fixture) {
    let ((listener, mut sent), client) = (f.listener(), f.device.create_id(2).unwrap());
    listener.set_context(1);
    (sent.retry_count, sent.offer.rnr_retry_count, sent.offer.srq) = (5, 3, true);
    (sent.offer.responder_resources, sent.offer.initiator_depth) = (2, 4);
    client.send_req(&sent, &pattern(req_limit(&sent))).unwrap();
    assert_eq!(
        client.qp_attr(QpState::Init).unwrap().attributes.port_num,
        1
    );

    let request = f.next(&listener);
    let EventKind::ReqReceived { req, port: 1, .. } = request.kind else {
        panic!("{request:?}")
    };
    assert_eq!(
        (request.context, request.private_data),
        (1, pattern(req_limit(&sent)))
    );
    assert_eq!(
        (req.service, req.path.destination, req.retry_count),
        (sent.service, f.path.source, 5)
    );
    let Offer {
        qpn,
        responder_resources,
        initiator_depth,
        rnr_retry_count,
        srq,
        ..
    } = req.offer;
    assert_eq!(
        (
            qpn,
            responder_resources,
            initiator_depth,
            rnr_retry_count,
            srq
        ),
        (sent.offer.qpn, 4, 2, 3, true)
    );

    let (server, mut reply) = (request.new_id.unwrap(), Rep::new(fresh_qpn()));
    assert_eq!(
        (server.context(), server.attributes().unwrap().service),
        (1, sent.service)
    );
    server.set_context(3);
    (reply.offer.responder_resources, reply.offer.rnr_retry_count) = (3, 6);
    server.send_rep(&reply, &pattern(limits::REP)).unwrap();
    let answer = f.next(&client);
    let EventKind::RepReceived { rep, .. } = answer.kind else {
        panic!("{answer:?}")
    };
    assert_eq!(
        (answer.context, answer.private_data),
        (2, pattern(limits::REP))
    );
    assert_eq!(
        (
            rep.offer.qpn,
            rep.offer.initiator_depth,
            rep.offer.responder_resources
        ),
        (reply.offer.qpn, 3, 1)
    );

    let [rtr, rts] =
        [QpState::Rtr, QpState::Rts].map(|state| client.qp_attr(state).unwrap().attributes);
    assert_eq!(
        (rtr.dest_qp_num, rtr.ah_attr.grh.dgid),
        (reply.offer.qpn.0, f.path.destination)
    );
    assert_eq!((rts.retry_cnt, rts.rnr_retry, rts.max_rd_atomic), (5, 6, 3));
    assert_eq!(
        rts.sq_psn,
        server.qp_attr(QpState::Rtr).unwrap().attributes.rq_psn
    );
    client.send_rtu(b"").unwrap();
    assert_eq!(f.expect(&server, EventKind::RtuReceived, b"").context, 3);
}

pub(crate) fn either_side_disconnects(f: &Fixture) {
    let ((a, b), (c, d)) = (f.connected(), f.connected());
    for (first, second) in [(&a, &b), (&d, &c)] {
        first.send_dreq(b"").unwrap();
        f.expect(second, EventKind::DreqReceived, b"");
        second.send_drep(b"").unwrap();
        f.expect(first, EventKind::DrepReceived, b"");
    }
    for id in [a, b, c, d] {
        f.expect(&id, EventKind::TimewaitExit, b"");
    }
}

pub(crate) fn a_request_is_rejected_with_data(f: &Fixture) {
    let (listener, req) = f.listener();
    let (client, server) = f.requested(&listener, &req);
    server
        .send_rej(RejectReason::CONSUMER, b"", &pattern(limits::REJ))
        .unwrap();
    f.expect(
        &client,
        EventKind::RejReceived(RejectReason::CONSUMER),
        &pattern(limits::REJ),
    );

    client.send_req(&req, b"again").unwrap();
    assert!(f.next(&listener).private_data.starts_with(b"again\0"));
}

pub(crate) fn a_reply_is_rejected(f: &Fixture) {
    let (client, server) = f.replied();
    client.send_rej(RejectReason::CONSUMER, b"", b"no").unwrap();
    f.expect(
        &server,
        EventKind::RejReceived(RejectReason::CONSUMER),
        b"no",
    );
}

pub(crate) fn a_service_without_a_listener_rejects(f: &Fixture) {
    let ((_, req), client) = (f.listener(), f.id());
    client.send_req(&req, b"").unwrap();
    f.expect(
        &client,
        EventKind::RejReceived(RejectReason::INVALID_SERVICE_ID),
        b"",
    );
}

pub(crate) fn dropping_tells_the_peer(f: &Fixture) {
    let ((listener, req), client) = (f.listener(), f.id());
    client.send_req(&req, b"").unwrap();
    drop(f.next(&listener));
    f.expect(&client, EventKind::RejReceived(RejectReason::CONSUMER), b"");

    let (client, server) = f.requested(&listener, &req);
    drop(client);
    // rdma_cm reports nothing of a request before it is accepted, so there the REP may fail instead.
    let is_hidden = f.device.backend() == Backend::RdmaCm;
    match is_hidden.then(|| server.send_rep(&Rep::new(fresh_qpn()), b"")) {
        Some(Err(error)) => assert!(matches!(error, Error::WrongState { .. }), "{error}"),
        _ => drop(f.expect(&server, EventKind::RejReceived(RejectReason::TIMEOUT), b"")),
    }

    let (client, server) = f.connected();
    drop(server);
    f.expect(&client, EventKind::DreqReceived, b"");
}

pub(crate) fn an_id_is_destroyed_while_its_events_are_held(f: &Fixture) {
    let ((listener, req), client) = (f.listener(), f.id());
    client.send_req(&req, b"").unwrap();
    let request = f.next(&listener);
    drop(listener);
    request
        .new_id
        .as_ref()
        .unwrap()
        .send_rep(&Rep::new(fresh_qpn()), b"kept")
        .unwrap();
    let reply = f.next(&client);
    drop(client);
    assert!(reply.private_data.starts_with(b"kept"));
}

pub(crate) fn a_notification_establishes(f: &Fixture) {
    let (_client, server) = f.replied();
    server.notify(Notification::Established).unwrap();
    f.expect(&server, EventKind::UserEstablished, b"");
    assert!(matches!(
        server.notify(Notification::Established),
        Err(Error::WrongState { .. })
    ));
}

pub(crate) fn a_look_up_is_resolved_or_refused(f: &Fixture) {
    let ((listener, lookup), client) = (f.sidr_listener(), f.id());
    let resolved = SidrRep::resolved(Qpn(77), SidrRep::RDMA_CM_QKEY);
    for (answer, data) in [
        (resolved, pattern(limits::SIDR_REP)),
        (SidrRep::refused(SidrStatus::REJECTED), pattern(3)),
    ] {
        client.send_sidr_req(&lookup, &pattern(180)).unwrap();
        let request = f.next(&listener);
        assert!(
            matches!(
                request.kind,
                EventKind::SidrReqReceived {
                    pkey: 0xFFFF,
                    port: 1,
                    ..
                }
            ),
            "{request:?}"
        );
        assert!(request.private_data.starts_with(&pattern(180)));
        request
            .new_id
            .unwrap()
            .send_sidr_rep(&answer, b"", &data)
            .unwrap();
        f.expect(&client, EventKind::SidrRepReceived(answer), &data);
    }
    drop(listener);
    client.send_sidr_req(&lookup, b"").unwrap();
    f.expect(
        &client,
        EventKind::SidrRepReceived(SidrRep::refused(SidrStatus::UNSUPPORTED)),
        b"",
    );
}

pub(crate) fn bad_calls_get_typed_errors(f: &Fixture) {
    let ((listener, req), id) = (f.listener(), f.id());
    let error = id
        .send_req(&req, &pattern(req_limit(&req) + 1))
        .unwrap_err();
    assert!(
        matches!(error, Error::TooLong { max, .. } if max == req_limit(&req)),
        "{error}"
    );
    assert!(matches!(
        id.send_rep(&Rep::new(Qpn(1)), &[0; 1000]),
        Err(Error::TooLong { len: 1000, .. })
    ));
    assert!(matches!(
        id.send_rej(RejectReason::CONSUMER, &[0; 73], b""),
        Err(Error::TooLong { max: 72, .. })
    ));
    assert!(matches!(
        id.send_rep(&Rep::new(Qpn(1 << 24)), b""),
        Err(Error::OutOfRange { .. })
    ));
    assert!(matches!(
        id.listen(ServiceId(ServiceId::ASSIGN.0 + 1)),
        Err(Error::ReservedService(_))
    ));
    let (_busy, lookup) = f.sidr_listener();
    if lookup.service.ip_port().is_some() {
        assert!(matches!(
            id.listen(lookup.service),
            Err(Error::ServiceInUse(_))
        ));
    }
    for (name, result) in [
        ("send_rep", id.send_rep(&Rep::new(Qpn(1)), b"")),
        ("send_rtu", id.send_rtu(b"")),
        ("send_dreq", id.send_dreq(b"")),
        ("send_drep", id.send_drep(b"")),
        ("qp_attr", id.qp_attr(QpState::Init).map(drop)),
        ("send_req", listener.send_req(&req, b"")),
        ("listen", listener.listen(ServiceId::ASSIGN).map(drop)),
    ] {
        assert!(
            matches!(result, Err(Error::WrongState { call, .. }) if call == name),
            "{name}: {result:?}"
        );
    }
    id.send_req(&req, b"none the worse").unwrap();
    assert!(
        f.next(&listener)
            .private_data
            .starts_with(b"none the worse")
    );
}

pub(crate) fn the_descriptor_shows_events_and_waiting_times_out(f: &Fixture) {
    let readable = |wait: Duration| {
        let wait = Timespec::try_from(wait).unwrap();
        poll(&mut [PollFd::new(&f.device, PollFlags::IN)], Some(&wait)).unwrap() == 1
    };
    let (start, wait) = (Instant::now(), Duration::from_millis(20));
    assert!(f.device.wait_event(wait).unwrap().is_none() && start.elapsed() >= wait);

    let ((listener, req), client) = (f.listener(), f.id());
    assert!(!readable(Duration::ZERO));
    client.send_req(&req, b"").unwrap();
    assert!(readable(PATIENCE));
    // The request is never read, so it goes with its listener.
    drop(listener);
    let event = f.device.wait_event(Duration::MAX).unwrap().unwrap();
    assert_eq!(
        (event.handle, event.kind),
        (
            client.handle(),
            EventKind::RejReceived(RejectReason::CONSUMER)
        )
    );
    assert!(!readable(Duration::ZERO));
}
