//! The command on an RDMA device.

mod support;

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
