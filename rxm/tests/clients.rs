//! Endpoints that do not listen, and peers by name.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketType};
use rxm::{Endpoint, ErrorKind, LinkState, SharedEndpoint, Tag, TransportKind};

const PATIENCE: Duration = Duration::from_secs(120);

fn server(kind: impl Into<Option<TransportKind>>, address: &str) -> (SharedEndpoint, SocketAddr) {
    let endpoint = Endpoint::builder().transport(kind).bind(address).unwrap();
    let address = endpoint.local_addr();
    (endpoint.into_shared().unwrap(), address)
}

/// An address at which nothing listens while the socket lives.
fn deserted() -> (impl Sized, SocketAddr) {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let address = rustix::net::getsockname(&socket).unwrap();
    (socket, address.try_into().unwrap())
}

#[test]
fn a_client_is_answered_on_every_transport_and_cannot_be_dialled() {
    let mut client = Endpoint::client().unwrap();
    let servers = [
        (TransportKind::Shm, "127.0.0.1:0"),
        (TransportKind::Tcp, "127.0.0.1:0"),
        (TransportKind::Tcp, "[::1]:0"),
    ];
    for (kind, address) in servers {
        let (server, address) = server(kind, address);
        let peer = client.connect_to(address).unwrap();
        let listed = client
            .list_peers()
            .into_iter()
            .find(|it| it.peer == peer)
            .unwrap();
        assert_eq!(
            (listed.address, listed.link),
            (address, LinkState::Up(kind))
        );

        client.send_copy(peer, Tag(1), b"ping").unwrap();
        server.lock().recv(None, Tag(1), vec![0; 8], 0).unwrap();
        let asker = server.wait(PATIENCE).unwrap().peer.unwrap();
        assert!(!server.lock().list_peers()[0].is_named);
        server.lock().send_copy(asker, Tag(2), b"pong").unwrap();
        client.recv(peer, Tag(2), vec![0; 8], 0).unwrap();
        assert_eq!(
            client.wait(PATIENCE).unwrap().into_buffer().unwrap(),
            b"pong"
        );
    }
    let own = SocketAddr::from(([127, 0, 0, 1], client.local_addr().port()));
    assert!(TcpStream::connect(own).is_err());
    let impatient = Endpoint::builder().connect_timeout(Duration::from_millis(50));
    let refusal = impatient.client().unwrap().connect_to(own).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Refused);
}

/// Passes connections on to `target`, and hands over each one's socket so that it can be cut.
fn proxy(target: SocketAddr) -> (SocketAddr, mpsc::Receiver<TcpStream>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (sender, sockets)) = (listener.local_addr().unwrap(), mpsc::channel());
    thread::spawn(move || {
        for near in listener.incoming().take(16).flatten() {
            let far = TcpStream::connect(target).unwrap();
            _ = sender.send(near.try_clone().unwrap());
            let copies = (far.try_clone().unwrap(), near.try_clone().unwrap());
            for (mut from, mut to) in [(near, far), copies] {
                thread::spawn(move || {
                    _ = std::io::copy(&mut from, &mut to);
                    _ = to.shutdown(Shutdown::Both);
                });
            }
        }
    });
    (address, sockets)
}

#[test]
fn a_clients_call_outlives_its_link() {
    let (server, address) = server(TransportKind::Tcp, "127.0.0.1:0");
    let (address, sockets) = proxy(address);
    let client = Endpoint::client().unwrap().into_shared().unwrap();
    let peer = client.connect_to(address).unwrap();
    thread::scope(|scope| {
        let call = scope.spawn(|| client.call(peer, vec![1], PATIENCE));
        let request = server.next_request(PATIENCE).unwrap();
        sockets.recv().unwrap().shutdown(Shutdown::Both).unwrap();
        request.reply(vec![2; 500_000]);
        assert!(call.join().unwrap().unwrap() == vec![2; 500_000]);
    });
    assert_eq!(client.lock().statistics().resumptions, 1);
}

#[test]
fn every_address_of_a_name_is_tried_and_only_the_one_that_answers_is_kept() {
    let ((_first, first), (_second, second)) = (deserted(), deserted());
    let (_server, address) = server(None, "127.0.0.1:0");
    let name = &[first, second, first, address][..];

    let mut plain = Endpoint::client().unwrap();
    let own = plain.peer(second).unwrap();
    let found = plain.connect_to(name).unwrap();
    assert_eq!(plain.peer_addr(found), Some(address));
    let mut kept = Vec::from_iter(plain.peers());
    kept.retain(|&it| it != found);
    assert_eq!(kept, [own]);

    let shared = Endpoint::client().unwrap().into_shared().unwrap();
    let found = shared.connect_to(name).unwrap();
    assert!(shared.lock().peers().eq([found]));
    assert_eq!(shared.connect_to(("localhost", address.port())), Ok(found));
}

#[tokio::test]
async fn tasks_search_at_once_and_may_give_up() {
    let (_socket, nobody) = deserted();
    let (_server, address) = server(None, "127.0.0.1:0");
    let client = Endpoint::client().unwrap().into_async().unwrap();
    let given_up = tokio::time::timeout(Duration::from_millis(1), client.connect_to(nobody));
    assert!(given_up.await.is_err() && client.list_peers().is_empty());

    let name = &[nobody, address][..];
    let by_host = client.connect_to(format!("localhost:{}", address.port()));
    let (one, other, third) =
        tokio::join!(client.connect_to(name), client.connect_to(name), by_host);
    assert_eq!((&one, &other), (&third, &third));
    let listed = Vec::from_iter(client.list_peers().iter().map(|it| (it.peer, it.address)));
    assert_eq!(listed, [(one.unwrap(), address)]);
}

#[test]
fn a_name_that_leads_nowhere_says_why_for_each_address() {
    let ((_first, first), (_second, second)) = (deserted(), deserted());
    let impatient = Endpoint::builder().connect_timeout(Duration::from_millis(50));
    let mut client = impatient.client().unwrap();
    let error = client.connect_to(&[first, second][..]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    for address in [first, second] {
        assert!(error.to_string().contains(&address.to_string()), "{error}");
    }
    for name in ["127.0.0.1", "127.0.0.1:0"] {
        assert_eq!(
            client.connect_to(name).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
    assert_eq!(client.peers().count(), 0);
}
