//! A peer is an endpoint, whatever its addresses.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rxm::{Endpoint, ErrorKind, Memory, Options};

use super::{DATA, GREETING, Guard, assert_no_loss, bind, builder, greet, next, turn};
use crate::peer::PATIENCE;
use crate::{Network, Setup, reset_connections};

/// A client restarts at its address while the server holds its request. The reply is refused, be
/// the client a stranger or named, and the new life gets only its own.
pub fn restart(setup: &Setup) {
    for is_named in [false, true] {
        let mut server = bind(setup, builder(setup));
        let mut client = bind(setup, builder(setup).linger(Duration::ZERO));
        let address = client.local_addr();
        let name = is_named.then(|| server.peer(address).unwrap());
        let to_server = client.peer(server.local_addr()).unwrap();
        let old = greet(&mut client, to_server, &mut server);
        drop(client);

        let mut client = builder(setup).bind(address).unwrap();
        let to_server = client.peer(server.local_addr()).unwrap();
        let new = greet(&mut client, to_server, &mut server);
        assert_ne!(old.life, new.life);
        assert_eq!(old.peer == new.peer, is_named);
        assert!(name.is_none_or(|name| new.peer == Some(name)));

        let tie = |life: Option<_>| Options::new(0).only_to(life.filter(|_| is_named));
        let refusal = server.send(old.peer.unwrap(), DATA, b"old".to_vec(), tie(old.life));
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::UnknownPeer);
        let reply = server.send(new.peer.unwrap(), DATA, b"new".to_vec(), tie(new.life));
        reply.unwrap();
        client.recv(to_server, DATA, vec![0; 8], 0).unwrap();
        assert_eq!(
            &next(&mut client, &mut server).into_buffer().unwrap()[..],
            b"new"
        );
    }
}

/// On this host, a peer that is bound to `wildcard` calls at the address of `setup`, and is named
/// by `second`.
pub fn second_address_here(setup: &Setup, wildcard: IpAddr, second: IpAddr) {
    let [mut ours, mut theirs] = [(); 2].map(|()| bind(&setup.at(wildcard), builder(setup)));
    let [our_port, their_port] = [&ours, &theirs].map(|it| it.local_addr().port());
    std::thread::scope(|scope| {
        scope.spawn(|| call_and_echo(&mut theirs, (setup.host, our_port).into()));
        name_both(
            &mut ours,
            [second, setup.host].map(|ip| (ip, their_port).into()),
        );
    });
}

/// The same over TCP, between hosts 0 and 1.
pub fn second_address(network: &Network) {
    const PORT: u16 = 7000;
    let [_, second] = [0, 1].map(|host| network.add_address(host));
    let setup = Setup::loopback("tcp");
    let bind = || builder(&setup).bind(("0.0.0.0", PORT)).unwrap();
    let ours = (network.address(0), PORT).into();
    let theirs = [second, network.address(1)].map(|ip| (ip, PORT).into());
    std::thread::scope(|scope| {
        scope.spawn(|| network.on(0, || name_both(&mut bind(), theirs)));
        scope.spawn(|| network.on(1, || call_and_echo(&mut bind(), ours)));
    });
}

/// Greets twice, and then returns two messages and waits to be dismissed.
fn call_and_echo(endpoint: &mut Endpoint, address: SocketAddr) {
    let peer = endpoint.peer(address).unwrap();
    for _ in 0..2 {
        endpoint.send_copy(peer, GREETING, b"hello").unwrap();
    }
    for _ in 0..2 {
        endpoint.recv(peer, DATA, vec![0; 8], 0).unwrap();
        let message = endpoint.wait(PATIENCE).unwrap().into_buffer().unwrap();
        endpoint.send_copy(peer, DATA, &message).unwrap();
    }
    assert_no_loss(endpoint);
    endpoint.recv(peer, GREETING, Memory::None, 0).unwrap();
    endpoint.wait(PATIENCE).unwrap().ok().unwrap();
}

/// Each name matches the caller's messages and leads to it, over the link that it has dialled.
fn name_both(endpoint: &mut Endpoint, addresses: [SocketAddr; 2]) {
    endpoint.recv(None, GREETING, vec![0; 8], 0).unwrap();
    endpoint.wait(PATIENCE).unwrap().ok().unwrap();
    let names = addresses.map(|address| endpoint.peer(address).unwrap());
    endpoint.recv(names[0], GREETING, vec![0; 8], 0).unwrap();
    assert_eq!(
        endpoint.wait(PATIENCE).unwrap().ok().unwrap().peer,
        Some(names[0])
    );
    for (number, [to, from]) in (0..).zip([names, [names[1], names[0]]]) {
        endpoint.recv(from, DATA, vec![0; 8], 0).unwrap();
        endpoint.send_copy(to, DATA, &[number]).unwrap();
        let echo = endpoint.wait(PATIENCE).unwrap();
        assert_eq!(echo.peer, Some(from));
        assert_eq!(echo.into_buffer().unwrap()[..], [number]);
    }
    assert!(endpoint.is_same_peer(names[0], names[1]));
    assert_eq!(endpoint.statistics().connections, 1);
    assert_no_loss(endpoint);
    endpoint.send(names[0], GREETING, Memory::None, 0).unwrap();
    endpoint.wait(PATIENCE).unwrap().ok().unwrap();
}

/// Two clients behind the NAT of host 1 listen on the same port number. Each gets its own replies
/// from a server on host 0, also after their links were reset.
pub fn nat(network: &Network) {
    const PORT: u16 = 7000;
    let setup = Setup::loopback("tcp");
    let bind = |ip| builder(&setup).bind(SocketAddr::new(ip, PORT)).unwrap();
    let mut server = network.on(0, || bind(network.address(0)));
    let address = server.local_addr();
    std::thread::scope(|scope| {
        let start = |(number, ip)| {
            scope.spawn(move || network.on(1, || ask_twice(bind(ip), address, number)))
        };
        let clients = Vec::from_iter((0..).zip(network.hide::<2>(1)).map(start));
        network.on(0, || {
            // Each client has a link and a sentinel.
            for resets in [0, 4] {
                answer_both(&mut server, (network.address(1), PORT).into(), resets);
            }
            let guard = Guard::new();
            while !clients.iter().all(|client| client.is_finished()) {
                turn(&mut server);
                guard.wait();
            }
        });
    });
    assert_eq!(server.statistics().connections, 4);
}

fn ask_twice(mut client: Endpoint, server: SocketAddr, number: u8) {
    let server = client.peer(server).unwrap();
    for round in 0..2 {
        client.recv(server, DATA, vec![0; 8], 0).unwrap();
        client.send_copy(server, DATA, &[number, round]).unwrap();
        let reply = client.wait(PATIENCE).unwrap().into_buffer().unwrap();
        assert_eq!(reply[..], [number, round]);
    }
    assert_no_loss(&mut client);
    assert!(client.close(PATIENCE).unconfirmed.is_empty());
}

/// Holds both requests, which seem to come from `public`, resets so many links, and then replies.
fn answer_both(server: &mut Endpoint, public: SocketAddr, resets: usize) {
    let requests = [(); 2].map(|()| {
        server.recv(None, DATA, vec![0; 8], 0).unwrap();
        server.wait(PATIENCE).unwrap().ok().unwrap()
    });
    assert_ne!(requests[0].peer, requests[1].peer);
    assert_no_loss(server);
    let own = server.local_addr();
    assert_eq!(
        reset_connections(|local, _| resets > 0 && local == own),
        resets
    );
    for request in requests {
        let peer = request.peer.unwrap();
        assert_eq!(server.peer_addr(peer), Some(public));
        server
            .send_copy(peer, DATA, &request.into_buffer().unwrap())
            .unwrap();
    }
}

/// A client behind NAT is killed with bytes unread, so its link is reset, and nothing can dial it.
/// The server would wait for it for ever, if `liveness` were all that it had.
pub fn killed_behind_nat(network: &Network) {
    let setup = Setup::loopback("tcp");
    let patient = builder(&setup).liveness(Duration::MAX);
    let mut server = network.on(0, || patient.bind((network.address(0), 0)).unwrap());
    let [hidden] = network.hide(1);
    let mut client = network.start(1, &setup.at(hidden).rxm_command(0));
    let _sent = client.post_for(server.local_addr(), "send tag=1 len=8 seed=1");
    network.on(0, || {
        server.recv(None, DATA, vec![0; 8], 0).unwrap();
        let peer = server.wait(PATIENCE).unwrap().peer.unwrap();
        let confirmed = Options::new(0).delivered();
        server.send_copy_with(peer, DATA, b"", confirmed).unwrap();
        server.wait(PATIENCE).unwrap().ok().unwrap();

        client.pause();
        server
            .send_copy_with(peer, DATA, b"unread", confirmed)
            .unwrap();
        client.signal(rustix::process::Signal::KILL);
        let failure = server.wait(PATIENCE).unwrap().ok().unwrap_err();
        assert!(failure.to_string().contains("reset"), "{failure}");
    });
}
