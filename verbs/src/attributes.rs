//! The attributes that move a queue pair through its states. Names follow `ibv_modify_qp(3)`.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use crate::Access;
use crate::sys::c_struct;

/// A port's 128-bit global identifier. On RoCE it is an IP address.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C, align(8))]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// The IP address that this GID stands for on RoCE.
    pub fn to_ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }
}

impl From<IpAddr> for Gid {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self(ip.to_ipv6_mapped().octets()),
            IpAddr::V6(ip) => Self(ip.octets()),
        }
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Ipv6Addr::from(self.0), f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The state of a queue pair, as numbered by verbs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct QpState(pub u32);

impl QpState {
    /// As created.
    pub const RESET: Self = Self(0);
    /// Receives may be posted.
    pub const INIT: Self = Self(1);
    /// Ready to receive.
    pub const RTR: Self = Self(2);
    /// Ready to send.
    pub const RTS: Self = Self(3);
    /// Broken; posted work is flushed.
    pub const ERR: Self = Self(6);
}

bitflags::bitflags! {
    /// Which fields of [`QpAttributes`] a change applies.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct QpMask: u32 {
        /// `qp_state`.
        const STATE = 1;
        /// `cur_qp_state`.
        const CUR_STATE = 1 << 1;
        /// `en_sqd_async_notify`.
        const EN_SQD_ASYNC_NOTIFY = 1 << 2;
        /// `qp_access_flags`.
        const ACCESS_FLAGS = 1 << 3;
        /// `pkey_index`.
        const PKEY_INDEX = 1 << 4;
        /// `port_num`.
        const PORT = 1 << 5;
        /// `qkey`.
        const QKEY = 1 << 6;
        /// `ah_attr`.
        const AV = 1 << 7;
        /// `path_mtu`.
        const PATH_MTU = 1 << 8;
        /// `timeout`.
        const TIMEOUT = 1 << 9;
        /// `retry_cnt`.
        const RETRY_CNT = 1 << 10;
        /// `rnr_retry`.
        const RNR_RETRY = 1 << 11;
        /// `rq_psn`.
        const RQ_PSN = 1 << 12;
        /// `max_rd_atomic`.
        const MAX_QP_RD_ATOMIC = 1 << 13;
        /// The four `alt_` fields.
        const ALT_PATH = 1 << 14;
        /// `min_rnr_timer`.
        const MIN_RNR_TIMER = 1 << 15;
        /// `sq_psn`.
        const SQ_PSN = 1 << 16;
        /// `max_dest_rd_atomic`.
        const MAX_DEST_RD_ATOMIC = 1 << 17;
        /// `path_mig_state`.
        const PATH_MIG_STATE = 1 << 18;
        /// `cap`.
        const CAP = 1 << 19;
        /// `dest_qp_num`.
        const DEST_QPN = 1 << 20;
    }
}

c_struct! {
    /// The routed part of a path. RoCE always needs it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct GlobalRoute = whole "ibv_global_route" {
        /// The peer's GID.
        pub dgid: Gid,
        /// The 20-bit flow label.
        pub flow_label: u32,
        /// Our GID, as an index into the port's table.
        pub sgid_index: u8,
        /// The most routers to cross.
        pub hop_limit: u8,
        /// The traffic class.
        pub traffic_class: u8,
    }

    /// How to reach a peer's port.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct AddressVector = whole "ibv_ah_attr" {
        /// Used when `is_global` is 1.
        pub grh: GlobalRoute,
        /// The peer's local identifier, on InfiniBand.
        pub dlid: u16,
        /// The service level.
        pub sl: u8,
        /// The low bits of our local identifier.
        pub src_path_bits: u8,
        /// The code of a rate limit; 0 for none.
        pub static_rate: u8,
        /// 1 when `grh` applies.
        pub is_global: u8,
        /// Our port.
        pub port_num: u8,
    }

    /// The sizes of a queue pair.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct QpCapacity = whole "ibv_qp_cap" {
        /// Send requests outstanding.
        pub max_send_wr: u32,
        /// Receive requests outstanding; ignored with a shared receive queue.
        pub max_recv_wr: u32,
        /// Entries in one send request's list.
        pub max_send_sge: u32,
        /// Entries in one receive request's list.
        pub max_recv_sge: u32,
        /// Bytes that a send request can carry inline.
        pub max_inline_data: u32,
    }

    /// A queue pair's attributes. A [`QpMask`] says which of them count.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct QpAttributes = whole "ibv_qp_attr" {
        /// The state to move to.
        pub qp_state: QpState,
        /// The state to assume now.
        pub cur_qp_state: QpState,
        /// 1 to 5, for 256 to 4096 bytes.
        pub path_mtu: u32,
        /// 0 migrated, 1 rearm, 2 armed.
        pub path_mig_state: u32,
        /// The queue key, for datagrams.
        pub qkey: u32,
        /// The first packet sequence number to receive.
        pub rq_psn: u32,
        /// The first packet sequence number to send.
        pub sq_psn: u32,
        /// The peer's queue pair.
        pub dest_qp_num: u32,
        /// What the peer may do through this queue pair.
        pub qp_access_flags: Access,
        /// The sizes.
        pub cap: QpCapacity,
        /// The primary path.
        pub ah_attr: AddressVector,
        /// The alternate path.
        pub alt_ah_attr: AddressVector,
        /// The partition key, as an index into the port's table.
        pub pkey_index: u16,
        /// The same for the alternate path.
        pub alt_pkey_index: u16,
        /// 1 to hear when the send queue has drained.
        pub en_sqd_async_notify: u8,
        /// 1 while the send queue drains; read only.
        pub sq_draining: u8,
        /// Reads that we may have outstanding.
        pub max_rd_atomic: u8,
        /// Reads that the peer may have outstanding.
        pub max_dest_rd_atomic: u8,
        /// The code of the wait that we ask of a sender when no receive is posted.
        pub min_rnr_timer: u8,
        /// Our port.
        pub port_num: u8,
        /// The wait for an acknowledgement: 4.096 µs times two to this power.
        pub timeout: u8,
        /// Retries after a time-out, at most 7.
        pub retry_cnt: u8,
        /// Retries when the peer has no receive posted; 7 is without limit.
        pub rnr_retry: u8,
        /// Our port for the alternate path.
        pub alt_port_num: u8,
        /// `timeout` for the alternate path.
        pub alt_timeout: u8,
        /// A pacing limit in kbit/s.
        pub rate_limit: u32,
    }
}

impl QpAttributes {
    /// Nothing but the state.
    pub fn for_state(qp_state: QpState) -> Self {
        Self {
            qp_state,
            ..Self::default()
        }
    }
}
