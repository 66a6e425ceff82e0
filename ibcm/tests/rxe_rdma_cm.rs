//! The API on a host whose kernel holds the port, which leaves the rdma_cm back end.

mod support;

use ibcm::*;

use crate::support::{fork, rxe, subset};

subset::tests!(rxe::fixture(), #[ignore = "needs an RDMA device"]);

#[test]
#[ignore = "needs an RDMA device"]
fn the_other_back_ends_say_why_they_were_skipped() {
    let device = rxe::fixture().device;
    assert_eq!(device.backend(), Backend::RdmaCm);
    let [ucm, umad] = device.skipped() else {
        panic!("{:?}", device.skipped())
    };
    assert!(matches!(ucm.reason, Error::Absent(_)), "{ucm}");
    assert!(matches!(umad.reason, Error::PortTaken), "{umad}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn what_it_cannot_carry_is_refused_by_name() {
    let f = rxe::fixture();
    let ((listener, req), (connected, _peer)) = (f.listener(), f.connected());
    let (_client, asked) = f.requested(&listener, &req);
    let altered = |change: fn(&mut Req)| {
        let mut req = req;
        change(&mut req);
        f.id().send_req(&req, b"")
    };
    let mra = Mra {
        service_timeout: TimeCode(20),
        deferred: false,
    };
    for (words, result) in [
        ("mask", f.id().listen_masked(req.service, !1).map(drop)),
        ("service ids", altered(|req| req.service = ServiceId(5))),
        ("time-outs", altered(|req| req.max_retries = 1)),
        ("PSN", altered(|req| req.offer.starting_psn = Some(Psn(1)))),
        ("RC", altered(|req| req.qp_type = QpType::Uc)),
        ("MRA", asked.send_mra(mra, b"")),
        ("reasons", asked.send_rej(RejectReason::NO_QP, b"", b"")),
        ("alternate", connected.send_lap(&f.path, b"")),
        ("private data", connected.send_dreq(b"bye")),
    ] {
        assert!(
            matches!(result, Err(Error::Unsupported { what, .. }) if what.contains(words)),
            "{words}: {result:?}"
        );
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_path_must_start_at_the_device() {
    let f = rxe::fixture();
    let (loopback, service) = (std::net::Ipv4Addr::LOCALHOST.into(), ServiceId::tcp(1));
    let req = Req::new(service, Path::roce(loopback, loopback), Qpn(1));
    let sent = f.id().send_req(&req, b"");
    assert!(matches!(sent, Err(Error::ForeignGid(_))), "{sent:?}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_example_connects_two_queue_pairs() {
    rxe::run_the_example();
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_forked_child_leaves_its_parent_alone() {
    fork::a_child_leaves_its_parent_alone(rxe::fixture());
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_forked_child_keeps_nothing_of_a_dead_parent_alive() {
    fork::a_child_keeps_nothing_of_a_dead_parent_alive();
}
