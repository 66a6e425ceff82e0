//! Where a dial leads, and from which address it seems to come.

use std::net::{IpAddr, SocketAddr};

use hashbrown::HashMap;

use super::state::{Port, State};
use super::wire::Frame;
use super::{Host, Nat, Path};
use crate::ErrorKind;

/// What the network knows of addresses. It outlives the processes that listen at them.
#[derive(Default)]
pub(super) struct Routes {
    /// The first address of each host, by its second.
    aliases: HashMap<SocketAddr, SocketAddr>,
    /// The router that answers for a private or a public address.
    routers: HashMap<IpAddr, Nat>,
}

impl Routes {
    pub(super) fn add(&mut self, host: &Host) {
        let alias = host.alias.map(|ip| (ip, host.address.port()).into());
        self.aliases
            .extend(alias.map(|alias| (alias, host.address)));
        if let Some(nat) = host.nat {
            self.routers
                .extend([(host.address.ip(), nat), (nat.public, nat)]);
        }
    }

    fn first_address(&self, address: SocketAddr) -> SocketAddr {
        self.aliases.get(&address).copied().unwrap_or(address)
    }
}

impl Host {
    /// Its address that shares the longest prefix with `target`, as a kernel would choose.
    pub(super) fn source_for(&self, target: IpAddr) -> IpAddr {
        let bits = |ip| match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
            IpAddr::V6(ip) => ip.to_bits(),
        };
        let shared = |ip| (bits(ip) ^ bits(target)).leading_zeros();
        let first = self.address.ip();
        let closer = self.alias.filter(|&alias| shared(alias) > shared(first));
        closer.unwrap_or(first)
    }

    fn shares_a_side_with(&self, other: &Self) -> bool {
        self.nat.map(|nat| nat.public) == other.nat.map(|nat| nat.public)
    }
}

impl State {
    /// A request reaches the host at `to`, perhaps after its connector has given up.
    pub(super) fn route_dial(
        &mut self,
        connector: Port,
        source: IpAddr,
        to: SocketAddr,
        data: Vec<u8>,
    ) {
        let ends = [
            self.nodes[connector.node].host.address,
            self.routes.first_address(to),
        ];
        let is_cut = self.is_pulled([source, to.ip()]);
        if connector.can_break() && (is_cut || ends.iter().any(|end| self.isolated.contains(end))) {
            return;
        }
        let Some(node) = self.listener_for(connector, to) else {
            if !(connector.can_break() && self.is_dropped(to)) {
                self.launch_soon(connector, Frame::Hangup(ErrorKind::Refused));
            }
            return;
        };
        if connector.is_device()
            && [connector.node, node]
                .iter()
                .any(|&it| self.nodes[it].has_lost_devices)
        {
            return self.launch_soon(connector, Frame::Silence);
        }
        let (ours, theirs) = (&self.nodes[connector.node].host, &self.nodes[node].host);
        let from = match ours.nat {
            Some(nat) if !ours.shares_a_side_with(theirs) => nat.public,
            _ => source,
        };
        let acceptor = self.open(node, connector.link.kind(), to.ip(), Some(connector));
        for (port, ips) in [
            (connector, [source, to.ip()]),
            (acceptor, [to.ip(), source]),
        ] {
            self.end(port)
                .into_iter()
                .for_each(|end| end.ips = Some(ips));
        }
        self.nodes[node]
            .inbox
            .push_back((acceptor.link, Frame::Request { from, to, data }));
        match self.end(connector).filter(|end| !end.mute) {
            Some(end) => end.peer = Some(acceptor),
            None => return self.launch_soon(acceptor, Frame::Hangup(ErrorKind::Disconnected)),
        }
        self.send(acceptor, Frame::Reached);
        if self
            .paths
            .take_if(Path::ReachedAgain, self.rng.u8(..8) == 0)
        {
            self.send(acceptor, Frame::Reached);
        }
    }

    fn listener_for(&self, connector: Port, to: SocketAddr) -> Option<usize> {
        let node = self.node_at(self.routes.first_address(to))?;
        let (ours, theirs) = (&self.nodes[connector.node].host, &self.nodes[node].host);
        let bound = to == theirs.address || Some(to.ip()) == theirs.alias;
        let routed = theirs.nat.is_none() || ours.shares_a_side_with(theirs);
        let open = self.nodes[node].listening;
        (open && bound && routed && theirs.kinds.contains(&connector.link.kind())).then_some(node)
    }

    fn is_dropped(&self, to: SocketAddr) -> bool {
        let router = self.routes.routers.get(&to.ip());
        router.is_some_and(|nat| nat.silent)
    }
}
