//! The command on a host without rdma_cm, against a host that has it.

#[expect(dead_code, reason = "the other checks need both processes on one host")]
mod support;

use std::process::Command;

use support::*;

fn variable(name: &str) -> String {
    std::env::var(name).expect("run this through `cargo xtask rxe --pair`")
}

/// Starts `rxm` with the words of `line`, in this guest or in the other.
fn start_in(this_guest: bool, line: &str) -> Running {
    let mut command = match this_guest {
        true => Command::new("env"),
        false => Command::new(variable("RXM_TEST_OTHER")),
    };
    command.arg(RXM).args(line.split(' '));
    Running::start(command.args([
        "-t",
        "verbs",
        "--cm",
        if this_guest { "ibcm" } else { "rdma_cm" },
    ]))
}

#[test]
#[ignore = "needs two guests"]
fn bytes_cross_in_both_roles() {
    for (here, host) in [(true, "RXM_TEST_ADDR"), (false, "RXM_TEST_OTHER_ADDR")] {
        let (host, output) = (variable(host), "/run/tmp/received");
        let mut receiver = start_in(here, &format!("recv {host}:0 -o {output}"));
        let address = first_line(receiver.0.stdout.as_mut().unwrap());
        let input = concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.lock");
        let line = format!("send {address} ../Cargo.lock --timeout 60s");
        start_in(!here, &line).end().succeeded();
        receiver.end().succeeded();
        let mut compare = Command::new(if here {
            "env".into()
        } else {
            variable("RXM_TEST_OTHER")
        });
        assert!(
            compare
                .args(["cmp", input, output])
                .status()
                .unwrap()
                .success()
        );
    }
}

#[test]
#[ignore = "needs two guests and libfabric"]
fn ping_reaches_libfabric() {
    let there = rxm_tests::Setup::verbs().at(variable("RXM_TEST_OTHER_ADDR").parse().unwrap());
    let peer = there.libfabric(&rxm_tests::Libfabric::all()[0]);
    let said = start_in(true, &format!("ping {} --timeout 60s", peer.address)).end();
    assert!(said.succeeded().contains("reachable over verbs"));
}

#[test]
#[ignore = "needs two guests"]
fn a_named_connection_manager_never_falls_back() {
    let line = format!(
        "recv {}:0 -o - -t verbs --cm rdma_cm",
        variable("RXM_TEST_ADDR")
    );
    let ended = run(&line);
    assert!(!ended.status.success() && ended.stderr.contains("modprobe rdma_ucm"));
}

#[test]
#[ignore = "needs two guests"]
fn info_names_the_back_end_and_why_not_the_others() {
    let info = &run("info --json").json_lines()[0];
    assert_eq!(info["verbs"]["usable"], true, "{info}");
    assert_eq!(info["rdma_cm"]["usable"], false);
    let ibcm = &info["devices"][0]["ibcm"];
    assert_eq!(ibcm["backend"], "umad");
    assert_eq!(ibcm["skipped"][0]["backend"], "ucm");
    let text = run("info").succeeded();
    assert!(text.contains("ibcm: over umad"), "{text}");
    assert!(text.contains(ibcm["skipped"][0]["reason"].as_str().unwrap()));
}
