//! Puts rxm and libfabric through the same faults, and prints a table of what came of them.
//!
//! Every endpoint has its library's default settings, and its peers run on the same library
//! unless a trial says otherwise.

mod contestant;
mod death;
mod load;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use rxm_tests::{Crowd, Network, run_isolated};

use contestant::Contestant;

/// Compares rxm with libfabric's `tcp;ofi_rxm` and `tcp`. It needs root or sudo.
#[derive(Parser)]
#[command(bin_name = "cargo xtask faults")]
struct Options {
    /// How long to wait for an answer before saying that there is none
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    patience: u64,
    /// Compare it with `verbs;ofi_rxm` instead, in a Soft-RoCE guest, and without the crowd
    #[arg(long)]
    verbs: bool,
    /// The trials to run; all of them if none is named
    trials: Vec<Trial>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Trial {
    /// Operations that wait for a peer that is killed
    Kill,
    /// Operations that wait for a peer whose host is cut off
    Partition,
    /// Reaching a peer that was killed and started again
    Restart,
    /// Memory under messages for which no receive is posted
    Flood,
    /// Time and memory for many peers that connect at once
    Crowd,
}

/// A figure for one contestant, after the name of its row.
type Cell = (String, String);

fn main() -> ExitCode {
    let options = Options::parse();
    let mut network = if options.verbs {
        Network::of_rdma_devices(2)
    } else if let Some(status) = run_isolated() {
        return status;
    } else {
        Network::of_namespaces(2)
    };
    Crowd::allow_descriptors();
    let contestants = Contestant::all(options.verbs, &network);
    let patience = Duration::from_secs(options.patience);
    print_row("", contestants.iter().map(Contestant::name));
    println!("|---|{}", "---|".repeat(contestants.len()));
    for trial in options.chosen_trials() {
        let run = |contestant| match trial {
            Trial::Kill => death::kill(contestant, &network, patience),
            Trial::Partition => death::partition(contestant, &mut network, patience),
            Trial::Restart => death::restart(contestant, patience),
            Trial::Flood => load::flood(contestant, patience),
            Trial::Crowd => load::crowds(contestant),
        };
        let columns: Vec<_> = contestants.iter().map(run).collect();
        for (index, (row, _)) in columns[0].iter().enumerate() {
            print_row(row, columns.iter().map(|cells| cells[index].1.clone()));
        }
    }
    ExitCode::SUCCESS
}

impl Options {
    fn chosen_trials(&self) -> impl Iterator<Item = Trial> {
        let all = Trial::value_variants().iter().copied();
        all.filter(|trial| self.trials.is_empty() || self.trials.contains(trial))
            .filter(|&trial| !(self.verbs && trial == Trial::Crowd))
    }
}

fn print_row(name: &str, cells: impl Iterator<Item = String>) {
    println!("| {name} | {} |", Vec::from_iter(cells).join(" | "));
}

fn show_time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..0.01 => format!("{:.1} ms", seconds * 1e3),
        seconds @ ..1.0 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{seconds:.1} s"),
    }
}

/// A wait ends early only if the process that was to answer has ended.
fn no_answer(since: Instant, patience: Duration) -> String {
    match since.elapsed() < patience {
        true => "the process **ended**".into(),
        false => format!("no answer in {} s", patience.as_secs()),
    }
}
