//! rxm on TCP and shared memory, when peers, the network and the system misbehave.
//!
//! No test measures how long anything takes. One that shows a time-out at work sets it to seconds
//! in one endpoint and to an hour in another.

mod containers;
mod fork;
mod network;
mod processes;
mod resources;
mod signals;
mod zero_copy;

use std::time::Duration;

use rxm::{Completion, Endpoint, Operation, Tag, TransportKind};
use rxm_tests::{CountingHeap, Peer, Setup, alone, pattern};

#[global_allocator]
static HEAP: CountingHeap = CountingHeap::new();

const TRANSPORTS: [TransportKind; 2] = [TransportKind::Tcp, TransportKind::Shm];
/// A size each for the eager, the segmented and the rendezvous protocol.
const SIZES: [usize; 3] = [1000, 100_000, 300_000];
const HANG: Duration = Duration::from_secs(60);
/// Time-outs in seconds: one that a test outlasts, and one that it does not.
const BRIEF: u64 = 2;
const FOR_EVER: u64 = 3600;

/// Without extensions no budget holds a sender back, so its messages fill every buffer on the way.
fn setup(transport: TransportKind, liveness: u64) -> Setup {
    Setup {
        liveness,
        extensions: false,
        ..Setup::loopback(transport.name())
    }
}

fn bind(transport: TransportKind) -> Endpoint {
    Endpoint::builder()
        .transport(transport)
        .bind("127.0.0.1:0")
        .unwrap()
}

#[track_caller]
fn next(endpoint: &mut Endpoint) -> Completion {
    endpoint.wait(HANG).unwrap().ok().unwrap()
}

/// Passes a message each way between an endpoint of ours and a peer process.
#[track_caller]
fn exchange(endpoint: &mut Endpoint, peer: &mut Peer, len: usize) {
    let handle = endpoint.peer(peer.address).unwrap();
    let received = peer.post(&format!("recv tag=1 len={len}"));
    endpoint
        .send(handle, Tag(1), pattern::bytes(1, len), 0)
        .unwrap();
    assert_eq!(next(endpoint).operation, Operation::Send);
    assert_eq!(
        peer.done(received).get::<u64>("digest"),
        pattern::expected(1, len)
    );

    let sent = peer.post_for(
        endpoint.local_addr(),
        &format!("send tag=1 seed=2 len={len}"),
    );
    endpoint.recv(handle, Tag(1), vec![0; len], 0).unwrap();
    assert!(next(endpoint).into_buffer().unwrap()[..] == pattern::bytes(2, len));
    peer.done(sent);
}
