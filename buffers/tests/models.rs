//! Lists and the byte pool against plain vectors.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rxm_buffers::{Buffer, BytePool, Memory};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_list_acts_as_one_run_of_bytes(
        parts in vec(vec(any::<u8>(), 0..9), 0..6),
        patch in vec(any::<u8>(), 0..20),
        at in 0..40usize,
    ) {
        let mut model = parts.concat();
        let mut memory = Memory::List(parts.into_iter().map(Buffer::from).collect());
        let at = at.min(model.len());
        let patch = &patch[..patch.len().min(model.len() - at)];
        memory.copy_in(at, patch);
        model[at..at + patch.len()].copy_from_slice(patch);

        let mut tail = vec![0; model.len() - at];
        memory.copy_out(at, &mut tail);
        prop_assert_eq!(&tail, &model[at..]);

        prop_assert_eq!(memory.resize(at), at);
        let mut head = vec![0; memory.len()];
        memory.copy_out(0, &mut head);
        prop_assert_eq!(&head, &model[..at]);
        prop_assert_eq!(memory.resize(usize::MAX), model.len());
    }

    #[test]
    fn the_pool_never_lends_twice_or_keeps_too_much(steps in vec((0..5000usize, any::<bool>()), 0..200)) {
        let mut pool = BytePool::new(16384);
        let mut lent: Vec<(Buffer, Vec<u8>)> = Vec::new();
        for (step, (len, give)) in steps.into_iter().enumerate() {
            if give && !lent.is_empty() {
                let (buffer, bytes) = lent.swap_remove(len % lent.len());
                prop_assert_eq!(&buffer[..], &bytes[..]);
                pool.give(buffer);
            } else {
                let bytes = vec![step as u8; len];
                let buffer = pool.copy_of(&bytes);
                prop_assert_eq!(buffer.capacity(), BytePool::capacity_for(len));
                lent.push((buffer, bytes));
            }
            prop_assert!(pool.kept() <= 16384);
        }
    }
}

#[test]
fn the_pool_reuses_what_it_was_given() {
    let mut pool = BytePool::new(1024);
    let buffer = pool.take(100);
    let address = buffer.as_ptr();
    pool.give(buffer);
    assert_eq!(pool.kept(), 128);
    assert_eq!(pool.take(65).as_ptr(), address);
    assert_eq!(pool.kept(), 0);
}
