//! The commands, as in the kernel's `ib_user_cm.h`.

use zerocopy::network_endian::U64;

use super::{Command, Created, Destroyed, Event, IdAttr, QpAttr, records};

records! {
    /// Precedes every command. `input` and `output` are the sizes of the command and its response.
    Header[8] {
        cmd: u32 = 0, input: u16 = 4, output: u16 = 6,
    }

    /// CREATE_ID. Events carry `uid`.
    CreateId[16] {
        uid: u64 = 0, response: u64 = 8,
    }

    /// DESTROY_ID.
    DestroyId[16] {
        response: u64 = 0, id: u32 = 8, reserved: [u8; 4] = 12,
    }

    /// ATTR_ID.
    AttrId[16] {
        response: u64 = 0, id: u32 = 8, reserved: [u8; 4] = 12,
    }

    /// LISTEN.
    Listen[24] {
        service_id: U64 = 0, service_mask: U64 = 8, id: u32 = 16, reserved: [u8; 4] = 20,
    }

    /// NOTIFY, in ABI 5.
    Notify[8] {
        id: u32 = 0, event: u32 = 4,
    }

    /// ESTABLISH, which has NOTIFY's number in ABI 4.
    Establish[4] {
        id: u32 = 0,
    }

    /// SEND_REQ.
    SendReq[64] {
        id: u32 = 0, qpn: u32 = 4, qp_type: u32 = 8, psn: u32 = 12, sid: U64 = 16, data: u64 = 24,
        primary_path: u64 = 32, alternate_path: u64 = 40, len: u8 = 48, peer_to_peer: u8 = 49,
        responder_resources: u8 = 50, initiator_depth: u8 = 51, remote_cm_response_timeout: u8 = 52,
        flow_control: u8 = 53, local_cm_response_timeout: u8 = 54, retry_count: u8 = 55,
        rnr_retry_count: u8 = 56, max_cm_retries: u8 = 57, srq: u8 = 58, reserved: [u8; 5] = 59,
    }

    /// SEND_REP. It also sets the `uid` of an id that a request made.
    SendRep[40] {
        uid: u64 = 0, data: u64 = 8, id: u32 = 16, qpn: u32 = 20, psn: u32 = 24, len: u8 = 28,
        responder_resources: u8 = 29, initiator_depth: u8 = 30, target_ack_delay: u8 = 31,
        failover_accepted: u8 = 32, flow_control: u8 = 33, rnr_retry_count: u8 = 34, srq: u8 = 35,
        reserved: [u8; 4] = 36,
    }

    /// The body of SEND_RTU, SEND_DREQ and SEND_DREP.
    PrivateData[16] {
        data: u64 = 0, id: u32 = 8, len: u8 = 12, reserved: [u8; 3] = 13,
    }

    /// The body of SEND_REJ and SEND_APR.
    Info[32] {
        id: u32 = 0, status: u32 = 4, info: u64 = 8, data: u64 = 16, info_len: u8 = 24,
        data_len: u8 = 25, reserved: [u8; 6] = 26,
    }

    /// SEND_MRA. The top bit of `timeout` defers it until a duplicate arrives.
    SendMra[16] {
        data: u64 = 0, id: u32 = 8, len: u8 = 12, timeout: u8 = 13, reserved: [u8; 2] = 14,
    }

    /// SEND_LAP.
    SendLap[24] {
        path: u64 = 0, data: u64 = 8, id: u32 = 16, len: u8 = 20, reserved: [u8; 3] = 21,
    }

    /// SEND_SIDR_REQ. Most kernels ignore `pkey` and use the path's.
    SendSidrReq[40] {
        id: u32 = 0, timeout_ms: u32 = 4, sid: U64 = 8, data: u64 = 16, path: u64 = 24,
        pkey: u16 = 32, len: u8 = 34, max_cm_retries: u8 = 35, reserved: [u8; 4] = 36,
    }

    /// SEND_SIDR_REP.
    SendSidrRep[40] {
        id: u32 = 0, qpn: u32 = 4, qkey: u32 = 8, status: u32 = 12, info: u64 = 16, data: u64 = 24,
        info_len: u8 = 32, data_len: u8 = 33, reserved: [u8; 6] = 34,
    }

    /// EVENT. The lengths are the capacities of `data` and `info`.
    GetEvent[32] {
        response: u64 = 0, data: u64 = 8, info: u64 = 16, data_len: u8 = 24, info_len: u8 = 25,
        reserved: [u8; 6] = 26,
    }

    /// INIT_QP_ATTR.
    InitQpAttr[16] {
        response: u64 = 0, id: u32 = 8, qp_state: u32 = 12,
    }
}

macro_rules! commands {
    ($($code:literal $name:ident $(($body:ident))? -> $response:ty,)*) => {$(
        $(
            #[doc = concat!("Command ", $code, ", which shares its layout with others.")]
            #[derive(Clone, Copy, Debug, zerocopy::IntoBytes, zerocopy::Immutable)]
            #[repr(transparent)]
            pub struct $name(pub $body);
        )?

        impl Command for $name {
            const CODE: u32 = $code;
            type Response = $response;
        }
    )*};
}

commands! {
    0 CreateId -> Created,
    1 DestroyId -> Destroyed,
    2 AttrId -> IdAttr,
    3 Listen -> (),
    4 Notify -> (),
    4 Establish -> (),
    5 SendReq -> (),
    6 SendRep -> (),
    7 SendRtu(PrivateData) -> (),
    8 SendDreq(PrivateData) -> (),
    9 SendDrep(PrivateData) -> (),
    10 SendRej(Info) -> (),
    11 SendMra -> (),
    12 SendLap -> (),
    13 SendApr(Info) -> (),
    14 SendSidrReq -> (),
    15 SendSidrRep -> (),
    16 GetEvent -> Event,
    17 InitQpAttr -> QpAttr,
}
