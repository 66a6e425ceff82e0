//! Processes without privileges.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions};

use crate::HANG;

const INSIDE: &str = "RXM_UNPRIVILEGED";
const NOBODY: u32 = 65534;

/// Runs the calling test in a process of its own, without privileges.
pub(crate) fn unprivileged(test: impl FnOnce()) {
    match std::env::var_os(INSIDE) {
        Some(_) => without_privileges(test),
        None => rerun(Command::new(std::env::current_exe().unwrap()).env(INSIDE, "1")),
    }
}

/// Likewise, in an empty network namespace in which the shell has run `prepare`.
pub(crate) fn unprivileged_in_namespace(prepare: &str, test: impl FnOnce()) {
    if let Some(mut isolated) = rxm_tests::isolated() {
        return rerun(&mut isolated);
    }
    let script = format!("ip link set lo up; {prepare}");
    assert!(
        Command::new("sh")
            .args(["-ec", &script])
            .status()
            .unwrap()
            .success()
    );
    without_privileges(test);
}

fn rerun(program: &mut Command) {
    let name = std::thread::current().name().unwrap().to_owned();
    let output = program
        .args([&name, "--exact", "--include-ignored", "--nocapture"])
        .output()
        .unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(
        String::from_utf8_lossy(&output.stdout).contains(" 1 passed"),
        "{}",
        output.status
    );
}

fn without_privileges(test: impl FnOnce()) {
    if process::geteuid().is_root() {
        // SAFETY: these calls take only numbers.
        assert_eq!(unsafe { libc::setgid(NOBODY) | libc::setuid(NOBODY) }, 0);
        // A program that this user had started would be.
        process::set_dumpable_behavior(process::DumpableBehavior::Dumpable).unwrap();
    }
    test();
}

pub(crate) fn limit(resource: Resource, value: u64) {
    let current = Some(value);
    process::setrlimit(
        resource,
        Rlimit {
            current,
            ..process::getrlimit(resource)
        },
    )
    .unwrap();
}

/// One end of a conversation between two processes.
pub(crate) struct Line(PipeReader, PipeWriter);

impl Line {
    pub(crate) fn say(&mut self, number: u16) {
        self.1.write_all(&number.to_ne_bytes()).unwrap();
    }

    pub(crate) fn hear(&mut self) -> u16 {
        let mut bytes = [0; 2];
        self.0.read_exact(&mut bytes).unwrap();
        u16::from_ne_bytes(bytes)
    }

    /// The loopback address whose port the other side says.
    pub(crate) fn hear_address(&mut self) -> SocketAddr {
        ([127, 0, 0, 1], self.hear()).into()
    }

    pub(crate) fn has_spoken(&self) -> bool {
        rustix::io::ioctl_fionread(&self.0).unwrap() > 0
    }
}

/// A forked process, which dies with the test.
pub(crate) struct Forked {
    id: Pid,
    pub(crate) line: Line,
}

impl Forked {
    pub(crate) fn run(life: impl FnOnce(&mut Line)) -> Self {
        let [down, up] = [(); 2].map(|()| io::pipe().unwrap());
        // SAFETY: the test is alone in its process, so no other thread holds a lock.
        if let Some(id) = Pid::from_raw(unsafe { libc::fork() }) {
            let line = Line(up.0, down.1);
            return Self { id, line };
        }
        process::set_parent_process_death_signal(Some(process::Signal::KILL)).unwrap();
        // SAFETY: this only sets a timer, which ends a child that hangs.
        unsafe { libc::alarm(2 * HANG.as_secs() as u32) };
        let outcome = catch_unwind(AssertUnwindSafe(|| life(&mut Line(down.0, up.1))));
        // SAFETY: it ends the process, which must not return to the test harness.
        unsafe { libc::_exit(outcome.is_err().into()) }
    }

    /// Says a last word, and waits for the process to succeed.
    #[track_caller]
    pub(crate) fn finish(mut self) {
        _ = self.line.1.write_all(&[0; 2]);
        let status = process::waitpid(Some(self.id), WaitOptions::empty());
        assert_eq!(status.unwrap().unwrap().1.exit_status(), Some(0));
    }
}
