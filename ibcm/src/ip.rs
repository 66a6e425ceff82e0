//! The IP header that rdma_cm puts in front of a request's private data.

use std::net::{IpAddr, SocketAddr};

use crate::{Path, ServiceId};

/// The IP addresses of a request for one of rdma_cm's services; the service id holds the
/// destination port. They take the first 36 bytes of the request's private data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses {
    /// The requester.
    pub source: SocketAddr,
    /// The address that it asked for.
    pub destination: IpAddr,
}

impl Addresses {
    pub(crate) const LEN: usize = 36;

    /// The addresses that a request carries: none unless `service` is one of rdma_cm's, and those of
    /// the path's GIDs unless the caller gave others.
    pub(crate) fn of_request(service: ServiceId, given: Option<Self>, path: &Path) -> Option<Self> {
        service.ip_port()?;
        Some(given.unwrap_or(Self {
            source: SocketAddr::new(path.source.to_ip(), 0),
            destination: path.destination.to_ip(),
        }))
    }

    /// The private data as it travels.
    pub(crate) fn prefix(addresses: Option<Self>, private_data: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Some(Self {
            source,
            destination,
        }) = addresses
        {
            bytes.extend([0, if source.is_ipv4() { 0x40 } else { 0x60 }]);
            bytes.extend(source.port().to_be_bytes());
            for ip in [source.ip(), destination] {
                // Unlike in a GID, IPv4 is padded with zeros alone.
                bytes.extend(match ip {
                    IpAddr::V4(ip) => ip.to_ipv6_compatible().octets(),
                    IpAddr::V6(ip) => ip.octets(),
                });
            }
        }
        bytes.extend(private_data);
        bytes
    }

    /// Splits a header off `bytes`, if `service` calls for one and it is valid.
    pub(crate) fn split(service: ServiceId, bytes: &[u8]) -> (Option<Self>, &[u8]) {
        match service
            .ip_port()
            .and_then(|_| Self::parse(bytes.first_chunk()?))
        {
            Some(addresses) => (Some(addresses), &bytes[Self::LEN..]),
            None => (None, bytes),
        }
    }

    fn parse(header: &[u8; Self::LEN]) -> Option<Self> {
        let ip = |field: &[u8]| match (header[0], header[1] >> 4) {
            (0, 4) => field.last_chunk::<4>().map(|&octets| IpAddr::from(octets)),
            (0, 6) => field.last_chunk::<16>().map(|&octets| IpAddr::from(octets)),
            _ => None,
        };
        let port = u16::from_be_bytes([header[2], header[3]]);
        Some(Self {
            source: SocketAddr::new(ip(&header[4..20])?, port),
            destination: ip(&header[20..])?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(source: &str, destination: &str) -> Option<Addresses> {
        Some(Addresses {
            source: source.parse().unwrap(),
            destination: destination.parse().unwrap(),
        })
    }

    #[test]
    fn ipv4_is_padded_with_zeros() {
        let bytes = Addresses::prefix(addresses("10.0.0.1:258", "10.0.0.2"), b"x");
        let expected = [
            &[0, 0x40, 1, 2][..],
            &[0; 12],
            &[10, 0, 0, 1],
            &[0; 12],
            &[10, 0, 0, 2],
            b"x",
        ];
        assert_eq!(bytes, expected.concat());
    }

    #[test]
    fn only_a_valid_header_on_an_ip_service_is_split_off() {
        let given = addresses("[fd00::1]:9", "fd00::2");
        let mut bytes = Addresses::prefix(given, b"x");
        assert_eq!(
            Addresses::split(ServiceId::tcp(1), &bytes),
            (given, &b"x"[..])
        );
        assert_eq!(Addresses::split(ServiceId(1), &bytes), (None, &bytes[..]));
        bytes[1] = 0x50;
        assert_eq!(
            Addresses::split(ServiceId::tcp(1), &bytes),
            (None, &bytes[..])
        );
    }
}
