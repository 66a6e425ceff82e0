//! MPICH on the provider, over verbs.

mod support;

use rxm_tests::Setup;

use crate::support::Provider;

#[test]
#[ignore = "needs an RDMA device and conda-forge's MPICH"]
fn mpich_runs_four_ranks() {
    Provider::new(Setup::verbs()).mpich("verbs");
}
