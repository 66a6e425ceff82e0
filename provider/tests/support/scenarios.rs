//! The scenarios of `rxm-tests`, with the C peer on the provider.

use std::process::Command;

use rxm_tests::scenarios::exchange::{self, MIB, sizes};
use rxm_tests::scenarios::{self, memory};
use rxm_tests::{Libfabric, Peer};

use super::Provider;

impl Provider {
    fn peer(&self, libfabric: &Libfabric) -> Peer {
        self.peer_as("rxmrs", libfabric)
    }

    /// Under any other name than its own, it stands in.
    fn peer_as(&self, name: &str, libfabric: &Libfabric) -> Peer {
        let mut command = Command::new(libfabric.compile("peer"));
        command.arg(name).arg(self.setup.host.to_string());
        self.configure(&mut command);
        command.env("FI_RXMRS_STAND_IN", (name != "rxmrs").to_string());
        // libfabric's own provider could then talk to no other.
        command.env("FI_OFI_RXM_BUFFER_SIZE", "1024");
        let peer = Peer::start(&mut command).unwrap();
        assert_eq!(peer.greeting.get::<String>("provider"), name);
        peer
    }

    /// A program that asks for `core;ofi_rxm` and gets us, and one that gets libfabric's.
    pub(crate) fn stands_in(&self, core: &'static str, libfabric: &Libfabric) {
        let mut ours = self.peer_as(&format!("{core};ofi_rxm"), libfabric);
        let mut theirs = self.setup.over(core).with_credits().libfabric(libfabric);
        exchange::all_to_all(&mut [&mut ours, &mut theirs], &sizes(MIB / 4));
        memory::write_without_the_right(&mut theirs, &mut ours);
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
