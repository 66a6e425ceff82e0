//! What a user is told when connecting goes wrong or senders are held back, and when.

use std::fmt::{Debug, Write as _};
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};
use rxm::{Builder, Completion, Endpoint, ErrorKind, Tag, TransportKind};
use rxm_transport::Transport;
use rxm_transport::sim::{Conditions, Host, Network, SimTransport};
use tracing::span::{Attributes, Id, Record};

const HANG: Duration = Duration::from_secs(120);
/// With this connect timeout, only an error that comes without further tries comes at all.
const FOR_EVER: Duration = Duration::from_secs(3600);

/// The warnings of this thread.
#[derive(Clone, Default)]
struct Warnings(Arc<Mutex<Vec<String>>>);

impl Warnings {
    fn record() -> (Self, tracing::subscriber::DefaultGuard) {
        let warnings = Self::default();
        (warnings.clone(), tracing::subscriber::set_default(warnings))
    }

    #[track_caller]
    fn assert_only(&self, words: &str) {
        let all = self.0.lock().unwrap();
        assert!(all.len() == 1 && all[0].contains(words), "{all:?}");
    }
}

impl tracing::Subscriber for Warnings {
    fn enabled(&self, about: &tracing::Metadata<'_>) -> bool {
        *about.level() <= tracing::Level::WARN
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = String::new();
        event.record(&mut |_: &_, value: &dyn Debug| write!(line, "{value:?} ").unwrap());
        self.0.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        unreachable!("rxm has no spans")
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn send_to<T: Transport>(endpoint: &mut Endpoint<T>, address: SocketAddr) {
    let peer = endpoint.peer(address).unwrap();
    endpoint.send(peer, Tag(1), vec![0], 0).unwrap();
}

/// A client on a simulated network that has posted a send to a server.
struct Simulated {
    network: Network,
    client: Endpoint<SimTransport>,
    server: Endpoint<SimTransport>,
}

impl Simulated {
    fn new(builder: Builder, server_is_silent: bool) -> Self {
        let network = Network::new(1, Conditions::default());
        let [mut client, server] = [1, 2].map(|number| {
            let builder = builder.clone().seed(number.into()).linger(Duration::ZERO);
            builder
                .over(network.listen(Host::new(([192, 0, 2, number], 1).into())))
                .unwrap()
        });
        network.set_isolated(server.local_addr(), server_is_silent);
        send_to(&mut client, server.local_addr());
        Self {
            network,
            client,
            server,
        }
    }

    /// Runs until the send ends or the clock says `seconds`. The client polls only when it asks to.
    fn run(&mut self, seconds: u64, server_polls: bool) -> Option<Completion> {
        let end = Duration::from_secs(seconds);
        while self.network.now() < end {
            if server_polls {
                self.server.progress();
            }
            if let Some(done) = self.client.poll() {
                return Some(done);
            }
            let wake = self
                .client
                .next_timeout()
                .map(|delay| self.network.now() + delay);
            let next = wake
                .into_iter()
                .chain(self.network.next_arrival())
                .fold(end, Duration::min);
            self.network
                .advance_to(next.max(self.network.now() + Duration::from_millis(1)));
        }
        None
    }
}

#[test]
fn a_listener_that_says_nothing_is_warned_of_once_and_still_waited_for() {
    let (warnings, _recording) = Warnings::record();
    let mut pair = Simulated::new(Builder::default(), false);
    assert!(pair.run(60, false).is_none());
    warnings.assert_only("another service");
    assert!(pair.run(300, false).is_none());
    pair.run(310, true).unwrap().ok().unwrap();
    warnings.assert_only("192.0.2.2:1");
}

#[test]
fn a_host_that_answers_nothing_gets_as_long_as_a_connected_one() {
    let mut pair = Simulated::new(Builder::default(), true);
    assert!(pair.run(20, true).is_none());
    pair.network.set_isolated(pair.server.local_addr(), false);
    pair.run(30, true).unwrap().ok().unwrap();

    let impatient = Builder::default().connect_timeout(Duration::from_secs(2));
    for (builder, limit) in [(Builder::default(), 30), (impatient, 2)] {
        let mut pair = Simulated::new(builder, true);
        assert!(pair.run(limit - 1, true).is_none());
        let error = pair.run(limit + 1, true).unwrap().error.unwrap();
        assert_eq!(error.kind(), ErrorKind::Unreachable);
    }
}

#[test]
fn a_service_that_speaks_another_protocol_is_an_error_at_once() {
    let _recording = Warnings::record();
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = Endpoint::builder()
        .connect_timeout(FOR_EVER)
        .bind("127.0.0.1:0")
        .unwrap();
    send_to(&mut client, service.local_addr().unwrap());
    let (mut socket, _) = service.accept().unwrap();
    socket.write_all(b"220 ready\r\n").unwrap();
    let error = client.wait(HANG).unwrap().error.unwrap();
    assert_eq!(error.kind(), ErrorKind::Protocol);
    assert!(error.to_string().contains("another service"), "{error}");
}

#[test]
fn a_fallback_from_shared_memory_is_logged_only_if_the_peer_offered_it() {
    let (warnings, _recording) = Warnings::record();
    for offers in [false, true] {
        let tcp_only = Endpoint::builder().transport(TransportKind::Tcp);
        let server = tcp_only.bind("127.0.0.1:0").unwrap().into_shared().unwrap();
        let address = server.lock().local_addr();
        let name = format!("rxm1/{}/{address}", rustix::process::geteuid().as_raw());
        let broken = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
        if offers {
            net::bind(
                &broken,
                &SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap(),
            )
            .unwrap();
            net::listen(&broken, 1).unwrap();
        }
        let mut client = Endpoint::bind("127.0.0.1:0").unwrap();
        send_to(&mut client, address);
        drop(broken);
        client.wait(HANG).unwrap().ok().unwrap();
    }
    warnings.assert_only("fell back from shared memory");
}

#[test]
fn a_stall_at_the_unexpected_limit_is_warned_of_once() {
    let (warnings, _recording) = Warnings::record();
    let mut pair = Simulated::new(Builder::default().unexpected_limit(64 << 10), false);
    let address = pair.server.local_addr();
    (0..1000).for_each(|_| send_to(&mut pair.client, address));
    // The limit is reached again after each of these receives.
    for second in 1..20 {
        while pair.run(second, true).is_some() {}
        pair.server.recv(None, Tag(1), vec![0], 0).unwrap();
        pair.server.next_timeout();
    }
    assert_eq!(pair.server.statistics().messages_received, 128 + 18);
    warnings.assert_only("unexpected limit");
}
