//! Running libfabric programs on the provider that Cargo has just built.
#![allow(dead_code, reason = "each suite uses a part")]

mod mpi;
mod scenarios;

use std::ffi::OsStr;
use std::fs;
use std::process::{Command, Output};

use rxm_tests::{Libfabric, Setup};
use tempfile::TempDir;

/// A hang guard for one program, in seconds.
const LIMIT: &str = "800";

/// The provider, on one transport and address.
pub(crate) struct Provider {
    setup: Setup,
    /// Holds the library under the name that it is installed by.
    folder: TempDir,
}

impl Provider {
    pub(crate) fn new(setup: Setup) -> Self {
        let built = std::env::current_exe()
            .unwrap()
            .with_file_name("librxmrs_fi.so");
        let folder = tempfile::tempdir().unwrap();
        assert!(built.exists(), "Cargo did not build {built:?}");
        std::os::unix::fs::symlink(built, folder.path().join("librxmrs-fi.so")).unwrap();
        Self { setup, folder }
    }

    fn configure(&self, command: &mut Command) {
        command
            .current_dir(&self.folder)
            .env("FI_PROVIDER_PATH", self.folder.path())
            .env("FI_RXMRS_TRANSPORT", self.setup.transport)
            .env("FI_RXMRS_IFACE", self.setup.host.to_string())
            .env(
                "FI_RXMRS_CONNECT_TIMEOUT",
                self.setup.connect_timeout.to_string(),
            )
            .env("FI_RXMRS_LINGER", "1min")
            // libfabric's default asks for a longer completion queue than Soft-RoCE has.
            .env("FI_UNIVERSE_SIZE", "16")
            // A library that Debian's libfabric loads would install signal handlers.
            .env("IPATH_NO_BACKTRACE", "1");
    }

    /// A command that finds the provider, and that cannot hang.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("timeout");
        command.args(["--kill-after=10", LIMIT]).arg(program);
        self.configure(&mut command);
        command
    }

    /// Runs `tests/c/provider`, behind the words of `wrapper`.
    pub(crate) fn api(&self, libfabric: &Libfabric, wrapper: &[&str]) {
        let mut command = self.command("env");
        command.args(wrapper).arg(libfabric.compile("provider"));
        let said = succeed(command.arg(self.setup.host.to_string()));
        assert!(said.contains("tests passed"), "{said}");
    }

    /// Runs `fi_pingpong` with its data checks on, at every size up to 1 MiB.
    pub(crate) fn pingpong(&self, mode: &str, server: &str, client: &str) {
        let free = std::net::TcpListener::bind((self.setup.host, 0)).unwrap();
        let (port, host) = (
            free.local_addr().unwrap().port(),
            self.setup.host.to_string(),
        );
        let side = |provider: &str, role: &str| {
            let mut command = self.command("fi_pingpong");
            command.args(["-p", provider, "-e", "rdm", "-c", "-m", mode, "-I", "3"]);
            command.args([role, &port.to_string()]);
            command.env(
                "FI_PROVIDER",
                provider.split(';').next().unwrap().to_owned() + ",ofi_rxm",
            );
            command.env("FI_TCP_IFACE", "lo");
            command
        };
        drop(free);
        std::thread::scope(|scope| {
            let serving = scope.spawn(|| succeed(&mut side(server, "-B")));
            while !is_listening(port) && !serving.is_finished() {
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            let table = succeed(side(client, "-P").arg(&host));
            assert!(table.lines().any(|line| line.starts_with("1m ")), "{table}");
        });
    }
}

/// Connecting to find out would use up the one client that `fi_pingpong` serves.
fn is_listening(port: u16) -> bool {
    let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
    sockets.contains(&format!(":{port:04X} 00000000:0000 0A"))
}

/// Runs a command, and returns all that it printed.
#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> String {
    let (succeeded, said) = run(command);
    let tail: Vec<_> = said.lines().rev().take(60).collect();
    let tail: Vec<_> = tail.into_iter().rev().collect();
    assert!(succeeded, "{command:?} failed:\n{}", tail.join("\n"));
    said
}

/// Whether the command succeeded, and all that it printed.
pub(crate) fn run(command: &mut Command) -> (bool, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    (
        status.success(),
        String::from_utf8_lossy(&[stderr, stdout].concat()).into_owned(),
    )
}
