//! Connecting when descriptors and listen queues are short.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use rustix::process::Resource;
use rxm::{Endpoint, ErrorKind, Tag, TransportKind};
use rxm_tests::Crowd;

use crate::process::{Forked, Line, limit, unprivileged, unprivileged_in_namespace};
use crate::{HANG, TRANSPORTS, bind, eventually};

fn serve_until_told(endpoint: &mut Endpoint, line: &Line) {
    while !line.has_spoken() {
        _ = endpoint.wait(Duration::from_millis(50));
    }
}

/// A server in a process of its own, which may open 64 descriptors.
fn cramped_server(transport: Option<TransportKind>) -> (Forked, SocketAddr) {
    let mut server = Forked::run(|line| {
        limit(Resource::Nofile, 64);
        let mut endpoint = bind(transport);
        line.say(endpoint.local_addr().port());
        serve_until_told(&mut endpoint, line);
    });
    let address = server.line.hear_address();
    (server, address)
}

fn client_of(server: SocketAddr, builder: rxm::Builder) -> Endpoint {
    let mut client = builder.bind("127.0.0.1:0").unwrap();
    let server = client.peer(server).unwrap();
    client.send(server, Tag(1), vec![0; 8], 0).unwrap();
    client
}

/// How the send of each client ends.
fn outcomes(clients: &mut [Endpoint], mut meanwhile: impl FnMut()) -> Vec<Option<rxm::Error>> {
    let mut outcomes = Vec::new();
    eventually(|| {
        meanwhile();
        outcomes.extend(
            clients
                .iter_mut()
                .filter_map(|client| Some(client.poll()?.error)),
        );
        (outcomes.len() == clients.len()).then_some(())
    });
    outcomes
}

#[test]
fn ranks_that_all_post_before_they_poll_all_share_memory() {
    const RANKS: usize = 64;
    let rank = |line: &mut Line| {
        let mut endpoint = bind(None);
        let own = endpoint.local_addr();
        line.say(own.port());
        let others = (0..RANKS)
            .map(|_| line.hear_address())
            .filter(|&it| it != own);
        let peers: Vec<_> = others.map(|it| endpoint.peer(it).unwrap()).collect();
        for &peer in &peers {
            endpoint.send(peer, Tag(1), vec![1], 0).unwrap();
            endpoint.recv(peer, Tag(1), vec![0], 0).unwrap();
        }
        line.say(0);
        line.hear();
        for _ in 0..2 * peers.len() {
            endpoint.wait(HANG).unwrap().ok().unwrap();
        }
        let shares = |peer: &&_| endpoint.transport_to(**peer) == Some(TransportKind::Shm);
        line.say(peers.iter().filter(shares).count() as u16);
        serve_until_told(&mut endpoint, line);
    };
    unprivileged(|| {
        limit(Resource::Nofile, 1024);
        let mut ranks: Vec<_> = (0..RANKS).map(|_| Forked::run(rank)).collect();
        let mut gather_and_send = |answer: fn(&[u16]) -> &[u16]| {
            let heard: Vec<_> = ranks.iter_mut().map(|rank| rank.line.hear()).collect();
            for rank in &mut ranks {
                answer(&heard).iter().for_each(|&word| rank.line.say(word));
            }
            heard
        };
        gather_and_send(|ports| ports);
        gather_and_send(|_| &[0]);
        assert_eq!(gather_and_send(|_| &[0]), [RANKS as u16 - 1; RANKS]);
        ranks.into_iter().for_each(Forked::finish);
    });
}

#[test]
fn a_server_without_descriptors_serves_or_refuses_every_client() {
    unprivileged(|| {
        Crowd::allow_descriptors();
        for transport in [Some(TRANSPORTS[0]), Some(TRANSPORTS[1]), None] {
            let (server, address) = cramped_server(transport);
            let builder = || {
                Endpoint::builder()
                    .transport(transport)
                    .connect_timeout(Duration::from_secs(1))
            };
            let mut clients: Vec<_> = (0..100).map(|_| client_of(address, builder())).collect();
            let refusals: Vec<_> = outcomes(&mut clients, || ())
                .into_iter()
                .flatten()
                .collect();
            assert!((40..80).contains(&refusals.len()), "{refusals:?}");
            assert!(
                refusals.iter().all(|it| it.kind() == ErrorKind::Refused),
                "{refusals:?}"
            );
            server.finish();
        }
    });
}

#[test]
fn sockets_that_never_greet_keep_no_client_out() {
    unprivileged(|| {
        let (server, address) = cramped_server(None);
        let _silent: Vec<_> = (0..120)
            .map(|_| TcpStream::connect(address).unwrap())
            .collect();
        let mut clients =
            TRANSPORTS.map(|it| client_of(address, Endpoint::builder().transport(it)));
        assert_eq!(outcomes(&mut clients, || ()), [None, None]);
        server.finish();
    });
}

#[test]
#[ignore = "needs root or sudo"]
fn a_full_listen_queue_on_this_host_is_waited_for() {
    const CONNECT_TIMEOUT: Duration = Duration::from_millis(300);
    unprivileged_in_namespace("echo 16 >/proc/sys/net/core/somaxconn", || {
        for (transport, expected) in [(Some(TRANSPORTS[0]), TRANSPORTS[0]), (None, TRANSPORTS[1])] {
            let mut server = bind(transport);
            let address = server.local_addr();
            let builder = || Endpoint::builder().connect_timeout(CONNECT_TIMEOUT);
            let mut clients: Vec<_> = (0..48).map(|_| client_of(address, builder())).collect();
            let start = std::time::Instant::now();
            eventually(|| {
                clients.iter_mut().for_each(Endpoint::progress);
                (start.elapsed() > 4 * CONNECT_TIMEOUT).then_some(())
            });
            assert_eq!(outcomes(&mut clients, || server.progress()), vec![None; 48]);
            for client in &clients {
                assert_eq!(
                    client.transport_to(client.lookup(address).unwrap()),
                    Some(expected)
                );
            }
        }
    });
}

#[test]
#[ignore = "needs root or sudo"]
fn a_client_on_loopback_is_told_at_once_that_it_cannot_leave_the_host() {
    let network = "ip link add name near up type veth peer name far; ip link set far up
        ip address add 192.0.2.1/24 dev near";
    unprivileged_in_namespace(network, || {
        let patient = || Endpoint::builder().connect_timeout(100 * HANG);
        let mut client = client_of(([192, 0, 2, 2], 7471).into(), patient());
        let error = client.poll().unwrap().error.unwrap();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("loopback address"), "{error}");

        let mut server = Endpoint::builder()
            .transport(TransportKind::Tcp)
            .bind("192.0.2.1:0")
            .unwrap();
        let client = client_of(server.local_addr(), patient());
        assert_eq!(outcomes(&mut [client], || server.progress()), [None]);
    });
}
