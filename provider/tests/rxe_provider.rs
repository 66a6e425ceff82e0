//! The provider on verbs. hpcc is left out: its gigabytes take an emulated device too long.

mod support;

use rxm_tests::{Libfabric, Setup};

use crate::support::Provider;

fn verbs() -> Provider {
    Provider::new(Setup::verbs())
}

#[test]
#[ignore = "needs an RDMA device and libfabric"]
fn the_api_works() {
    verbs().api(&Libfabric::all()[0], &[]);
}

#[test]
#[ignore = "needs an RDMA device and libfabric"]
fn processes_use_every_feature() {
    verbs().meets_itself();
}

#[test]
#[ignore = "needs an RDMA device and libfabric"]
fn a_process_finds_libfabrics_own_provider() {
    let automatic = Provider::new(Setup::verbs().over("auto"));
    automatic.meets_libfabric("verbs", &Libfabric::all().pop().unwrap());
}

#[test]
#[ignore = "needs an RDMA device and libfabric"]
fn it_stands_in_for_libfabrics_own_provider() {
    verbs().stands_in("verbs", &Libfabric::all().pop().unwrap());
}

#[test]
#[ignore = "needs an RDMA device and libfabric"]
fn fi_pingpong_passes() {
    verbs().pingpong("msg", "rxmrs", "rxmrs");
    verbs().pingpong("tagged", "rxmrs", "rxmrs");
    verbs().pingpong("tagged", "rxmrs", "verbs;ofi_rxm");
}
