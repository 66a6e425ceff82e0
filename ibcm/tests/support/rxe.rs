//! The guest's Soft-RoCE device.

use std::net::IpAddr;

use ibcm::Device;
use rxm_verbs::discovery::Host;

use crate::support::fixture::Fixture;

#[path = "../../examples/connect.rs"]
mod example;

pub(crate) fn ip(variable: &str) -> IpAddr {
    let address = std::env::var(variable).expect("run this through `cargo xtask rxe`");
    address.parse().unwrap()
}

pub(crate) fn device_name() -> String {
    let host = Host::scan().unwrap();
    let rdma = host.rdma_address(ip("RXM_TEST_ADDR")).unwrap();
    rdma.device.clone()
}

/// On whichever back end is chosen here.
pub(crate) fn fixture() -> Fixture {
    Fixture::new(Device::open(&device_name()).unwrap(), ip("RXM_TEST_ADDR"))
}

pub(crate) fn run_the_example() {
    example::connect(ip("RXM_TEST_ADDR")).unwrap();
    example::connect(ip("RXM_TEST_ADDR6")).unwrap();
}
