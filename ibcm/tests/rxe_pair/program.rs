//! rdma-core's own librdmacm programs, run in the second guest.

use std::io::Read;
use std::net::IpAddr;
use std::process::{Child, Command, Stdio};

/// Killed if the test ends first.
pub(crate) struct Program(Child);

fn in_second_guest(script: &str) -> Command {
    let other = std::env::var("RXM_TEST_OTHER").expect("run this through `cargo xtask rxe --pair`");
    let mut command = Command::new(other);
    command.args(["timeout", "120", "sh", "-c", script]);
    command
}

impl Program {
    pub(crate) fn start(line: &str) -> Self {
        let mut command = in_second_guest(&format!("exec {line} 2>&1"));
        Self(command.stdout(Stdio::piped()).spawn().unwrap())
    }

    /// Returns once it listens at `ip`.
    pub(crate) fn serve(line: &str, ip: IpAddr) -> Self {
        let program = Self::start(&format!("{line} -b {ip}"));
        let wait = "until rdma resource show cm_id | grep -q LISTEN; do sleep 0.05; done";
        assert!(in_second_guest(wait).status().unwrap().success(), "{line}");
        program
    }

    /// Waits for its end, which must be as given.
    #[track_caller]
    pub(crate) fn ends(mut self, well: bool, words: &str) {
        let (mut said, mut output) = (String::new(), self.0.stdout.take().unwrap());
        output.read_to_string(&mut said).unwrap();
        let succeeded = self.0.wait().unwrap().success();
        assert!(succeeded == well && said.contains(words), "{said}");
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
