//! TCP between two kernels, through the cards that gather pages.

use std::net::IpAddr;

use rxm::{Endpoint, TransportKind};
use rxm_tests::Setup;
use rxm_tests::scenarios::BatchWriter;

fn open_pipes() -> usize {
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap();
    let names = descriptors.filter_map(|it| std::fs::read_link(it.unwrap().path()).ok());
    (names.filter(|it| it.to_string_lossy().starts_with("pipe:"))).count()
}

/// A link has its pipe for one round if its pages stay on the host, and otherwise while it is busy.
#[test]
#[ignore = "needs two guests"]
fn pages_for_another_host_go_by_reference() {
    let [here, there]: [IpAddr; 2] = ["RXM_TEST_CONTROL", "RXM_TEST_OTHER_CONTROL"]
        .map(|name| std::env::var(name).expect(name).parse().unwrap());
    let target = Setup::loopback("tcp").at(there).rxm();
    let builder = Endpoint::builder().transport(TransportKind::Tcp);
    let initiator = builder.slice_limit(64 << 20).bind((here, 0));
    let mut writer = BatchWriter::new(initiator.unwrap(), target);
    let before = open_pipes();
    let has_pipe = |_: &usize| {
        writer.write(3);
        open_pipes() > before
    };
    assert_eq!((0..30).filter(has_pipe).take(3).count(), 3);
}
