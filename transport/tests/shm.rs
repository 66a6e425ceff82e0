//! The shared-memory transport: the contract, with and without reads across processes.

#[macro_use]
mod contract;

use std::io::Read;
use std::process::{Command, Stdio};

use rxm_transport::{Access, ErrorKind, Transport, TransportKind};

use crate::contract::Network;
use crate::contract::memory::{open_window, shareable};
use crate::contract::side::{Pair, Side, pattern};

fn network() -> Network {
    Network::new(TransportKind::Shm, ([127, 0, 0, 1], 0).into())
}

contract_tests!(network());

#[test]
fn large_transfers_need_no_reads_across_processes() {
    let mut network = network();
    network.config.cross_process_reads = false;
    contract::memory::windows_are_read_and_written(network);
}

#[test]
fn memory_invalidated_while_it_is_lent_is_not_delivered() {
    let (mut pair, ab, ba) = Pair::linked(network());
    let window = open_window(
        &mut pair,
        ba,
        1,
        shareable(&pattern(1, 1 << 20)),
        Access::Read,
    );
    pair.a.read(ab, 2, vec![0; 1 << 20], window.ranges);
    pair.b.kept_house = None;
    pair.b.poll();
    pair.b.transport.invalidate(ba, window.id);
    assert_eq!(pair.done(1).0, Ok(()));
    assert_eq!(pair.done(2).0, Err(ErrorKind::Disconnected));
}

#[test]
fn each_new_block_is_read_and_not_the_one_it_replaces() {
    let (mut pair, ab, ba) = Pair::linked(network());
    for round in 0..300 {
        let bytes = pattern(round, 40_000);
        let window = open_window(&mut pair, ba, 1, shareable(&bytes), Access::Read);
        pair.a.read(ab, 2, vec![0; bytes.len()], window.ranges);
        pair.expect(2, &bytes);
        pair.b.transport.invalidate(ba, window.id);
        pair.expect(1, &bytes);
    }
}

/// The test runs itself a second time, as the peer.
#[test]
fn a_killed_peer_is_noticed_after_its_last_packet() {
    const PARENT: &str = "RXM_TEST_PARENT";
    let mut side = Side::new(network().bind());
    if let Ok(parent) = std::env::var(PARENT) {
        let link = side.connect(parent.parse().unwrap(), b"").unwrap();
        side.wait(|side| side.log.is_up(link).then_some(()));
        side.send(link, b"last words");
        eprint!("!");
        // This ends with the parent, should that fail to kill us.
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args([
            "--exact",
            "a_killed_peer_is_noticed_after_its_last_packet",
            "--nocapture",
        ])
        .env(PARENT, side.transport.local_addr().to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (link, _) = side.wait(|side| side.log.take_request());
    side.transport.accept(link, b"");
    child.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(
        side.wait(|side| side.log.closed(link)),
        ErrorKind::Disconnected
    );
    assert_eq!(side.log.packets, [(link, b"last words".to_vec())]);
}
