//! The TCP transport: the contract, and a plain socket as its peer.

#[macro_use]
mod contract;
mod tcp {
    mod foreign;
    mod liveness;
    mod mock;
    mod unproven;
}

use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rxm_transport::{Transport, TransportKind};

use crate::contract::Network;
use crate::contract::side::{Pair, Side};

fn network() -> Network {
    Network::new(TransportKind::Tcp, ([127, 0, 0, 1], 0).into())
}

contract_tests!(network());

/// A program with two endpoints must not hear later news from one before older news from the other.
#[test]
fn the_very_next_poll_finds_a_packet_on_a_link_that_was_idle() {
    let (mut pair, out, _) = Pair::linked(network());
    let Side { transport, log, .. } = &mut pair.b;
    let mut now = transport.now();
    for _ in 0..4 {
        now += Duration::from_millis(20);
        transport.poll(now, true, log);
    }
    pair.a.send(out, b"news");
    let descriptor = transport.descriptors().next().unwrap();
    rustix::event::poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], None).unwrap();
    transport.poll(now, false, log);
    assert_eq!(log.packets.len(), 1);
}

mod encrypted {
    use super::*;

    contract_tests!({
        let mut network = network();
        network.config.key = Some(rxm_transport::SharedKey::new([1; 16]).unwrap());
        network
    });
}
