//! MPICH on the provider, over loopback TCP and shared memory.

mod support;

use rxm_tests::Setup;

use crate::support::Provider;

#[test]
#[ignore = "needs conda-forge's MPICH"]
fn mpich_runs_four_ranks() {
    Provider::new(Setup::loopback("tcp")).mpich("tcp");
    Provider::new(Setup::loopback("auto")).mpich("shm");
}
