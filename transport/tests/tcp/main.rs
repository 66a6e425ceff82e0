//! The TCP transport: the contract, and a plain socket as its peer.

#[macro_use]
#[path = "../contract/mod.rs"]
mod contract;
mod foreign;
mod liveness;
mod mock;

use rxm_transport::TransportKind;

use crate::contract::Real;

fn network() -> Real {
    Real::new(TransportKind::Tcp, ([127, 0, 0, 1], 0).into())
}

contract_tests!(network());
