//! rxm processes among themselves. `largest` is the size of the largest message.

use crate::scenarios::exchange::{self, MIB, sizes};
use crate::scenarios::{self, faults, memory};
use crate::{Peer, Setup};

/// Two processes exchange every size both ways at once, over the transport that was asked for.
pub fn two(setup: Setup, largest: usize) {
    let (mut a, mut b) = (setup.rxm(), setup.rxm());
    exchange::all_to_all(&mut [&mut a, &mut b], &sizes(largest));
    assert_eq!(transport(&mut a, &b), setup.transport);
}

/// Four processes start at the same moment, and send every size to each other.
pub fn four(setup: Setup, largest: usize) {
    let mut peers = [(); 4].map(|()| setup.rxm());
    exchange::all_to_all(&mut peers.each_mut(), &sizes(largest));
}

/// A process sends every size to itself.
pub fn itself(setup: Setup, largest: usize) {
    exchange::with_itself(&mut setup.rxm(), &sizes(largest));
}

/// Wildcard binds meet each other, a concrete one and themselves, in both address families.
pub fn wildcards(setup: Setup) {
    for setup in [setup, setup.on_ipv6()] {
        let mut peers = [
            setup.rxm_on_wildcard(),
            setup.rxm_on_wildcard(),
            setup.rxm(),
        ];
        exchange::all_to_all(&mut peers.each_mut(), &[8, MIB / 4]);
        exchange::with_itself(&mut peers[0], &[8, MIB / 4]);
    }
}

/// Processes with different settings exchange every size and use every feature.
pub fn features(a: Setup, b: Setup) {
    let (mut a, mut b) = (a.rxm(), b.rxm());
    exchange::connect_and_exchange(&mut a, &mut b, &sizes(MIB / 2));
    scenarios::features(&mut a, &mut b);
    memory::write_without_the_right(&mut a, &mut b);
}

/// Peers that die, refuse or are not there.
pub fn faults(setup: Setup) {
    faults::death(&setup, setup.rxm());
    for setup in setup.in_both_modes() {
        faults::death_during_rendezvous(&setup, setup.rxm());
    }
    faults::another_eager_limit(&setup, &mut setup.rxm());
    faults::nobody_listens(&setup);
}

/// Endpoints that may use any transport settle on `expected`.
pub fn choice(a: Setup, b: Setup, expected: &str) {
    let (mut a, mut b) = (a.rxm(), b.rxm());
    exchange::all_to_all(&mut [&mut a, &mut b], &[8, MIB / 4]);
    assert_eq!(transport(&mut a, &b), expected);
}

/// The name of the transport between an rxm peer and another.
pub(super) fn transport(peer: &mut Peer, other: &Peer) -> String {
    let question = peer.post_for(other.address, "transport");
    peer.done(question).get("name")
}
