//! The umad back end, in a guest without `ib_cm`: against itself, and against the kernel of another.

#[path = "../support/fixture.rs"]
mod fixture;
#[path = "../support/rxe.rs"]
mod rxe;
#[path = "../support/subset.rs"]
mod subset;
#[path = "../support/whole.rs"]
mod whole;

mod kernel;
mod losing;
mod program;
mod queue_pair;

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
