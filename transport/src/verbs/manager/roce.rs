//! Paths on RoCE, where a GID is an IP address. Without rdma_cm nobody finds them for us.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use ibcm::{Gid, Mtu, Path};
use rxm_verbs::discovery::{Host, Protocol};
use rxm_verbs::{Context, QpAttributes, QpMask, QpState};

use crate::verbs::errors::{explain, no_path};
use crate::{Config, Error, ErrorKind, address};

/// One port of the transport's device.
pub(super) struct RocePort {
    pub(super) number: u8,
    context: Context,
    /// Of the port's link-local addresses.
    scope_id: u32,
}

impl RocePort {
    /// The port that has the configured address or interface, or else the device's best.
    pub(super) fn find(config: &Config, context: &Context) -> Result<Self, Error> {
        let host = Host::scan().map_err(explain)?;
        let wanted = match (config.address.ip().to_canonical(), &config.interface) {
            (ip, _) if !ip.is_unspecified() => ip.to_string(),
            (_, Some(interface)) => interface.clone(),
            (_, None) => context.name().into(),
        };
        let address = host.choose(&wanted).map_err(explain)?;
        let rdma = host.rdma_address(address.ip).map_err(explain)?;
        if !matches!(rdma.protocol, Protocol::RoceV1 | Protocol::RoceV2) {
            let (device, protocol) = (&rdma.device, rdma.protocol);
            let text = format_args!("ibcm finds paths on RoCE only, and {device} is {protocol}");
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        let siblings = (host.addresses().iter()).filter(|it| it.interface == address.interface);
        Ok(Self {
            number: rdma.port,
            context: context.clone(),
            scope_id: siblings.map(|it| it.scope_id).max().unwrap_or(0),
        })
    }

    /// The path from `local`, or for a wildcard from the address that routes to `peer`.
    pub(super) fn path(&self, local: IpAddr, peer: SocketAddr) -> Result<Path, Error> {
        let source = match local {
            _ if local.is_unspecified() => address::route(None, peer).map_err(no_path)?.0.ip(),
            _ if local.is_ipv4() == peer.is_ipv4() => local,
            _ => return Err(no_path(format_args!("{local} is of another family"))),
        };
        let mut path = Path::roce(source, peer.ip());
        let port = self.context.port(self.number).map_err(explain)?;
        path.mtu = Mtu::from_code(port.active_mtu).unwrap_or_default();
        Ok(path)
    }

    pub(super) fn address(&self, gid: Gid, port: u16) -> SocketAddr {
        match gid.to_ip() {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                SocketAddrV6::new(ip, port, 0, self.scope_id).into()
            }
            ip => (ip, port).into(),
        }
    }

    /// What takes a queue pair to INIT, with no rights for a peer that has not spoken yet. RoCE has
    /// one partition.
    pub(super) fn first_attributes(&self) -> (QpAttributes, QpMask) {
        let mut attributes = QpAttributes::for_state(QpState::INIT);
        attributes.port_num = self.number;
        let mask = QpMask::STATE | QpMask::ACCESS_FLAGS | QpMask::PKEY_INDEX | QpMask::PORT;
        (attributes, mask)
    }
}
