//! What sessions promise, between real endpoints in the test's own process: the right peer gets
//! every accepted message, once.

pub mod identity;
pub mod leaving;
pub mod pressure;
pub mod resumption;

use std::net::SocketAddr;
use std::time::Instant;

use rxm::{Builder, Completion, Endpoint, Peer, PeerEvent, ReceiveQueues, Tag, TransportKind};

use crate::peer::PATIENCE;
use crate::{Setup, pattern};

const DATA: Tag = Tag(1);
const GREETING: Tag = Tag(2);

/// The default settings on the transport of `setup`, with peer events.
fn builder(setup: &Setup) -> Builder {
    let transport: TransportKind = setup.transport.parse().expect("one transport");
    let builder = Endpoint::builder().transport(transport).peer_events(true);
    let builder = builder.extensions(setup.extensions);
    match setup.credits {
        true => builder.receive_queues(ReceiveQueues::PerPeer),
        false => builder,
    }
}

fn bind(setup: &Setup, builder: Builder) -> Endpoint {
    builder.bind(SocketAddr::new(setup.host, 0)).unwrap()
}

/// Fails the test once it has waited too long for anything to happen.
struct Guard(Instant);

impl Guard {
    fn new() -> Self {
        Self(Instant::now() + PATIENCE)
    }

    /// It also lets the other side run, which may be waiting for this core.
    #[track_caller]
    fn wait(&self) {
        assert!(Instant::now() < self.0, "hung");
        std::thread::yield_now();
    }
}

/// One poll that looks at the listener too, without waiting for the clock.
fn turn(endpoint: &mut Endpoint) {
    _ = endpoint.arm();
    endpoint.progress();
}

/// The next completion of `endpoint`, while `other` makes progress too.
#[track_caller]
fn next(endpoint: &mut Endpoint, other: &mut Endpoint) -> Completion {
    let guard = Guard::new();
    loop {
        if let Some(completion) = endpoint.next_completion() {
            return completion;
        }
        turn(other);
        turn(endpoint);
        guard.wait();
    }
}

/// Sends one message, and returns the completion of the any-source receive that takes it.
#[track_caller]
fn greet(from: &mut Endpoint, peer: Peer, to: &mut Endpoint) -> Completion {
    from.send_copy(peer, GREETING, b"hello").unwrap();
    to.recv(None, GREETING, vec![0; 8], 0).unwrap();
    next(to, from).ok().unwrap()
}

/// Receives the messages with the seeds below `count`, in order.
#[track_caller]
fn receive_patterns(endpoint: &mut Endpoint, count: u64, len: usize) {
    for seed in 0..count {
        endpoint.recv(None, DATA, vec![0; len], 0).unwrap();
        let message = endpoint.wait(PATIENCE).unwrap().into_buffer().unwrap();
        assert!(message[..] == pattern::bytes(seed, len), "message {seed}");
    }
}

#[track_caller]
fn assert_no_loss(endpoint: &mut Endpoint) {
    while let Some(event) = endpoint.next_event() {
        assert!(matches!(event, PeerEvent::Connected { .. }), "{event:?}");
    }
}
