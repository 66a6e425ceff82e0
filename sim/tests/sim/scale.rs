//! Many peers, receives and messages, and the memory that they take. Times are in the benchmark.

use std::time::Duration;

use rxm::{Builder, Memory, Tag};
use rxm_sim::cluster::{Cluster, SimEndpoint, completions, losses};
use rxm_sim::loads::{Load, PEERS, RECEIVES, UNEXPECTED};

const MANY: u64 = 10_000;

fn freed_by(server: SimEndpoint) -> usize {
    let change = allocation_counter::measure(|| drop(server)).bytes_current;
    usize::try_from(-change).expect("dropping frees memory")
}

/// Hash tables and rings still double as they grow, so ten times the entries may take a little more.
fn check(load: &Load, most_bytes_each: usize) {
    (load.drain)(&mut (load.fill)(MANY), MANY);
    let [few, many] = [MANY / 10, MANY].map(|count| (load.fill)(count).weigh_server(freed_by));
    let figures = format!("{}: {few} bytes, and then {many}", load.name);
    assert!((5 * few..=25 * few / 2).contains(&many), "{figures}");
    assert!(many <= MANY as usize * most_bytes_each, "{figures}");
}

#[test]
fn ten_thousand_peers_connect_at_once_and_die_at_once() {
    check(&PEERS, 3072);
}

#[test]
fn ten_thousand_receives_match_in_any_order() {
    check(&RECEIVES, 320);
}

#[test]
fn ten_thousand_unexpected_messages_match_in_any_order() {
    check(&UNEXPECTED, 320);
}

/// Their hosts answer at once, but one poll of the transport reports only 64 of the answers.
#[test]
fn a_program_that_seldom_polls_does_not_time_out_peers_that_have_answered() {
    let mut cluster = Cluster::new(Builder::default().peer_events(true));
    for _ in 0..2000 {
        let address = cluster.add_client(Builder::default()).endpoint.local_addr();
        let peer = cluster.server.peer(address).unwrap();
        cluster.server.connect(peer).unwrap();
    }
    for second in 1..=20 {
        cluster.network.advance_to(Duration::from_secs(second));
        cluster.server.progress();
    }
    cluster.settle();
    assert_eq!(losses(&mut cluster.server).first(), None);
    assert_eq!(cluster.server.statistics().connections, 2000);
}

#[test]
fn an_unused_endpoint_is_small() {
    let bytes = Cluster::new(Builder::default()).weigh_server(freed_by);
    assert!(bytes < 4096, "{bytes}");
}

/// Each visitor leaves a message of every kind, and goes in the middle of the largest.
fn after_visitors(count: usize) -> usize {
    let mut cluster = Cluster::new(Builder::default());
    for _ in 0..count {
        let client = cluster.add_client(Builder::default());
        for len in [8, 20_000, 200_000] {
            let endpoint = &mut client.endpoint;
            let sent = endpoint.send(client.to_server, Tag(0), vec![0; len], 0);
            sent.unwrap();
        }
        cluster.settle();
        cluster.kill_clients();
        cluster.rest();
        for _ in 0..3 {
            cluster.server.recv(None, Tag(0), Memory::None, 0).unwrap();
        }
        assert_eq!(completions(&mut cluster.server).count(), 3);
    }
    cluster.weigh_server(freed_by)
}

#[test]
fn peers_that_come_and_go_leave_nothing_behind() {
    assert_eq!(after_visitors(10), after_visitors(500));
}
