//! A forked child that goes on using what it inherited.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, WaitOptions, waitpid};
use rxm_base::wait::Waiter;
use rxm_transport::Transport;

use super::Network;
use super::side::Pair;

fn in_a_child(work: impl FnOnce()) {
    // SAFETY: the C library keeps its allocator usable, and `work` waits for no other thread.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0);
    let Some(child) = Pid::from_raw(pid) else {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        // Valgrind would count all that is still held as leaked, if the child simply exited.
        _ = Command::new(if outcome.is_ok() { "true" } else { "false" }).exec();
        std::process::abort()
    };
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
}

/// How many descriptors the transport's epoll sets watch.
fn watched(transport: &impl Transport) -> usize {
    let count = |fd| {
        let fd = std::os::fd::AsRawFd::as_raw_fd(&fd);
        let listing = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}"));
        listing.unwrap().matches("tfd:").count()
    };
    transport.descriptors().map(count).sum()
}

pub(crate) fn a_child_takes_no_wake_up_from_its_parent(network: Network) {
    let (mut pair, ab, _) = Pair::linked(network);
    pair.b.fall_asleep();
    let mut waiter = Waiter::default();
    waiter.descriptor([]).unwrap();
    waiter.set_timer(Some(Duration::from_millis(1))).unwrap();
    let before = watched(&pair.b.transport);

    in_a_child(|| {
        pair.b.poll();
        pair.b.transport.arm();
        waiter.set_timer(None).unwrap();
    });

    assert_eq!(watched(&pair.b.transport), before);
    let timer = waiter.descriptor([]).unwrap();
    let hang = Timespec::try_from(Duration::from_secs(60)).unwrap();
    let woken = poll(&mut [PollFd::new(&timer, PollFlags::IN)], Some(&hang));
    assert_eq!(woken, Ok(1));
    pair.a.send(ab, b"wake up");
    assert!(pair.b.is_readable(Duration::from_secs(60)));
    assert_eq!(pair.wait(|pair| pair.b.log.packets.pop()).1, b"wake up");
}
