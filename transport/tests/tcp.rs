//! The TCP transport: the contract, and what only a socket can do to it.

#[macro_use]
mod contract;

use rxm_transport::TransportKind;

use crate::contract::Real;

fn network() -> Real {
    Real::new(TransportKind::Tcp, ([127, 0, 0, 1], 0).into())
}

contract_tests!(network());
