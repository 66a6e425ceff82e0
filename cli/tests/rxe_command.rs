//! The command on an RDMA device.

mod support;

use std::process::Command;

use support::*;

fn host() -> String {
    std::env::var("RXM_TEST_ADDR").expect("run this through `cargo xtask rxe`")
}

#[test]
#[ignore = "needs an RDMA device"]
fn every_benchmark_finds_the_device_by_itself() {
    check_every_benchmark("verbs");
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_ring_protocol_is_measured_alone_and_between_two_commands() {
    let line = "bench latency rate bandwidth read write --protocol rdm -n 6 --json";
    let lines = run(line).json_lines();
    assert!(lines.len() == 5 && lines.iter().all(|line| line["transport"] == "verbs"));

    let listener = format!("bench --protocol rdm --listen {}:0", host());
    let (server, address) = listen("/".as_ref(), &listener);
    run(&format!(
        "bench rate -n 20 --connect {address} -t verbs --timeout 100ms"
    ))
    .failed(3, "protocol");
    run(&format!(
        "bench rate -n 20 --connect {address} --protocol rdm"
    ))
    .succeeded();
    server.end().succeeded();
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_self_test_passes_under_the_usual_limit_and_names_the_driver() {
    let limited = ["--bounding-set=-ipc_lock", "prlimit", "--memlock=8388608"];
    let mut command = Command::new("setpriv");
    let ended = Running::start(command.args(limited).args([RXM, "check", "--json"])).end();
    let report = &ended.json_lines()[0];
    assert!(
        report["passed"] == true && report["locked_memory_limit"] == 8 << 20,
        "{report}"
    );
    let device = &report["devices"][0];
    assert!(
        device["driver"].is_string() && device["limits"]["max_qp"].is_u64(),
        "{device}"
    );
    assert_eq!(device["checks"][0]["detail"], "over verbs");
}

#[test]
#[ignore = "needs an RDMA device"]
fn files_cross() {
    check_file_crosses(&host(), "verbs", 0);
    check_file_crosses(&host(), "verbs", (5 << 20) + 1);
}

#[test]
#[ignore = "needs an RDMA device"]
fn ibcm_works_beside_the_kernels_connection_manager() {
    check_file_crosses(&host(), "verbs --cm ibcm", 100_000);
    let ibcm = &run("info --json").json_lines()[0]["devices"][0]["ibcm"];
    assert_eq!(ibcm["backend"], "rdma_cm", "{ibcm}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn either_side_may_die() {
    check_either_side_may_die(&host(), "verbs");
}

#[test]
#[ignore = "needs an RDMA device"]
fn info_names_the_device_and_its_gid() {
    let info = &run("info --json").json_lines()[0];
    let mut addresses = info["addresses"].as_array().unwrap().iter();
    let ours = addresses.find(|each| each["address"] == host()).unwrap();
    assert_eq!(ours["transport"], "verbs", "{info}");
    assert_eq!(info["verbs"]["usable"], true);
    let text = run("info").succeeded();
    let gid = info["devices"][0]["gids"][0]["gid"].as_str().unwrap();
    assert!(text.contains(ours["device"].as_str().unwrap()) && text.contains(gid));
}

/// Runs `rxm` with the words of `line`, in a mount namespace of its own that `script` has prepared.
fn run_after(script: &str, line: &str) -> Ended {
    let script = format!("{script} {RXM} {line}");
    Running::start(Command::new("unshare").args(["--mount", "sh", "-ec", &script])).end()
}

#[test]
#[ignore = "needs an RDMA device, and root"]
fn whatever_verbs_lack_is_named_with_its_remedy() {
    let hide = |library| format!("mount --bind /dev/null /usr/lib/*/{library}.so.1;");
    let unprivileged = "setpriv --bounding-set=-ipc_lock prlimit --memlock=65536";
    for (script, remedy) in [
        (&*hide("libibverbs"), "install libibverbs1"),
        (&*hide("librdmacm"), "install librdmacm1"),
        (
            "mount -t tmpfs none /dev/infiniband;",
            "make /dev/infiniband visible",
        ),
        (unprivileged, "ulimit -l"),
    ] {
        let listen = format!("recv {}:0 -o /dev/null -t verbs", host());
        let refused = run_after(script, &listen);
        assert!(
            !refused.status.success() && refused.stderr.contains(remedy),
            "{}",
            refused.stderr
        );

        let info = &run_after(script, "info --json").json_lines()[0];
        let mut addresses = info["addresses"].as_array().unwrap().iter();
        let ours = addresses.find(|each| each["address"] == host()).unwrap();
        assert_eq!(ours["transport"], "tcp", "{info}");
        assert!(info.to_string().contains(remedy), "{info}");
    }
}
