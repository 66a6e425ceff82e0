//! IP addresses, and the routes between them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

/// The IPv4 address, where `address` is one in IPv6 clothing.
pub(crate) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// The source and destination that a connection to `peer` would have, from `source` if one is given.
/// Connecting a datagram socket only consults the routing table; nothing is sent.
pub(crate) fn route(
    source: Option<SocketAddr>,
    peer: SocketAddr,
) -> io::Result<(SocketAddr, SocketAddr)> {
    let mut source = source.unwrap_or(match peer {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    });
    source.set_port(0);
    let socket = UdpSocket::bind(source)?;
    socket.connect(peer)?;
    Ok((socket.local_addr()?, socket.peer_addr()?))
}

/// The source address of a connection to `peer` from an endpoint that is bound to `own`.
pub(crate) fn source(own: SocketAddr, peer: SocketAddr) -> Option<IpAddr> {
    match own.ip().to_canonical() {
        ip if ip.is_unspecified() => Some(route(None, canonical(peer)).ok()?.0.ip()),
        ip => Some(ip),
    }
}

/// Whether `peer` is on this host, or that cannot be found out for lack of a descriptor.
pub(crate) fn is_own(peer: SocketAddr) -> bool {
    let is_foreign = |cause: io::Error| cause.kind() == io::ErrorKind::AddrNotAvailable;
    peer.ip().is_loopback() || !route(Some(peer), peer).is_err_and(is_foreign)
}
