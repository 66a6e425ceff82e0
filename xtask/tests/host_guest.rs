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
