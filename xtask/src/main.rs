//! The project's automation, a module per job. CI calls the same commands as a developer does.
#![forbid(unsafe_code)]

mod artifacts;
mod bench;
mod cache;
mod compat;
mod faults;
mod fuzz;
mod guest;
mod head_start;
mod install;
mod manual;
mod memcheck;
mod package;
mod portable;
mod provider;
mod report;
mod rxe;
mod sim;
mod soak;
mod suites;
mod test;
mod workspace;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

/// The status for a failure of xtask itself, as `env` and `timeout` use it.
const FAILED: u8 = 125;

/// Builds, tests and measures rxm.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Job {
    /// Run every check that CI runs, or the named steps
    Test(test::Options),
    /// Run a command where an RDMA device exists: on this host, or in a Soft-RoCE or soft-iWARP guest
    Rxe(rxe::Options),
    /// Measure rxm beside libfabric, UCX and the machine's floor
    Bench(bench::Options),
    /// Build the libfabric provider, or install it, and say what to set
    Provider(provider::Options),
    /// Run real endpoints on a seeded simulated network, and check what they promise
    Sim(sim::Options),
    /// Kill, stop and partition real processes on every transport, and check their traffic
    Soak(soak::Options),
    /// Measure how rxm and libfabric bear dead peers, floods and crowds
    Faults(faults::Options),
    /// Feed the parsers and whole endpoints with input from libFuzzer
    Fuzz(fuzz::Options),
    /// Build every .crate file, and use them and a git URL from outside the checkout
    Package,
    /// Check that what was written against REV still works, and that REV talks to this checkout
    Compat(compat::Options),
    /// One suite of `test`
    #[command(hide = true)]
    Suite(suites::Suite),
    /// The builds that `test` begins early
    #[command(hide = true)]
    HeadStart,
    /// The part of `compat` that runs inside a guest
    #[command(hide = true)]
    CompatCommands { old: PathBuf, new: PathBuf },
    /// The part of xtask that runs inside a guest
    #[command(hide = true)]
    Agent,
    /// In the first guest of a pair: runs a command in the second
    #[command(hide = true)]
    Remote { command: Vec<std::ffi::OsString> },
    /// In the second guest of a pair: runs the commands of the first
    #[command(hide = true)]
    ServeRemote,
}

fn main() -> ExitCode {
    ExitCode::from(run(Job::parse()).unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        FAILED
    }))
}

/// Returns the exit status, which some jobs take from the command that they run.
fn run(job: Job) -> Result<u8> {
    match job {
        Job::Rxe(options) => return rxe::run(&options),
        Job::Remote { command } => return guest::remote::call(&command),
        Job::Test(options) => test::run(&options)?,
        Job::Bench(options) => bench::run(&options)?,
        Job::Provider(options) => provider::run(&options)?,
        Job::Sim(options) => sim::run(&options)?,
        Job::Soak(options) => soak::run(&options)?,
        Job::Faults(options) => faults::run(&options)?,
        Job::Fuzz(options) => fuzz::run(&options)?,
        Job::Package => package::run(&shell()?)?,
        Job::Compat(options) => compat::run(&options)?,
        Job::Suite(suite) => suite.run(&shell()?)?,
        Job::HeadStart => head_start::compile(&shell()?)?,
        Job::CompatCommands { old, new } => compat::compare_commands(old, new)?,
        Job::Agent => guest::agent::serve()?,
        Job::ServeRemote => guest::remote::serve()?,
    }
    Ok(0)
}

/// A shell at the top of the workspace that also finds the system tools in `sbin`.
fn shell() -> Result<Shell> {
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    sh.set_var("PATH", path_with_sbin());
    Ok(sh)
}

/// Where Cargo, run by `sh`, puts what it builds.
fn target_dir(sh: &Shell) -> PathBuf {
    let chosen = sh.var_os("CARGO_TARGET_DIR");
    sh.current_dir().join(chosen.unwrap_or("target".into()))
}

/// An ordinary user's `PATH` often lacks the folders of `modprobe`, `ip` and `rdma`.
fn path_with_sbin() -> std::ffi::OsString {
    let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    path
}
