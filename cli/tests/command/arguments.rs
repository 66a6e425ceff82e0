use crate::support::*;

#[test]
fn every_help_has_examples() {
    for command in ["", "bench ", "send ", "recv ", "ping ", "info "] {
        let help = run(&format!("{command}--help")).succeeded();
        assert!(help.contains("Examples:\n  rxm "), "{help}");
        assert!(!help.contains('\x1b'));
    }
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(&format!("completions {shell}")).succeeded();
        assert!(script.contains("transport"));
    }
}

#[test]
fn mistakes_are_named() {
    let mistakes = [
        ("bench --size 4q", "a size looks like"),
        ("bench --size 2G", "at most 1 GiB"),
        ("bench atomic --size 12", "a multiple of 8"),
        ("bench --count 0", "at least 1"),
        ("bench --transport udp", "auto, shm, verbs, tcp"),
        ("bench --protocol rdm -t tcp", "only on verbs"),
        ("bench atomic --protocol rdm", "no atomics"),
        ("bench --protocol rdm --bind [::1]", "only IPv4"),
        ("bench --listen lo:0 --connect :1", "cannot be used with"),
        ("ping 127.0.0.1:99999", "0 to 65535"),
        ("ping 127.0.0.1:0", "names no peer"),
        ("recv 127.0.0.1:0", "--output"),
    ];
    for (line, words) in mistakes {
        run(line).failed(2, words);
    }
}
