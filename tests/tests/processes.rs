//! rxm processes on TCP and shared memory, at sizes that are quick in a debug build.

use rxm_tests::Setup;
use rxm_tests::scenarios::exchange::MIB;
use rxm_tests::scenarios::{awkward, malformed};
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
    // On an address of its own, no other test can be given the port of a peer that has gone.
    let [.., high, low] = std::process::id().to_be_bytes();
    for setup in transports().into_iter().flat_map(Setup::in_both_modes) {
        processes::faults(setup.at([127, 1, high, low].into()));
    }
}

#[test]
fn the_best_common_transport_is_chosen() {
    let auto = Setup::loopback("auto");
    processes::choice(auto, auto, "shm");
    processes::choice(auto, Setup::loopback("tcp"), "tcp");
}

#[test]
fn a_malformed_packet_ends_its_connection_only() {
    malformed::packets(&Setup::loopback("tcp"));
}

#[test]
fn a_malformed_request_is_refused() {
    malformed::requests(&Setup::loopback("tcp"));
}

#[test]
fn one_peers_ids_never_reach_anothers_messages() {
    awkward::equal_message_ids(&Setup::loopback("tcp").writing());
    awkward::another_connections_index(&Setup::loopback("tcp"));
}

#[test]
fn a_rendezvous_takes_one_reply() {
    awkward::a_second_reply(&Setup::loopback("tcp"));
}

#[test]
fn a_peer_that_goes_between_segments_fails_the_receive() {
    awkward::loss_between_segments(&Setup::loopback("tcp"));
}

#[test]
fn unread_answers_are_bounded() {
    awkward::unread_answers(&Setup::loopback("tcp"));
}
