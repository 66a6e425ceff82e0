//! Whole endpoints on the simulated network, driven by generated steps.

mod matching;
mod ownership;

use std::net::SocketAddr;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rxm::{Builder, Endpoint};
use rxm_transport::sim::{Host, Network, SimTransport};

type Simulated = Endpoint<SimTransport>;

const EAGER_LIMIT: usize = 256;
const SEGMENT_LIMIT: usize = 1024;

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Eager, segmented and rendezvous messages, equally often.
fn size() -> impl Strategy<Value = usize> {
    prop_oneof![
        0..=EAGER_LIMIT,
        EAGER_LIMIT + 1..=SEGMENT_LIMIT,
        SEGMENT_LIMIT + 1..2 * SEGMENT_LIMIT
    ]
}

fn address(host: usize) -> SocketAddr {
    ([192, 0, 2, host as u8 + 1], 7471).into()
}

fn start(network: &Network, host: Host, builder: Builder) -> Simulated {
    builder
        .eager_limit(EAGER_LIMIT)
        .segment_limit(SEGMENT_LIMIT)
        // Lingering waits on the real clock, on which the simulated network stands still.
        .linger(Duration::ZERO)
        .over(network.listen(host))
        .unwrap()
}

/// Runs until nothing is under way and no endpoint has a deadline.
fn settle(network: &Network, endpoints: &mut [Simulated]) {
    for _ in 0..10_000 {
        endpoints.iter_mut().for_each(Endpoint::progress);
        let deadlines = endpoints.iter_mut().filter_map(Endpoint::next_timeout);
        let deadline = deadlines.min().map(|delay| network.now() + delay);
        match deadline.into_iter().chain(network.next_arrival()).min() {
            Some(time) => network.advance_to(time),
            None => return,
        }
    }
    panic!("the endpoints never came to rest");
}
