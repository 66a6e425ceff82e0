//! Descriptors, memory and CPU time: running out of them, leaking them, and the cost of many peers.

use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getpid, getrlimit, prlimit};
use rxm::TransportKind;
use rxm_tests::scenarios::ping;
use rxm_tests::{Crowd, Peer, Setup, Usage};

use crate::{FOR_EVER, HANG, HEAP, SIZES, TRANSPORTS, alone, bind, exchange, setup};

/// The share of a core that the peer uses while the test sleeps.
fn load(peer: &Peer) -> f64 {
    let (before, start) = (Usage::of(peer.id()).cpu, Instant::now());
    std::thread::sleep(Duration::from_secs(1));
    (Usage::of(peer.id()).cpu - before).div_duration_f64(start.elapsed())
}

/// The limit is on a descriptor's number, and those that a process inherits need not be the first.
fn unused_descriptors(peer: &Peer) -> impl Iterator<Item = u64> {
    let process = peer.id().as_raw_pid();
    (0..).filter(move |number| std::fs::read_link(format!("/proc/{process}/fd/{number}")).is_err())
}

fn limit_descriptors(peer: &Peer, current: Option<u64>) {
    let limit = Rlimit {
        current,
        ..getrlimit(Resource::Nofile)
    };
    prlimit(Some(peer.id()), Resource::Nofile, limit).unwrap();
}

#[test]
fn without_descriptors_an_endpoint_says_so_and_waits_without_spinning() {
    // With one to spare, shared memory gets as far as its socket, but not its segment.
    let cases = [
        (TransportKind::Tcp, 0),
        (TransportKind::Shm, 0),
        (TransportKind::Shm, 1),
    ];
    for (transport, spare) in cases {
        let patient = setup(transport, FOR_EVER);
        let mut server = Setup {
            connect_timeout: 1,
            ..patient
        }
        .rxm();
        let [mut friend, mut caller, stranger] = [(); 3].map(|()| patient.rxm());
        ping(&mut server, &mut friend);
        limit_descriptors(&server, unused_descriptors(&server).nth(spare));

        let incoming = caller.post_for(server.address, "send len=8");
        let outgoing = server.post_for(stranger.address, "send len=8");
        let load = load(&server);
        assert!(load < 0.05, "{transport} used {load} of a core");
        let refusal = server.expect(outgoing, "failed");
        assert_eq!(
            refusal.get::<String>("kind"),
            "OutOfResources",
            "{refusal:?}"
        );
        ping(&mut server, &mut friend);

        limit_descriptors(&server, getrlimit(Resource::Nofile).current);
        server.call("recv len=8");
        caller.done(incoming);
    }
}

#[test]
fn connections_and_endpoints_that_come_and_go_leave_nothing_behind() {
    alone(|| {
        for transport in TRANSPORTS {
            let mut endpoint = bind(transport);
            let mut held_after = |cycles| {
                (0..cycles).for_each(|_| visit(&mut endpoint, transport));
                let usage = Usage::of(getpid());
                (usage.descriptors, usage.shared_mappings, HEAP.in_use())
            };
            let (before, after) = (held_after(20), held_after(200));
            assert_eq!((after.0, after.1), (before.0, before.1), "{transport}");
            // Less than the smallest allocation for each cycle.
            assert!(
                after.2 < before.2 + 200 * 8,
                "{transport}: {before:?} became {after:?}"
            );
        }
    });
}

/// A stranger connects twice, and each side ends one connection with operations under way.
fn visit(host: &mut rxm::Endpoint, transport: TransportKind) {
    let mut guest = bind(transport);
    let to_host = guest.peer(host.local_addr()).unwrap();
    for host_hangs_up in [false, true] {
        for len in SIZES {
            guest
                .send(to_host, rxm::Tag(1), guest.buffer(len).unwrap(), 0)
                .unwrap();
            host.recv(None, rxm::Tag(1), vec![0; len], 0).unwrap();
        }
        let to_guest = complete(host, SIZES.len(), &mut guest).peer.unwrap();
        complete(&mut guest, SIZES.len(), host);
        host.recv(to_guest, rxm::Tag(2), vec![0; 8], 0).unwrap();
        guest.recv(to_host, rxm::Tag(2), vec![0; 8], 0).unwrap();
        match host_hangs_up {
            true => host.disconnect(to_guest).unwrap(),
            false => guest.disconnect(to_host).unwrap(),
        }
        assert!(complete(host, 1, &mut guest).error.is_some());
        assert!(complete(&mut guest, 1, host).error.is_some());
    }
}

/// Takes `count` completions while both endpoints make progress, and returns the last.
fn complete(
    endpoint: &mut rxm::Endpoint,
    count: usize,
    other: &mut rxm::Endpoint,
) -> rxm::Completion {
    let (start, mut taken) = (Instant::now(), Vec::new());
    while taken.len() < count {
        assert!(start.elapsed() < HANG);
        // Arming makes the next poll look at the listener without waiting for the clock.
        _ = (endpoint.arm(), other.arm());
        other.progress();
        taken.extend(endpoint.poll());
    }
    taken.pop().unwrap()
}

#[test]
fn a_thousand_peers_connect_at_once_and_cost_little_when_idle() {
    const PEERS: usize = 1000;
    const IDLE_COST: usize = 16 << 10;
    alone(|| {
        Crowd::allow_descriptors();
        for transport in TRANSPORTS {
            let mut server = Setup::loopback(transport.name()).rxm();
            let before = Usage::of(server.id()).resident;
            let mut crowd = Crowd::new(transport, PEERS, server.address);
            // It finds them all waiting.
            server.signal(rustix::process::Signal::STOP);
            for (endpoint, server) in &mut crowd.0 {
                endpoint.connect(*server).unwrap();
            }
            server.signal(rustix::process::Signal::CONT);
            crowd.rush();
            for _ in 0..PEERS {
                server.call("recv tag=1 len=8");
            }
            // Traffic grows a connection's queues, which it has to give back.
            for (endpoint, _) in &mut crowd.0 {
                exchange(endpoint, &mut server, SIZES[1]);
            }

            let start = Instant::now();
            let cost = || Usage::of(server.id()).resident.saturating_sub(before) / PEERS;
            while cost() > IDLE_COST {
                assert!(start.elapsed() < HANG, "{transport}: {} bytes each", cost());
                crowd
                    .0
                    .iter_mut()
                    .for_each(|(endpoint, _)| endpoint.progress());
                std::thread::sleep(Duration::from_millis(250));
            }
            // The last connections are still being looked after for a few seconds.
            let load = std::iter::repeat_with(|| load(&server))
                .take(4)
                .find(|&load| load < 0.01);
            eprintln!(
                "{transport}: {} bytes for each idle connection, and {load:?} of a core",
                cost()
            );
            assert!(load.is_some(), "{transport} does not come to rest");
        }
    });
}
