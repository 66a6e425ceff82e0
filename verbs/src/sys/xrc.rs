//! The part of `<infiniband/verbs.h>` for extended reliable connections.

use super::verbs::{Context, Cq, ExtendedContext, Pd, Qp, Srq};
use crate::QpCapacity;

pub(crate) const QPT_XRC_SEND: u32 = 9;
pub(crate) const QPT_XRC_RECV: u32 = 10;
pub(crate) const SRQT_XRC: u32 = 1;
pub(crate) const XRCD_INIT_ATTR_FD: u32 = 1;
pub(crate) const XRCD_INIT_ATTR_OFLAGS: u32 = 1 << 1;
pub(crate) const SRQ_INIT_ATTR_TYPE: u32 = 1;
pub(crate) const SRQ_INIT_ATTR_PD: u32 = 1 << 1;
pub(crate) const SRQ_INIT_ATTR_XRCD: u32 = 1 << 2;
pub(crate) const SRQ_INIT_ATTR_CQ: u32 = 1 << 3;
pub(crate) const QP_INIT_ATTR_PD: u32 = 1;
pub(crate) const QP_INIT_ATTR_XRCD: u32 = 1 << 1;
pub(crate) const QP_OPEN_ATTR_NUM: u32 = 1;
pub(crate) const QP_OPEN_ATTR_XRCD: u32 = 1 << 1;
pub(crate) const QP_OPEN_ATTR_TYPE: u32 = 1 << 3;

pub(crate) type Create<Init, Object> = unsafe extern "C" fn(*mut Context, *mut Init) -> *mut Object;
pub(crate) type GetSrqNum = unsafe extern "C" fn(*mut Srq, *mut u32) -> i32;
pub(crate) type CloseXrcd = unsafe extern "C" fn(*mut Xrcd) -> i32;

/// The driver's entry points, which libibverbs does not export.
#[derive(Debug)]
pub(crate) struct Calls {
    pub(crate) open_qp: Create<QpOpenAttr, Qp>,
    pub(crate) create_qp_ex: Create<QpInitAttrEx, Qp>,
    pub(crate) get_srq_num: GetSrqNum,
    pub(crate) create_srq_ex: Create<SrqInitAttrEx, Srq>,
    pub(crate) open_xrcd: Create<XrcdInitAttr, Xrcd>,
    pub(crate) close_xrcd: CloseXrcd,
}

impl Calls {
    /// # Safety
    /// The whole table exists.
    pub(crate) unsafe fn of(table: *const ExtendedContext) -> Option<Self> {
        // SAFETY: the caller's promise; the entries are fixed once the context is open.
        unsafe {
            Some(Self {
                open_qp: (*table).open_qp?,
                create_qp_ex: (*table).create_qp_ex?,
                get_srq_num: (*table).get_srq_num?,
                create_srq_ex: (*table).create_srq_ex?,
                open_xrcd: (*table).open_xrcd?,
                close_xrcd: (*table).close_xrcd?,
            })
        }
    }
}

c_struct! {
    pub(crate) struct Xrcd = whole "ibv_xrcd" {
        context: *mut Context,
    }

    pub(crate) struct XrcdInitAttr = whole "ibv_xrcd_init_attr" {
        pub(crate) comp_mask: u32,
        pub(crate) fd: i32,
        pub(crate) oflags: i32,
    }

    #[derive(Default)]
    pub(crate) struct SrqInitAttrEx = whole "ibv_srq_init_attr_ex" {
        pub(crate) srq_context: usize,
        pub(crate) max_wr = "attr.max_wr": u32,
        pub(crate) max_sge = "attr.max_sge": u32,
        pub(crate) srq_limit = "attr.srq_limit": u32,
        pub(crate) comp_mask: u32,
        pub(crate) srq_type: u32,
        pub(crate) pd: *mut Pd,
        pub(crate) xrcd: *mut Xrcd,
        pub(crate) cq: *mut Cq,
        pub(crate) tm_cap: [u32; 2],
    }

    /// Drivers copy all of it, so it is declared whole.
    #[derive(Default)]
    pub(crate) struct QpInitAttrEx = whole "ibv_qp_init_attr_ex" {
        pub(crate) qp_context: usize,
        pub(crate) send_cq: *mut Cq,
        pub(crate) recv_cq: *mut Cq,
        pub(crate) srq: *mut Srq,
        pub(crate) cap: QpCapacity,
        pub(crate) qp_type: u32,
        pub(crate) sq_sig_all: i32,
        pub(crate) comp_mask: u32,
        pub(crate) pd: *mut Pd,
        pub(crate) xrcd: *mut Xrcd,
        pub(crate) _rest: [u64; 7],
    }

    pub(crate) struct QpOpenAttr = whole "ibv_qp_open_attr" {
        pub(crate) comp_mask: u32,
        pub(crate) qp_num: u32,
        pub(crate) xrcd: *mut Xrcd,
        pub(crate) qp_context: usize,
        pub(crate) qp_type: u32,
    }
}
