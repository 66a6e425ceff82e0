//! Senders that are faster than their receiver wait, and its limit holds.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use rxm::{Endpoint, ErrorKind, Memory, Options, Peer, Tag};

use super::{DATA, Guard, bind, builder, greet, next, turn};
use crate::Setup;
use crate::peer::PATIENCE;

/// What may pass the limit for each sender whose next message has a receive.
const AWAITED: usize = 512;

/// Numbered messages of eight bytes, for a receiver that is always behind.
#[derive(Clone, Copy, Debug)]
pub struct Flood {
    /// How many send at once.
    pub senders: usize,
    /// How many messages each sends. Together they must be more than the limit holds.
    pub count: u64,
    /// Whether they use `inject`, and not `send_copy`.
    pub injects: bool,
    /// The receiver's unexpected limit.
    pub limit: usize,
}

impl Flood {
    /// All arrive in order, no operation fails, and every `close` succeeds.
    pub fn run(self, setup: &Setup) {
        let mut receiver = bind(setup, builder(setup).unexpected_limit(self.limit));
        let address = receiver.local_addr();
        std::thread::scope(|scope| {
            let start = |_| scope.spawn(move || self.send(setup, address));
            let senders = Vec::from_iter((0..self.senders).map(start));
            let peak = self.consume(&mut receiver);
            eprintln!("{self:?} on {}: at most {peak} bytes held", setup.transport);
            assert!(peak <= self.limit + self.senders * AWAITED);
            while !senders.iter().all(|sender| sender.is_finished()) {
                assert!(receiver.wait(Duration::from_millis(1)).is_err());
            }
        });
        assert_eq!(receiver.statistics().unexpected_messages, 0);
    }

    fn send(self, setup: &Setup, to: SocketAddr) {
        let mut endpoint = bind(setup, builder(setup));
        let peer = endpoint.peer(to).unwrap();
        for number in 0..self.count {
            self.post(&mut endpoint, peer, &number.to_le_bytes());
        }
        let closed = endpoint.close(PATIENCE);
        assert!(closed.completions.is_empty() && closed.unconfirmed.is_empty());
    }

    fn post(self, endpoint: &mut Endpoint, peer: Peer, bytes: &[u8]) {
        let guard = Guard::new();
        loop {
            let posted = match self.injects {
                true => endpoint.inject(peer, DATA, bytes),
                false => endpoint.send_copy(peer, DATA, bytes),
            };
            let Err(refusal) = posted else { return };
            assert_eq!(refusal.kind(), ErrorKind::QueueFull, "{refusal}");
            let failure = endpoint.poll();
            assert!(failure.is_none(), "{failure:?}");
            guard.wait();
        }
    }

    /// Takes one message for each poll, once the limit has no room for another. Returns the most that
    /// was ever held.
    fn consume(self, endpoint: &mut Endpoint) -> usize {
        let (mut peak, guard) = (0, Guard::new());
        while peak < self.limit - self.senders * AWAITED {
            endpoint.progress();
            peak = endpoint.statistics().unexpected_bytes;
            guard.wait();
        }
        let (mut counts, mut buffer) = (HashMap::new(), endpoint.buffer(8).unwrap());
        for _ in 0..self.count * self.senders as u64 {
            endpoint.progress();
            peak = peak.max(endpoint.statistics().unexpected_bytes);
            endpoint.recv(None, DATA, buffer, 0).unwrap();
            let message = endpoint.wait(PATIENCE).unwrap();
            let count: &mut u64 = counts.entry(message.peer).or_default();
            buffer = message.into_buffer().unwrap();
            assert_eq!(buffer[..], count.to_le_bytes());
            *count += 1;
        }
        assert_eq!(counts.len(), self.senders);
        peak
    }
}

/// Clients come one after the other, send 80 KB that nobody receives, and go. Together they have
/// more than `limit`. `heap` says how much the process has allocated.
pub fn leftovers(setup: &Setup, clients: usize, limit: usize, heap: impl Fn() -> usize) {
    let mut server = bind(setup, builder(setup).unexpected_limit(limit));
    let client = |server: &Endpoint| {
        let mut client = bind(setup, builder(setup));
        let peer = client.peer(server.local_addr()).unwrap();
        (client, peer)
    };
    let before = heap();
    for _ in 0..clients {
        let (mut client, peer) = client(&server);
        greet(&mut client, peer, &mut server);
        for _ in 0..5 {
            client.send_copy(peer, Tag(9), &[7; 16_000]).unwrap();
        }
        // It gives up on what finds no room in these round trips.
        for _ in 0..4 {
            greet_back(&mut server, &mut client);
        }
        _ = client.close(Duration::ZERO);
        let held = server.statistics().unexpected_bytes;
        assert!(held <= limit + AWAITED, "{held} bytes are held");
    }
    let (held, grown) = (
        server.statistics().unexpected_bytes,
        heap().saturating_sub(before),
    );
    eprintln!("{}: {held} bytes held, {grown} of heap", setup.transport);
    assert!(held > limit / 2 && grown < 2 * limit);

    let (mut client, peer) = client(&server);
    greet(&mut client, peer, &mut server);
}

/// A message from the server and its confirmation, which waits behind none of the client's.
fn greet_back(server: &mut Endpoint, client: &mut Endpoint) {
    turn(client);
    turn(server);
    let to_client = server.lookup(client.local_addr()).unwrap();
    let confirmed = Options::new(0).delivered();
    server
        .send(to_client, DATA, Memory::None, confirmed)
        .unwrap();
    next(server, client).ok().unwrap();
}
