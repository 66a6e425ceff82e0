//! The tests of the crates with `unsafe` code, under valgrind.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::artifacts::Artifact;
use crate::suites::{self, LIMIT};

/// Runs the program that follows, and fails on a bad access or a leak. Valgrind runs one thread at
/// a time, so without fair turns a thread that polls would starve the one that it waits for.
pub(crate) const VALGRIND: [&str; 8] = [
    "valgrind",
    "--quiet",
    "--error-exitcode=99",
    "--fair-sched=yes",
    "--leak-check=full",
    "--show-leak-kinds=definite",
    "--errors-for-leak-kinds=definite",
    concat!(
        "--suppressions=",
        env!("CARGO_MANIFEST_DIR"),
        "/valgrind.supp"
    ),
];

/// What to add for programs that load libibverbs. Valgrind does not see what a driver writes.
pub(crate) const ON_A_DEVICE: [&str; 1] = ["--undef-value-errors=no"];

/// The start of a test program's source path, and the arguments that choose among its tests.
const PROGRAMS: &[(&str, &[&str])] = &[
    ("buffers/", &[]),
    ("transport/src/", &["shm::tests::"]),
    ("transport/tests/shm", &[]),
    // Ciphers are slow here, and the other encrypted tests reach all of the `unsafe` code.
    (
        "transport/tests/tcp",
        &["--skip=encrypted::a_", "--skip=encrypted::thousands"],
    ),
];

/// Runs those of [`PROGRAMS`] that were `built`.
pub(crate) fn run(sh: &Shell, built: &[Artifact]) -> Result<()> {
    let (mut ran, mut failed) = (0, Vec::new());
    for program in suites::programs(sh, built)? {
        let listed = |(start, _): &&(&str, _)| program.name.starts_with(start);
        if let Some((_, arguments)) = PROGRAMS.iter().find(listed) {
            eprintln!("---- {}", program.name);
            let _inside = sh.push_dir(&program.directory);
            ran += 1;
            if let Err(error) = check(sh, &program.path, arguments) {
                eprintln!("xtask: {error:#}");
                failed.push(program.name);
            }
        }
    }
    ensure!(ran > 0, "none of these packages has tests for valgrind");
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn check(sh: &Shell, program: &Path, arguments: &[&str]) -> Result<()> {
    let listing = cmd!(sh, "{program} --list {arguments...}").read()?;
    let chosen = arguments.is_empty() || listing.contains(": test");
    ensure!(chosen, "{arguments:?} names no test");
    let limit = LIMIT.as_secs().to_string();
    let command = cmd!(sh, "timeout --foreground {limit} {VALGRIND...} {program}");
    let command = command.args(arguments).arg("--quiet");
    Ok(command.env("PROPTEST_CASES", "16").quiet().run()?)
}
