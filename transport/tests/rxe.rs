//! The contract on an RDMA device, with each kind of receive queue, and what else needs a guest.

#[macro_use]
mod contract;
mod rxe {
    mod users;
}

use std::net::SocketAddr;

use rxm_transport::{ReceiveQueues, TransportKind};

use crate::contract::Network;

fn network(queues: ReceiveQueues) -> Network {
    let host = std::env::var("RXM_TEST_ADDR").expect("run this through `cargo xtask rxe`");
    let address = SocketAddr::new(host.parse().unwrap(), 0);
    let mut network = Network::new(TransportKind::Verbs, address);
    network.config.receive_queues = queues;
    network
}

mod shared_queue {
    use super::*;

    contract_tests!(
        network(ReceiveQueues::Shared), #[ignore = "needs an RDMA device"]
    );
}

mod per_peer_queues {
    use super::*;

    contract_tests!(
        network(ReceiveQueues::PerPeer), #[ignore = "needs an RDMA device"]
    );
}
