//! Sessions on TCP and shared memory.
//!
//! With `RXM_FULL_SIZE` set, the floods have millions of messages and the default limit.

use std::net::{Ipv4Addr, Ipv6Addr};

use rxm_tests::sessions::pressure::{self, Flood};
use rxm_tests::sessions::resumption::Stream;
use rxm_tests::sessions::{identity, leaving};
use rxm_tests::{CountingHeap, Setup, alone, on_two_hosts};

#[global_allocator]
static HEAP: CountingHeap = CountingHeap::new();

fn transports() -> [Setup; 2] {
    ["tcp", "shm"].map(Setup::loopback)
}

fn flood(senders: usize, injects: bool) {
    let (total, limit) = match std::env::var_os("RXM_FULL_SIZE") {
        Some(_) => (2_800_000, 1 << 30),
        None => (80_000, 4 << 20),
    };
    let flood = Flood {
        senders,
        count: total / senders as u64,
        injects,
        limit,
    };
    transports().iter().for_each(|setup| flood.run(setup));
}

#[test]
#[ignore = "needs an optimised build"]
fn injects_wait_for_a_slow_consumer() {
    flood(1, true);
}

#[test]
#[ignore = "needs an optimised build"]
fn four_senders_of_copies_wait_for_a_slow_consumer() {
    flood(4, false);
}

#[test]
#[ignore = "needs an optimised build"]
fn what_a_thousand_clients_leave_stays_within_the_limit() {
    alone(|| {
        for setup in transports() {
            pressure::leftovers(&setup, 1000, 8 << 20, || HEAP.in_use());
        }
    });
}

#[test]
#[ignore = "needs an optimised build"]
fn resets_lose_and_repeat_nothing() {
    let streams: [(_, &[_], _); 2] = [
        (10_000, &[8 << 10], 10_000),
        (2000, &[8, 8 << 10, 100_000, 300_000], 100),
    ];
    for (count, lens, period) in streams {
        Stream {
            count,
            lens,
            period,
        }
        .run(&Setup::loopback("tcp"));
    }
}

#[test]
#[ignore = "needs an optimised build"]
fn a_session_with_a_key_resumes_after_resets() {
    Stream {
        count: 1000,
        lens: &[8, 8 << 10, 100_000, 300_000],
        period: 100,
    }
    .run_with_key(&Setup::loopback("tcp"));
}

#[test]
#[ignore = "needs an optimised build"]
fn leaving_loses_nothing() {
    leaving::loses_nothing(&transports(), 2500);
}

#[test]
#[ignore = "runs with the other session tests"]
fn a_reply_never_reaches_a_later_life() {
    transports().iter().for_each(identity::restart);
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn a_peer_on_this_host_is_the_same_by_any_address_or_family() {
    for setup in transports() {
        let second = [127, 0, 0, 2].into();
        identity::second_address_here(&setup, Ipv4Addr::UNSPECIFIED.into(), second);
        let (wildcard, second) = (Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::LOCALHOST.into());
        identity::second_address_here(&setup, wildcard, second);
    }
}

#[test]
#[ignore = "needs root or sudo"]
fn a_peer_on_another_host_is_the_same_by_its_second_address() {
    on_two_hosts(|network| identity::second_address(&network));
}

#[test]
#[ignore = "needs root or sudo, and nftables"]
fn clients_behind_one_nat_with_one_port_number_get_their_own_replies() {
    on_two_hosts(|network| identity::nat(&network));
}

#[test]
#[ignore = "needs root or sudo, and nftables"]
fn a_client_that_is_killed_behind_nat_is_noticed() {
    on_two_hosts(|network| identity::killed_behind_nat(&network));
}
