//! The TCP transport: the contract, and a plain socket as its peer.

#[macro_use]
mod contract;
mod tcp {
    mod foreign;
    mod liveness;
    mod long_runs;
    mod mock;
    mod unproven;
}

use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rxm_transport::{Access, Transport, TransportKind};

use crate::contract::Network;
use crate::contract::parts::{parts_in, scattered, target};
use crate::contract::side::{Pair, Side, pattern};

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

/// A link that is closed once it has drained still delivers them all.
#[test]
fn a_packet_need_not_wait_for_the_answers_to_large_reads() {
    const READS: usize = 48;
    let (mut pair, ab, ba) = Pair::linked(network());
    let bytes = pattern(1, 1 << 20);
    let domain = pair.b.transport.domain();
    let grant = domain.grant(bytes.clone(), .., Access::Read).unwrap();
    for token in 0..READS as u64 {
        (pair.a).read(ab, token, vec![0; bytes.len()], grant.key().into());
    }
    pair.a.send(ab, b"asked");
    pair.b.wait(|b| b.log.packets.pop());
    pair.b.send(ba, b"past them");
    pair.wait(|pair| pair.a.log.packets.pop());
    assert!(pair.a.log.done.len() < READS / 2);
    pair.until(|pair| pair.b.transport.drain(ba));
    pair.b.transport.close(ba);
    (0..READS as u64).for_each(|token| pair.expect(token, &bytes));
}

#[test]
fn a_steady_flow_of_writes_lets_the_peers_read_through() {
    const LEN: usize = 1 << 20;
    let (mut pair, ab, ba) = Pair::linked(network());
    let grant = |side: &Side| {
        let domain = side.transport.domain();
        domain
            .grant(pattern(1, LEN), .., Access::ReadWrite)
            .unwrap()
    };
    let (source, target) = (grant(&pair.a), grant(&pair.b));
    for token in 1..=48 {
        (pair.a).write(ab, token, vec![1; LEN], target.key().into(), None);
    }
    pair.b.read(ba, 0, vec![0; LEN], source.key().into());
    let mut rewrites = 0;
    pair.until(|Pair { a, b, .. }| {
        for (token, (_, memory)) in std::mem::take(&mut a.log.done) {
            a.write(ab, token, memory, target.key().into(), None);
            rewrites += 1;
        }
        assert!(rewrites < 200, "the read is starved");
        b.log.done.contains_key(&0)
    });
    pair.expect(0, &pattern(1, LEN));
}

mod encrypted {
    use super::*;

    contract_tests!({
        let mut network = network();
        network.config.key = Some(rxm_transport::SharedKey::new([1; 16]).unwrap());
        network
    });
}

#[test]
fn our_own_lists_of_parts_are_not_taken_for_a_flood_of_requests() {
    let (mut pair, ab, ba) = Pair::linked(network());
    let [ours, theirs] = [&pair.a, &pair.b].map(|side| target(side, 4096));
    let parts = scattered(&[7; 128], theirs.key());
    (pair.b).read(ba, 1, vec![1; 4096], ours.key().into());
    let is_taken = |token: &u64| {
        let (purpose, remote) = ((*token, Access::Write), parts_in(&theirs, &parts, true));
        (pair.a.transport)
            .transfer_parts(ab, purpose, vec![0; 4096].into(), remote)
            .is_ok()
    };
    let taken = (2..1000).take_while(is_taken).count() as u64;
    assert!(taken > 20);
    (1..2 + taken).for_each(|token| pair.expect(token, &[0; 4096]));
}
