//! The limit on connections that have yet to prove the key.

use std::io::Read;
use std::net::TcpStream;

use rxm_transport::{SharedKey, Transport};
use rxm_wire::cm::{Reject, RejectReason};
use rxm_wire::tcp::Handshake;

use crate::contract::side::Side;

#[test]
fn the_oldest_makes_way_and_is_told_to_try_again() {
    let mut network = crate::network();
    network.config.key = Some(SharedKey::new([1; 16]).unwrap());
    network.config.max_half_open = 3;
    let mut side = Side::new(network.bind());
    let sockets = [(); 5].map(|()| TcpStream::connect(side.transport.local_addr()).unwrap());
    sockets
        .iter()
        .for_each(|it| it.set_nonblocking(true).unwrap());
    for mut socket in &sockets[..2] {
        let mut bytes = Vec::new();
        side.wait(|_| socket.read_to_end(&mut bytes).ok());
        let reject = Reject::parse(Handshake::parse(&bytes).unwrap().unwrap().data);
        assert_eq!(reject.reason, RejectReason::AlreadyConnected);
    }
    assert!(sockets[2..].iter().all(|it| it.peek(&mut [0]).is_err()));
    assert_eq!(side.log.events, []);
}
