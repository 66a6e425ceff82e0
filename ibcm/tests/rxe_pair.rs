//! The umad back end, in a guest without `ib_cm`: against itself, and against the kernel of another.

mod rxe_pair {
    mod kernel;
    mod losing;
    mod program;
    mod queue_pair;
}
mod support;

use crate::support::{fork, rxe, subset, whole};

subset::tests!(rxe::fixture(), #[ignore = "needs two guests"]);
whole::tests!(rxe::fixture(), #[ignore = "needs two guests"]);

#[test]
#[ignore = "needs two guests"]
fn umad_is_chosen_and_held_until_the_last_device_closes() {
    let options = ibcm::Options::new(&rxe::device_name());
    let [first, second] = [(); 2].map(|()| options.open().unwrap());
    assert_eq!(
        [first.backend(), second.backend()],
        [ibcm::Backend::Umad; 2]
    );
    assert!(!std::path::Path::new("/sys/module/ib_cm").exists());
    drop(first);
    let taken = ibcm::Umad::open(&options);
    assert!(matches!(taken, Err(ibcm::Error::PortTaken)), "{taken:?}");
    drop(second);
    ibcm::Umad::open(&options).unwrap();
}

#[test]
#[ignore = "needs two guests"]
fn the_example_connects_two_queue_pairs() {
    rxe::run_the_example();
}

#[test]
#[ignore = "needs two guests"]
fn a_forked_child_leaves_its_parent_alone() {
    fork::a_child_leaves_its_parent_alone(rxe::fixture());
}

#[test]
#[ignore = "needs two guests"]
fn a_forked_child_keeps_nothing_of_a_dead_parent_alive() {
    fork::a_child_keeps_nothing_of_a_dead_parent_alive();
}
