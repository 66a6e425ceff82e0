//! The scenarios of `rxm-tests`, with the C peer on the provider.

use std::process::Command;

use rxm_tests::scenarios::exchange::{self, MIB, sizes};
use rxm_tests::scenarios::{self, memory};
use rxm_tests::{Libfabric, Peer};

use super::Provider;

impl Provider {
    fn peer(&self, libfabric: &Libfabric) -> Peer {
        let mut command = Command::new(libfabric.compile("peer"));
        command.arg("rxmrs").arg(self.setup.host.to_string());
        self.configure(&mut command);
        let peer = Peer::start(&mut command).unwrap();
        assert_eq!(peer.greeting.get::<String>("provider"), "rxmrs");
        peer
    }

    /// Two processes on the provider, one in each libfabric if there are two.
    pub(crate) fn meets_itself(&self) {
        let all = Libfabric::all();
        let (mut a, mut b) = (self.peer(&all[0]), self.peer(&all[all.len() - 1]));
        converse(&mut a, &mut b);
        memory::write_without_the_right(&mut a, &mut b);
    }

    /// A process on the provider, and one on libfabric's own for `transport`.
    pub(crate) fn meets_libfabric(&self, transport: &'static str, libfabric: &Libfabric) {
        let theirs = self.setup.over(transport).with_credits();
        converse(&mut self.peer(libfabric), &mut theirs.libfabric(libfabric));
    }
}

fn converse(a: &mut Peer, b: &mut Peer) {
    exchange::all_to_all(&mut [a, b], &sizes(MIB / 4));
    scenarios::features(a, b);
}
