//! Work that comes in any size, and that checks its own results.

use rxm::{Builder, ErrorKind, Memory, Tag};

use crate::cluster::{Cluster, completions};

/// Something of which a server can hold many.
pub struct Load {
    /// What it is many of.
    pub name: &'static str,
    /// Makes a server that holds so many.
    pub fill: fn(u64) -> Cluster,
    /// Has it let go of them all.
    pub drain: fn(&mut Cluster, u64),
}

/// All connect at once and get an answer. Then all die, each with a receive waiting for it.
pub const PEERS: Load = Load {
    name: "peers",
    fill: answer_peers,
    drain: lose_peers,
};

/// Each has a tag of its own, and the messages come in the opposite order.
pub const RECEIVES: Load = Load {
    name: "posted receives",
    fill: post_receives,
    drain: send_backwards,
};

/// Each has a tag of its own and eight bytes, and the receives come in the opposite order.
pub const UNEXPECTED: Load = Load {
    name: "unexpected messages",
    fill: send_unexpected,
    drain: receive_backwards,
};

/// No message has this tag, so a search for it passes over, and indexes, everything.
const ABSENT: Tag = Tag(u64::MAX);

fn answer_peers(count: u64) -> Cluster {
    let mut cluster = Cluster::new(Builder::default());
    for number in 0..count {
        let client = cluster.add_client(Builder::default());
        let (endpoint, server) = (&mut client.endpoint, client.to_server);
        endpoint.recv(server, Tag(number), vec![0; 8], 0).unwrap();
        endpoint
            .send_copy(server, Tag(0), &number.to_le_bytes())
            .unwrap();
    }
    cluster.on_server(|server| {
        (0..count).for_each(|_| server.recv(None, Tag(0), vec![0; 8], 0).unwrap());
    });
    cluster.settle();
    cluster.on_server(|server| {
        while let Some(request) = server.next_completion() {
            let peer = request.peer.unwrap();
            let bytes = request.into_buffer().unwrap();
            let number = u64::from_le_bytes(bytes[..].try_into().unwrap());
            server.send_copy(peer, Tag(number), &bytes).unwrap();
            server.recv(peer, ABSENT, Memory::None, number).unwrap();
        }
    });
    cluster.rest();
    for (number, client) in (0u64..).zip(&mut cluster.clients) {
        let answer = client.endpoint.next_completion().unwrap();
        assert_eq!(answer.into_buffer().unwrap()[..], number.to_le_bytes());
    }
    assert_eq!(cluster.server.statistics().connections, count);
    cluster
}

fn lose_peers(cluster: &mut Cluster, count: u64) {
    cluster.kill_clients();
    cluster.rest();
    let mut failed = Vec::new();
    for receive in completions(&mut cluster.server) {
        assert_eq!(receive.error.unwrap().kind(), ErrorKind::Disconnected);
        failed.push(receive.context);
    }
    failed.sort_unstable();
    assert!(
        failed.iter().copied().eq(0..count),
        "{} failed",
        failed.len()
    );
}

fn pair(server: Builder) -> Cluster {
    let mut cluster = Cluster::new(server);
    cluster.add_client(Builder::default());
    cluster
}

fn send(cluster: &mut Cluster, tags: impl Iterator<Item = u64>, len: usize) {
    let client = &mut cluster.clients[0];
    for tag in tags {
        let bytes = &tag.to_le_bytes()[..len];
        let sent = client.endpoint.send_copy(client.to_server, Tag(tag), bytes);
        sent.unwrap();
    }
    cluster.settle();
}

fn post_receives(count: u64) -> Cluster {
    let mut cluster = pair(Builder::default());
    cluster.on_server(|server| {
        (0..count).for_each(|tag| server.recv(None, Tag(tag), Memory::None, tag).unwrap());
    });
    send(&mut cluster, [ABSENT.0].into_iter(), 0);
    cluster
}

fn send_backwards(cluster: &mut Cluster, count: u64) {
    send(cluster, (0..count).rev(), 0);
    let matched = completions(&mut cluster.server).map(|it| (it.context, it.tag, it.error));
    assert!(matched.eq((0..count).rev().map(|tag| (tag, Some(Tag(tag)), None))));
}

fn send_unexpected(count: u64) -> Cluster {
    let mut cluster = pair(Builder::default().unexpected_budget(1 << 30));
    send(&mut cluster, 0..count, 8);
    cluster.on_server(|server| assert_eq!(server.peek(None, ABSENT), Ok(None)));
    cluster
}

fn receive_backwards(cluster: &mut Cluster, count: u64) {
    cluster.on_server(|server| {
        let mut buffer = server.buffer(8).unwrap();
        for tag in (0..count).rev() {
            server.recv(None, Tag(tag), buffer, 0).unwrap();
            buffer = server.next_completion().unwrap().into_buffer().unwrap();
            assert_eq!(buffer[..], tag.to_le_bytes());
        }
    });
    assert_eq!(cluster.server.statistics().unexpected_bytes, 0);
}
