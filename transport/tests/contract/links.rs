//! Opening and ending links.

use rxm_transport::{Access, ErrorKind, RemoteKey, Transport};

use super::Network;
use super::side::{Pair, Seen, eventually, pattern};

pub(crate) fn private_data_and_addresses_arrive(network: Network) {
    let mut pair = Pair::new(network);
    let (ab, ba, request) = pair.request(&pattern(1, 55));
    let Seen::Request {
        remote,
        local,
        data,
    } = request
    else {
        panic!("{request:?}");
    };
    assert_eq!(remote.ip(), pair.a.transport.local_addr().ip());
    assert_eq!(
        (local, data),
        (pair.b.transport.local_addr(), pattern(1, 55))
    );

    pair.b.transport.accept(ba, &pattern(2, 55));
    pair.until(|pair| pair.a.log.is_up(ab) && pair.b.log.is_up(ba));
    assert_eq!(pair.a.log.events, [(ab, Seen::Established(pattern(2, 55)))]);
    assert_eq!(pair.b.log.events, [(ba, Seen::Established(Vec::new()))]);
}

pub(crate) fn a_reject_carries_its_data(network: Network) {
    let mut pair = Pair::new(network);
    let (ab, ba, _) = pair.request(b"hello");
    pair.b.transport.reject(ba, b"no");
    pair.until(|pair| !pair.a.log.events.is_empty());
    assert_eq!(pair.a.log.events, [(ab, Seen::Rejected(b"no".to_vec()))]);
    assert_eq!(pair.b.log.events, []);
}

pub(crate) fn nothing_listening_is_a_refusal(network: Network) {
    let mut pair = Pair::new(network);
    let vacant = pair.network.vacant_address();
    let kind = match pair.a.connect(vacant, b"hello") {
        Ok(link) => pair.wait(|pair| pair.a.log.closed(link)),
        Err(error) => error.kind(),
    };
    assert_eq!(kind, ErrorKind::Refused);
}

pub(crate) fn a_transport_connects_to_itself(network: Network) {
    let mut pair = Pair::new(network);
    let out = pair
        .a
        .connect(pair.a.transport.local_addr(), b"me")
        .unwrap();
    let (back, _) = pair.wait(|pair| pair.a.log.take_request());
    pair.a.transport.accept(back, b"");
    pair.until(|pair| pair.a.log.is_up(out) && pair.a.log.is_up(back));
    pair.a.send(out, b"echo");
    pair.until(|pair| !pair.a.log.packets.is_empty());
    assert_eq!(pair.a.log.packets, [(back, b"echo".to_vec())]);
}

pub(crate) fn an_abandoned_request_ends(network: Network) {
    let mut pair = Pair::new(network);
    let (ab, ba, _) = pair.request(b"hello");
    pair.a.transport.close(ab);
    pair.b.transport.accept(ba, b"too late");
    pair.wait(|pair| pair.b.log.closed(ba));
    assert_eq!(pair.a.log.events, []);
}

pub(crate) fn an_ended_link_is_harmless(network: Network) {
    let (mut pair, old, ba) = Pair::linked(network);
    pair.a.transport.close(old);
    assert_eq!(
        pair.wait(|pair| pair.b.log.closed(ba)),
        ErrorKind::Disconnected
    );
    let (ab, ba) = pair.link();
    assert_ne!(ab, old);

    let a = &mut pair.a;
    assert!(!a.queue(old, b"lost", false));
    a.transport.accept(old, b"");
    a.transport.reject(old, b"");
    a.transport.invalidate(old, 0);
    a.transport.close(old);
    a.read(
        old,
        1,
        vec![0; 8],
        RemoteKey {
            address: 0,
            len: 8,
            key: 1,
        }
        .into(),
    );
    match a
        .transport
        .open_window(old, 2, vec![0; 8].into(), 8, Access::Read)
    {
        Ok(_) => assert!(pair.done(2).0.is_err()),
        Err(failure) => assert_eq!(failure.memory.len(), 8),
    }
    assert!(pair.done(1).0.is_err());

    pair.a.send(ab, b"alive");
    pair.until(|pair| !pair.b.log.packets.is_empty());
    assert_eq!(pair.b.log.packets, [(ba, b"alive".to_vec())]);
}

pub(crate) fn a_dropped_transport_ends_its_links(network: Network) {
    let (Pair { mut a, b, .. }, ab, _) = Pair::linked(network);
    drop(b);
    let kind = eventually(|| {
        std::thread::yield_now();
        a.poll();
        a.log.closed(ab)
    });
    assert_eq!(kind, ErrorKind::Disconnected);
}

pub(crate) fn too_much_private_data_ends_the_attempt(network: Network) {
    let mut pair = Pair::new(network);
    for data in [pattern(1, 56), pattern(1, 1000)] {
        let refused = pair.a.connect(pair.b.transport.local_addr(), &data);
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);

        let (ab, ba, _) = pair.request(b"");
        pair.b.transport.accept(ba, &data);
        let kind = pair.wait(|pair| pair.b.log.closed(ba));
        assert_eq!(kind, ErrorKind::InvalidInput);
        pair.until(|pair| pair.a.log.is_over(ab));

        let (ab, ba, _) = pair.request(b"");
        pair.b.transport.reject(ba, &data);
        pair.until(|pair| pair.a.log.is_over(ab));
    }
}
