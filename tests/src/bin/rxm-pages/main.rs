//! The program behind `cargo xtask bench --pages`: scattered pages, rails, and small messages beside a
//! large transfer. It runs in a network of its own. `docs/performance.md` has the method.

mod bare;
mod beside;
mod load;
mod ours;
mod python;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use rxm::TransportKind::{Shm, Tcp};
use rxm_tests::{Cable, Network, run_isolated};

use self::bare::{Copier, Socket};
use self::load::Load;
use self::ours::{Pair, Way};
use self::python::Python;

/// The rate of each equal rail. The two cores must be able to fill four.
const MEGABITS: u32 = 800;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Large,
    Small,
    Rails,
    Beside,
}

/// Started by `cargo xtask bench --pages`.
#[derive(Parser)]
struct Options {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// A Python that has NIXL and Mooncake
    #[arg(long)]
    python: Option<PathBuf>,
}

/// How much each contestant moves.
#[derive(Clone, Copy)]
struct Turns {
    rounds: usize,
    batches: usize,
}

const TURNS: Turns = Turns {
    rounds: 7,
    batches: 8,
};
/// The peers take many seconds for a batch of small pages.
const FEW_TURNS: Turns = Turns {
    rounds: 3,
    batches: 4,
};

/// Moves a load's pages from one side to the other.
trait Contestant {
    /// Moves them `count` times, checks them, and returns how long the moving took.
    fn take_turn(&mut self, count: usize) -> Duration;
}

type Entry<'a> = (String, Box<dyn Contestant + 'a>);

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(status) = run_isolated() {
        return status;
    }
    let network = Network::of_namespaces(2);
    let fast = network.lay_cable(5);
    let wants = |part| options.parts.is_empty() || options.parts.contains(&part);
    if wants(Part::Large) {
        let load = Load::scattered(2000, 32 << 10..=64 << 10);
        on_one_host(&load, TURNS, (&network, fast), &options);
    }
    if wants(Part::Small) {
        let load = Load::scattered(100_000, 4096..=4096);
        on_one_host(&load, FEW_TURNS, (&network, fast), &options);
    }
    if wants(Part::Rails) {
        on_rails(&network);
    }
    if wants(Part::Beside) {
        beside::run();
    }
    ExitCode::SUCCESS
}

fn on_one_host(load: &Load, turns: Turns, (network, cable): (&Network, Cable), options: &Options) {
    let mut all: Vec<Entry<'_>> = vec![
        ("bare socket".into(), Box::new(Socket::new(load))),
        ("memcpy".into(), Box::new(Copier::new(load))),
    ];
    for (kind, way) in [
        (Tcp, Way::Write),
        (Tcp, Way::Read),
        (Shm, Way::Write),
        (Shm, Way::Read),
    ] {
        all.push((
            format!("rxm {kind} {way:?}"),
            Box::new(Pair::on_loopback(load, kind, way)),
        ));
    }
    // Pages for another container are copied.
    let apart = Pair::on_cables(load, network, &[cable], Way::Write);
    all.push(("rxm tcp Write, two namespaces".into(), Box::new(apart)));
    for name in ["nixl tcp", "nixl host", "mooncake tcp"] {
        let peer = options
            .python
            .as_ref()
            .map(|python| Python::start(python, name, load));
        all.extend(peer.map(|peer| (name.into(), Box::new(peer) as _)));
    }
    compete(&load.to_string(), load, turns, all);
}

fn on_rails(network: &Network) {
    let cables = [0, 1, 2, 3, 4].map(|number| network.lay_cable(number));
    let [a, b, c, d, slow] = cables;
    for cable in cables {
        network.limit_cable(cable, MEGABITS / if cable == slow { 10 } else { 1 });
    }
    let load = &Load::scattered(200, 32 << 10..=64 << 10);
    let sets: [(_, &[Cable]); 5] = [
        ("one rail", &[a]),
        ("two rails", &[a, b]),
        ("four rails", &[a, b, c, d]),
        ("one and a slow one", &[a, slow]),
        ("a slow one, named, and one", &[slow, a]),
    ];
    for way in [Way::Write, Way::Send] {
        let entry = |(name, set): (&str, _)| {
            (
                name.into(),
                Box::new(Pair::on_cables(load, network, set, way)) as _,
            )
        };
        compete(
            &format!("{way:?} on rails of {MEGABITS} Mbit/s"),
            load,
            TURNS,
            sets.map(entry).into(),
        );
    }
}

/// Prints each contestant's speed, and that over the first's in the same round.
fn compete(title: &str, load: &Load, turns: Turns, mut all: Vec<Entry<'_>>) {
    all.iter_mut().for_each(|(_, it)| _ = it.take_turn(1));
    let mut times = vec![Vec::new(); all.len()];
    for round in 0..turns.rounds {
        // A different one goes first each time.
        for at in (0..all.len()).cycle().skip(round).take(all.len()) {
            times[at].push(all[at].1.take_turn(turns.batches).as_secs_f64());
        }
    }
    println!(
        "\n| {title} | GB/s | Against {} (least to most) |\n|---|--:|--:|",
        all[0].0
    );
    for ((name, _), own) in all.iter().zip(&times) {
        let [_, time, _] = spread(own.clone());
        let [least, ratio, most] = spread(
            times[0]
                .iter()
                .zip(own)
                .map(|(first, own)| first / own)
                .collect(),
        );
        let rate = (turns.batches * load.bytes()) as f64 / time / 1e9;
        println!("| {name} | {rate:.3} | {ratio:.2} ({least:.2} to {most:.2}) |");
    }
}

/// The least, the median and the most.
fn spread(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|at| values[at])
}
