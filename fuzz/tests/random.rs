//! Every target on seeded random inputs, which needs no fuzzer and keeps the targets working.

#[test]
fn random_inputs_find_nothing() {
    for (name, target) in rxm_fuzz::TARGETS {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut input = vec![0; rng.usize(..400)];
            rng.fill(&mut input);
            let outcome = std::panic::catch_unwind(|| target(&input));
            assert!(outcome.is_ok(), "{name} fails on {input:?}");
        }
    }
}
