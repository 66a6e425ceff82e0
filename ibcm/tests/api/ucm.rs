//! The ucm back end against the model of its device.

use ibcm::ucm::Abi;
use ibcm::*;
use rustix::io::Errno;

use crate::IP;
use crate::api::model::Node;
use crate::support::fixture::Fixture;

fn modelled(abi: Abi) -> (Fixture, Node) {
    let node = Node::new(if abi == Abi::V4 { 4 } else { 5 });
    // SAFETY: the model carries out each command within its write, and checks the stated sizes.
    let device = unsafe { Device::over_ucm(node.clone(), abi) }.unwrap();
    let (mut fixture, clock) = (Fixture::new(device, IP), node.clone());
    fixture.when_idle = Box::new(move || clock.pass_time());
    (fixture, node)
}

crate::support::subset::tests!(modelled(Abi::V5).0);
crate::support::whole::tests!(modelled(Abi::V5).0);

mod abi_4 {
    use super::*;

    crate::support::subset::tests!(modelled(Abi::V4).0);

    #[test]
    fn path_migration_is_refused_by_name() {
        let error = modelled(Abi::V4)
            .0
            .id()
            .notify(Notification::PathMigrated)
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "the ucm back end cannot carry path migration in ABI 4"
        );
    }
}

#[test]
fn an_unanswered_lap_and_dreq_time_out() {
    let (f, node) = modelled(Abi::V5);
    let (client, server) = f.connected();
    client.send_lap(&f.path, b"").unwrap();
    f.expect(
        &client,
        EventKind::LapError(SendStatus::RESPONSE_TIMEOUT),
        b"",
    );
    client.send_dreq(b"").unwrap();
    f.expect(
        &client,
        EventKind::DreqError(SendStatus::RESPONSE_TIMEOUT),
        b"",
    );
    drop((client, server));
    assert_eq!(node.kernel().open_ids(), 0);
}

#[test]
fn a_deferred_mra_waits_for_a_duplicate() {
    let f = modelled(Abi::V5).0;
    let (listener, req) = f.listener();
    let (client, server) = f.requested(&listener, &req);
    server
        .send_mra(
            Mra {
                service_timeout: TimeCode(24),
                deferred: true,
            },
            b"",
        )
        .unwrap();
    assert!(f.device.poll_event().unwrap().is_none());
    f.expect(&client, EventKind::MraReceived(TimeCode(24)), b"");
}

#[test]
fn rdma_cm_services_can_be_called_but_not_listened_on() {
    let ((f, node), service) = (modelled(Abi::V5), ServiceId::tcp(7471));
    let id = f.id();
    assert!(matches!(
        id.listen(service),
        Err(Error::Unsupported {
            backend: Backend::Ucm,
            ..
        })
    ));
    id.send_req(&Req::new(service, f.path, Qpn(1)), b"data")
        .unwrap();
    let sent = node.kernel().last_data.clone();
    assert_eq!((sent[1], &sent[32..]), (0x40, &b"\xc0\x00\x02\x01data"[..]));
}

#[test]
fn a_short_write_and_changed_credentials_are_typed_errors() {
    let (f, node) = modelled(Abi::V5);
    node.kernel().fault = Some(Ok(8));
    assert!(matches!(
        f.device.create_id(0),
        Err(Error::ShortWrite {
            written: 8,
            expected: 24
        })
    ));
    node.kernel().fault = Some(Err(Errno::ACCESS.into()));
    assert!(matches!(
        f.device.create_id(0),
        Err(Error::CredentialsChanged)
    ));
}
