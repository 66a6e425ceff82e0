//! Processes on the ring endpoint, among themselves and against libfabric 1.5.

use rdmacm_rdm::Eager;

use super::libfabric::{OPENERS, meet};
use crate::scenarios::exchange::{self, MIB};
use crate::scenarios::{both_ways, faults, features_of_both_protocols, memory, messages};
use crate::{Libfabric, Setup};

/// The most bytes in one of the peers' RDMA reads or writes.
pub const SEGMENT: usize = 256 << 10;

/// The variable that sets libfabric's eager mode, and its value.
pub fn eager_variable(eager: Eager) -> (&'static str, &'static str) {
    let opcode = match eager {
        Eager::Write => "IBV_WR_RDMA_WRITE_WITH_IMM",
        _ => "IBV_WR_SEND",
    };
    ("FI_VERBS_RDM_EAGER_SEND_OPCODE", opcode)
}

/// The common sizes, which include the segment size and the slot size, and those around the ring's
/// own thresholds: an inline send, the longest eager send and the longest inject.
pub fn sizes(largest: usize) -> Vec<usize> {
    let own = [256 - 24, 12_248, 12_264].map(|at| [at - 1, at, at + 1]);
    [&exchange::sizes(largest), own.as_flattened()].concat()
}

/// Two processes use every feature of the protocol, in both directions.
pub fn features(setup: Setup) {
    both_ways(
        &mut setup.rxm(),
        &mut setup.rxm(),
        features_of_both_protocols,
    );
}

/// Peers that are killed and restarted, or are not there.
pub fn faults(setup: Setup) {
    faults::death(&setup, setup.rxm());
    faults::death_during_rendezvous(&setup, setup.rxm());
    faults::nobody_listens(&setup);
}

/// Every size both ways at once, whoever connects and whichever has the higher address, and then
/// the features that libfabric gets right.
pub fn with_libfabric(setup: Setup) {
    let mut c = setup.libfabric(&Libfabric::version_1_5());
    let [.., mut ours] = OPENERS.map(|opener| meet([setup; 2], &mut c, opener, &sizes(MIB + 1)));
    exchange::all_to_all(&mut [&mut ours, &mut c], &[64 * MIB, 8, 4 * MIB + 1]);
    both_ways(&mut ours, &mut c, |from, to| {
        messages::unexpected_out_of_order(from, to);
        messages::burst(from, to);
        memory::reads(from, to);
        memory::writes(from, to);
    });
}
