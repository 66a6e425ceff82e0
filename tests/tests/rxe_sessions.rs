//! Sessions on verbs, at sizes that suit an emulated guest.

use std::net::Ipv6Addr;

use rxm_tests::sessions::pressure::{self, Flood};
use rxm_tests::sessions::resumption::Stream;
use rxm_tests::sessions::{identity, leaving};
use rxm_tests::{CountingHeap, Setup};

#[global_allocator]
static HEAP: CountingHeap = CountingHeap::new();

fn with_and_without_credits() -> [Setup; 2] {
    [Setup::verbs().with_credits(), Setup::verbs()]
}

#[test]
#[ignore = "needs an RDMA device"]
fn senders_wait_for_a_slow_consumer() {
    for (setup, senders) in with_and_without_credits().iter().zip([4, 1]) {
        Flood {
            senders,
            count: 2000 / senders as u64,
            injects: senders == 1,
            limit: 256 << 10,
        }
        .run(setup);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn what_clients_leave_stays_within_the_limit() {
    pressure::leftovers(&Setup::verbs(), 30, 1 << 20, || HEAP.in_use());
}

#[test]
#[ignore = "needs an RDMA device"]
fn queue_pairs_that_fail_lose_and_repeat_nothing() {
    for setup in with_and_without_credits() {
        Stream {
            count: 120,
            lens: &[8, 8 << 10, 8, 20_000, 8, 140_000],
            period: 30,
        }
        .run(&setup);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_session_with_a_key_resumes_on_new_queue_pairs() {
    Stream {
        count: 60,
        lens: &[8, 20_000, 8, 140_000],
        period: 20,
    }
    .run_with_key(&Setup::verbs().with_credits());
}

#[test]
#[ignore = "needs an RDMA device"]
fn leaving_loses_nothing() {
    leaving::loses_nothing(&[Setup::verbs()], 500);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_reply_never_reaches_a_later_life() {
    identity::restart(&Setup::verbs());
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_is_the_same_in_both_address_families() {
    let second = Setup::verbs().on_ipv6().host;
    identity::second_address_here(&Setup::verbs(), Ipv6Addr::UNSPECIFIED.into(), second);
}
