//! The benchmark's second process, which never outlives the first.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{self, Command, Stdio};

use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};

use crate::fault::{Fault, Result, Status};

pub(super) struct Child {
    process: process::Child,
    pub(super) address: SocketAddr,
}

impl Child {
    /// Starts a server on a free port of `address`'s host, and waits until it listens.
    pub(super) fn start(mut address: SocketAddr, arguments: &[String]) -> Result<Self> {
        let failed = |why: &dyn std::fmt::Display| {
            let text = format_args!("cannot start the second process: {why}");
            Fault::new(Status::Other, text)
        };
        address.set_port(0);
        let process = Command::new(std::env::current_exe().map_err(|cause| failed(&cause))?)
            .args(["bench", "--listen", &address.to_string()])
            .args(["--parent", &process::id().to_string()])
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|cause| failed(&cause))?;
        let mut child = Self { process, address };
        let output = child.process.stdout.take().map(BufReader::new);
        let line = output.and_then(|output| output.lines().next()?.ok());
        let announced = line.and_then(|line| line.parse().ok());
        child.address = announced.ok_or_else(|| failed(&"it ended before it listened"))?;
        Ok(child)
    }

    /// Lets it end by itself. Killing it could leave our last messages unacknowledged.
    pub(super) fn wait(mut self) {
        _ = self.process.wait();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// Has the kernel end this process when `parent` ends, even by a signal that it cannot catch.
pub(super) fn end_with(parent: i32) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))
        .map_err(|cause| rxm::Error::system("tying this process to its parent", cause))?;
    match Pid::as_raw(getppid()) == parent {
        true => Ok(()),
        false => Err(Fault::new(Status::PeerFailed, "the parent has ended")),
    }
}
