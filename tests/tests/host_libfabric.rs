//! rxm against libfabric's `tcp;ofi_rxm`, on loopback.

use rxm::{Endpoint, TransportKind};
use rxm_tests::scenarios::BatchWriter;
use rxm_tests::scenarios::exchange::MIB;
use rxm_tests::suites::libfabric;
use rxm_tests::{Libfabric, Setup};

fn tcp() -> Setup {
    Setup::loopback("tcp")
}

#[test]
#[ignore = "needs libfabric"]
fn messages_and_features() {
    libfabric::messages_and_features(tcp());
}

#[test]
#[ignore = "needs libfabric"]
fn batches_land() {
    for libfabric in Libfabric::all() {
        let builder = Endpoint::builder().transport(TransportKind::Tcp);
        let initiator = builder.bind("127.0.0.1:0").unwrap();
        let mut writer = BatchWriter::new(initiator, tcp().libfabric(&libfabric));
        // The first are copied, and the later ones go by reference.
        (0..8).for_each(|_| writer.write(3));
    }
}

#[test]
#[ignore = "needs libfabric"]
fn four_start_at_once() {
    libfabric::four(tcp(), 64 * MIB);
}

#[test]
#[ignore = "needs libfabric and 9 GiB of memory"]
fn one_message_of_over_4_gib() {
    libfabric::over_4_gib(tcp());
}

#[test]
#[ignore = "needs libfabric and IPv6 on loopback"]
fn ipv6() {
    libfabric::messages(tcp().on_ipv6(), tcp().on_ipv6());
}

#[test]
#[ignore = "needs libfabric"]
fn a_smaller_eager_limit_on_both_sides() {
    let setup = Setup {
        eager_limit: 4096,
        ..tcp()
    };
    libfabric::messages(setup, setup);
}

#[test]
#[ignore = "needs libfabric"]
fn tcp_is_chosen_automatically() {
    libfabric::automatic_choice(tcp());
}

#[test]
#[ignore = "needs libfabric"]
fn faults_are_reported() {
    libfabric::faults(tcp());
}
