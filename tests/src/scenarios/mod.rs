//! What peers are put through. Each function panics at the first thing that is wrong.

pub mod atomics;
pub mod awkward;
mod batches;
pub mod exchange;
pub mod faults;
pub mod malformed;
pub mod memory;
pub mod messages;
pub mod receive_modes;
pub mod startup;
mod waiting;

use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Line, Operation, Peer, pattern};

pub use batches::BatchWriter;
pub use waiting::{Vigil, Waiting};

/// A size each for the eager, the segmented and the rendezvous protocol.
const ONE_OF_EACH: [usize; 3] = [1000, 50_000, 300_000];

/// Test data that no other message, read or write shares.
#[derive(Clone, Copy, Debug)]
struct Payload {
    seed: u64,
    len: usize,
}

impl Payload {
    fn new(len: usize) -> Self {
        static SEEDS: AtomicU64 = AtomicU64::new(1);
        let seed = SEEDS.fetch_add(1, Ordering::Relaxed);
        Self { seed, len }
    }

    fn bytes(self) -> Vec<u8> {
        pattern::bytes(self.seed, self.len)
    }

    /// Checks the answer to a receive.
    #[track_caller]
    fn assert_received(self, answer: &Line) {
        let expected = (self.len, pattern::expected(self.seed, self.len));
        let received = (answer.get("len"), answer.get("digest"));
        assert_eq!(received, expected, "{answer:?} is not {self:?}");
    }
}

/// As the fields of a command.
impl std::fmt::Display for Payload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "seed={} len={}", self.seed, self.len)
    }
}

/// Posts a send of new data with more `fields`.
fn send(from: &mut Peer, to: &Peer, len: usize, fields: &str) -> (Payload, Operation) {
    let payload = Payload::new(len);
    let operation = from.post_for(to.address, &format!("send {payload} {fields}"));
    (payload, operation)
}

/// Passes one small message. Everything that `from` sent earlier has then begun to arrive.
pub fn ping(from: &mut Peer, to: &mut Peer) {
    let receive = to.post("recv tag=999999 len=8");
    let (payload, sent) = send(from, to, 8, "tag=999999");
    from.done(sent);
    payload.assert_received(&to.done(receive));
}

/// Runs `scenario` from `a` to `b`, then from `b` to `a`.
pub fn both_ways(a: &mut Peer, b: &mut Peer, scenario: impl Fn(&mut Peer, &mut Peer)) {
    scenario(a, b);
    scenario(b, a);
    a.assert_settled();
    b.assert_settled();
}

/// Every feature that rxm and libfabric both carry, in both directions.
pub fn features(a: &mut Peer, b: &mut Peer) {
    both_ways(a, b, |from, to| {
        messages::untagged_with_remote_data(from, to);
        features_of_both_protocols(from, to);
        atomics::known_values(from, to);
    });
}

/// What the ring protocol carries too.
pub(crate) fn features_of_both_protocols(from: &mut Peer, to: &mut Peer) {
    messages::unexpected_out_of_order(from, to);
    messages::gather_and_scatter(from, to);
    messages::truncation(from, to);
    messages::truncated_list(from, to);
    messages::burst(from, to);
    receive_modes::multi_receive(from, to);
    receive_modes::claim(from, to);
    receive_modes::discard(from, to);
    memory::reads(from, to);
    memory::writes(from, to);
}
