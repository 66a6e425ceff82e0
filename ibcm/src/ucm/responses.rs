//! The responses, and the records within them.

use zerocopy::network_endian::{U16, U32, U64};

use super::records;

records! {
    /// The response to CREATE_ID.
    Created[4] {
        id: u32 = 0,
    }

    /// The response to DESTROY_ID.
    Destroyed[4] {
        events_reported: u32 = 0,
    }

    /// The response to ATTR_ID.
    IdAttr[24] {
        service_id: U64 = 0, service_mask: U64 = 8, local_id: U32 = 16, remote_id: U32 = 20,
    }

    /// `struct ib_user_path_rec`, whose order is not that of `ibv_sa_path_rec`.
    PathRecord[64] {
        dgid: [u8; 16] = 0, sgid: [u8; 16] = 16, dlid: U16 = 32, slid: U16 = 34,
        raw_traffic: u32 = 36, flow_label: U32 = 40, reversible: u32 = 44, mtu: u32 = 48,
        pkey: U16 = 52, hop_limit: u8 = 54, traffic_class: u8 = 55, numb_path: u8 = 56, sl: u8 = 57,
        mtu_selector: u8 = 58, rate_selector: u8 = 59, rate: u8 = 60,
        packet_life_time_selector: u8 = 61, packet_life_time: u8 = 62, preference: u8 = 63,
    }

    /// An address vector within [`QpAttr`].
    AhAttr[32] {
        dgid: [u8; 16] = 0, flow_label: u32 = 16, sgid_index: u8 = 20, hop_limit: u8 = 21,
        traffic_class: u8 = 22, grh_reserved: u8 = 23, dlid: u16 = 24, sl: u8 = 26,
        src_path_bits: u8 = 27, static_rate: u8 = 28, is_global: u8 = 29, port_num: u8 = 30,
        reserved: [u8; 1] = 31,
    }

    /// The response to INIT_QP_ATTR.
    QpAttr[144] {
        mask: u32 = 0, qp_state: u32 = 4, cur_qp_state: u32 = 8, path_mtu: u32 = 12,
        path_mig_state: u32 = 16, qkey: u32 = 20, rq_psn: u32 = 24, sq_psn: u32 = 28,
        dest_qp_num: u32 = 32, access_flags: u32 = 36, ah: AhAttr = 40, alt_ah: AhAttr = 72,
        max_send_wr: u32 = 104, max_recv_wr: u32 = 108, max_send_sge: u32 = 112,
        max_recv_sge: u32 = 116, max_inline_data: u32 = 120, pkey_index: u16 = 124,
        alt_pkey_index: u16 = 126, en_sqd_async_notify: u8 = 128, sq_draining: u8 = 129,
        max_rd_atomic: u8 = 130, max_dest_rd_atomic: u8 = 131, min_rnr_timer: u8 = 132,
        port_num: u8 = 133, timeout: u8 = 134, retry_cnt: u8 = 135, rnr_retry: u8 = 136,
        alt_port_num: u8 = 137, alt_timeout: u8 = 138, reserved: [u8; 5] = 139,
    }

    /// The response to EVENT. `body` starts with the record that `event` calls for.
    Event[192] {
        uid: u64 = 0, id: u32 = 8, event: u32 = 12, present: u32 = 16, padding: u32 = 20,
        body: [u8; 168] = 24,
    }

    /// The body of REQ_RECEIVED.
    ReqEvent[168] {
        primary_path: PathRecord = 0, alternate_path: PathRecord = 64, remote_ca_guid: U64 = 128,
        remote_qkey: u32 = 136, remote_qpn: u32 = 140, qp_type: u32 = 144, starting_psn: u32 = 148,
        responder_resources: u8 = 152, initiator_depth: u8 = 153,
        local_cm_response_timeout: u8 = 154, flow_control: u8 = 155,
        remote_cm_response_timeout: u8 = 156, retry_count: u8 = 157, rnr_retry_count: u8 = 158,
        srq: u8 = 159, port: u8 = 160, reserved: [u8; 7] = 161,
    }

    /// The body of REP_RECEIVED.
    RepEvent[32] {
        remote_ca_guid: U64 = 0, remote_qkey: u32 = 8, remote_qpn: u32 = 12, starting_psn: u32 = 16,
        responder_resources: u8 = 20, initiator_depth: u8 = 21, target_ack_delay: u8 = 22,
        failover_accepted: u8 = 23, flow_control: u8 = 24, rnr_retry_count: u8 = 25, srq: u8 = 26,
        reserved: [u8; 5] = 27,
    }

    /// The body of the five errors, of REJ_RECEIVED and of APR_RECEIVED.
    StatusEvent[4] {
        status: u32 = 0,
    }

    /// The body of MRA_RECEIVED.
    MraEvent[4] {
        timeout: u8 = 0, reserved: [u8; 3] = 1,
    }

    /// The body of SIDR_REQ_RECEIVED.
    SidrReqEvent[4] {
        pkey: u16 = 0, port: u8 = 2, reserved: [u8; 1] = 3,
    }

    /// The body of SIDR_REP_RECEIVED.
    SidrRepEvent[12] {
        status: u32 = 0, qkey: u32 = 4, qpn: u32 = 8,
    }
}

impl Event {
    /// In `present`: the kernel wrote private data.
    pub const HAS_DATA: u32 = 1;
    /// In `present`: the kernel wrote additional information.
    pub const HAS_INFO: u32 = 2;
    /// In `present`: the body has a primary path.
    pub const HAS_PRIMARY: u32 = 4;
    /// In `present`: the body has an alternate path.
    pub const HAS_ALTERNATE: u32 = 8;
}
