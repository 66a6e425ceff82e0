//! The program behind `cargo xtask sim`.

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use rxm_sim::{Totals, Trace};

/// More would only repeat the same fault.
const MAX_FAILURES: usize = 10;

/// Runs real endpoints on a seeded simulated network, and checks what they promise.
#[derive(Parser)]
#[command(bin_name = "cargo xtask sim")]
struct Options {
    /// The first seed. Without --seeds, only this one runs, and every step is printed
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many seeds to run [default: 10000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    seeds: Option<u64>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let (count, trace) = match (options.seed, options.seeds) {
        (Some(_), None) => (1, Trace::On),
        (_, count) => (count.unwrap_or(10_000), Trace::Off),
    };
    let (start, mut totals, mut failures) = (Instant::now(), Totals::default(), 0);
    for seed in (0..count).map(|offset| offset.wrapping_add(options.seed.unwrap_or(0))) {
        match std::panic::catch_unwind(|| rxm_sim::run(seed, trace)) {
            Ok(run) => totals += run,
            Err(_) => {
                eprintln!("seed {seed} failed; replay it with: cargo xtask sim --seed {seed}");
                failures += 1;
            }
        }
        if failures == MAX_FAILURES {
            break;
        }
    }
    if failures > 0 {
        return ExitCode::FAILURE;
    }
    let Totals {
        operations,
        messages,
        failures,
        faults,
        crossings,
        resets,
        gaps,
        cancels,
        indirect,
        crowded,
        batches,
        striped,
        paths,
    } = totals;
    println!(
        "{count} seeds passed in {:.1} s: {operations} operations, {messages} messages compared, \
         {faults} faults, {failures} operations failed by them, {crossings} crossing connects, \
         {resets} resets, {gaps} gap reports, {cancels} cancels, {indirect} messages through NAT \
         or aliases, {crowded} steps near a limit, {batches} batches, {striped} bytes on rails",
        start.elapsed().as_secs_f64()
    );
    println!("paths through the transport contract: {paths:?}");
    ExitCode::SUCCESS
}
