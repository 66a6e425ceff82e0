//! What the connection manager needs to know of its local port.

use rxm_verbs::{AddressVector, GlobalRoute};

use crate::{Error, Gid, Guid, Path, Result, TimeCode};

/// A snapshot of one port's identity and tables.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// The adapter's GUID.
    pub guid: Guid,
    /// The port's number, from 1.
    pub number: u8,
    /// The port's base LID; 0 on RoCE.
    pub lid: u16,
    /// How many low bits of a LID select a path rather than a port.
    pub lid_mask_count: u8,
    /// Whether the port is RoCE, where every packet has a global header.
    pub ethernet: bool,
    /// The usable GIDs, each with its table index. The first match is used.
    pub gids: Vec<(u8, Gid)>,
    /// The partition table.
    pub pkeys: Vec<u16>,
    /// The longest that the adapter takes to acknowledge a packet.
    pub ack_delay: TimeCode,
}

impl Port {
    /// Port 1 of a RoCE adapter with one GID, in the default partition.
    pub fn new(guid: Guid, gid: Gid) -> Self {
        Self {
            guid,
            number: 1,
            lid: 0,
            lid_mask_count: 0,
            ethernet: true,
            gids: vec![(0, gid)],
            pkeys: vec![0xFFFF],
            // sysfs does not publish the real delay. Erring long only postpones a retransmission.
            ack_delay: TimeCode(16),
        }
    }

    /// The table index of `gid`.
    pub fn gid_index(&self, gid: Gid) -> Result<u8> {
        let entry = self.gids.iter().find(|entry| entry.1 == gid);
        entry.map(|entry| entry.0).ok_or(Error::ForeignGid(gid))
    }

    /// The table index of a partition, preferring full membership (the top bit).
    pub(crate) fn pkey_index(&self, pkey: u16) -> Result<u16> {
        let find = |wanted| {
            self.pkeys
                .iter()
                .position(|&entry| entry == wanted && entry << 1 != 0)
        };
        let index = find(pkey | 0x8000).or_else(|| find(pkey & 0x7FFF));
        index
            .map(|index| index as u16)
            .ok_or(Error::ForeignPartition(pkey))
    }

    /// How this port addresses packets along `path`, and the index of the path's partition.
    pub(crate) fn resolve(&self, path: &Path) -> Result<(AddressVector, u16)> {
        let address = AddressVector {
            grh: GlobalRoute {
                dgid: path.destination,
                flow_label: path.flow_label,
                sgid_index: self.gid_index(path.source)?,
                hop_limit: path.hop_limit,
                traffic_class: path.traffic_class,
            },
            dlid: path.destination_lid,
            sl: path.service_level,
            src_path_bits: (path.source_lid & ((1 << self.lid_mask_count.min(7)) - 1)) as u8,
            static_rate: path.rate,
            is_global: (self.ethernet || path.is_routed()).into(),
            port_num: self.number,
        };
        Ok((address, self.pkey_index(path.pkey)?))
    }
}
