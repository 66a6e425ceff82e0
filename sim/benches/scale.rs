//! How one endpoint's time and memory grow with ten times the peers, receives and messages.
//!
//! With `--once` it only runs each load at each size. Callgrind then writes the server's
//! instructions for each, given `--toggle-collect='*on_server*' --dump-after='*server_time*'`.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/sim/cluster.rs"]
mod cluster;
#[path = "../tests/sim/loads.rs"]
mod loads;

use std::time::Duration;

use loads::{Load, PEERS, RECEIVES, UNEXPECTED};

const COUNTS: [u64; 2] = [1_000, 10_000];
const RUNS: usize = 9;

#[inline(never)]
fn server_time(load: &Load, count: u64) -> Duration {
    let mut cluster = (load.fill)(count);
    (load.drain)(&mut cluster, count);
    cluster.server_time
}

fn main() {
    if std::env::args().any(|argument| argument == "--once") {
        for load in [PEERS, RECEIVES, UNEXPECTED] {
            _ = COUNTS.map(|count| server_time(&load, count));
        }
        return;
    }
    println!("The server's processor time (best of {RUNS}) and heap memory, at {COUNTS:?}");
    for load in [PEERS, RECEIVES, UNEXPECTED] {
        // The sizes take turns, so that both meet the same noise.
        let runs = [(); RUNS].map(|()| COUNTS.map(|count| server_time(&load, count)));
        let best = |size: usize| runs.iter().map(|run| run[size]).min().unwrap_or_default();
        let [short, long] = [0, 1].map(|size| best(size).as_secs_f64() * 1e3);
        let [small, large] = COUNTS.map(|count| (load.fill)(count).weigh_server() as f64 / 1024.0);
        println!(
            "{:20} {short:6.2} ms {long:7.2} ms {:5.1}x {small:7.0} KiB {large:7.0} KiB {:5.1}x",
            load.name,
            long / short,
            large / small
        );
    }
}
