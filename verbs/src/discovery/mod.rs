//! Which interface has which addresses, and which RDMA device, port and GID serves each.
//!
//! Everything here comes from the kernel, so it works without either C library.

mod choice;
mod interfaces;
mod make;
mod routes;
mod sysfs;

use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

pub use self::make::Make;
use crate::{Error, Gid, LinkLayer};

const SYSFS: &str = "/sys/class";

/// The most bytes that this process may pin, or `None` for no limit.
pub fn locked_memory_limit() -> Option<u64> {
    getrlimit(Resource::Memlock)
        .current
        .filter(|_| !may_pin_freely())
}

/// The most that messages pin under a locked-memory `limit`. They leave half of it, or 64 MiB if
/// that is less, to queues and grants, which cannot be copied instead.
pub fn message_allowance(limit: u64) -> u64 {
    limit - (limit / 2).min(64 << 20)
}

/// `CAP_IPC_LOCK` lifts the limit, but only in the user namespace that maps every user.
fn may_pin_freely() -> bool {
    capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::IPC_LOCK))
        && std::fs::read_to_string("/proc/self/uid_map")
            .is_ok_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}

/// Checks that some device can be opened. The error says why verbs are unusable, and what to do.
/// [`cm::Channel::new`](crate::cm::Channel::new) checks the connection manager likewise.
pub fn check_usable() -> Result<(), Error> {
    let mut opened = Err(Error::NoDevice);
    for name in crate::device_names()? {
        opened =
            opened.or_else(
                |_| match sysfs::has_reliable_connections(Path::new(SYSFS), &name) {
                    true => crate::Context::open(&name).map(drop),
                    false => Err(no_reliable_connections(&name)),
                },
            );
    }
    opened
}

fn no_reliable_connections(device: &str) -> Error {
    Error::Unsupported {
        device: device.into(),
        feature: "reliable-connected queue pairs, which rxm needs; use the TCP transport",
    }
}

pub(crate) fn first_kernel_device() -> Option<String> {
    sysfs::device_names(Path::new(SYSFS)).into_iter().next()
}

/// What a GID speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Protocol {
    /// InfiniBand, with IP addresses from IPoIB.
    InfiniBand,
    /// iWARP.
    Iwarp,
    /// RoCE on bare Ethernet.
    RoceV1,
    /// RoCE on UDP.
    RoceV2,
}

impl std::fmt::Display for Protocol {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::Iwarp => "iWARP",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

/// A used entry of a port's GID table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GidEntry {
    /// The entry.
    pub index: u16,
    /// The GID.
    pub gid: Gid,
    /// What it speaks.
    pub protocol: Protocol,
    /// Its interface, on Ethernet.
    pub interface: Option<String>,
}

/// One port of an RDMA device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DevicePort {
    /// The device's name.
    pub device: String,
    /// The port's number, from 1.
    pub port: u8,
    /// Whether it can carry traffic.
    pub active: bool,
    /// Whether it has reliable connections, which EFA and usNIC lack.
    pub reliable: bool,
    /// What its cable speaks.
    pub link_layer: LinkLayer,
    /// Its GIDs.
    pub gids: Vec<GidEntry>,
}

/// Where an IP address lies on an RDMA device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RdmaAddress {
    /// The device's name.
    pub device: String,
    /// The port's number, from 1.
    pub port: u8,
    /// Whether the port can carry traffic.
    pub active: bool,
    /// The GID's entry in the port's table.
    pub gid_index: u16,
    /// The GID.
    pub gid: Gid,
    /// What it speaks. RoCE v2 is chosen over v1.
    pub protocol: Protocol,
}

/// One IP address of an interface that is up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Address {
    /// The interface's name.
    pub interface: String,
    /// The address.
    pub ip: IpAddr,
    /// How many leading bits the addresses of its network share.
    pub prefix_len: u8,
    /// The scope that a link-local IPv6 address needs, else 0.
    pub scope_id: u32,
    /// Whether the interface has a carrier.
    pub running: bool,
    /// Whether the interface is a loopback.
    pub loopback: bool,
    /// Whether the interface is a tunnel or another point-to-point link.
    pub tunnel: bool,
    /// Its RDMA device, if it has one.
    pub rdma: Option<RdmaAddress>,
}

impl Address {
    /// This address with a port, and with its scope.
    pub fn with_port(&self, port: u16) -> SocketAddr {
        match self.ip {
            IpAddr::V4(ip) => (ip, port).into(),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, self.scope_id).into(),
        }
    }

    /// Whether it is valid on its own link only.
    pub fn is_link_local(&self) -> bool {
        match self.ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        }
    }
}

/// This host's addresses and RDMA ports at one moment.
#[derive(Clone, Debug)]
pub struct Host {
    addresses: Vec<Address>,
    ports: Vec<DevicePort>,
    /// The interface that has the default route.
    routed: Option<String>,
}

impl Host {
    /// Looks at the interfaces and devices. Having no RDMA device is not an error.
    pub fn scan() -> Result<Self, Error> {
        Ok(Self {
            routed: routes::default_interface(),
            ..Self::from_sysfs(Path::new(SYSFS), interfaces::addresses()?)
        })
    }

    /// Like [`scan`](Self::scan), with a fuzzer's folder in place of `/sys/class`.
    #[cfg(feature = "__fuzz")]
    #[doc(hidden)]
    pub fn scan_in(root: &Path) -> Result<Self, Error> {
        Ok(Self::from_sysfs(root, interfaces::addresses()?))
    }

    fn from_sysfs(root: &Path, mut addresses: Vec<Address>) -> Self {
        let ports = sysfs::ports(root, &addresses);
        for address in &mut addresses {
            address.rdma = sysfs::locate(root, address, &ports);
            // By its flags, a tap device is an Ethernet card.
            address.tunnel |= root
                .join(format!("net/{}/tun_flags", address.interface))
                .exists();
        }
        Self {
            addresses,
            ports,
            routed: None,
        }
    }

    /// Every address of every interface that is up.
    pub fn addresses(&self) -> &[Address] {
        &self.addresses
    }

    /// Every port of every RDMA device.
    pub fn ports(&self) -> &[DevicePort] {
        &self.ports
    }

    /// The RDMA device that serves a local address.
    pub fn rdma_address(&self, ip: IpAddr) -> Result<&RdmaAddress, Error> {
        let mut same = self
            .addresses
            .iter()
            .filter(|address| address.ip == ip.to_canonical());
        let found = same.find_map(|address| address.rdma.as_ref());
        found.ok_or_else(|| match self.ports.first() {
            Some(port) if self.ports.iter().all(|port| !port.reliable) => {
                no_reliable_connections(&port.device)
            }
            _ => Error::NoDeviceAt(ip),
        })
    }
}

#[cfg(test)]
mod tests;
