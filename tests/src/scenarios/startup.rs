//! Hosts that lack something. Each error must name its cause, and its remedy.

use super::exchange::{self, MIB};
use super::ping;
use crate::{Peer, Setup};

/// A second endpoint cannot have the address of the first.
pub fn address_in_use(setup: &Setup, first: &Peer) {
    let refusal = setup.rxm_on_port(first.address.port()).err();
    let address = first.address.to_string();
    refusal.unwrap().assert_failure("AddressInUse", &address);
}

/// Verbs that are asked for by name fail at an address without a device, and do not fall back.
pub fn no_device(setup: &Setup, remedy: &str) {
    let refusal = setup.rxm_on_port(0).err();
    refusal.unwrap().assert_failure("Unavailable", remedy);
}

/// With an unusable libibverbs, verbs fail and the automatic choice does without them.
pub fn no_library(setup: &Setup) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("libibverbs.so.1"), "").unwrap();
    let start = |transport| {
        let mut command = setup.over(transport).rxm_command(0);
        Peer::start(command.env("LD_LIBRARY_PATH", folder.path()))
    };
    let refusal = start("verbs").err();
    refusal
        .unwrap()
        .assert_failure("Unavailable", "install libibverbs1");
    ping(&mut start("auto").unwrap(), &mut setup.over("tcp").rxm());
}

/// Under an old kernel's default limit verbs fail, and the automatic choice does without them.
pub fn no_locked_memory(setup: &Setup) {
    let setup = Setup {
        locked_memory: Some(64 << 10),
        ..*setup
    };
    let refusal = setup.rxm_on_port(0).err();
    refusal
        .unwrap()
        .assert_failure("OutOfResources", "ulimit -l");
    ping(&mut setup.over("auto").rxm(), &mut setup.over("tcp").rxm());
}

/// Under today's default limit, messages of any size travel to and from `other`.
pub fn little_locked_memory(setup: &Setup, other: &mut Peer) {
    let limited = Setup {
        locked_memory: Some(8 * MIB as u64),
        ..*setup
    };
    exchange::all_to_all(&mut [&mut limited.rxm(), other], &[8, MIB, 9 * MIB + 1]);
}
