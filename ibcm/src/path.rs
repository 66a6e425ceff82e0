//! Paths between two ports.

use std::net::IpAddr;

use crate::error::check_bits;
use crate::{Gid, Result, TimeCode};

/// A path's largest packet payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mtu {
    /// 256 bytes.
    B256 = 1,
    /// 512 bytes.
    B512 = 2,
    /// 1024 bytes: the most that fits a standard Ethernet frame.
    #[default]
    B1024 = 3,
    /// 2048 bytes.
    B2048 = 4,
    /// 4096 bytes.
    B4096 = 5,
}

impl Mtu {
    /// The MTU with this code, as on the wire and in `enum ibv_mtu`.
    pub fn from_code(code: u32) -> Option<Self> {
        [
            Self::B256,
            Self::B512,
            Self::B1024,
            Self::B2048,
            Self::B4096,
        ]
        .into_iter()
        .find(|&mtu| mtu as u32 == code)
    }
}

/// The way from a local port (the source) to a remote one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Path {
    /// The local GID.
    pub source: Gid,
    /// The remote GID.
    pub destination: Gid,
    /// The local LID; unused on RoCE.
    pub source_lid: u16,
    /// The remote LID; unused on RoCE.
    pub destination_lid: u16,
    /// The 20-bit flow label.
    pub flow_label: u32,
    /// Above 1, the path leaves the subnet and packets carry a global header.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
    /// The partition key.
    pub pkey: u16,
    /// The four-bit service level.
    pub service_level: u8,
    /// The largest packet payload.
    pub mtu: Mtu,
    /// The six-bit rate code, as in `enum ibv_rate`; 0 is the port's full rate.
    pub rate: u8,
    /// The longest that a packet takes one way.
    pub packet_lifetime: TimeCode,
}

impl Path {
    /// A path within an InfiniBand subnet's default partition, from each end's GID and LID.
    pub fn infiniband(source: (Gid, u16), destination: (Gid, u16)) -> Self {
        Self {
            source: source.0,
            source_lid: source.1,
            destination: destination.0,
            destination_lid: destination.1,
            pkey: 0xFFFF,
            packet_lifetime: TimeCode(18),
            ..Self::default()
        }
    }

    /// A RoCE v2 path between two IP addresses.
    pub fn roce(source: IpAddr, destination: IpAddr) -> Self {
        Self {
            hop_limit: 64,
            ..Self::infiniband((source.into(), 0), (destination.into(), 0))
        }
    }

    /// The same path as its other end sees it.
    pub fn reversed(self) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
            source_lid: self.destination_lid,
            destination_lid: self.source_lid,
            ..self
        }
    }

    pub(crate) fn is_routed(&self) -> bool {
        self.hop_limit > 1
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_bits("the flow label", self.flow_label, 20)?;
        check_bits("the service level", self.service_level, 4)?;
        check_bits("the rate", self.rate, 6)?;
        check_bits("the packet lifetime", self.packet_lifetime.0, 5)
    }
}
