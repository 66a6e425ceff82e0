//! The libraries that are compared.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::process::Command;

use rxm_tests::{Libfabric, Peer, Setup};

pub(crate) enum Contestant {
    Rxm,
    Libfabric {
        peer: PathBuf,
        provider: &'static str,
    },
}

impl Contestant {
    /// rxm, and two providers of the newest libfabric at hand.
    pub(crate) fn all() -> [Self; 3] {
        let peer = Libfabric::all()
            .last()
            .expect("the distribution's")
            .compile("peer");
        let on = |provider| Self::Libfabric {
            peer: peer.clone(),
            provider,
        };
        [Self::Rxm, on("tcp;ofi_rxm"), on("tcp")]
    }

    pub(crate) fn name(&self) -> String {
        match self {
            Self::Rxm => "rxm".into(),
            Self::Libfabric { provider, .. } => {
                let version: String = self.on_loopback(0).greeting.get("version");
                format!("libfabric {version} `{provider}`")
            }
        }
    }

    pub(crate) fn command(&self, host: IpAddr, port: u16) -> Command {
        let Self::Libfabric { peer, provider } = self else {
            let defaults = Setup {
                connect_timeout: 5,
                ..Setup::loopback("tcp")
            };
            return defaults.at(host).rxm_command(port);
        };
        let mut command = Command::new(peer);
        command.args([provider, &*host.to_string(), &*port.to_string()]);
        command.env("RXM_SHORT_NAPS", "1");
        command
    }

    pub(crate) fn on_loopback(&self, port: u16) -> Peer {
        Peer::start(&mut self.command(Ipv4Addr::LOCALHOST.into(), port)).unwrap()
    }
}
