//! The part of `<rdma/rdma_cma.h>` that callers never see.

use std::ffi::c_void;

use libc::{sockaddr, sockaddr_storage};

use super::library::c_functions;
use super::verbs;
use crate::cm::PathRecord;
use crate::{AddressVector, QpAttributes};

pub(crate) const OPTION_ID: i32 = 0;
pub(crate) const OPTION_ID_TOS: i32 = 0;
pub(crate) const OPTION_ID_AFONLY: i32 = 2;
pub(crate) const OPTION_ID_ACK_TIMEOUT: i32 = 3;

pub(crate) const ADDR_RESOLVED: u32 = 0;
pub(crate) const ADDR_ERROR: u32 = 1;
pub(crate) const ROUTE_RESOLVED: u32 = 2;
pub(crate) const ROUTE_ERROR: u32 = 3;
pub(crate) const CONNECT_REQUEST: u32 = 4;
pub(crate) const CONNECT_RESPONSE: u32 = 5;
pub(crate) const CONNECT_ERROR: u32 = 6;
pub(crate) const UNREACHABLE: u32 = 7;
pub(crate) const REJECTED: u32 = 8;
pub(crate) const ESTABLISHED: u32 = 9;
pub(crate) const DISCONNECTED: u32 = 10;
pub(crate) const DEVICE_REMOVAL: u32 = 11;
pub(crate) const ADDR_CHANGE: u32 = 14;
pub(crate) const TIMEWAIT_EXIT: u32 = 15;

c_struct! {
    pub(crate) struct EventChannel = whole "rdma_event_channel" {
        pub(crate) fd: i32,
    }

    pub(crate) struct Id = prefix "rdma_cm_id" {
        pub(crate) verbs: *mut verbs::Context,
        channel: *mut EventChannel,
        pub(crate) context: u64,
        qp: *mut verbs::Qp,
        pub(crate) source = "route.addr.src_storage": sockaddr_storage,
        pub(crate) destination = "route.addr.dst_storage": sockaddr_storage,
        _gids: [u64; 5],
        pub(crate) path = "route.path_rec": *const PathRecord,
        pub(crate) paths = "route.num_paths": i32,
        _padding: u32,
        pub(crate) ps: u32,
        pub(crate) port_num: u8,
    }

    #[derive(Clone, Copy)]
    pub(crate) struct ConnParam = whole "rdma_conn_param" {
        pub(crate) private_data: *const u8,
        pub(crate) private_data_len: u8,
        pub(crate) responder_resources: u8,
        pub(crate) initiator_depth: u8,
        pub(crate) flow_control: u8,
        pub(crate) retry_count: u8,
        pub(crate) rnr_retry_count: u8,
        pub(crate) srq: u8,
        pub(crate) qp_num: u32,
    }

    #[derive(Clone, Copy)]
    pub(crate) struct UdParam = whole "rdma_ud_param" {
        private_data: *const u8,
        private_data_len: u8,
        pub(crate) ah_attr: AddressVector,
        pub(crate) qp_num: u32,
        pub(crate) qkey: u32,
    }

    pub(crate) struct Event = whole "rdma_cm_event" {
        pub(crate) id: *mut Id,
        listen_id: *mut Id,
        pub(crate) event: u32,
        pub(crate) status: i32,
        pub(crate) param: EventParam,
    }
}

/// Both forms start with the private data.
#[repr(C)]
pub(crate) union EventParam {
    pub(crate) conn: ConnParam,
    pub(crate) ud: UdParam,
}

c_functions! {
    "librdmacm.so.1" from "librdmacm1";
    "RDMACM_1.0" fn rdma_create_event_channel() -> *mut EventChannel;
    "RDMACM_1.0" fn rdma_destroy_event_channel(*mut EventChannel);
    "RDMACM_1.0" fn rdma_get_cm_event(*mut EventChannel, *mut *mut Event) -> i32;
    "RDMACM_1.0" fn rdma_ack_cm_event(*mut Event) -> i32;
    "RDMACM_1.0" fn rdma_create_id(*mut EventChannel, *mut *mut Id, u64, u32) -> i32;
    "RDMACM_1.0" fn rdma_destroy_id(*mut Id) -> i32;
    "RDMACM_1.0" fn rdma_set_option(*mut Id, i32, i32, *const c_void, usize) -> i32;
    "RDMACM_1.0" fn rdma_bind_addr(*mut Id, *const sockaddr) -> i32;
    "RDMACM_1.0" fn rdma_listen(*mut Id, i32) -> i32;
    "RDMACM_1.0" fn rdma_resolve_addr(*mut Id, *const sockaddr, *const sockaddr, i32) -> i32;
    "RDMACM_1.0" fn rdma_resolve_route(*mut Id, i32) -> i32;
    "RDMACM_1.0" fn rdma_connect(*mut Id, *const ConnParam) -> i32;
    "RDMACM_1.0" fn rdma_accept(*mut Id, *const ConnParam) -> i32;
    "RDMACM_1.0" fn rdma_reject(*mut Id, *const u8, u8) -> i32;
    "RDMACM_1.0" fn rdma_notify(*mut Id, u32) -> i32;
    "RDMACM_1.0" fn rdma_disconnect(*mut Id) -> i32;
    "RDMACM_1.2" fn rdma_establish(*mut Id) -> i32;
    "RDMACM_1.2" fn rdma_init_qp_attr(*mut Id, *mut QpAttributes, *mut i32) -> i32;
}
