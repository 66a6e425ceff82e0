//! The messages that describe queue pairs and paths: REQ, REP and LAP.

use super::{Fields, Ids, Padded};
use crate::{CommId, Gid, Guid, Psn, Qpn, ServiceId, TimeCode, limits};

/// A path within a REQ or LAP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PathBlock {
    /// The sender's LID, or 0xFFFF on a routed path. Zero in a REQ's unused alternate path.
    pub local_lid: u16,
    /// The receiver's LID, or 0xFFFF on a routed path.
    pub remote_lid: u16,
    /// The sender's GID.
    pub local_gid: Gid,
    /// The receiver's GID.
    pub remote_gid: Gid,
    /// The flow label.
    pub flow_label: u32,
    /// The rate code.
    pub rate: u8,
    /// The traffic class.
    pub traffic_class: u8,
    /// The hop limit.
    pub hop_limit: u8,
    /// The service level.
    pub service_level: u8,
    /// Whether both ends are in one subnet.
    pub subnet_local: bool,
    /// The acknowledgement time-out for the receiver's queue pair.
    pub ack_timeout: TimeCode,
}

impl PathBlock {
    /// REQ and LAP order the rate, traffic class and hop limit differently; `rate` and `class` say where.
    fn fields(&mut self, f: &mut Fields<'_>, at: usize, rate: usize, class: usize) {
        f.int(at, 0, 16, &mut self.local_lid);
        f.int(at + 2, 0, 16, &mut self.remote_lid);
        f.bytes(at + 4, &mut self.local_gid.0);
        f.bytes(at + 20, &mut self.remote_gid.0);
        f.int(at + 36, 0, 20, &mut self.flow_label);
        f.int(at + rate, 2, 6, &mut self.rate);
        f.int(at + class, 0, 8, &mut self.traffic_class);
        f.int(at + class + 1, 0, 8, &mut self.hop_limit);
        f.int(at + 42, 0, 4, &mut self.service_level);
        f.int(at + 42, 4, 1, &mut self.subnet_local);
        f.int(at + 43, 0, 5, &mut self.ack_timeout);
    }
}

/// A connection request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Req {
    /// The sender's communication id.
    pub sender: CommId,
    /// The service asked for.
    pub service: ServiceId,
    /// The sender's adapter.
    pub guid: Guid,
    /// The sender's Q_Key.
    pub qkey: u32,
    /// The sender's queue pair.
    pub qpn: Qpn,
    /// Reads and atomics that the sender can serve at once.
    pub responder_resources: u8,
    /// Reads and atomics that the sender will have in flight.
    pub initiator_depth: u8,
    /// How long the receiver may take to answer.
    pub remote_response_timeout: TimeCode,
    /// 0 RC, 1 UC, 2 RD, 3 extended.
    pub transport: u8,
    /// Whether the sender has end-to-end flow control.
    pub flow_control: bool,
    /// The starting sequence number.
    pub psn: Psn,
    /// How long the sender may take to answer.
    pub local_response_timeout: TimeCode,
    /// Retransmissions after a time-out.
    pub retry_count: u8,
    /// The partition.
    pub pkey: u16,
    /// The [`Mtu`](crate::Mtu) code.
    pub mtu: u8,
    /// Retransmissions while the sender has no receive posted.
    pub rnr_retry_count: u8,
    /// Repetitions of an unanswered CM message.
    pub max_retries: u8,
    /// Whether the sender uses a shared receive queue.
    pub srq: bool,
    /// With transport 3: 1 is XRC.
    pub extended_transport: u8,
    /// The primary path.
    pub primary: PathBlock,
    /// The alternate path.
    pub alternate: PathBlock,
    /// The application's bytes.
    pub private_data: Padded<{ limits::REQ }>,
}

impl Req {
    pub(super) fn fields(&mut self, f: &mut Fields<'_>) {
        f.int(0, 0, 32, &mut self.sender);
        f.int(8, 0, 64, &mut self.service);
        f.int(16, 0, 64, &mut self.guid);
        f.int(28, 0, 32, &mut self.qkey);
        f.int(32, 0, 24, &mut self.qpn);
        f.int(35, 0, 8, &mut self.responder_resources);
        f.int(39, 0, 8, &mut self.initiator_depth);
        f.int(43, 0, 5, &mut self.remote_response_timeout);
        f.int(43, 5, 2, &mut self.transport);
        f.int(43, 7, 1, &mut self.flow_control);
        f.int(44, 0, 24, &mut self.psn);
        f.int(47, 0, 5, &mut self.local_response_timeout);
        f.int(47, 5, 3, &mut self.retry_count);
        f.int(48, 0, 16, &mut self.pkey);
        f.int(50, 0, 4, &mut self.mtu);
        f.int(50, 5, 3, &mut self.rnr_retry_count);
        f.int(51, 0, 4, &mut self.max_retries);
        f.int(51, 4, 1, &mut self.srq);
        f.int(51, 5, 3, &mut self.extended_transport);
        self.primary.fields(f, 52, 39, 40);
        self.alternate.fields(f, 96, 39, 40);
        f.bytes(140, &mut self.private_data.0);
    }
}

/// The reply that accepts a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rep {
    /// The connection.
    pub ids: Ids,
    /// The sender's Q_Key.
    pub qkey: u32,
    /// The sender's queue pair, except for XRC.
    pub qpn: Qpn,
    /// The sender's queue pair, for XRC.
    pub eecn: Qpn,
    /// The starting sequence number.
    pub psn: Psn,
    /// Reads and atomics that the sender can serve at once.
    pub responder_resources: u8,
    /// Reads and atomics that the sender will have in flight.
    pub initiator_depth: u8,
    /// The sender's acknowledgement delay.
    pub target_ack_delay: TimeCode,
    /// The answer to an alternate path.
    pub failover: u8,
    /// Whether the sender has end-to-end flow control.
    pub flow_control: bool,
    /// Retransmissions while the sender has no receive posted.
    pub rnr_retry_count: u8,
    /// Whether the sender uses a shared receive queue.
    pub srq: bool,
    /// The sender's adapter.
    pub guid: Guid,
    /// The application's bytes.
    pub private_data: Padded<{ limits::REP }>,
}

impl Rep {
    pub(super) fn fields(&mut self, f: &mut Fields<'_>) {
        self.ids.fields(f);
        f.int(8, 0, 32, &mut self.qkey);
        f.int(12, 0, 24, &mut self.qpn);
        f.int(16, 0, 24, &mut self.eecn);
        f.int(20, 0, 24, &mut self.psn);
        f.int(24, 0, 8, &mut self.responder_resources);
        f.int(25, 0, 8, &mut self.initiator_depth);
        f.int(26, 0, 5, &mut self.target_ack_delay);
        f.int(26, 5, 2, &mut self.failover);
        f.int(26, 7, 1, &mut self.flow_control);
        f.int(27, 0, 3, &mut self.rnr_retry_count);
        f.int(27, 3, 1, &mut self.srq);
        f.int(28, 0, 64, &mut self.guid);
        f.bytes(36, &mut self.private_data.0);
    }
}

/// A proposal of a new alternate path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lap {
    /// The connection.
    pub ids: Ids,
    /// The receiver's queue pair.
    pub remote_qpn: Qpn,
    /// How long the receiver may take to answer.
    pub remote_response_timeout: TimeCode,
    /// The path.
    pub path: PathBlock,
    /// The application's bytes.
    pub private_data: Padded<{ limits::LAP }>,
}

impl Lap {
    pub(super) fn fields(&mut self, f: &mut Fields<'_>) {
        self.ids.fields(f);
        f.int(12, 0, 24, &mut self.remote_qpn);
        f.int(15, 0, 5, &mut self.remote_response_timeout);
        self.path.fields(f, 20, 41, 39);
        f.bytes(64, &mut self.private_data.0);
    }
}
