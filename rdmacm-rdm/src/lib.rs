#![doc = include_str!("../README.md")]
#![warn(missing_debug_implementations)]

mod builder;
mod connect;
mod device;
mod endpoint;
mod engine;
mod fabric;
mod link;
mod settings;

pub use builder::Builder;
pub use endpoint::Endpoint;
pub use rxm_buffers::{Buffer, DeviceBuffer, Memory, SharedBuffer};
pub use rxm_cmap::Peer;
pub use rxm_queues::{
    Claim, Closed, Completion, Counter, Error, ErrorKind, Failure, Label, MessageInfo, Operation,
    Options, Select, Statistics, Tag, Untagged,
};
pub use rxm_transport::{Access, Domain, Grant, RemoteKey, TransportKind};
pub use settings::Eager;

#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
