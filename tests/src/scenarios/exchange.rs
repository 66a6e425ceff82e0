//! Messages of every size, in many directions at once, with bytes, source and order checked.

use super::{Payload, ping};
use crate::{Operation, Peer};

const KIB: usize = 1 << 10;

/// A mebibyte.
pub const MIB: usize = 1 << 20;

/// Each size around a threshold, up to `largest`: the powers of two, which include the eager limit,
/// the segment borders and the start of rendezvous, and what fills an inline send with a header.
///
/// Small and large alternate, so that each protocol has the chance to overtake the others.
pub fn sizes(largest: usize) -> Vec<usize> {
    let powers = (1..=18).map(|exponent| 1 << exponent);
    let beside_a_header = [128, 256, 512, 4 * KIB, 16 * KIB].map(|packet| packet - 64);
    let thresholds = powers.chain(beside_a_header).chain([48 * KIB, MIB]);
    let mut sizes: Vec<usize> = thresholds.flat_map(|at| [at - 1, at, at + 1]).collect();
    sizes.extend([0, 4 * MIB + 1, largest]);
    sizes.retain(|&size| size <= largest);
    sizes.sort_unstable();
    sizes.dedup();
    let from_both_ends = sizes.iter().rev().zip(&sizes).flat_map(|(&a, &b)| [a, b]);
    from_both_ends.take(sizes.len()).collect()
}

/// Each peer sends `sizes` to each other one. They start at the same moment, so peers that have
/// not met connect to each other at once.
pub fn all_to_all(peers: &mut [&mut Peer], sizes: &[usize]) {
    let count = peers.len();
    let pairs = (0..count).flat_map(|from| (0..count).map(move |to| (from, to)));
    let routes: Vec<_> = pairs.filter(|(from, to)| from != to).collect();
    exchange(peers, &routes, sizes);
}

/// `connector` opens the connection, then both send `sizes` at once.
pub fn connect_and_exchange(connector: &mut Peer, acceptor: &mut Peer, sizes: &[usize]) {
    ping(connector, acceptor);
    all_to_all(&mut [connector, acceptor], sizes);
}

/// One peer sends `sizes` to the other.
pub fn one_way(from: &mut Peer, to: &mut Peer, sizes: &[usize]) {
    exchange(&mut [from, to], &[(0, 1)], sizes);
}

/// One peer sends the other a message whose length needs more than 32 bits, and one behind it.
pub fn over_4_gib(from: &mut Peer, to: &mut Peer) {
    one_way(from, to, &[4096 * MIB + 4097, 8]);
}

/// A peer sends `sizes` to itself.
pub fn with_itself(peer: &mut Peer, sizes: &[usize]) {
    exchange(&mut [peer], &[(0, 0)], sizes);
}

struct Message {
    from: usize,
    to: usize,
    /// Its place among the messages of its route.
    tag: usize,
    payload: Payload,
}

fn exchange(peers: &mut [&mut Peer], routes: &[(usize, usize)], sizes: &[usize]) {
    let mut messages = Vec::new();
    for (tag, &len) in sizes.iter().enumerate() {
        messages.extend(routes.iter().map(|&(from, to)| {
            let payload = Payload::new(len);
            Message {
                from,
                to,
                tag,
                payload,
            }
        }));
    }
    // The first half finds its receives posted; the second races them.
    let (early, late) = messages.split_at(messages.len() / 2);

    peers.iter_mut().for_each(|peer| peer.tell("pause"));
    let mut receives: Vec<_> = early.iter().map(|message| message.receive(peers)).collect();
    let sends: Vec<_> = messages.iter().map(|message| message.send(peers)).collect();
    peers.iter_mut().for_each(|peer| drop(peer.call("sync")));
    peers.iter_mut().for_each(|peer| peer.resume());
    receives.extend(late.iter().map(|message| message.receive(peers)));

    for ((message, receive), send) in messages.iter().zip(receives).zip(sends) {
        peers[message.from].done(send);
        message.check(peers, receive);
    }
    peers.iter_mut().for_each(|peer| peer.assert_settled());
}

impl Message {
    fn send(&self, peers: &mut [&mut Peer]) -> Operation {
        let command = format!("send {} tag={}", self.payload, self.tag);
        let to = peers[self.to].address;
        peers[self.from].post_for(to, &command)
    }

    /// The receive fits any tag, so only their order pairs it with this message.
    fn receive(&self, peers: &mut [&mut Peer]) -> Operation {
        let command = format!("recv len={} tag=0 ignore=65535", self.payload.len);
        let from = peers[self.from].address;
        peers[self.to].post_for(from, &command)
    }

    fn check(&self, peers: &mut [&mut Peer], receive: Operation) {
        let from = peers[self.from].address;
        let receiver = &mut peers[self.to];
        let answer = receiver.done(receive);
        assert_eq!(answer.get::<usize>("tag"), self.tag, "out of order");
        assert_eq!(answer.get::<usize>("peer"), receiver.number_of(from));
        self.payload.assert_received(&answer);
    }
}
