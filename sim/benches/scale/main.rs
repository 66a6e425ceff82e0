//! How one endpoint's time and memory grow with ten times the peers, receives and messages.
//!
//! Beside each load runs a floor: a plain hash map of as many records, which shows how this
//! machine's caches treat work that is linear beyond doubt.
//!
//! `--rxm LOAD COUNT` runs one load once. Under callgrind, `--toggle-collect='*on_server*'` then
//! counts the server's instructions.

mod searches;

use std::alloc::System;
use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use rxm_sim::cluster::{SimEndpoint, processor_time};
use rxm_sim::loads::{Load, PEERS, RECEIVES, UNEXPECTED};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

/// Unlike the tests' counter it passes `realloc` on, so a table grows as it does in a program.
#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

type Counts = [u64; 4];

/// More than 16,384 peers cannot connect at the same moment: the rest are told to try again.
const LOADS: [(Load, Counts); 5] = [
    (PEERS, [10, 100, 1_000, 10_000]),
    (RECEIVES, [100, 1_000, 10_000, 100_000]),
    (UNEXPECTED, [100, 1_000, 10_000, 100_000]),
    (searches::CANCELS, [100, 1_000, 10_000, 100_000]),
    (searches::MASKED, [100, 1_000, 10_000, 100_000]),
];
const PARTS: Counts = [100, 1_000, 10_000, 100_000];
const CONTESTANTS: [&str; 2] = ["--rxm", "--floor"];
const RUNS: usize = 31;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [who, _, count, ..] if who == "--list" => {
            let time = searches::read_into_list(count.parse().expect("a count"));
            println!("{}", time.as_secs_f64() * 1e3);
        }
        [who, name, count, ..] if CONTESTANTS.contains(&who.as_str()) => {
            let load = LOADS.iter().find(|(load, _)| load.name.starts_with(name));
            let ((load, _), count) = load.zip(count.parse().ok()).expect("a load and a count");
            let time = match &who[..] {
                "--rxm" => time_server(load, count),
                _ => time_hash_map(count),
            };
            println!("{}", time.as_secs_f64() * 1e3);
        }
        _ => {
            LOADS.iter().for_each(report);
            println!("parts of a list, over TCP: {PARTS:?}");
            print_row("ms", median_times("--list", "parts", &PARTS));
        }
    }
}

fn time_server(load: &Load, count: u64) -> Duration {
    let mut cluster = (load.fill)(count);
    (load.drain)(&mut cluster, count);
    cluster.server_time
}

/// Stores records the size of a queue's entry, and takes them out in the opposite order.
fn time_hash_map(count: u64) -> Duration {
    let start = processor_time();
    let mut records: HashMap<u64, Box<[u64; 24]>> = HashMap::new();
    (0..count).for_each(|key| _ = records.insert(key, Box::new([key; 24])));
    (0..count)
        .rev()
        .for_each(|key| assert_eq!(records.remove(&key).unwrap()[23], key));
    processor_time() - start
}

/// Each run is a process of its own. Otherwise small runs would reuse pages that an earlier one
/// has touched, while large ones, whose memory the allocator gives back, would pay for new ones.
fn milliseconds(who: &str, load: &str, count: u64) -> f64 {
    let mut run = Command::new(std::env::current_exe().unwrap());
    let output = run.args([who, load, &count.to_string()]).output();
    let said = String::from_utf8(output.unwrap().stdout).unwrap();
    said.trim().parse().expect("the run succeeds")
}

fn freed_by(server: SimEndpoint) -> usize {
    let region = Region::new(HEAP);
    drop(server);
    let change = region.change();
    change.bytes_deallocated - change.bytes_allocated
}

/// The sizes take turns, so that all meet the same noise.
fn median_times(who: &str, load: &str, counts: &Counts) -> [f64; 4] {
    let runs = [(); RUNS].map(|()| counts.map(|count| milliseconds(who, load, count)));
    std::array::from_fn(|size| {
        let mut times = runs.map(|run| run[size]);
        times.sort_by(f64::total_cmp);
        times[RUNS / 2]
    })
}

fn report((load, counts): &(Load, Counts)) {
    let [ours, floor] = CONTESTANTS.map(|who| median_times(who, load.name, counts));
    let heap = counts.map(|count| (load.fill)(count).weigh_server(freed_by) as f64 / 1024.0);
    println!("{}: {counts:?}", load.name);
    for (what, figures) in [("ms", ours), ("ms, floor", floor), ("KiB of heap", heap)] {
        print_row(what, figures);
    }
}

fn print_row(what: &str, figures: [f64; 4]) {
    let growth: [f64; 3] = std::array::from_fn(|at| figures[at + 1] / figures[at]);
    println!("  {what:12} {figures:9.2?}  times {growth:.1?}");
}
