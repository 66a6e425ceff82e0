//! The bound on the memory that unexpected messages hold.

use rxm::{Builder, ErrorKind, Tag};
use rxm_sim::cluster::{Cluster, completions, losses};
use rxm_wire::{BufferList, Packet, RemoteBuffer};

use crate::puppet::{Puppet, message};

const HEADER: usize = 448;
const LEN: usize = 1000;
/// What a message of [`LEN`] bytes holds: its header, and the next power of two.
const COST: usize = HEADER + 1024;
const BUDGET: usize = 20 * COST;
const LIMIT: usize = 100 * COST;

fn cluster() -> Cluster {
    let server = Builder::default().peer_events(true);
    Cluster::new(server.unexpected_budget(BUDGET).unexpected_limit(LIMIT))
}

fn send(cluster: &mut Cluster, client: usize, count: usize, tag: u64, len: usize) {
    let client = &mut cluster.clients[client];
    for _ in 0..count {
        let endpoint = &mut client.endpoint;
        let sent = endpoint.send(client.to_server, Tag(tag), vec![7; len], 0);
        sent.unwrap();
    }
    cluster.settle();
}

fn receive(cluster: &mut Cluster, count: usize, tag: u64) {
    for _ in 0..count {
        let posted = cluster.server.recv(None, Tag(tag), vec![0; LEN], 0);
        posted.unwrap();
    }
    cluster.settle();
    let whole = completions(&mut cluster.server).map(|it| it.into_buffer().unwrap());
    assert_eq!(whole.filter(|bytes| bytes[..] == [7; LEN]).count(), count);
}

fn held(cluster: &Cluster) -> (usize, usize) {
    let held = cluster.server.statistics();
    (held.unexpected_messages, held.unexpected_bytes)
}

fn assert_cut_off(cluster: &mut Cluster) {
    let [error] = &losses(&mut cluster.server)[..] else {
        panic!("not exactly one peer was lost");
    };
    assert_eq!(error.kind(), ErrorKind::LimitExceeded);
    assert!(error.to_string().contains("unexpected limit"), "{error}");
}

#[test]
fn past_the_budget_only_headers_come_and_an_awaited_message_gets_through() {
    let mut cluster = cluster();
    cluster.add_client(Builder::default());
    send(&mut cluster, 0, 50, 0, LEN);
    assert_eq!(held(&cluster), (50, BUDGET + 30 * HEADER));
    assert_eq!(completions(&mut cluster.clients[0].endpoint).count(), 20);

    send(&mut cluster, 0, 1, 1, LEN);
    receive(&mut cluster, 1, 1);
    receive(&mut cluster, 50, 0);
    assert_eq!(held(&cluster), (0, 0));
    assert_eq!(completions(&mut cluster.clients[0].endpoint).count(), 31);
}

#[test]
fn the_budget_comes_back_a_quarter_at_a_time() {
    let mut cluster = cluster();
    cluster.add_client(Builder::default());
    send(&mut cluster, 0, 20, 0, LEN);
    receive(&mut cluster, 4, 0);
    send(&mut cluster, 0, 1, 0, LEN);
    assert_eq!(held(&cluster), (17, 16 * COST + HEADER));
    receive(&mut cluster, 1, 0);
    send(&mut cluster, 0, 6, 0, LEN);
    assert_eq!(held(&cluster), (22, BUDGET + 2 * HEADER));
}

#[test]
fn messages_of_an_earlier_connection_add_nothing_to_the_budget_of_this_one() {
    let mut cluster = cluster();
    cluster.add_client(Builder::default());
    send(&mut cluster, 0, 20, 0, LEN);
    let client = &mut cluster.clients[0];
    client.endpoint.disconnect(client.to_server).unwrap();
    cluster.settle();
    send(&mut cluster, 0, 20, 1, LEN);
    receive(&mut cluster, 20, 0);
    send(&mut cluster, 0, 1, 1, LEN);
    assert_eq!(held(&cluster), (21, BUDGET + HEADER));
}

#[test]
fn the_default_budget_is_four_mebibytes() {
    let mut cluster = Cluster::new(Builder::default());
    cluster.add_client(Builder::default());
    send(&mut cluster, 0, 3000, 0, LEN);
    let whole = (4 << 20) / COST;
    assert_eq!(held(&cluster), (3000, 3000 * HEADER + whole * 1024));
}

#[test]
fn past_the_limit_of_headers_the_connection_fails() {
    let mut cluster = cluster();
    cluster.add_client(Builder::default());
    let fitting = 20 + (LIMIT - BUDGET) / HEADER;
    send(&mut cluster, 0, fitting, 0, LEN);
    assert_eq!(losses(&mut cluster.server), []);
    send(&mut cluster, 0, 1, 0, LEN);
    assert_cut_off(&mut cluster);

    // The sender hears of each message that it still had, and the rest can be received.
    let sends = completions(&mut cluster.clients[0].endpoint);
    let failed = Vec::from_iter(sends.map(|send| send.error.is_some()));
    assert_eq!(failed, Vec::from_iter((0..=fitting).map(|at| at >= 20)));
    receive(&mut cluster, 20, 0);
}

#[test]
fn a_libfabric_sender_is_bounded_in_bytes_and_others_keep_their_budgets() {
    let mut cluster = cluster();
    cluster.add_client(Builder::default().extensions(false));
    send(&mut cluster, 0, 100, 0, LEN);
    assert_eq!(losses(&mut cluster.server), []);
    send(&mut cluster, 0, 1, 0, LEN);
    assert_cut_off(&mut cluster);
    assert_eq!(held(&cluster), (100, LIMIT));

    cluster.add_client(Builder::default());
    send(&mut cluster, 1, 20, 0, LEN);
    assert_eq!(losses(&mut cluster.server), []);
    assert_eq!(held(&cluster), (120, LIMIT + BUDGET));
}

#[test]
fn reconnecting_gains_a_sender_nothing() {
    let mut cluster = cluster();
    let mut puppet = Puppet::connected(&mut cluster);
    let eager = Packet::Eager(message(LEN as u64), &[7; LEN]);
    (0..100).for_each(|_| puppet.send(&eager));
    for way in 0..3 {
        match way {
            0 => puppet.send(&eager),
            1 => puppet.begin_message(0, 2),
            _ => puppet.send(&announcement(2)),
        }
        cluster.settle();
        assert_cut_off(&mut cluster);
        assert_eq!(held(&cluster), (100, LIMIT), "way {way}");
        puppet.connect(&mut cluster);
    }
}

#[test]
fn a_message_that_outgrows_the_limit_is_freed_and_stays_as_an_error() {
    // The first is too much in its middle, and the second only with its last segment.
    for len in [100_000, 18_000] {
        let server = Builder::default().peer_events(true);
        let mut cluster = Cluster::new(server.unexpected_budget(0).unexpected_limit(len));
        let mut puppet = Puppet::connected(&mut cluster);
        puppet.send_in_segments(&vec![7; len]);
        cluster.settle();
        assert_cut_off(&mut cluster);
        assert_eq!(held(&cluster), (1, HEADER));

        cluster.server.recv(None, Tag(0), vec![0; len], 0).unwrap();
        let error = cluster.server.next_completion().unwrap().error.unwrap();
        assert_eq!(error.kind(), ErrorKind::LimitExceeded);
    }
}

fn announcement(size: u64) -> Packet<'static> {
    let source = RemoteBuffer {
        addr: 0,
        len: size,
        key: 1,
    };
    Packet::Rendezvous {
        message: message(size),
        msg_id: 1,
        buffers: BufferList::new(&[source]).unwrap(),
    }
}

#[test]
fn naming_a_size_allocates_nothing() {
    const HUGE: u64 = 1 << 60;
    let mut cluster = Cluster::new(Builder::default());
    let mut puppet = Puppet::connected(&mut cluster);
    puppet.begin_message(0, HUGE);
    puppet.send(&announcement(HUGE));
    let most = allocation_counter::measure(|| cluster.settle()).bytes_max;
    assert!(most < 16 << 10, "{most} bytes");
    assert_eq!(held(&cluster), (2, 2 * HEADER + 64));
    let seen = cluster.server.peek(None, Tag(0)).unwrap();
    assert_eq!(seen.map(|info| info.len), Some(HUGE));
}

/// The shortest lie in their entries, and the others in buffers.
#[test]
fn every_short_length_is_kept_whole_and_counted_alike() {
    let mut cluster = Cluster::new(Builder::default());
    cluster.add_client(Builder::default());
    for len in 0..=128u8 {
        let (client, bytes) = (&mut cluster.clients[0], Vec::from_iter(1..=len));
        let sent = client.endpoint.send_copy(client.to_server, Tag(0), &bytes);
        sent.unwrap();
        cluster.settle();
        let payload = if len <= 64 { 64 } else { 128 };
        let server = &mut cluster.server;
        assert_eq!(server.statistics().unexpected_bytes, HEADER + payload);
        server.recv(None, Tag(0), vec![0; 200], 0).unwrap();
        let received = server.next_completion().unwrap().into_buffer().unwrap();
        assert_eq!(received[..], bytes);
    }
}
