//! The seeds that every test run covers.

use rxm_sim::{Totals, Trace, run};

fn run_all(seeds: impl Iterator<Item = u64>) -> Totals {
    let mut totals = Totals::default();
    for seed in seeds {
        let outcome = std::panic::catch_unwind(|| run(seed, Trace::Off));
        totals += outcome.unwrap_or_else(|_| panic!("replay with: cargo xtask sim --seed {seed}"));
    }
    totals
}

#[test]
fn three_thousand_seeds_keep_the_promise() {
    let mut totals = run_all(0..3000);
    (0..30).for_each(|seed| totals.paths += crate::echo::run(seed));
    // A simulator that has stopped reaching these proves nothing by passing.
    let reached = [
        (totals.messages, 20_000),
        (totals.failures, 1000),
        (totals.faults, 1000),
        (totals.crossings, 500),
        (totals.resets, 2000),
        (totals.gaps, 200),
        (totals.cancels, 500),
        (totals.indirect, 5000),
        (totals.crowded, 5000),
        (totals.batches, 20_000),
        (totals.striped, 10_000_000),
    ];
    assert!(
        reached.iter().all(|(count, least)| count > least),
        "{totals:?}"
    );
    let rare = Vec::from_iter(totals.paths.iter().filter(|&(_, count)| count < 10));
    assert_eq!(rare, [], "paths through the transport contract");
}

#[test]
fn a_seed_replays_alike() {
    for seed in 0..100 {
        assert_eq!(run(seed, Trace::Off), run(seed, Trace::Off), "seed {seed}");
    }
}
