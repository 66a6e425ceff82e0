//! Tests that run again in a process of their own.

use std::process::Command;

use crate::{Network, isolated};

/// Runs the calling test alone, for those that fork or count what a process has.
pub fn alone(test: impl FnOnce()) {
    const ALONE: &str = "RXM_ALONE";
    if std::env::var_os(ALONE).is_some() {
        return test();
    }
    run_this_test(Command::new(std::env::current_exe().unwrap()).env(ALONE, "1"));
}

/// Runs the calling test in a private network.
pub fn on_two_hosts(test: impl FnOnce(Network)) {
    match isolated() {
        Some(mut inside) => run_this_test(&mut inside),
        None => test(Network::of_namespaces(2)),
    }
}

fn run_this_test(program: &mut Command) {
    let thread = std::thread::current();
    program.args([
        "--exact",
        "--include-ignored",
        "--nocapture",
        thread.name().unwrap(),
    ]);
    let output = program.output().unwrap();
    let [out, errors] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(
        output.status.success() && out.contains(" 1 passed"),
        "{out}{errors}"
    );
    eprint!("{errors}");
}
