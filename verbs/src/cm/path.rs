//! The path that the connection manager has found.

use crate::Gid;
use crate::sys::c_struct;

c_struct! {
    /// A resolved path, as the subnet administrator describes one.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct PathRecord = whole "ibv_sa_path_rec" {
        /// The peer's GID.
        pub dgid: Gid,
        /// Our GID.
        pub sgid: Gid,
        /// The peer's local identifier, big-endian.
        pub dlid: [u8; 2],
        /// Ours, big-endian.
        pub slid: [u8; 2],
        raw_traffic: i32,
        /// The flow label, big-endian.
        pub flow_label: [u8; 4],
        /// The most routers to cross.
        pub hop_limit: u8,
        /// The traffic class.
        pub traffic_class: u8,
        /// Non-zero when the path also works backwards.
        pub reversible: i32,
        numb_path: u8,
        _padding: u8,
        /// The partition key, big-endian.
        pub pkey: [u8; 2],
        /// The service level.
        pub sl: u8,
        mtu_selector: u8,
        /// 1 to 5, for 256 to 4096 bytes.
        pub mtu: u8,
        rate_selector: u8,
        /// The code of the rate.
        pub rate: u8,
        packet_life_time_selector: u8,
        /// 4.096 µs times two to this power.
        pub packet_life_time: u8,
        preference: u8,
    }
}
