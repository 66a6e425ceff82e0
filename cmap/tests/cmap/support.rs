//! What the suites share.

use rxm_cmap::ConnectionMap;
use std::net::SocketAddr;

pub(crate) type Map = ConnectionMap<u32, &'static str>;

pub(crate) fn host(number: u8) -> SocketAddr {
    SocketAddr::from(([192, 0, 2, number], 7471))
}

pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x636d_6170),
        failure_persistence: None,
        ..Default::default()
    }
}
