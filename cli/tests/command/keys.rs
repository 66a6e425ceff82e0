//! `rxm keygen` and `--key-file`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::support::*;
use crate::{LOOPBACK, TRANSPORTS};

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn keygen_makes_a_new_private_file() {
    let folder = tempfile::tempdir().unwrap();
    let [a, b, c] = ["a", "b", "c"].map(|name| folder.path().join(name));
    let run = |line| start(folder.path(), line).end();
    assert_eq!(
        run("keygen a").succeeded() + &run("keygen -o b").succeeded(),
        ""
    );
    let redirected = fs::File::create(&c).unwrap();
    let status = Command::new(RXM).arg("keygen").stdout(redirected).status();
    assert!(status.unwrap().success());
    let keys = [&a, &b, &c].map(|path| fs::read_to_string(path).unwrap());
    assert!(keys.iter().all(|key| key.len() == 65) && keys[0] != keys[1]);
    assert_eq!([mode(&a), mode(&b), mode(&c)], [0o600; 3]);

    run("keygen a").failed(5, "File exists");
    assert_eq!(fs::read_to_string(a).unwrap(), keys[0]);
}

#[test]
fn only_the_holder_of_the_key_can_send_and_both_sides_say_why() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let [key, other] = [(); 2].map(|()| run("keygen").succeeded());
    fs::write(folder.join("bare"), key.trim()).unwrap();
    fs::write(folder.join("crlf"), key.replace('\n', "\r\n")).unwrap();
    fs::write(folder.join("other"), other).unwrap();
    fs::write(folder.join("in"), noise(3 << 20)).unwrap();
    for transport in TRANSPORTS {
        let line = format!("recv {LOOPBACK}:0 -o out -t {transport} --key-file bare");
        let (receiver, address) = listen(folder, &line);
        let call = |command, rest| start(folder, &format!("{command} {address} {rest}")).end();
        call("send", "in").failed(3, "the peer has a key and this endpoint has none");
        call("ping", "--key-file other").failed(3, "the peer's key is not this endpoint's");
        call("ping", "--key-file crlf").succeeded();
        call("send", "in --key-file crlf").succeeded();
        let receiver = receiver.end();
        receiver.failed(0, "it has no key, and this endpoint has one");
        receiver.failed(0, "its key is not this endpoint's");
        assert!(fs::read(folder.join("out")).unwrap() == noise(3 << 20));
    }
}

#[test]
fn the_benchmark_gives_its_second_process_the_key() {
    let folder = tempfile::tempdir().unwrap();
    let run = |line| start(folder.path(), line).end();
    run("keygen key").succeeded();
    let line = "bench latency read -t tcp -n 6 --json --key-file key --encryption required";
    assert_eq!(run(line).json_lines().len(), 2);
}

#[test]
fn a_key_that_cannot_be_used_is_never_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let run = |line| start(folder.path(), line).end();
    run("keygen key").succeeded();
    fs::write(folder.path().join("short"), "secret\n").unwrap();
    run("bench --key-file absent").failed(5, "\"absent\": No such file");
    run("bench --key-file short").failed(2, "at least 16 bytes");
    run("bench --key-file /dev/zero").failed(2, "at most 4096 bytes");
    run("bench --encryption required").failed(2, "--key-file");
    run("bench --key-file key --protocol rdm").failed(2, "takes no key");
    run("recv 127.0.0.1:0 -o out -t verbs --key-file key --encryption required")
        .failed(2, "verbs cannot be encrypted");
}
