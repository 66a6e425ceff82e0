//! Resetting TCP connections under the feet of the endpoint that has them.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rustix::net::{connect_unspec, getpeername, getsockname};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

/// Resets those of this process's connections that `chosen` picks by their local and remote
/// address, and counts them. Both ends lose what they have not read, and get `ECONNRESET`.
pub fn reset_connections(chosen: impl Fn(SocketAddr, SocketAddr) -> bool) -> usize {
    let ends = |socket: &OwnedFd| {
        let local = getsockname(socket).ok()?.try_into().ok()?;
        Some((local, getpeername(socket).ok()??.try_into().ok()?))
    };
    let is_chosen = |socket: &OwnedFd| ends(socket).is_some_and(|(ours, its)| chosen(ours, its));
    let reset = |socket| connect_unspec(socket).expect("a connected socket");
    descriptors().filter(is_chosen).map(reset).count()
}

/// A copy of each descriptor that is still open when its turn comes.
fn descriptors() -> impl Iterator<Item = OwnedFd> {
    let process = pidfd_open(getpid(), PidfdFlags::empty()).expect("our own process");
    let entries = std::fs::read_dir("/proc/self/fd")
        .expect("procfs")
        .flatten();
    let numbers = Vec::from_iter(entries.filter_map(|it| it.file_name().to_str()?.parse().ok()));
    let copy = move |number| pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok();
    numbers.into_iter().filter_map(copy)
}
