//! The address that a connection starts from, which decides its device.

use std::net::{IpAddr, SocketAddr};

use rxm_verbs::discovery::{Address, Host};

use crate::verbs::explain;
use crate::{Config, Error, address};

/// The bound address, or for a wildcard those of the chosen interface. With neither, the route
/// picks, and of several cards on one subnet it always picks the same.
pub(super) struct Sources {
    bound: Option<SocketAddr>,
    /// The chosen address comes first.
    of_interface: Vec<Address>,
}

impl Sources {
    pub(super) fn new(config: &Config) -> Result<Self, Error> {
        let mut bound = config.address;
        bound.set_port(0);
        let bound = (!bound.ip().is_unspecified()).then_some(bound);
        let mut of_interface = Vec::new();
        if let (None, Some(wanted)) = (bound, &config.interface) {
            let host = Host::scan().map_err(explain)?;
            let chosen = host.choose(wanted).map_err(explain)?;
            let siblings = (host.addresses().iter()).filter(|it| it.interface == chosen.interface);
            of_interface.extend([chosen].into_iter().chain(siblings).cloned());
        }
        Ok(Self {
            bound,
            of_interface,
        })
    }

    /// `None` leaves it to the route.
    pub(super) fn toward(&self, peer: SocketAddr) -> Option<SocketAddr> {
        let is_link_local = match peer.ip() {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        let fits = |it: &&Address| {
            it.ip.is_ipv4() == peer.is_ipv4() && it.is_link_local() == is_link_local
        };
        let first = self
            .of_interface
            .iter()
            .find(fits)
            .filter(|_| !peer.ip().is_loopback());
        let is_ours = |routed: SocketAddr| self.of_interface.iter().any(|it| it.ip == routed.ip());
        let route_leads_here = || address::route(None, peer).is_ok_and(|route| is_ours(route.0));
        (self.bound).or(first
            .filter(|_| !route_leads_here())
            .map(|it| it.with_port(0)))
    }
}
