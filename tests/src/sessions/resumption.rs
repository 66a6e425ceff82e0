//! A link that breaks is replaced, and neither program notices.

use rxm::{Access, Atomic, AtomicOp, Element, Endpoint, ErrorKind, Memory, Operation, Peer};
use rxm::{RemoteKey, SharedKey, TransportKind};

use super::{DATA, Guard, assert_no_loss, bind, builder, greet, turn};
use crate::{Setup, pattern, reset_connections};

/// How many messages may be posted and not yet received.
const IN_FLIGHT: u64 = 200;

/// Numbered messages, each followed by an addition and by a write with remote data.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    /// How many messages there are.
    pub count: u64,
    /// Their lengths, which they take in turn.
    pub lens: &'static [usize],
    /// The link breaks each time that so many more have arrived.
    pub period: u64,
}

/// What the two sides have seen complete.
#[derive(Default, Debug, PartialEq)]
struct Counts {
    operations: u64,
    messages: u64,
    writes: u64,
}

impl Stream {
    /// Every operation succeeds and takes effect once, over at least one more link than it began
    /// with.
    pub fn run(self, setup: &Setup) {
        self.run_between([(); 2].map(|()| bind(setup, builder(setup))), setup);
    }

    /// The same, with a key that each link has to prove.
    pub fn run_with_key(self, setup: &Setup) {
        let builder = builder(setup).key(SharedKey::new([1; 16]).unwrap());
        self.run_between([(); 2].map(|()| bind(setup, builder.clone())), setup);
    }

    fn run_between(self, [mut sender, mut receiver]: [Endpoint; 2], setup: &Setup) {
        let peer = sender.peer(receiver.local_addr()).unwrap();
        greet(&mut sender, peer, &mut receiver);
        let grant = receiver.grant(vec![0; 16], .., Access::ReadWrite).unwrap();
        let (mut seen, mut posted, mut breaks, guard) = (Counts::default(), 0, 0, Guard::new());
        while (seen.operations, seen.messages, seen.writes)
            != (3 * self.count, self.count, self.count)
        {
            while posted < self.count.min(seen.messages + IN_FLIGHT) {
                self.post(&mut sender, peer, grant.key(), posted);
                receiver
                    .recv(None, DATA, vec![0; self.len(posted)], posted)
                    .unwrap();
                posted += 1;
            }
            turn(&mut sender);
            if seen.messages > breaks * self.period + self.period / 2 {
                breaks += u64::from(break_link(&mut sender, peer, grant.key()));
            }
            turn(&mut receiver);
            take_sends(&mut sender, &mut seen);
            self.take_arrivals(&mut receiver, &mut seen);
            guard.wait();
        }
        let links = sender.statistics().connections;
        eprintln!("{self:?} on {}: {links} links", setup.transport);
        assert!(links > 1);
        assert_no_loss(&mut sender);
        assert_no_loss(&mut receiver);
        let memory = grant.revoke();
        assert!(u64::decode(memory.as_slice().unwrap()).eq([self.count, self.count - 1]));
    }

    fn len(self, number: u64) -> usize {
        self.lens[number as usize % self.lens.len()]
    }

    fn post(self, sender: &mut Endpoint, peer: Peer, key: RemoteKey, number: u64) {
        let [counter, place] = [0..8, 8..16].map(|range| key.slice(range).unwrap());
        let bytes = pattern::bytes(number, self.len(number));
        sender.send(peer, DATA, bytes, 1).unwrap();
        let add = Atomic::plain(AtomicOp::Sum, &[1u64]);
        sender.atomic(peer, counter, add, Memory::None, 1).unwrap();
        let bytes = number.to_ne_bytes().to_vec();
        sender
            .write_with_data(peer, place, bytes, number as u32, 1)
            .unwrap();
    }

    fn take_arrivals(self, receiver: &mut Endpoint, seen: &mut Counts) {
        while let Some(arrival) = receiver.next_completion() {
            if arrival.operation == Operation::Written {
                assert_eq!(arrival.data, Some(seen.writes));
                seen.writes += 1;
                continue;
            }
            let (number, bytes) = (arrival.context, arrival.into_buffer().unwrap());
            assert!(
                bytes[..] == pattern::bytes(number, self.len(number)),
                "message {number}"
            );
            seen.messages += 1;
        }
    }
}

fn take_sends(sender: &mut Endpoint, seen: &mut Counts) {
    while let Some(done) = sender.next_completion() {
        if done.operation == Operation::Read {
            assert_eq!(done.error.unwrap().kind(), ErrorKind::RemoteAccess);
        } else {
            done.ok().unwrap();
            seen.operations += 1;
        }
    }
}

/// Resets the socket, or ends the queue pair with an access error. Says whether there was one.
fn break_link(endpoint: &mut Endpoint, peer: Peer, mut key: RemoteKey) -> bool {
    if endpoint.transport_to(peer) == Some(TransportKind::Verbs) {
        key.key ^= 1;
        endpoint.read(peer, key, vec![0; 16], 0).unwrap();
        return true;
    }
    let listeners = [endpoint.local_addr(), endpoint.peer_addr(peer).unwrap()];
    reset_connections(|_, remote| listeners.contains(&remote)) > 0
}
