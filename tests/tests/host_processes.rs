//! rxm processes on TCP and shared memory, where that takes much memory or IPv6.

use rxm_tests::Setup;
use rxm_tests::scenarios::exchange::{self, MIB};
use rxm_tests::suites::processes;

fn transports() -> [Setup; 2] {
    ["tcp", "shm"].map(Setup::loopback)
}

#[test]
#[ignore = "needs an optimised build and 2 GiB of memory"]
fn every_size_up_to_64_mib() {
    for setup in transports().into_iter().flat_map(Setup::in_both_modes) {
        processes::two(setup, 64 * MIB);
        processes::four(setup, 64 * MIB);
        processes::itself(setup, 64 * MIB);
    }
}

#[test]
#[ignore = "needs an optimised build and 9 GiB of memory"]
fn one_message_of_over_4_gib() {
    for setup in transports() {
        exchange::over_4_gib(&mut setup.rxm(), &mut setup.rxm());
    }
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn ipv6_and_wildcards() {
    for setup in transports() {
        processes::two(setup.on_ipv6(), 64 * MIB);
        processes::wildcards(setup);
    }
}
