//! Receiving over files of other users, held to what `cp` does to a twin.

#[expect(dead_code, reason = "only the harness is used here")]
mod support;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::support::*;

const ROOT: u32 = 0;
const NOBODY: u32 = 65534;

fn shell(user: u32, folder: &Path, script: &str) -> Running {
    let mut command = Command::new(if rustix::process::geteuid().is_root() {
        "env"
    } else {
        "sudo"
    });
    command.args([
        "setpriv",
        &format!("--reuid={user}"),
        &format!("--regid={user}"),
        "--clear-groups",
    ]);
    Running::start(command.args(["sh", "-ec", script]).current_dir(folder))
}

/// Runs `check` in a folder in which root has run `prepare` on `d/out` and on `d/twin`.
fn with_files(prepare: &str, check: impl FnOnce(&Path)) {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let script = format!(
        "chmod 755 .; install '{RXM}' rxm; echo new >in; chmod 644 in; mkdir -m 755 d
        for f in d/out d/twin; do echo the old bytes >$f; {prepare}; done"
    );
    shell(ROOT, folder, &script).end().succeeded();
    check(folder);
    shell(ROOT, folder, "rm -r d").end().succeeded();
}

#[test]
#[ignore = "needs root or sudo"]
fn a_file_is_replaced_as_cp_would() {
    for (user, prepare) in [
        (ROOT, "chown 65534:65534 $f; chmod 4755 $f"),
        (NOBODY, "chown 65534:65534 d $f; chmod 6755 $f"),
        (NOBODY, "chmod 777 d; chmod 4777 $f"),
        (NOBODY, "chmod 1777 d; chmod 666 $f"),
        (NOBODY, "chown 65534 $f; chmod 644 $f"),
    ] {
        with_files(prepare, |folder| {
            let mut receiver = shell(
                user,
                folder,
                "cp in d/twin; exec ./rxm recv 127.0.0.1:0 -o d/out",
            );
            let address = first_line(receiver.0.stdout.as_mut().unwrap());
            start(folder, &format!("send {address} in"))
                .end()
                .succeeded();
            receiver.end().succeeded();
            let [out, twin] = ["d/out", "d/twin"].map(|name| {
                let status = fs::metadata(folder.join(name)).unwrap();
                (
                    status.uid(),
                    status.gid(),
                    status.mode(),
                    fs::read(folder.join(name)).unwrap(),
                )
            });
            assert_eq!(out, twin, "{prepare}");
            assert_eq!(names_in(&folder.join("d")), ["out", "twin"]);
        });
    }
}

#[test]
#[ignore = "needs root or sudo"]
fn a_file_that_cannot_be_written_is_refused_before_listening() {
    for prepare in ["chmod 1777 d; chmod 644 $f", "rm $f"] {
        with_files(prepare, |folder| {
            let ended = shell(NOBODY, folder, "exec ./rxm recv 127.0.0.1:0 -o d/out").end();
            ended.failed(5, "Permission denied");
            assert!(ended.stdout.is_empty());
        });
    }
}
