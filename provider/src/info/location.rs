//! Which local addresses fit a request.

use std::ffi::CStr;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use rxm::TransportKind;
use rxm_verbs::discovery::{Address, Host};

use super::{Hints, decline, layered};
use crate::abi::*;
use crate::address;
use crate::libfabric::libfabric;
use crate::settings::{Settings, complain};
use crate::status::{NO_DATA, Refusal, Result};

#[derive(Clone)]
pub(crate) struct Location {
    pub(crate) source: SocketAddr,
    pub(crate) destination: Option<SocketAddr>,
    /// The interface, or its RDMA device if the program used that name.
    pub(crate) domain: String,
    /// The RDMA device, if verbs can and may be used.
    pub(crate) device: Option<String>,
    /// The core provider that it is offered under, if we stand in for `ofi_rxm`.
    pub(crate) core: Option<&'static str>,
    /// Whether it is a loopback address beside better ones. It then lacks `FI_REMOTE_COMM`, or MPI
    /// would take it for one more network card.
    pub(crate) local_only: bool,
}

impl Location {
    pub(crate) fn fabric(&self) -> &'static str {
        if self.source.is_ipv4() {
            "IPv4"
        } else {
            "IPv6"
        }
    }
}

/// The addresses that the program named. An empty list names none.
pub(super) struct Ends {
    sources: Vec<SocketAddr>,
    destinations: Vec<SocketAddr>,
}

impl Ends {
    fn of(hints: &Hints) -> Self {
        Self {
            sources: hints.source.into_iter().collect(),
            destinations: hints.destination.into_iter().collect(),
        }
    }

    /// A node or a service takes the place of one of the addresses in the hints.
    pub(super) fn resolve(
        node: Option<&CStr>,
        service: Option<&CStr>,
        flags: u64,
        hints: &Hints,
    ) -> Result<Self> {
        let mut ends = Self::of(hints);
        if node.is_none() && service.is_none() {
            return Ok(ends);
        }
        let (named, mut how) = match flags & FI_SOURCE {
            0 => (&mut ends.destinations, 0),
            _ => (&mut ends.sources, libc::AI_PASSIVE),
        };
        if flags & FI_NUMERICHOST != 0 {
            how |= libc::AI_NUMERICHOST;
        }
        *named = address::resolve(node, service, how);
        if named.is_empty() {
            return Err(decline(&format!("node {node:?} with service {service:?}")));
        }
        Ok(ends)
    }

    fn pairs(&self) -> Vec<(Option<SocketAddr>, Option<SocketAddr>)> {
        let each = |list: &[SocketAddr]| match list {
            [] => vec![None],
            _ => list.iter().copied().map(Some).collect(),
        };
        let with_destinations = |source| {
            each(&self.destinations)
                .into_iter()
                .map(move |to| (source, to))
        };
        each(&self.sources)
            .into_iter()
            .flat_map(with_destinations)
            .collect()
    }
}

/// Where a domain that is opened with `info` lies.
pub(crate) fn locate(info: &Hints, settings: &Settings) -> Result<Location> {
    let best = candidates(&Ends::of(info), info, settings)?
        .into_iter()
        .next();
    best.ok_or_else(|| Refusal(libc::EADDRNOTAVAIL).because("no local address fits that fi_info"))
}

/// Best first.
pub(super) fn candidates(ends: &Ends, hints: &Hints, settings: &Settings) -> Result<Vec<Location>> {
    let host = Host::scan().map_err(|error| decline(&error.to_string()))?;
    let chosen = hints.domain_name.is_some() || settings.interface.is_some();
    let mut found = Vec::new();
    for (source, destination) in ends.pairs() {
        let concrete = source.filter(|source| !source.ip().is_unspecified());
        let addresses = match (concrete, destination) {
            (Some(source), _) => Vec::from_iter(holder(&host, source)),
            (None, Some(to)) if !chosen => {
                Vec::from_iter(route(to).and_then(|at| holder(&host, at)))
            }
            _ => offered(&host, hints, settings)?,
        };
        let port = source.map_or(0, |source| source.port());
        let locations = addresses
            .iter()
            .filter_map(|at| place(at, port, destination, hints, settings));
        found.extend(locations.filter(|location| {
            let same_family = |end: &SocketAddr| end.is_ipv4() == location.source.is_ipv4();
            source.iter().chain(&destination).all(same_family)
        }));
    }
    let is_loopback = |location: &Location| location.source.ip().is_loopback();
    let has_better = !found.iter().all(is_loopback);
    for location in &mut found {
        location.local_only = has_better && is_loopback(location);
    }
    found.sort_by_key(|location| location.local_only);
    if libfabric().stands_in() {
        let named = |location| layered::locations(location, hints);
        found = found.into_iter().flat_map(named).collect();
    }
    Ok(found)
}

fn place(
    address: &Address,
    port: u16,
    destination: Option<SocketAddr>,
    hints: &Hints,
    settings: &Settings,
) -> Option<Location> {
    let device = address.rdma.as_ref().map(|rdma| &rdma.device);
    let location = Location {
        source: address.with_port(port),
        destination,
        domain: hints
            .domain_name
            .as_ref()
            .unwrap_or(&address.interface)
            .clone(),
        device: device
            .filter(|_| settings.transport.is_none_or(TransportKind::is_rdma))
            .cloned(),
        core: None,
        local_only: false,
    };
    let other_family = if address.ip.is_ipv4() {
        FI_SOCKADDR_IN6
    } else {
        FI_SOCKADDR_IN
    };
    let fits = hints.format != other_family
        && (location.domain == address.interface || Some(&location.domain) == device)
        && hints
            .fabric_name
            .as_ref()
            .is_none_or(|name| name == location.fabric())
        && (location.device.is_some() || !settings.transport.is_some_and(TransportKind::is_rdma));
    fits.then_some(location)
}

/// The addresses for a program that named none. Unless it named a domain, they are those of one
/// interface and the loopback: MPI spreads its ranks over all that it is shown.
fn offered(host: &Host, hints: &Hints, settings: &Settings) -> Result<Vec<Address>> {
    let best = match &settings.interface {
        Some(wanted) => Some(
            host.choose(wanted)
                .map_err(|error| complain(NO_DATA, &format!("FI_RXMRS_IFACE: {error}")))?,
        ),
        None => host.default_address(),
    };
    let is_wanted = |address: &Address| {
        best.is_some_and(|best| best.interface == address.interface)
            || settings.interface.is_none() && (address.loopback || hints.domain_name.is_some())
    };
    let usable = |address: &&Address| Some(*address) == best || !address.is_link_local();
    let mut all: Vec<_> = host
        .addresses()
        .iter()
        .filter(usable)
        .filter(|it| is_wanted(it))
        .cloned()
        .collect();
    all.sort_by_key(|address| (Some(address) != best, address.ip.is_ipv6()));
    // Of several addresses of one family on one interface, the first stands for all.
    let mut seen = std::collections::HashSet::new();
    all.retain(|address| seen.insert((address.interface.clone(), address.ip.is_ipv6())));
    Ok(all)
}

/// The interface that has `source`. The loopback has all of 127.0.0.0/8.
fn holder(host: &Host, source: SocketAddr) -> Option<Address> {
    let ip = source.ip().to_canonical();
    let exact = host.addresses().iter().find(|address| address.ip == ip);
    let loopback = || {
        host.addresses()
            .iter()
            .find(|address| address.loopback && ip.is_loopback())
    };
    let mut address = exact.or_else(loopback)?.clone();
    address.ip = ip;
    Some(address)
}

/// The address from which the kernel would reach `destination`. Nothing is sent.
fn route(mut destination: SocketAddr) -> Option<SocketAddr> {
    let socket = match destination {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    };
    destination.set_port(destination.port().max(1));
    let socket = socket.ok()?;
    socket
        .connect(destination)
        .and_then(|()| socket.local_addr())
        .ok()
}
