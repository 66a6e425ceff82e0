//! This crate's state machine and its thread, over a loopback link.

use std::os::fd::{AsFd, BorrowedFd};

use ibcm::*;

use crate::IP;
use crate::support::fixture::{Fixture, PATIENCE};

fn fixture() -> Fixture {
    Fixture::new(Device::over_link(Loopback::new(IP).unwrap()).unwrap(), IP)
}

crate::support::subset::tests!(fixture());
crate::support::whole::tests!(fixture());

#[test]
fn a_forked_child_leaves_its_parent_alone() {
    crate::support::fork::a_child_leaves_its_parent_alone(fixture());
}

#[test]
fn an_rdma_cm_service_carries_addresses_in_front_of_its_data() {
    let f = fixture();
    let (listener, client) = (f.id(), f.id());
    let mut sent = Req::new(
        listener.listen(ServiceId::tcp(7471)).unwrap(),
        f.path,
        Qpn(1),
    );
    sent.addresses = Some(Addresses {
        source: (IP, 9).into(),
        destination: IP,
    });
    assert!(matches!(
        client.send_req(&sent, &[1; 57]),
        Err(Error::TooLong { max: 56, .. })
    ));
    client.send_req(&sent, &[1; 56]).unwrap();
    let request = f.next(&listener);
    assert!(
        matches!(request.kind, EventKind::ReqReceived { req, .. } if req.addresses == sent.addresses)
    );
    assert_eq!(request.private_data, [1; 56]);
}

#[test]
fn unchosen_sequence_numbers_differ_between_connections() {
    let f = fixture();
    let starts = [(); 3].map(|()| {
        let (client, _server) = f.connected();
        let psn = |state| client.qp_attr(state).unwrap().attributes;
        [psn(QpState::Rtr).rq_psn, psn(QpState::Rts).sq_psn]
    });
    for side in 0..2 {
        assert!(starts.iter().any(|each| each[side] != starts[0][side]));
    }
}

#[test]
fn a_queue_pair_readied_before_the_rep_expects_the_announced_psn() {
    let f = fixture();
    let (listener, req) = f.listener();
    let (client, server) = f.requested(&listener, &req);
    let expected = server.qp_attr(QpState::Rtr).unwrap().attributes.rq_psn;
    server.send_rep(&Rep::new(Qpn(1)), b"").unwrap();
    f.next(&client);
    let sent = client.qp_attr(QpState::Rts).unwrap().attributes.sq_psn;
    assert_eq!(sent, expected);
}

#[test]
fn a_path_must_start_here_and_lead_somewhere() {
    let (f, elsewhere) = (fixture(), [192, 0, 2, 9].into());
    let (id, req) = (f.id(), |from, to| {
        Req::new(ServiceId(1), Path::roce(from, to), Qpn(1))
    });
    assert!(matches!(
        id.send_req(&req(elsewhere, IP), b""),
        Err(Error::ForeignGid(_))
    ));
    id.send_req(&req(IP, elsewhere), b"").unwrap();
    f.expect(&id, EventKind::ReqError(SendStatus::UNREACHABLE), b"");
}

#[test]
fn a_thread_that_waits_does_not_hold_up_the_others() {
    let f = fixture();
    let ((_listener, req), device, client) = (f.listener(), f.device.clone(), f.id());
    let waiter = std::thread::spawn(move || device.wait_event(PATIENCE).unwrap().unwrap());
    client.send_req(&req, b"").unwrap();
    assert!(waiter.join().unwrap().new_id.is_some());
}

/// Fails at its first datagram, as the link of a removed device does.
struct Dying(Loopback);

impl Link for Dying {
    fn port(&self) -> Result<Port> {
        self.0.port()
    }

    fn send(&self, path: &Path, datagram: &[u8; mad::LEN]) -> Result<()> {
        self.0.send(path, datagram)
    }

    fn receive(&self) -> Result<Option<(Path, Vec<u8>)>> {
        self.0
            .receive()?
            .map_or(Ok(None), |_| Err(Error::Absent("unplugged")))
    }
}

impl AsFd for Dying {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[test]
fn a_link_that_fails_wakes_the_waiter_with_its_error() {
    let f = Fixture::new(
        Device::over_link(Dying(Loopback::new(IP).unwrap())).unwrap(),
        IP,
    );
    let ((_listener, req), client) = (f.listener(), f.id());
    client.send_req(&req, b"").unwrap();
    assert!(
        f.device
            .wait_event(PATIENCE)
            .unwrap_err()
            .to_string()
            .ends_with("unplugged")
    );
}
