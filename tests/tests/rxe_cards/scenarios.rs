//! What has to work on every driver.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use rxm::{
    Access, Builder, Endpoint, ErrorKind, Operation, Options, RemoteKey, Tag, TransportKind,
};

use crate::fixture::*;

/// Around each inline limit, and one for each way that a message travels.
const SIZES: [usize; 9] = [0, 1, 70, 95, 250, 5000, 40_000, 200_000, (1 << 20) + 3];

pub(crate) fn address() -> SocketAddr {
    let host = std::env::var("RXM_TEST_ADDR").expect("run this through `cargo xtask rxe`");
    SocketAddr::new(host.parse().unwrap(), 0)
}

pub(crate) fn verbs() -> Builder {
    let builder = Endpoint::builder().transport(TransportKind::Verbs);
    builder.linger(Duration::ZERO)
}

pub(crate) fn endpoint(builder: &Builder) -> Endpoint {
    builder.clone().bind(address()).unwrap()
}

/// Two endpoints that are connected.
pub(crate) fn pair(builder: &Builder) -> Pair {
    let mut pair = Pair::new(endpoint(builder), endpoint(builder));
    let sent = pair.a.send(pair.to_b, Tag(0), room(1), 0);
    sent.unwrap();
    pair.at_a().ok().unwrap();
    pair.b.recv(None, Tag(0), room(1), 0).unwrap();
    pair.at_b().ok().unwrap();
    pair
}

pub(crate) fn messages(pair: &mut Pair) {
    for len in SIZES {
        (pair.a.send(pair.to_b, Tag(1), pattern(len, 1), 0)).unwrap();
        (pair.b.send(pair.to_a, Tag(1), pattern(len, 2), 0)).unwrap();
        pair.a.recv(None, Tag(1), room(len), 1).unwrap();
        pair.b.recv(None, Tag(1), room(len), 1).unwrap();
        let mut at_a = [pair.at_a(), pair.at_a()];
        at_a.sort_by_key(|done| done.context);
        let at_b = pair.all_at_b(2).try_into().unwrap();
        for ([sent, received], seed) in [(at_a, 2), (at_b, 1)] {
            assert_eq!(sent.error, None);
            assert_holds(received, len, seed);
        }
    }
    // More than any queue holds, each written over the last one's place.
    for number in 0..300 {
        let message = pattern(30, number);
        pair.a.send_copy(pair.to_b, Tag(2), &message).unwrap();
    }
    for number in 0..300 {
        pair.b.recv(None, Tag(2), room(30), 0).unwrap();
        assert_holds(pair.at_b(), 30, number);
    }
}

pub(crate) fn remote_memory(pair: &mut Pair) {
    for len in [100_000, 0, 20] {
        let grant = (pair.b.grant(room(len + 1), ..len, Access::ReadWrite)).unwrap();
        (pair.a)
            .write_with_data(pair.to_b, grant.key(), pattern(len, 3), 7, 0)
            .unwrap();
        pair.at_a().ok().unwrap();
        let heard = pair.at_b().ok().unwrap();
        let heard = (heard.operation, heard.data, heard.len);
        assert_eq!(heard, (Operation::Written, Some(7), len));
        pair.a.read(pair.to_b, grant.key(), room(len), 0).unwrap();
        assert_holds(pair.at_a(), len, 3);
    }
}

/// The write with the wrong key has a read before and after it, which must not be blamed.
pub(crate) fn a_wrong_key(pair: &mut Pair) {
    let grant = (pair.b.grant(pattern(300_000, 4), .., Access::Read)).unwrap();
    let (right, key) = (grant.key(), grant.key().key ^ 0x55_5500);
    let wrong = RemoteKey { key, ..right };
    pair.a.read(pair.to_b, right, room(300_000), 0).unwrap();
    pair.a.write(pair.to_b, wrong, room(20), 1).unwrap();
    pair.a.read(pair.to_b, right, room(300_000), 2).unwrap();
    let mut done = [(); 3].map(|()| pair.at_a());
    done.sort_by_key(|done| done.context);
    let [before, refused, after] = done;
    assert_eq!(error_kind(&refused), ErrorKind::RemoteAccess);
    assert_holds(before, 300_000, 4);
    assert_holds(after, 300_000, 4);
}

pub(crate) fn messages_and_remote_memory() {
    let mut pair = pair(&verbs());
    messages(&mut pair);
    remote_memory(&mut pair);
    assert_eq!(pair.a.statistics().resumptions, 0);
    a_wrong_key(&mut pair);

    // Closing asks the peer's device to confirm, while the peer does not poll.
    pair.a.send_copy(pair.to_b, Tag(3), b"last").unwrap();
    pair.a.begin_close();
    until(|| {
        pair.a.progress();
        pair.a.is_closed().then_some(())
    });
    pair.b.recv(None, Tag(3), room(8), 0).unwrap();
    assert_eq!(bytes(pair.at_b()), b"last");
}

pub(crate) struct Rings {
    pub(crate) a: rdmacm_rdm::Endpoint,
    pub(crate) b: rdmacm_rdm::Endpoint,
    pub(crate) to_b: rxm::Peer,
}

pub(crate) fn ring() -> rdmacm_rdm::Builder {
    rdmacm_rdm::Endpoint::builder().linger(Duration::ZERO)
}

impl Rings {
    /// `a` has the lower address, and so is the one that accepts.
    pub(crate) fn new(builder: &rdmacm_rdm::Builder) -> Self {
        let mut both = [(); 2].map(|()| builder.clone().bind(address()).unwrap());
        both.sort_by_key(|endpoint| endpoint.local_addr().port());
        let [mut a, b] = both;
        let to_b = a.peer(b.local_addr()).unwrap();
        Self { a, b, to_b }
    }

    pub(crate) fn at_a(&mut self) -> rxm::Completion {
        until(|| {
            self.b.progress();
            self.a.poll()
        })
    }

    pub(crate) fn deliver(&mut self, len: usize) {
        self.b.recv(None, Tag(1), room(len), 0).unwrap();
        self.a.send(self.to_b, Tag(1), pattern(len, 1), 0).unwrap();
        self.at_a().ok().unwrap();
        let received = until(|| {
            self.a.progress();
            self.b.poll()
        });
        assert_holds(received, len, 1);
    }
}

pub(crate) fn the_ring_endpoint() {
    let mut rings = Rings::new(&ring());
    for len in SIZES.into_iter().chain([30; 40]) {
        rings.deliver(len);
    }
    for len in [100_000, 20, 0] {
        let grant = (rings.b.grant(room(len + 1), ..len, Access::ReadWrite)).unwrap();
        let (to_b, key) = (rings.to_b, grant.key());
        rings.a.write(to_b, key, pattern(len, 3), 0).unwrap();
        rings.a.read(to_b, key, room(len), 0).unwrap();
        assert_eq!(rings.at_a().ok().unwrap().operation, Operation::Write);
        assert_holds(rings.at_a(), len, 3);
    }
    let grant = rings.b.grant(room(20), .., Access::Read).unwrap();
    rings.a.write(rings.to_b, grant.key(), room(20), 0).unwrap();
    assert!(rings.at_a().error.is_some());
}

pub(crate) fn more_peers_than_one_completion_queue_holds() {
    let small = verbs().eager_limit(256);
    let mut server = endpoint(&small);
    let shared = small.domain(server.domain());
    let mut clients: Vec<_> = (0..26).map(|_| endpoint(&shared)).collect();
    for (number, client) in (0..).zip(&mut clients) {
        let peer = server.peer(client.local_addr()).unwrap();
        (server.send(peer, Tag(1), pattern(100, number), 0)).unwrap();
        client.recv(None, Tag(1), room(100), 0).unwrap();
        let sent = until(|| {
            client.progress();
            server.poll()
        });
        sent.ok().unwrap();
        let received = until(|| client.poll());
        let sender = received.peer.unwrap();
        client.send_copy(sender, Tag(2), &bytes(received)).unwrap();
        server.recv(peer, Tag(2), room(100), 0).unwrap();
        assert_holds(server.wait(PATIENCE).unwrap(), 100, number);
    }
}

#[allow(dead_code, reason = "soft-iWARP's queues are too long to fill")]
pub(crate) fn more_ring_peers_than_one_completion_queue_holds() {
    let mut rings = Rings::new(&ring());
    let mut earlier = Vec::new();
    for _ in 0..24 {
        rings.deliver(100);
        let next = ring().domain(rings.b.domain()).bind(address()).unwrap();
        rings.to_b = rings.a.peer(next.local_addr()).unwrap();
        earlier.push(std::mem::replace(&mut rings.b, next));
    }
}

/// The server has only verbs, which the client has to find.
pub(crate) fn a_client_is_answered_and_missed() {
    let mut server = endpoint(&verbs());
    let mut client = Endpoint::client().unwrap();
    let to_server = client.peer(server.local_addr()).unwrap();
    let mut to_client = None;
    for len in [8, 300_000] {
        (client.send(to_server, Tag(1), pattern(len, 1), 0)).unwrap();
        server.recv(None, Tag(1), room(len), 0).unwrap();
        let [sent, asked] = one_at_each([&mut client, &mut server]);
        assert_eq!(sent.error, None);
        to_client = asked.peer;
        assert_holds(asked, len, 1);
        (server.send(to_client.unwrap(), Tag(2), pattern(len, 2), 0)).unwrap();
        client.recv(to_server, Tag(2), room(len), 0).unwrap();
        let [answered, sent] = one_at_each([&mut client, &mut server]);
        assert_eq!(sent.error, None);
        assert_holds(answered, len, 2);
    }
    assert_eq!(client.transport_to(to_server), Some(TransportKind::Verbs));
    server.recv(to_client, Tag(3), room(8), 0).unwrap();
    drop(client);
    let missed = server.wait(PATIENCE).unwrap();
    assert_eq!(error_kind(&missed), ErrorKind::Disconnected);
}

fn one_at_each(mut ends: [&mut Endpoint; 2]) -> [rxm::Completion; 2] {
    let mut done = [None, None];
    until(|| {
        for (end, done) in ends.iter_mut().zip(&mut done) {
            end.progress();
            *done = done.take().or_else(|| end.poll());
        }
        done.iter().all(Option::is_some).then_some(())
    });
    done.map(Option::unwrap)
}

/// By a write, a read, slices, and segments with and without a proof of delivery.
pub(crate) fn long_lists_arrive() {
    const LEN: usize = 200_003;
    let (plain, delivered) = (Options::from(0), Options::from(0).delivered());
    for extensions in [true, false] {
        let mut pair = pair(&verbs().extensions(extensions));
        for (gather, scatter, options) in [(50, 1, plain), (1, 50, plain), (50, 7, delivered)] {
            let message = parts(pattern(LEN, 1), gather);
            pair.a.send(pair.to_b, Tag(1), message, options).unwrap();
            (pair.b.recv(None, Tag(1), parts(vec![0; LEN], scatter), 0)).unwrap();
            assert_holds(pair.at_b(), LEN, 1);
            pair.at_a().ok().unwrap();
        }
    }
}

/// An iWARP listener may take the port from TCP.
pub(crate) fn the_default_bind_serves_verbs_and_dials_tcp() {
    for own in [address(), (Ipv4Addr::UNSPECIFIED, 0).into()] {
        let by_default = Endpoint::builder().linger(Duration::ZERO);
        let mut ours = by_default.bind(own).unwrap();
        let reachable = SocketAddr::new(address().ip(), ours.local_addr().port());
        for kind in [TransportKind::Verbs, TransportKind::Tcp] {
            let mut theirs = endpoint(&verbs().transport(kind));
            let to_us = theirs.peer(reachable).unwrap();
            let to_them = ours.peer(theirs.local_addr()).unwrap();
            let (from, peer, to) = match kind {
                TransportKind::Verbs => (&mut theirs, to_us, &mut ours),
                _ => (&mut ours, to_them, &mut theirs),
            };
            to.recv(None, Tag(1), room(8), 0).unwrap();
            from.send_copy(peer, Tag(1), b"hello").unwrap();
            let received = until(|| {
                from.progress();
                to.poll()
            });
            assert_eq!(bytes(received), b"hello");
            assert_eq!(from.transport_to(peer), Some(kind));
        }
    }
}

/// Polls for so long, and expects nothing.
fn stay_idle(time: Duration, mut poll: impl FnMut() -> Option<rxm::Completion>) {
    let start = Instant::now();
    while start.elapsed() < time {
        assert!(poll().is_none_or(|done| panic!("{done:?}")));
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub(crate) fn a_busy_peer_is_waited_for_or_left() {
    let timeout = Duration::from_secs(1);
    let mut pair = Pair::new(
        endpoint(&verbs().connect_timeout(timeout)),
        endpoint(&verbs()),
    );
    let mut rings = Rings::new(&ring().connect_timeout(timeout));
    let mut quitter = endpoint(&verbs());
    let mut ring_quitter = ring().bind(address()).unwrap();
    let left = quitter.peer(pair.b.local_addr()).unwrap();
    quitter.connect(left).unwrap();
    let left = ring_quitter.peer(rings.b.local_addr()).unwrap();
    ring_quitter.connect(left).unwrap();

    pair.a.send(pair.to_b, Tag(9), room(8), 0).unwrap();
    rings.a.send(rings.to_b, Tag(9), room(8), 0).unwrap();
    stay_idle(2 * timeout, || {
        let ours = pair.a.poll().or_else(|| rings.a.poll());
        ours.or_else(|| quitter.poll().or_else(|| ring_quitter.poll()))
    });
    drop((quitter, ring_quitter));
    pair.at_a().ok().unwrap();
    rings.at_a().ok().unwrap();
}
