//! How one endpoint's time and memory grow with ten times the peers, receives and messages.
//!
//! `--warm LOAD COUNT` runs one load once. Under callgrind, `--toggle-collect='*on_server*'` then
//! counts the server's instructions.

use std::process::Command;

use rxm_sim::loads::{Load, PEERS, RECEIVES, UNEXPECTED};

type Counts = [u64; 4];

/// More than 16,384 peers cannot connect at the same moment: the rest are told to try again.
const LOADS: [(Load, Counts); 3] = [
    (PEERS, [10, 100, 1_000, 10_000]),
    (RECEIVES, [100, 1_000, 10_000, 100_000]),
    (UNEXPECTED, [100, 1_000, 10_000, 100_000]),
];
const CACHES: [&str; 2] = ["--warm", "--cold"];
const RUNS: usize = 9;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [caches, name, count, ..] if CACHES.contains(&caches.as_str()) => {
            let load = LOADS.iter().find(|(load, _)| load.name.starts_with(name));
            let ((load, _), count) = load.zip(count.parse().ok()).expect("a load and a count");
            if caches == "--cold" {
                rxm_sim::cluster::chill();
            }
            let mut cluster = (load.fill)(count);
            (load.drain)(&mut cluster, count);
            println!("{}", cluster.server_time.as_secs_f64() * 1e3);
        }
        _ => LOADS.iter().for_each(report),
    }
}

/// Each run is a process of its own. Otherwise small runs would reuse pages that an earlier one
/// has touched, while large ones, whose memory the allocator gives back, would pay for new ones.
fn milliseconds(caches: &str, load: &Load, count: u64) -> f64 {
    let mut run = Command::new(std::env::current_exe().unwrap());
    let output = run.args([caches, load.name, &count.to_string()]).output();
    let said = String::from_utf8(output.unwrap().stdout).unwrap();
    said.trim().parse().expect("the run succeeds")
}

/// The sizes take turns, so that all meet the same noise.
fn median_times(caches: &str, load: &Load, counts: &Counts) -> [f64; 4] {
    let runs = [(); RUNS].map(|()| counts.map(|count| milliseconds(caches, load, count)));
    std::array::from_fn(|size| {
        let mut times = runs.map(|run| run[size]);
        times.sort_by(f64::total_cmp);
        times[RUNS / 2]
    })
}

fn report((load, counts): &(Load, Counts)) {
    let [warm, cold] = CACHES.map(|caches| median_times(caches, load, counts));
    let heap = counts.map(|count| (load.fill)(count).weigh_server() as f64 / 1024.0);
    println!("{}: {counts:?}", load.name);
    for (what, figures) in [("ms", warm), ("ms, cold", cold), ("KiB of heap", heap)] {
        let growth: [f64; 3] = std::array::from_fn(|at| figures[at + 1] / figures[at]);
        println!("  {what:12} {figures:9.2?}  times {growth:.1?}");
    }
}
