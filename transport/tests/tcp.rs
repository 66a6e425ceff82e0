//! The TCP transport: the contract, and a plain socket as its peer.

#[macro_use]
mod contract;
mod tcp {
    mod foreign;
    mod liveness;
    mod mock;
    mod unproven;
}

use rxm_transport::TransportKind;

use crate::contract::Network;

fn network() -> Network {
    Network::new(TransportKind::Tcp, ([127, 0, 0, 1], 0).into())
}

contract_tests!(network());

mod encrypted {
    use super::*;

    contract_tests!({
        let mut network = network();
        network.config.key = Some(rxm_transport::SharedKey::new([1; 16]).unwrap());
        network
    });
}
