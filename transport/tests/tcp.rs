//! The TCP transport: the contract, and a plain socket as its peer.

#[macro_use]
mod contract;
mod tcp {
    mod foreign;
    mod liveness;
    mod mock;
}

use rxm_transport::TransportKind;

use crate::contract::Network;

fn network() -> Network {
    Network::new(TransportKind::Tcp, ([127, 0, 0, 1], 0).into())
}

contract_tests!(network());
