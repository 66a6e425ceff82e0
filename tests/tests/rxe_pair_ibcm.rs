//! rxm on a host without rdma_cm, where it connects through `ibcm`, against a host that has it.
//!
//! One process at a time can hold the port, so each peer here ends before the next one starts.

use std::time::Duration;

use rxm_tests::scenarios::exchange::{self, MIB, sizes};
use rxm_tests::scenarios::{self, ping};
use rxm_tests::{Libfabric, Setup};

fn here() -> Setup {
    assert!(!std::path::Path::new("/sys/module/ib_cm").exists());
    Setup::verbs()
}

fn there() -> Setup {
    Setup::verbs().at(address("RXM_TEST_OTHER_ADDR"))
}

fn address(variable: &str) -> std::net::IpAddr {
    std::env::var(variable).expect(variable).parse().unwrap()
}

#[test]
#[ignore = "needs two guests and libfabric"]
fn libfabric_is_met_in_both_roles_and_in_both_at_once() {
    for libfabric in Libfabric::all() {
        // Its default. With a shared receive queue, libfabric loses the remote data of writes.
        let mut c = there().with_credits().libfabric(&libfabric);
        let sizes = sizes(MIB / 4);
        exchange::connect_and_exchange(&mut here().rxm(), &mut c, &sizes);
        exchange::connect_and_exchange(&mut c, &mut here().rxm(), &sizes);
        let mut rxm = here().rxm();
        exchange::all_to_all(&mut [&mut rxm, &mut c], &[8, MIB]);
        scenarios::both_ways(&mut rxm, &mut c, scenarios::memory::reads);
        scenarios::both_ways(&mut rxm, &mut c, scenarios::memory::writes);
    }
}

#[test]
#[ignore = "needs two guests"]
fn wildcards_connect_and_accept_in_both_families() {
    let over_ipv6 = there().at(address("RXM_TEST_OTHER_ADDR6"));
    for (ours, theirs) in [(here(), there()), (here().on_ipv6(), over_ipv6)] {
        let mut rxm = ours.rxm_on_wildcard();
        exchange::connect_and_exchange(&mut rxm, &mut theirs.rxm(), &[8]);
        exchange::connect_and_exchange(&mut theirs.rxm(), &mut rxm, &[8]);
        exchange::with_itself(&mut rxm, &[8]);
    }
}

#[test]
#[ignore = "needs two guests"]
fn refusals_and_deaths_are_reported() {
    let mut rxm = Setup {
        connect_timeout: 5,
        ..here()
    }
    .rxm();
    let odd = Setup {
        eager_limit: 8192,
        ..there()
    }
    .rxm();
    let mut vacant = odd.address;
    vacant.set_port(1);
    for (address, words) in [(odd.address, "eager limit"), (vacant, "nothing listens")] {
        let sent = rxm.post_for(address, "send len=8 seed=1");
        let answer = rxm.expect(sent, "failed");
        assert!(answer.0.contains(words), "{answer:?}");
    }

    let mut victim = there().rxm();
    let waiting = rxm.post_for(victim.address, "recv tag=1 len=8");
    ping(&mut victim, &mut rxm);
    drop(victim);
    let answer = rxm.expect(waiting, "failed");
    assert_eq!(answer.get::<String>("kind"), "Disconnected");
}

#[test]
#[ignore = "needs two guests"]
fn a_busy_listener_is_waited_for_past_the_connect_time_out() {
    let impatient = |setup| Setup {
        connect_timeout: 5,
        ..setup
    };
    for (dialler, listener) in [(here(), there()), (there(), here())] {
        let (mut dialler, mut listener) = (impatient(dialler).rxm(), listener.rxm());
        listener.pause();
        let sent = dialler.post_for(listener.address, "send len=8 seed=1");
        std::thread::sleep(Duration::from_secs(6));
        listener.resume();
        dialler.done(sent);
        listener.call("recv len=8");
    }
}

#[test]
#[ignore = "needs two guests"]
fn a_second_process_is_told_who_has_the_port() {
    let _first = here().rxm();
    let refusal = here().rxm_on_port(0).err().unwrap();
    for words in ["modprobe rdma_ucm", "another process"] {
        assert!(refusal.0.contains(words), "{refusal:?}");
    }
}
