//! The command as its users run it, on loopback.

mod command {
    mod arguments;
    mod bench;
    mod files;
    mod keys;
    mod probes;
}
mod support;

const LOOPBACK: &str = "127.0.0.1";
const TRANSPORTS: [&str; 2] = ["shm", "tcp"];
