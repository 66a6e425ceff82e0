//! The libraries that are compared.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::process::Command;

use rxm_tests::{Libfabric, Network, Peer, Setup};

pub(crate) struct Contestant {
    pub(crate) library: Library,
    pub(crate) on_verbs: bool,
    /// Where peers listen that need no second host.
    home: IpAddr,
}

pub(crate) enum Library {
    Rxm,
    Libfabric {
        peer: PathBuf,
        provider: &'static str,
    },
}

impl Contestant {
    /// rxm, and the providers of the newest libfabric at hand.
    pub(crate) fn all(on_verbs: bool, network: &Network) -> Vec<Self> {
        let (providers, home) = match on_verbs {
            true => (&["verbs;ofi_rxm"][..], network.address(0)),
            false => (&["tcp;ofi_rxm", "tcp"][..], Ipv4Addr::LOCALHOST.into()),
        };
        let newest = Libfabric::all().pop().expect("the distribution's");
        let theirs = providers.iter().map(|&provider| Library::Libfabric {
            peer: newest.compile("peer"),
            provider,
        });
        let enter = |library| Self {
            library,
            on_verbs,
            home,
        };
        [Library::Rxm]
            .into_iter()
            .chain(theirs)
            .map(enter)
            .collect()
    }

    pub(crate) fn name(&self) -> String {
        match self.library {
            Library::Rxm => "rxm".into(),
            Library::Libfabric { provider, .. } => {
                let version: String = self.at_home(0).greeting.get("version");
                format!("libfabric {version} `{provider}`")
            }
        }
    }

    pub(crate) fn command(&self, host: IpAddr, port: u16) -> Command {
        let Library::Libfabric { peer, provider } = &self.library else {
            let defaults = Setup {
                connect_timeout: 5,
                ..Setup::loopback(if self.on_verbs { "verbs" } else { "tcp" })
            };
            return defaults.at(host).rxm_command(port);
        };
        let mut command = Command::new(peer);
        command.args([provider, &*host.to_string(), &*port.to_string()]);
        if self.on_verbs {
            // The default asks for a longer completion queue than Soft-RoCE has.
            command.env("FI_UNIVERSE_SIZE", "16");
        } else {
            // An emulated guest has no time to spare for that much polling.
            command.env("RXM_SHORT_NAPS", "1");
        }
        command
    }

    pub(crate) fn at_home(&self, port: u16) -> Peer {
        Peer::start(&mut self.command(self.home, port)).unwrap()
    }
}
