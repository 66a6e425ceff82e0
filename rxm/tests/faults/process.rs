//! Forked processes, and what they hold.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};
use rustix::thread::CapabilitySet;
use rxm::{Endpoint, Tag};

use crate::fixture::{PATIENCE, assert_holds, pattern, room};

pub(crate) const ECHO: Tag = Tag(7);
pub(crate) const LARGE: usize = 200_000;

/// A child that is killed if the test ends first.
pub(crate) struct Child(Pid);

impl Child {
    /// Runs `work` in a forked copy of this process.
    fn fork(work: impl FnOnce()) -> Self {
        // SAFETY: other tests wait for the guest, so no other thread holds a lock that `work` needs.
        let pid = unsafe { libc::fork() };
        assert!(pid >= 0);
        if let Some(pid) = Pid::from_raw(pid) {
            return Self(pid);
        }
        // The harness would keep the message in the child's memory.
        std::panic::set_hook(Box::new(|panic| _ = writeln!(std::io::stderr(), "{panic}")));
        let failed = catch_unwind(AssertUnwindSafe(work)).is_err();
        // SAFETY: it has no preconditions.
        unsafe { libc::_exit(failed.into()) }
    }

    /// A child that sends every [`ECHO`] message back, until it is killed or left idle.
    pub(crate) fn echo(bind: impl FnOnce() -> Endpoint) -> Self {
        Self::fork(|| {
            let mut endpoint = bind();
            endpoint.recv(None, ECHO, room(LARGE), 0).unwrap();
            while let Ok(done) = endpoint.wait(PATIENCE) {
                if done.operation == rxm::Operation::Receive {
                    endpoint.recv(None, ECHO, room(LARGE), 0).unwrap();
                    endpoint
                        .send(done.peer.unwrap(), ECHO, done.memory, 0)
                        .unwrap();
                }
            }
        })
    }

    pub(crate) fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.0, signal).unwrap();
    }

    pub(crate) fn stop(&self) {
        self.signal(Signal::STOP);
        rustix::process::waitpid(Some(self.0), WaitOptions::UNTRACED).unwrap();
    }
}

/// Runs `work` in a forked copy of this process, and fails if that does.
#[track_caller]
pub(crate) fn in_child(work: impl FnOnce()) {
    let child = std::mem::ManuallyDrop::new(Child::fork(work));
    let ended = rustix::process::waitpid(Some(child.0), WaitOptions::empty());
    assert_eq!(ended.unwrap().unwrap().1.exit_status(), Some(0));
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        _ = rustix::process::waitpid(Some(self.0), WaitOptions::empty());
    }
}

/// Sends a message to an echoing peer, and checks what comes back.
#[track_caller]
pub(crate) fn echo(endpoint: &mut Endpoint, peer: rxm::Peer, len: usize) {
    endpoint.recv(peer, ECHO, room(len), 0).unwrap();
    endpoint.send_copy(peer, ECHO, &pattern(len, 1)).unwrap();
    assert_holds(endpoint.wait(PATIENCE).unwrap(), len, 1);
}

/// Runs `work` in a child that the locked-memory limit binds.
#[track_caller]
pub(crate) fn unprivileged(work: impl FnOnce()) {
    in_child(|| {
        let mut held = rustix::thread::capabilities(None).unwrap();
        held.effective -= CapabilitySet::IPC_LOCK;
        rustix::thread::set_capabilities(None, held).unwrap();
        work();
    });
}

pub(crate) fn set_limit(resource: Resource, limit: u64) {
    let limits = Rlimit {
        current: Some(limit),
        ..rustix::process::getrlimit(resource)
    };
    rustix::process::setrlimit(resource, limits).unwrap();
}

/// A line of `/proc/self/status`, such as `VmPin`, in bytes.
pub(crate) fn memory(name: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<u64>()
        .unwrap()
        << 10
}

pub(crate) fn has_thread(name: &str) -> bool {
    let mut threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    threads.any(|it| {
        std::fs::read_to_string(it.path().join("comm")).is_ok_and(|it| it.trim_end() == name)
    })
}

pub(crate) fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// The bytes that `malloc` has handed out, to Rust and to the C libraries.
pub(crate) fn heap() -> usize {
    // SAFETY: it has no preconditions.
    let counts = unsafe { libc::mallinfo2() };
    counts.uordblks + counts.hblkhd
}
