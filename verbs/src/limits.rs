//! Asking a device what it can do.

use std::ptr;

use crate::Error;
use crate::context::extended;
use crate::error::check;
use crate::sys::{Owned, verbs};

const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;
const SOFT_IWARP_VENDOR: u32 = 0x62_6d74;
const MICROSOFT: u32 = 0x1414;

/// What a device can do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The node's globally unique identifier.
    pub node_guid: u64,
    /// Ports, which are numbered from 1.
    pub ports: u8,
    /// Bytes in one registration.
    pub max_mr_size: u64,
    /// Queue pairs.
    pub max_qp: u32,
    /// Requests outstanding on one queue.
    pub max_qp_wr: u32,
    /// Entries in one request's list.
    pub max_sge: u32,
    /// Entries in one read's list.
    pub max_sge_rd: u32,
    /// Entries in one completion queue.
    pub max_cqe: u32,
    /// Requests in one shared receive queue; 0 when the device has none.
    pub max_srq_wr: u32,
    /// Reads that a queue pair can serve at once.
    pub responder_resources: u8,
    /// Reads that a queue pair can have outstanding.
    pub initiator_depth: u8,
    /// The longest delay of an acknowledgement: 4.096 µs times two to this power.
    pub ack_delay: u8,
    /// Whether it has type 2 memory windows.
    pub memory_windows: bool,
    /// Whether reliable connections can use memory that is paged in on demand.
    pub on_demand_paging: bool,
    /// Whether it has extended reliable connections.
    pub xrc: bool,
    /// Whether it speaks iWARP, which has no immediate data.
    pub iwarp: bool,
    /// Whether it is Soft-RoCE, the kernel's software device.
    pub soft_roce: bool,
    /// Whether it is siw, the kernel's software iWARP device.
    pub soft_iwarp: bool,
    /// Whether its driver copies the bytes of an inline request.
    pub inline: bool,
}

pub(crate) fn query(api: &verbs::Api, context: &Owned<verbs::Context>) -> Result<Limits, Error> {
    let mut raw = verbs::DeviceAttr::default();
    // SAFETY: the context is live and `raw` is writable.
    check("ibv_query_device", unsafe {
        (api.ibv_query_device)(context.as_ptr(), &mut raw)
    })?;
    let windows = verbs::DEVICE_MEM_WINDOW_TYPE_2A | verbs::DEVICE_MEM_WINDOW_TYPE_2B;
    let byte = |value: u32| u8::try_from(value).unwrap_or(u8::MAX);
    let is_mana = is_mana(api, context, raw.vendor_id);
    Ok(Limits {
        node_guid: u64::from_be_bytes(raw.node_guid),
        ports: raw.phys_port_cnt,
        max_mr_size: raw.max_mr_size,
        max_qp: raw.max_qp,
        max_qp_wr: raw.max_qp_wr,
        max_sge: raw.max_sge,
        max_sge_rd: raw.max_sge_rd,
        max_cqe: raw.max_cqe,
        max_srq_wr: if raw.max_srq > 0 { raw.max_srq_wr } else { 0 },
        responder_resources: byte(raw.max_qp_rd_atom),
        initiator_depth: byte(raw.max_qp_init_rd_atom),
        ack_delay: raw.local_ca_ack_delay,
        memory_windows: raw.max_mw > 0 && raw.device_cap_flags & windows != 0 && !is_mana,
        on_demand_paging: has_on_demand_paging(context),
        xrc: raw.device_cap_flags & verbs::DEVICE_XRC != 0,
        // SAFETY: an open context keeps its device live.
        iwarp: unsafe { (*(*context.as_ptr()).device).transport_type } == verbs::TRANSPORT_IWARP,
        soft_roce: raw.vendor_id == SOFT_ROCE_VENDOR,
        soft_iwarp: raw.vendor_id == SOFT_IWARP_VENDOR,
        inline: !is_mana,
    })
}

/// mana accepts an inline size and then ignores the flag, and `ibv_post_send` binds no window there.
/// In Linux 6.12 it states neither a vendor nor a longest message.
fn is_mana(api: &verbs::Api, context: &Owned<verbs::Context>, vendor: u32) -> bool {
    let mut port = verbs::PortAttr::default();
    // SAFETY: the context is live and `port` is as large as this symbol's version writes.
    let answered = unsafe { (api.ibv_query_port)(context.as_ptr(), 1, &mut port) } == 0;
    [0, MICROSOFT].contains(&vendor) || (answered && port.max_msg_sz == 0)
}

fn has_on_demand_paging(context: &Owned<verbs::Context>) -> bool {
    let mut raw = verbs::DeviceAttrEx::default();
    // SAFETY: `extended` vouches for the table, and the driver writes at most the size it is told.
    let answered = unsafe {
        extended(context.as_ptr())
            .and_then(|table| (*table).query_device_ex)
            .is_some_and(|query| {
                query(context.as_ptr(), ptr::null(), &mut raw, size_of_val(&raw)) == 0
            })
    };
    answered
        && raw.odp_caps & verbs::ODP_SUPPORT != 0
        && raw.rc_odp_caps & verbs::ODP_RC_TRANSFERS == verbs::ODP_RC_TRANSFERS
}
