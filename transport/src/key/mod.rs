//! A shared key, and the exchange in which both ends of a link prove it. There is no I/O here.
//!
//! The exchange is the Noise protocol `NNpsk0`, followed by the link's request and answer as its
//! first sealed messages. [`rxm_wire::key`] has the format.

mod acceptor;
mod connector;
#[cfg(feature = "__fuzz")]
pub(crate) mod fuzz;
mod noise;
mod secret;
#[cfg(all(test, feature = "key"))]
mod tests;
mod tickets;

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use rxm_wire::cm::{PrivateData, Reject, RejectDetail, RejectReason};

pub(crate) use self::acceptor::{Acceptor, Asked};
pub(crate) use self::connector::{Connector, Heard};
pub(crate) use self::noise::Cipher;
pub use self::secret::SharedKey;
pub(crate) use self::tickets::{Reception, Tickets};
use crate::{Config, Error, ErrorKind, TransportKind};

/// A request as it would travel on verbs without a key, with zeros behind it.
pub(crate) type Padded = [u8; rxm_wire::key::PADDED_LEN];

/// What is encrypted between endpoints that have a [`SharedKey`].
///
/// Shared memory never is, since it does not leave the host or the user. Verbs cannot be, since the
/// device moves the bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encryption {
    /// TCP is encrypted, and verbs are used in the clear.
    #[default]
    Tcp,
    /// TCP is encrypted only if the peer wants that.
    Off,
    /// Nothing leaves the host in the clear, so verbs are not used. It needs a key.
    Required,
}

/// What one transport proves, and what it asks for.
#[derive(Clone)]
pub(crate) struct Terms {
    key: SharedKey,
    kind: TransportKind,
    wants_encryption: bool,
}

impl Terms {
    /// `None` if there is no key.
    pub(crate) fn of(config: &Config, kind: TransportKind) -> Option<Self> {
        let can_encrypt = !kind.is_host_local() && !kind.is_rdma();
        Some(Self {
            key: config.key.clone()?,
            kind,
            wants_encryption: can_encrypt && config.encryption != Encryption::Off,
        })
    }

    /// Ties a proof to its transport, so that it cannot be passed on to open a link of another
    /// kind. On verbs, which no NAT carries, it is also tied to the `target` that was dialled.
    fn prologue(&self, target: Option<SocketAddr>) -> Vec<u8> {
        let mut prologue = format!("rxm key 1 {}", self.kind).into_bytes();
        if let Some(target) = target.map(crate::address::canonical) {
            let ip = match target.ip() {
                // The kernel puts one in place of the other.
                ip if ip.is_loopback() || ip.is_unspecified() => Ipv6Addr::UNSPECIFIED,
                IpAddr::V4(ip) => ip.to_ipv6_mapped(),
                IpAddr::V6(ip) => ip,
            };
            prologue.extend(ip.octets());
            prologue.extend(target.port().to_be_bytes());
        }
        prologue
    }
}

/// Why an acceptor turns a connector away before its owner hears of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unproven {
    NoKey,
    WrongKey,
    /// A step after the first is not from whoever made that.
    Forged,
    /// Its time is up, its place is needed, or we are at fault. It may try again.
    Dropped,
}

impl Unproven {
    /// What the connector is told, in the clear.
    pub(crate) fn reject(self) -> PrivateData {
        let (reason, detail) = match self {
            Self::NoKey => (RejectReason::Refused, RejectDetail::KeyNeeded),
            Self::WrongKey | Self::Forged => (RejectReason::Refused, RejectDetail::WrongKey),
            Self::Dropped => (RejectReason::AlreadyConnected, RejectDetail::TooManyPeers),
        };
        let detail = Some(detail);
        Reject { reason, detail }.to_bytes()
    }

    /// What our owner is told, if it is the connector's fault.
    pub(crate) fn error(self) -> Option<Error> {
        let text = match self {
            Self::NoKey => "it has no key, and this endpoint has one",
            Self::WrongKey => "its key is not this endpoint's",
            Self::Forged => "its proof of the key was replayed, or changed on the way",
            Self::Dropped => return None,
        };
        Some(Error::new(ErrorKind::Refused, text))
    }
}
