//! `cargo xtask rxe`, as its users see it.

use std::process::Command;

fn rxe() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
    command.args(["rxe", "--guest"]);
    command
}

#[test]
#[ignore = "needs QEMU"]
fn a_command_keeps_its_text_surroundings_output_and_status() {
    let folder = tempfile::Builder::new().prefix("a b,").tempdir().unwrap();
    let text = "it's \"$HOME\" `id`;\n\\ é";
    let script = r#"set -e
        test -e /sys/class/infiniband/rxe0
        test ! -w /etc
        touch "$TMPDIR/scratch"
        printf %s "$RXM_TEXT" >written
        printf '%s|%s' "$1" "$2"
        printf 'to stderr' >/dev/stderr
        sleep 1000 &
        exit 7"#;
    let output = rxe()
        .args(["--writable", ".", "--", "sh", "-c", script, "sh", "", text])
        .env("RXM_TEXT", text)
        .current_dir(&folder)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(7), "{output:?}");
    assert_eq!(output.stdout, format!("|{text}").as_bytes());
    assert!(output.stderr.ends_with(b"to stderr"), "{output:?}");
    let written = std::fs::read_to_string(folder.path().join("written"));
    assert_eq!(written.unwrap(), text);
}

#[test]
#[ignore = "needs QEMU"]
fn the_time_limit_ends_the_guest() {
    let status = rxe().args(["--timeout=1", "--", "sleep", "1000"]).status();
    assert_eq!(status.unwrap().code(), Some(124));
}

#[test]
#[ignore = "needs QEMU"]
fn a_program_in_the_second_guest_keeps_its_streams_and_status_and_ends_with_its_caller() {
    let script = r#"set -e
        echo in | RXM_TEXT='a b' "$RXM_TEST_OTHER" sh -c 'cat; echo $RXM_TEXT $RXM_TEST_ADDR'
        "$RXM_TEST_OTHER" flock /run/lock sh -c 'echo locked; sleep 1000' >/run/said &
        until [ -s /run/said ]; do sleep 0.1; done
        kill -KILL $!
        "$RXM_TEST_OTHER" flock /run/lock sh -c 'echo free >&2; exit 7'"#;
    let output = rxe()
        .args(["--pair", "--timeout=300", "--", "sh", "-c", script])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(7), "{output:?}");
    assert_eq!(output.stdout, b"in\na b 10.77.0.2\n");
    assert!(output.stderr.ends_with(b"free\n"), "{output:?}");
}
