//! rxm processes on verbs.

use rxm_tests::Setup;
use rxm_tests::scenarios::exchange::MIB;
use rxm_tests::scenarios::startup;
use rxm_tests::suites::processes;

fn with_credits() -> Setup {
    Setup::verbs().with_credits()
}

#[test]
#[ignore = "needs an RDMA device"]
fn two_exchange_every_size_in_both_modes_with_and_without_credits() {
    processes::two(Setup::verbs(), 64 * MIB);
    processes::two(Setup::verbs().writing(), MIB + 1);
    processes::two(with_credits(), MIB + 1);
    processes::two(with_credits().writing(), 64 * MIB);
}

#[test]
#[ignore = "needs an RDMA device"]
fn four_start_at_once() {
    processes::four(Setup::verbs(), 64 * MIB);
    processes::four(with_credits().writing(), MIB + 1);
}

#[test]
#[ignore = "needs an RDMA device"]
fn one_talks_to_itself() {
    processes::itself(Setup::verbs(), 64 * MIB);
    processes::itself(with_credits().writing(), MIB + 1);
}

#[test]
#[ignore = "needs an RDMA device"]
fn ipv6_and_wildcards() {
    processes::two(Setup::verbs().on_ipv6(), MIB + 1);
    processes::wildcards(Setup::verbs());
}

#[test]
#[ignore = "needs an RDMA device"]
fn features_work_between_different_settings() {
    let [read, write] = with_credits().in_both_modes();
    processes::features(read, write);
    processes::features(Setup::verbs(), write);
    processes::features(
        Setup::verbs(),
        Setup {
            extensions: false,
            ..Setup::verbs()
        },
    );
}

#[test]
#[ignore = "needs an RDMA device"]
fn faults_are_reported() {
    processes::faults(Setup::verbs());
    processes::faults(with_credits().writing());
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_best_common_transport_is_chosen() {
    let on = |transport| Setup::verbs().over(transport);
    processes::choice(on("auto"), on("auto"), "shm");
    processes::choice(on("auto"), on("verbs"), "verbs");
    processes::choice(on("auto"), on("tcp"), "tcp");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_missing_device_or_library_is_named() {
    startup::no_device(&Setup::loopback("verbs"), "or the TCP transport");
    startup::no_library(&Setup::verbs());
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_low_locked_memory_limit_is_named() {
    startup::no_locked_memory(&Setup::verbs());
    startup::little_locked_memory(&Setup::verbs(), &mut Setup::verbs().rxm());
}
