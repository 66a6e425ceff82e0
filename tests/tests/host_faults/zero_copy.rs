//! Who gets the pages of a batch by reference, and could so watch their later contents.

use rxm::{Endpoint, TransportKind};
use rxm_tests::scenarios::BatchWriter;
use rxm_tests::{Peer, Setup, on_two_hosts};

use crate::containers::start_as;

fn shows_later_contents(host: std::net::IpAddr, target: Peer) -> bool {
    let builder = Endpoint::builder().transport(TransportKind::Tcp);
    let initiator = builder.slice_limit(64 << 20).bind((host, 0)).unwrap();
    let mut writer = BatchWriter::new(initiator, target);
    writer.write(16);
    (0..16).any(|_| writer.shows_later_contents())
}

#[test]
#[ignore = "needs root or sudo"]
fn a_process_of_our_own_gets_pages_by_reference_and_another_users_does_not() {
    let setup = Setup::loopback("tcp");
    assert!(shows_later_contents(setup.host, setup.rxm()));
    assert!(!shows_later_contents(setup.host, start_as(65533)));
}

#[test]
#[ignore = "needs root or sudo"]
fn a_container_on_this_host_gets_copies() {
    on_two_hosts(|network| {
        let setup = Setup::loopback("tcp").at(network.address(1));
        let target = network.start(1, &setup.rxm_command(0));
        assert!(!network.on(0, || shows_later_contents(network.address(0), target)));
    });
}
