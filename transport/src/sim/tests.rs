//! The simulated transport keeps the contract, and catches those who do not.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use rxm_buffers::Memory;

use super::{Conditions, Host, Nat, Network, SimTransport};
use crate::{
    Access, Error, Event, Handler, Idle, Link, Ranges, RemoteKey, Transfer, Transport,
    TransportKind,
};

#[derive(Default)]
struct Log {
    lines: Vec<String>,
    link: Option<Link>,
}

impl Handler for Log {
    fn packet(&mut self, _: Link, packet: &[u8]) {
        self.lines.push(format!("{packet:?}"));
    }

    fn done(&mut self, token: u64, result: Result<(), Error>, memory: Memory) {
        let (result, bytes) = (
            result.map_err(|error| error.kind()),
            memory.as_slice().unwrap(),
        );
        self.lines.push(format!("{token} {result:?} {bytes:?}"));
    }

    fn event(&mut self, link: Link, event: Event<'_>) {
        self.link = Some(link);
        if matches!(event, Event::Reached) && self.lines == ["Reached"] {
            return;
        }
        self.lines.push(match event {
            Event::Closed(error) => format!("Closed {:?}", error.kind()),
            event => format!("{event:?}"),
        });
    }
}

struct Side {
    transport: SimTransport,
    link: Link,
}

/// Lets everything in flight arrive, and polls.
fn hear(network: &Network, transport: &mut SimTransport) -> Log {
    network.advance_to(network.now() + Duration::from_secs(2));
    let mut log = Log::default();
    transport.poll(network.now(), true, &mut log);
    log
}

fn connected(kind: TransportKind, tune: fn(&mut Host)) -> (Network, Side, Side) {
    let network = Network::new(1, Conditions::default());
    let [mut client, mut server] = [1, 2].map(|number| {
        let mut host = Host::new(([192, 0, 2, number], 9).into());
        host.kinds = vec![kind];
        tune(&mut host);
        network.listen(host)
    });
    let dialled = client.connect(kind, server.local_addr(), &[1]).unwrap();
    let accepted = hear(&network, &mut server).link.unwrap();
    server.accept(accepted, &[2]);
    assert_eq!(
        hear(&network, &mut client).lines,
        ["Reached", "Established { data: [2] }"]
    );
    assert_eq!(
        hear(&network, &mut server).lines,
        ["Established { data: [] }"]
    );
    (
        network,
        Side {
            transport: client,
            link: dialled,
        },
        Side {
            transport: server,
            link: accepted,
        },
    )
}

impl Side {
    fn send(&mut self, byte: u8) -> bool {
        self.transport
            .reserve(self.link, 1, false)
            .unwrap()
            .fill(byte);
        self.transport.flush(self.link)
    }

    fn hear(&mut self, network: &Network) -> Vec<String> {
        hear(network, &mut self.transport).lines
    }
}

#[test]
fn a_full_window_blocks_the_link_until_the_peer_polls() {
    let (network, mut client, mut server) = connected(TransportKind::Tcp, |host| host.window = 2);
    assert_eq!([1, 2, 3].map(|byte| client.send(byte)), [true, true, false]);
    assert!(client.transport.reserve(client.link, 1, false).is_none());
    assert_eq!(server.hear(&network), ["[1]", "[2]"]);
    assert_eq!(client.hear(&network), ["Ready"]);
    assert_eq!(server.hear(&network), ["[3]"]);
}

#[test]
#[should_panic(expected = "overran the peer's 2 receives")]
fn a_credit_overrun_is_caught() {
    let (_, mut client, _server) =
        connected(TransportKind::Verbs, |host| host.receive_depth = Some(2));
    (0..3).for_each(|byte| assert!(client.send(byte)));
}

#[test]
fn a_device_serves_reads_without_a_poll_and_only_until_the_invalidation() {
    let (network, mut client, mut server) = connected(TransportKind::Verbs, |_| {});
    let window = server
        .transport
        .open_window(server.link, 1, vec![7, 8].into(), 2, Access::Read)
        .unwrap();
    let mut read = |token| {
        let transfer = Transfer::new(token, vec![0; 2].into(), window.ranges);
        client.transport.read(client.link, transfer);
        client.transport.flush(client.link);
        client.hear(&network)
    };
    assert_eq!(read(2), ["2 Ok(()) [7, 8]"]);
    server.transport.invalidate(server.link, window.id);
    assert_eq!(server.hear(&network), ["1 Ok(()) [7, 8]"]);
    assert_eq!(
        read(3),
        [
            "Unacknowledged",
            "Closed Disconnected",
            "3 Err(RemoteAccess) [0, 0]"
        ]
    );
}

#[test]
fn on_iwarp_first_transfers_go_alone_and_a_refusal_only_ends_the_link() {
    let (network, mut client, _server) = connected(TransportKind::Verbs, |it| it.is_iwarp = true);
    for token in [1, 2] {
        let (address, len, key) = (0, 1, 1);
        let transfer = Transfer::new(
            token,
            vec![0].into(),
            RemoteKey { address, len, key }.into(),
        );
        client.transport.read(client.link, transfer);
    }
    assert!(!client.transport.flush(client.link));
    assert_eq!(
        client.hear(&network),
        [
            "Unacknowledged",
            "Closed Disconnected",
            "1 Err(RemoteAccess) [0]",
            "2 Err(Disconnected) [0]"
        ]
    );
    assert_eq!(network.suspicious_ends(client.transport.local_addr()), 1);
}

#[test]
fn a_broken_link_delivers_what_arrived_then_closes_then_hands_memory_back() {
    let (network, mut client, mut server) = connected(TransportKind::Tcp, |_| {});
    server
        .transport
        .open_window(server.link, 1, vec![7].into(), 1, Access::Write)
        .unwrap();
    client.send(1);
    network.advance_to(network.now() + Duration::from_secs(1));
    client.send(2);
    network.break_link(client.transport.local_addr());
    assert_eq!(
        server.hear(&network),
        ["[1]", "Closed Unreachable", "1 Err(Disconnected) [7]"]
    );
    assert_eq!(client.hear(&network), ["Closed Unreachable"]);
}

#[test]
fn a_dead_process_hangs_up_and_refuses() {
    let (network, mut client, server) = connected(TransportKind::Tcp, |_| {});
    let address = server.transport.local_addr();
    drop(server);
    assert_eq!(client.hear(&network), ["Finished", "Closed Disconnected"]);
    client
        .transport
        .connect(TransportKind::Tcp, address, &[])
        .unwrap();
    assert_eq!(client.hear(&network), ["Closed Refused"]);
}

#[test]
fn short_cuts_are_taken_only_some_of_the_time_and_keep_the_order() {
    let (network, mut client, mut server) = connected(TransportKind::Shm, |_| {});
    let mut taken = 0;
    for byte in 0..60 {
        match client.transport.send_now(client.link, &[], &[byte]) {
            true => taken += 1,
            false => assert!(client.send(byte)),
        }
    }
    assert!((1..60).contains(&taken), "{taken}");
    network.advance_to(network.now() + Duration::from_secs(1));
    let mut log = Log::default();
    assert!((0..100).any(|_| server.transport.fast_poll(&mut log)));
    assert_eq!(
        log.lines,
        Vec::from_iter((0..60).map(|it| format!("[{it}]")))
    );
}

#[test]
fn no_short_cut_passes_a_full_window_or_ends_a_link() {
    let (network, mut client, mut server) = connected(TransportKind::Tcp, |host| host.window = 1);
    assert!(client.transport.is_clear_for(client.link, 1) && client.send(1));
    assert!(!client.transport.is_clear_for(client.link, 1));
    assert!((0..20).all(|_| !client.transport.send_now(client.link, &[], &[2])));
    network.advance_to(network.now() + Duration::from_secs(1));
    drop(client);
    network.advance_to(network.now() + Duration::from_secs(1));
    let mut log = Log::default();
    assert!((0..20).all(|_| !server.transport.fast_poll(&mut log)));
    assert_eq!(log.lines, ["[1]"]);
}

#[test]
fn a_reset_lets_any_start_of_what_travels_arrive() {
    let mut counts = BTreeSet::new();
    for idle_sends in 0..40 {
        let (network, mut client, mut server) = connected(TransportKind::Tcp, |_| {});
        // Each of these draws from the seed, so that every reset falls elsewhere.
        (0..idle_sends).for_each(|_| assert!(client.send(0)));
        server.hear(&network);
        (0..3).for_each(|byte| assert!(client.send(byte)));
        assert!(network.reset_link(client.transport.local_addr()));
        let mut heard = server.hear(&network);
        assert_eq!(heard.pop().unwrap(), "Closed Disconnected");
        assert_eq!(heard, ["[0]", "[1]", "[2]"][..heard.len()]);
        assert_eq!(client.hear(&network), ["Closed Disconnected"]);
        counts.insert(heard.len());
    }
    assert_eq!(counts.len(), 4);
}

#[test]
fn shared_memory_outlasts_every_fault_of_the_network() {
    let (network, mut client, mut server) = connected(TransportKind::Shm, |_| {});
    let address = client.transport.local_addr();
    assert!(!network.reset_link(address));
    network.break_link(address);
    network.set_isolated(address, true);
    client.send(1);
    assert_eq!(server.hear(&network), ["[1]"]);
}

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

/// What the listener and the connector hear of a dial.
fn dial(from: Host, listener: Host, to: &str) -> [String; 2] {
    let network = Network::new(1, Conditions::default());
    let (mut from, mut listener) = (network.listen(from), network.listen(listener));
    from.connect(TransportKind::Tcp, address(to), &[]).unwrap();
    [&mut listener, &mut from].map(|side| hear(&network, side).lines.concat())
}

#[test]
fn a_wildcard_host_has_two_addresses_and_dials_from_the_closer() {
    let host = |number| {
        let mut host = Host::new(([192, 0, 2, number], 9).into());
        host.alias = Some([198, 51, 100, number].into());
        host
    };
    for net in ["192.0.2", "198.51.100"] {
        let [heard, _] = dial(host(1), host(2), &format!("{net}.2:9"));
        let request = format!("Request {{ remote: {net}.1:49152, local: {net}.2:9, data: [] }}");
        assert_eq!(heard, request);
    }
}

#[test]
fn nat_hides_the_source_and_lets_no_dial_in() {
    let outside = Host::new(address("192.0.2.1:9"));
    for (silent, answer) in [(false, "Closed Refused"), (true, "")] {
        let mut inside = Host::new(address("10.0.0.1:9"));
        let public = [203, 0, 113, 1].into();
        inside.nat = Some(Nat { public, silent });
        let [heard, _] = dial(inside.clone(), outside.clone(), "192.0.2.1:9");
        assert!(heard.contains("remote: 203.0.113.1:"), "{heard}");
        for to in ["10.0.0.1:9", "203.0.113.1:9"] {
            assert_eq!(dial(outside.clone(), inside.clone(), to), ["", answer]);
        }
    }
}

#[test]
fn a_socket_ends_in_order_only_with_nothing_unread() {
    for (kind, expected) in [(TransportKind::Tcp, 1), (TransportKind::Shm, 2)] {
        let (network, mut client, server) = connected(kind, |_| {});
        client.send(1);
        network.advance_to(network.now() + Duration::from_secs(1));
        drop(server);
        let whole = ["Finished", "Closed Disconnected"];
        assert_eq!(client.hear(&network), whole[2 - expected..]);
    }
}

#[test]
fn a_pause_holds_back_packets_and_a_hang_up_until_it_ends_or_a_send_fails() {
    for sends in [false, true] {
        let (network, mut client, mut server) = connected(TransportKind::Shm, |_| {});
        assert!(server.transport.pause(server.link, true));
        client.send(1);
        drop(client);
        assert_eq!(server.hear(&network), [""; 0]);
        assert_eq!(server.transport.arm(), Idle::Until(None));
        match sends {
            true => server.send(2),
            false => server.transport.pause(server.link, false),
        };
        let heard = server.hear(&network);
        assert_eq!(heard, ["[1]", "Finished", "Closed Disconnected"]);
    }
    let (_, mut client, _server) = connected(TransportKind::Verbs, |_| {});
    assert!(!client.transport.pause(client.link, true));
}

#[test]
fn a_stream_reports_a_denied_write_and_goes_on() {
    let (network, mut client, mut server) = connected(TransportKind::Tcp, |host| host.window = 1);
    let (address, len, key) = (0, 1, 1);
    let remote = Ranges::covering([RemoteKey { address, len, key }], 1).unwrap();
    let transfer = Transfer::new(1, vec![7].into(), remote);
    client.transport.write(client.link, transfer, Some(1));
    client.transport.flush(client.link);
    assert_eq!(server.hear(&network), ["Denied"]);
    assert_eq!(client.hear(&network), ["1 Err(RemoteAccess) [7]"]);
    assert!(client.send(2));
    assert_eq!(server.hear(&network), ["[2]"]);
}

#[test]
fn a_transport_that_stops_listening_frees_its_address_and_keeps_its_links() {
    let (network, mut client, mut server) = connected(TransportKind::Tcp, |_| {});
    let address = server.transport.local_addr();
    server.transport.stop_listening();
    let dialled = client.transport.connect(TransportKind::Tcp, address, &[]);
    dialled.unwrap();
    assert_eq!(client.hear(&network), ["Closed Refused"]);
    let _successor = network.listen(Host::new(address));
    client.send(1);
    assert_eq!(server.hear(&network), ["[1]"]);
}
