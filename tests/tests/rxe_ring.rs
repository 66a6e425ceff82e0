//! Processes on the ring endpoint, in both eager modes.

use rxm_tests::Setup;
use rxm_tests::scenarios::exchange::{self, MIB};
use rxm_tests::suites::ring::{self, sizes};

#[test]
#[ignore = "needs an RDMA device"]
fn two_exchange_every_size() {
    for setup in Setup::rings() {
        exchange::all_to_all(&mut [&mut setup.rxm(), &mut setup.rxm()], &sizes(64 * MIB));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn four_start_at_once() {
    for setup in Setup::rings() {
        let mut peers = [(); 4].map(|()| setup.rxm());
        exchange::all_to_all(&mut peers.each_mut(), &sizes(MIB / 4 + 1));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn one_talks_to_itself() {
    for setup in Setup::rings() {
        exchange::with_itself(&mut setup.rxm(), &sizes(MIB + 1));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn features_work() {
    Setup::rings().into_iter().for_each(ring::features);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_is_killed_and_restarted() {
    Setup::rings().into_iter().for_each(ring::faults);
}
