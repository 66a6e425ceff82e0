//! Tagged messaging over RDMA verbs through one small ring per peer: the lightest way to pass
//! small messages among few peers. It speaks the RDM protocol of libfabric 1.4 and 1.5.
//!
//! An [`Endpoint`] is used as `rxm`'s is, with the same buffers, handles, completions and errors.
//! It needs an RDMA device with an IPv4 address.
//!
//! ```
//! use rdmacm_rdm::{Endpoint, Tag};
//! use std::time::Duration;
//!
//! let mut endpoint = match Endpoint::bind("127.0.0.1:0") {
//!     Ok(endpoint) => endpoint,
//!     Err(why) => return Ok(println!("use an address of an RDMA device: {why}")),
//! };
//! let myself = endpoint.peer(endpoint.local_addr())?;
//!
//! endpoint.recv(myself, Tag(1), endpoint.buffer(4096)?, 0)?;
//! endpoint.send_copy(myself, Tag(1), b"hello")?;
//!
//! let message = endpoint.wait(Duration::from_secs(60))?.into_buffer()?;
//! assert_eq!(&message[..], b"hello");
//! # Ok::<(), rdmacm_rdm::Error>(())
//! ```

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
    Options, Select, Tag, Untagged,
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
