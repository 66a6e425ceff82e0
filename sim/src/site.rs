//! Where each node is in the network, and by which addresses it goes.

use std::net::{IpAddr, SocketAddr};

use fastrand::Rng;
use rxm_transport::sim::{Host, Nat};

const PUBLIC: [u8; 4] = [203, 0, 113, 1];

/// A node's place, which all its lives share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub(crate) address: SocketAddr,
    /// With one, it is bound to the wildcard.
    pub(crate) alias: Option<IpAddr>,
    pub(crate) nat: Option<Nat>,
}

impl Site {
    /// In half of all runs every node has one public address.
    pub(crate) fn draw(rng: &mut Rng, count: usize) -> Vec<Self> {
        let mut sites = Vec::from_iter((0..count).map(Self::plain));
        let (aliases, nat) = match rng.u8(..8) {
            0 | 1 => (true, false),
            2 => (true, true),
            3 => (false, true),
            _ => return sites,
        };
        let outside = if nat { rng.usize(1..count) } else { count };
        for site in &mut sites[..outside] {
            let IpAddr::V4(ip) = site.address.ip() else {
                continue;
            };
            let alias = [198, 51, 100, ip.octets()[3]];
            site.alias = (aliases && rng.u8(..4) > 0).then_some(alias.into());
        }
        // A router on the first node's own host makes its clients seem to have its address.
        let shadows = outside == 1 && rng.u8(..3) == 0;
        let mut router = Nat::new(PUBLIC.into());
        match shadows {
            true => router.public = sites[0].address.ip(),
            false => router.silent = rng.bool(),
        }
        let port = sites[0].address.port();
        for (node, site) in sites.iter_mut().enumerate().skip(outside) {
            (site.address, site.nat) = (([10, 0, 0, node as u8], port).into(), Some(router));
        }
        sites
    }

    /// The address rises with `node`, by port or by IP address.
    fn plain(node: usize) -> Self {
        Self {
            address: ([192, 0, 2, 1 + node as u8 / 2], 255 + node as u16 % 2).into(),
            alias: None,
            nat: None,
        }
    }

    pub(crate) fn is_plain(self) -> bool {
        self.alias.is_none() && self.nat.is_none()
    }

    pub(crate) fn host(self) -> Host {
        let mut host = Host::new(self.address);
        (host.alias, host.nat) = (self.alias, self.nat);
        host
    }

    pub(crate) fn can_dial(self, other: Self) -> bool {
        other.nat.is_none() || self.nat.is_some()
    }

    /// The addresses at which it listens.
    pub(crate) fn names(self) -> impl Iterator<Item = SocketAddr> {
        let ips = [self.address.ip()].into_iter().chain(self.alias);
        ips.map(move |ip| (ip, self.address.port()).into())
    }

    /// Whether `observer` may see it at `address`.
    pub(crate) fn goes_by(self, address: SocketAddr, observer: Self) -> bool {
        match self.nat.filter(|_| !observer.can_dial(self)) {
            Some(nat) => address == (nat.public, self.address.port()).into(),
            None => self.names().any(|name| name == address),
        }
    }
}
