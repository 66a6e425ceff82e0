//! Flags, enumerations and error numbers.

use std::ffi::c_int;

macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub(crate) const $name: $type = $value;)*)*

        #[cfg(test)]
        pub(super) fn facts(facts: &mut Vec<(String, u64)>) {
            $($(facts.push((stringify!($name).into(), $name as u64));)*)*
        }
    };
}

constants! {
    u64 {
        FI_MSG = 1 << 1, FI_RMA = 1 << 2, FI_TAGGED = 1 << 3, FI_ATOMIC = 1 << 4,
        FI_READ = 1 << 8, FI_WRITE = 1 << 9, FI_RECV = 1 << 10, FI_SEND = 1 << 11,
        FI_REMOTE_READ = 1 << 12, FI_REMOTE_WRITE = 1 << 13,
        FI_MULTI_RECV = 1 << 16, FI_REMOTE_CQ_DATA = 1 << 17, FI_MORE = 1 << 18, FI_PEEK = 1 << 19,
        FI_FENCE = 1 << 21,
        FI_COMPLETION = 1 << 24, FI_EVENT = 1 << 24, FI_INJECT = 1 << 25,
        FI_INJECT_COMPLETE = 1 << 26, FI_TRANSMIT_COMPLETE = 1 << 27,
        FI_DELIVERY_COMPLETE = 1 << 28, FI_AFFINITY = 1 << 29,
        FI_COMMIT_COMPLETE = 1 << 30, FI_MATCH_COMPLETE = 1 << 31,
        FI_LOCAL_COMM = 1 << 51, FI_REMOTE_COMM = 1 << 52, FI_NUMERICHOST = 1 << 55,
        FI_RMA_EVENT = 1 << 56, FI_SOURCE = 1 << 57, FI_DIRECTED_RECV = 1 << 59,
        FI_DISCARD = 1 << 58, FI_CLAIM = 1 << 59, FI_SELECTIVE_COMPLETION = 1 << 59,
        FI_SYNC_ERR = 1 << 58, FI_SYMMETRIC = 1 << 59,
        FI_FETCH_ATOMIC = 1 << 58, FI_COMPARE_ATOMIC = 1 << 59,

        FI_ORDER_RAR = 1 << 0, FI_ORDER_RAW = 1 << 1, FI_ORDER_WAW = 1 << 4,
        FI_ORDER_RAS = 1 << 2, FI_ORDER_WAS = 1 << 5, FI_ORDER_SAW = 1 << 7, FI_ORDER_SAS = 1 << 8,
        FI_ORDER_RMA_RAR = 1 << 32, FI_ORDER_RMA_RAW = 1 << 33, FI_ORDER_RMA_WAW = 1 << 35,
        FI_ORDER_ATOMIC_RAR = 1 << 36, FI_ORDER_ATOMIC_RAW = 1 << 37,
        FI_ORDER_ATOMIC_WAR = 1 << 38, FI_ORDER_ATOMIC_WAW = 1 << 39,

        FI_ADDR_UNSPEC = u64::MAX, FI_ADDR_NOTAVAIL = u64::MAX,
    }
    u32 {
        FI_FORMAT_UNSPEC = 0, FI_SOCKADDR = 1, FI_SOCKADDR_IN = 2, FI_SOCKADDR_IN6 = 3,
        FI_EP_RDM = 3, FI_PROTO_RXM = 11,
        FI_AV_MAP = 1, FI_AV_TABLE = 2, FI_AV_COMPLETE = 5,
        FI_PROGRESS_AUTO = 1, FI_PROGRESS_MANUAL = 2,
        FI_THREAD_SAFE = 1,  FI_THREAD_ENDPOINT = 5,
        FI_RM_ENABLED = 2,
        FI_MR_BASIC = 1, FI_MR_SCALABLE = 2, FI_MR_LOCAL = 1 << 2,
        FI_MR_VIRT_ADDR = 1 << 4, FI_MR_ALLOCATED = 1 << 5, FI_MR_PROV_KEY = 1 << 6,
        FI_WAIT_NONE = 0, FI_WAIT_UNSPEC = 1, FI_WAIT_FD = 3, FI_WAIT_YIELD = 5, FI_WAIT_POLLFD = 6,
        FI_CQ_FORMAT_UNSPEC = 0, FI_CQ_FORMAT_CONTEXT = 1, FI_CQ_FORMAT_MSG = 2,
        FI_CQ_FORMAT_DATA = 3, FI_CQ_FORMAT_TAGGED = 4, FI_CQ_COND_THRESHOLD = 1,
        FI_CNTR_EVENTS_COMP = 0,
    }
    usize {
        FI_CLASS_FABRIC = 1, FI_CLASS_DOMAIN = 2, FI_CLASS_EP = 3, FI_CLASS_AV = 11,
        FI_CLASS_MR = 12, FI_CLASS_EQ = 13, FI_CLASS_CQ = 14, FI_CLASS_CNTR = 15,
        FI_CLASS_POLL = 17,
    }
    c_int {
        FI_GETOPSFLAG = 2, FI_SETOPSFLAG = 3, FI_GETWAIT = 5, FI_ENABLE = 6, FI_GETWAITOBJ = 16,
        FI_OPT_ENDPOINT = 0, FI_OPT_MIN_MULTI_RECV = 0,
        FI_OPT_BUFFERED_MIN = 2, FI_OPT_BUFFERED_LIMIT = 3,
        FI_PARAM_STRING = 0,
        FI_LOG_CORE = 0, FI_LOG_WARN = 0, FI_LOG_INFO = 2, FI_LOG_DEBUG = 3,

        FI_EOTHER = 256, FI_ETOOSMALL = 257, FI_EOPBADSTATE = 258, FI_EAVAIL = 259,
        FI_EBADFLAGS = 260, FI_ENOEQ = 261, FI_EDOMAIN = 262, FI_ENOCQ = 263, FI_ETRUNC = 265,
        FI_ENOKEY = 266, FI_ENOAV = 267, FI_EOVERRUN = 268,
    }
}

/// Values that libfabric 1.17's headers do not have.
pub(crate) mod newer {
    use std::ffi::c_int;
    use std::ops::RangeInclusive;

    /// Private to libfabric: one of its providers is looking for another to run on.
    pub(crate) const OFI_CORE_PROV_ONLY: u64 = 1 << 59;
    pub(crate) const FI_AV_USER_ID: u64 = 1 << 41;
    pub(crate) const FI_FIREWALL_ADDR: u64 = 1 << 42;
    pub(crate) const FI_MR_DMABUF: u64 = 1 << 40;
    pub(crate) const FI_SOCKADDR_IP: u32 = 17;
    pub(crate) const FI_PROGRESS_CONTROL_UNIFIED: u32 = 3;
    pub(crate) const FI_MR_SINGLE_USE: u64 = 1 << 41;
    /// The largest message, tagged message, and read or write.
    pub(crate) const FI_OPT_MAX_SIZES: RangeInclusive<c_int> = 12..=14;
    pub(crate) const FI_OPT_MAX_ATOMIC_SIZE: c_int = 15;
    /// The largest inject of each of those three.
    pub(crate) const FI_OPT_INJECT_SIZES: RangeInclusive<c_int> = 16..=18;
    pub(crate) const FI_OPT_INJECT_ATOMIC_SIZE: c_int = 19;
}
