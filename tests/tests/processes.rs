//! rxm processes on TCP and shared memory, at sizes that are quick in a debug build.

use rxm_tests::Setup;
use rxm_tests::scenarios::exchange::MIB;
use rxm_tests::suites::processes;

fn transports() -> [Setup; 2] {
    ["tcp", "shm"].map(Setup::loopback)
}

#[test]
fn two_exchange_every_size_in_both_rendezvous_modes() {
    for setup in transports().into_iter().flat_map(Setup::in_both_modes) {
        processes::two(setup, MIB + 1);
    }
}

#[test]
fn four_start_at_once() {
    for setup in transports() {
        processes::four(setup, MIB / 4);
    }
}

#[test]
fn one_talks_to_itself() {
    for setup in transports() {
        processes::itself(setup, MIB + 1);
    }
}

#[test]
fn features_work_between_different_settings() {
    for [read, write] in transports().map(Setup::in_both_modes) {
        processes::features(read, write);
        processes::features(
            read,
            Setup {
                extensions: false,
                ..write
            },
        );
    }
}

#[test]
fn faults_are_reported() {
    transports().into_iter().for_each(processes::faults);
}

#[test]
fn the_best_common_transport_is_chosen() {
    let auto = Setup::loopback("auto");
    processes::choice(auto, auto, "shm");
    processes::choice(auto, Setup::loopback("tcp"), "tcp");
}
