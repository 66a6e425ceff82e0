use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use rustix::process::Signal;
use tempfile::tempdir;

use crate::support::*;
use crate::{LOOPBACK, TRANSPORTS};

#[test]
fn files_of_every_kind_of_length_cross() {
    for transport in TRANSPORTS {
        for len in [0, 1, 100_000, 512 << 10, (9 << 20) + 1] {
            check_file_crosses(LOOPBACK, transport, len);
        }
    }
}

#[test]
fn names_and_ipv6_work() {
    check_file_crosses("localhost", "auto", 10);
    match std::net::TcpListener::bind("[::1]:0") {
        Ok(_) => check_file_crosses("[::1]", "tcp", 10),
        Err(_) => run("recv [::1]:0 -o -").failed(2, "::1"),
    }
}

#[test]
fn a_dash_is_a_standard_stream() {
    let (root, bytes) = (Path::new("/"), noise(3 << 20));
    let mut receiver = start(root, "recv 127.0.0.1:0 -o -");
    let address = first_line(receiver.0.stderr.as_mut().unwrap());
    let receiver = std::thread::spawn(|| receiver.end());
    let mut sender = start(root, &format!("send {address} -"));
    sender.feed(&bytes);
    sender.0.stdin = None;
    sender.end().succeeded();
    let received = receiver.join().unwrap();
    received.succeeded();
    assert!(received.stdout == bytes);
}

#[test]
fn either_side_may_die() {
    for transport in TRANSPORTS {
        check_either_side_may_die(LOOPBACK, transport);
    }
}

#[test]
fn an_interrupt_leaves_the_old_file_and_nothing_else() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("out"), "old").unwrap();
    let (receiver, sender, _) = midway(folder.path(), LOOPBACK, "auto");
    receiver.signal(Signal::INT);
    assert_eq!(receiver.end().status.signal(), Some(Signal::INT.as_raw()));
    sender.end().failed(4, "lost the receiver");
    assert_eq!(names_in(folder.path()), ["out"]);
    assert_eq!(fs::read(folder.path().join("out")).unwrap(), b"old");
}

#[test]
fn a_replaced_file_keeps_its_link_and_its_permissions() {
    let folder = tempdir().unwrap();
    let real = folder.path().join("real");
    fs::write(&real, "old").unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o600)).unwrap();
    symlink("real", folder.path().join("out")).unwrap();

    let (receiver, mut sender, address) = midway(folder.path(), LOOPBACK, "auto");
    run(&format!("send {address} /dev/null")).failed(3, "busy with another file");
    assert_eq!(fs::read(&real).unwrap(), b"old");
    sender.0.stdin = None;
    sender.end().succeeded();
    receiver.end().succeeded();
    assert!(fs::read(&real).unwrap() == noise(1 << 20));
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(folder.path().join("out").is_symlink());
}

#[test]
fn unusable_files_fail_before_any_connection() {
    for file in ["/proc/out", "/no/such/folder/out", "/tmp", "/no-such/"] {
        let ended = run(&format!("recv 127.0.0.1:0 -o {file}"));
        ended.failed(5, file);
        assert!(ended.stdout.is_empty());
    }
    run("send 127.0.0.1:1 /no/such/file").failed(5, "No such file");
    run("send 127.0.0.1:1 /tmp").failed(5, "it is a folder");
}

#[test]
fn a_file_before_the_address_is_pointed_out() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("data.bin"), "").unwrap();
    let ended = start(folder.path(), "send data.bin 127.0.0.1:1").end();
    ended.failed(2, "the address comes first");
}

#[test]
fn the_sender_hears_of_a_full_disk() {
    for transport in TRANSPORTS {
        let (receiver, address) = listen(Path::new("/"), "recv 127.0.0.1:0 -o /dev/full");
        run(&format!("send {address} /dev/zero -t {transport}")).failed(4, "No space left");
        receiver.end().failed(5, "No space left");
    }
}

#[test]
fn the_receiver_hears_of_a_failed_read() {
    let folder = tempdir().unwrap();
    let (receiver, address) = listen(folder.path(), "recv 127.0.0.1:0 -o out");
    // It opens, but nothing is mapped at its start.
    run(&format!("send {address} /proc/self/mem")).failed(5, "Input/output error");
    receiver.end().failed(4, "Input/output error");
    assert_eq!(names_in(folder.path()), [""; 0]);
}

#[test]
fn the_sender_fails_if_the_file_cannot_get_its_name() {
    let folder = tempdir().unwrap();
    let (receiver, mut sender, _) = midway(folder.path(), LOOPBACK, "auto");
    fs::create_dir(folder.path().join("out")).unwrap();
    sender.0.stdin = None;
    sender.end().failed(4, "Is a directory");
    receiver.end().failed(5, "Is a directory");
    assert_eq!(names_in(folder.path()), ["out"]);
}

#[test]
fn a_file_that_changes_under_the_sender_is_an_error() {
    let changes: [fn(&fs::File); 3] = [
        |file| file.set_len(1 << 20).unwrap(),
        |file| file.set_len(65 << 20).unwrap(),
        |file| std::os::unix::fs::FileExt::write_all_at(file, b"new", 0).unwrap(),
    ];
    for change in changes {
        let folder = tempdir().unwrap();
        let source = fs::File::create(folder.path().join("in")).unwrap();
        source.set_len(64 << 20).unwrap();
        source.set_modified(std::time::UNIX_EPOCH).unwrap();
        // The receiver's output is not read, which holds the sender up midway.
        let mut receiver = start(folder.path(), "recv 127.0.0.1:0 -o -");
        let address = first_line(receiver.0.stderr.as_mut().unwrap());
        let sender = start(folder.path(), &format!("send {address} in"));
        receiver
            .0
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .unwrap();
        change(&source);
        receiver.end().failed(4, "changed while it was being sent");
        sender.end().failed(5, "changed while it was being sent");
    }
}

#[test]
fn a_replaced_file_keeps_its_other_names() {
    let folder = tempdir().unwrap();
    let [out, other] = ["out", "other"].map(|name| folder.path().join(name));
    fs::write(&out, noise(3 << 20)).unwrap();
    fs::hard_link(&out, &other).unwrap();
    let (receiver, mut sender, _) = midway(folder.path(), LOOPBACK, "auto");
    assert!(fs::read(&out).unwrap() == noise(3 << 20));
    sender.0.stdin = None;
    sender.end().succeeded();
    receiver.end().succeeded();
    assert!(fs::read(&other).unwrap() == noise(1 << 20));
    assert_eq!(out.metadata().unwrap().nlink(), 2);
    assert_eq!(names_in(folder.path()), ["other", "out"]);
}

#[test]
fn a_file_past_the_size_limit_is_an_error_on_both_sides() {
    let folder = tempdir().unwrap();
    let mut limited = std::process::Command::new("sh");
    limited.args([
        "-c",
        "ulimit -f 100 && exec \"$0\" recv 127.0.0.1:0 -o out",
        RXM,
    ]);
    let mut receiver = Running::start(limited.current_dir(&folder));
    let address = first_line(receiver.0.stdout.as_mut().unwrap());
    run(&format!("send {address} /dev/zero")).failed(4, "File too large");
    receiver.end().failed(5, "File too large");
    assert_eq!(names_in(folder.path()), [""; 0]);
}
