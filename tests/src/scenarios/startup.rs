//! Hosts that lack something. Each error must name its cause, and its remedy.

use super::exchange::{self, MIB};
use super::{ping, send};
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

/// Under today's default limit verbs work, except for a message that is larger than the limit.
pub fn little_locked_memory(setup: &Setup) {
    let limited = Setup {
        locked_memory: Some(8 * MIB as u64),
        ..*setup
    };
    let (mut judged, mut other) = (limited.rxm(), setup.rxm());
    exchange::all_to_all(&mut [&mut judged, &mut other], &[8, MIB]);

    let (_, sent) = send(&mut judged, &other, 16 * MIB, "tag=1");
    judged.fails(sent, "OutOfResources", "ulimit -l");
    ping(&mut judged, &mut other);

    let receive = judged.post(&format!("recv tag=1 len={}", 16 * MIB));
    let (_, sent) = send(&mut other, &judged, 16 * MIB, "tag=1");
    judged.fails(receive, "OutOfResources", "ulimit -l");
    other.fails(sent, "Disconnected", "");
    ping(&mut judged, &mut other);
}
