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
    let Totals {
        messages,
        failures,
        faults,
        crossings,
        ..
    } = run_all(0..3000);
    // A simulator that has stopped reaching these proves nothing by passing.
    assert!(messages > 20_000 && failures > 1000 && faults > 1000 && crossings > 500);
}

#[test]
fn a_seed_replays_alike() {
    for seed in 0..100 {
        assert_eq!(run(seed, Trace::Off), run(seed, Trace::Off), "seed {seed}");
    }
}
