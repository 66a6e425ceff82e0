//! The conformance suite on the transports that need no device.

mod fixture;
mod suite;

use fixture::{Fixture, PATIENCE, Pair, assert_holds, pattern, room, until};
use rxm::{Access, Builder, Rendezvous, Tag, TransportKind};

fn on_loopback(kind: TransportKind, adjust: fn(Builder) -> Builder) -> Fixture {
    Fixture::new(kind, "127.0.0.1", adjust)
}

suite::tests!(tcp, on_loopback(TransportKind::Tcp, |builder| builder));
suite::tests!(
    tcp_as_libfabric,
    on_loopback(TransportKind::Tcp, |builder| builder
        .extensions(false)
        .rendezvous(Rendezvous::Write))
);
suite::tests!(shm, on_loopback(TransportKind::Shm, |builder| builder));
suite::tests!(
    shm_written,
    on_loopback(TransportKind::Shm, |builder| builder
        .rendezvous(Rendezvous::Write))
);
suite::tests!(
    tcp_encrypted,
    on_loopback(TransportKind::Tcp, fixture::with_key)
);
suite::tests!(
    @brief tcp_with_key_in_the_clear,
    on_loopback(TransportKind::Tcp, |builder| fixture::with_key(builder).encryption(rxm::Encryption::Off))
);
suite::tests!(@brief shm_with_key, on_loopback(TransportKind::Shm, fixture::with_key));

/// An unexpected message would cost another copy.
#[test]
fn on_tcp_a_send_completes_before_its_answer_needs_a_receive() {
    const LEN: usize = 32 << 10;
    let mut pair = on_loopback(TransportKind::Tcp, |builder| builder).pair();
    pair.exchange();
    let Pair { a, b, to_b, .. } = &mut pair;
    // Without a poll, the send stays open until its ack comes with the answer.
    a.progress();
    a.send(*to_b, Tag(1), pattern(LEN, 1), 0).unwrap();
    b.recv(None, Tag(1), room(LEN), 0).unwrap();
    let got = b.wait(PATIENCE).unwrap();
    b.send(got.peer.unwrap(), Tag(1), got.memory, 0).unwrap();
    b.wait(PATIENCE).unwrap();

    let buffer = a.wait(PATIENCE).unwrap().into_buffer().unwrap();
    assert_eq!(a.statistics().unexpected_messages, 0);
    a.recv(*to_b, Tag(1), buffer, 0).unwrap();
    assert_holds(a.wait(PATIENCE).unwrap(), LEN, 1);
}

#[test]
fn on_tcp_a_close_first_answers_the_reads_that_have_come() {
    const LEN: usize = 1 << 20;
    let mut pair = on_loopback(TransportKind::Tcp, |builder| builder).pair();
    pair.exchange();
    let Pair {
        mut a, mut b, to_b, ..
    } = pair;
    let grant = b.grant(pattern(LEN, 1), .., Access::Read).unwrap();
    for _ in 0..4 {
        a.read(to_b, grant.key(), room(LEN), 0).unwrap();
    }
    a.send_copy(to_b, Tag(1), b"done").unwrap();
    b.recv(None, Tag(1), room(8), 0).unwrap();
    until(|| b.poll());
    std::thread::scope(|scope| {
        scope.spawn(move || b.close(PATIENCE));
        for _ in 0..4 {
            assert_holds(a.wait(PATIENCE).unwrap(), LEN, 1);
        }
    });
}
