//! What the two sides of a handshake tell each other.

use crate::sys::rdmacm;
use crate::{Error, QpAttributes, QpState, QueuePair};

/// 0.64 ms. The kernel's choice stalls a sender for 655 ms each time that receives run out.
const RNR_TIMER: u8 = 12;
/// Not 7, because Soft-RoCE takes that as no limit and would retry for ever.
const RETRIES: u8 = 6;

/// What one side states in a handshake.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parameters {
    /// This side's queue pair.
    pub qp_num: u32,
    /// Whether it receives through a shared queue.
    pub srq: bool,
    /// Reads that it serves at once.
    pub responder_resources: u8,
    /// Reads that it has outstanding.
    pub initiator_depth: u8,
    /// Whether it has end-to-end flow control in hardware.
    pub flow_control: bool,
    /// Retries after a time-out for both sides, at most 7. Only the connector's counts.
    pub retry_count: u8,
    /// The *peer's* retries when this side has no receive posted; 7 is without limit.
    pub rnr_retry_count: u8,
}

impl Parameters {
    /// The states that make a prepared queue pair ready to send. The first is repeated, because its
    /// access rights are known only once the peer has spoken.
    pub const ACTIVATION: [QpState; 3] = [QpState::INIT, QpState::RTR, QpState::RTS];

    /// The most that `queue_pair`'s device can do, with the most retries.
    pub fn for_queue_pair(queue_pair: &QueuePair) -> Self {
        let limits = queue_pair.context().limits();
        Self {
            qp_num: queue_pair.number(),
            srq: queue_pair.has_shared_receives(),
            responder_resources: limits.responder_resources,
            initiator_depth: limits.initiator_depth,
            flow_control: true,
            retry_count: RETRIES,
            rnr_retry_count: 7,
        }
    }

    /// Lowers the read depths to those in the peer's request or response.
    #[must_use]
    pub fn limited_by(mut self, event: &Self) -> Self {
        self.responder_resources = self.responder_resources.min(event.responder_resources);
        self.initiator_depth = self.initiator_depth.min(event.initiator_depth);
        self
    }

    /// A connection manager's `attributes`, with these read depths, a short wait for receives and
    /// a limit on retries, whatever the peer asked for.
    pub fn applied_to(&self, attributes: QpAttributes) -> QpAttributes {
        QpAttributes {
            max_dest_rd_atomic: self.responder_resources,
            max_rd_atomic: self.initiator_depth,
            min_rnr_timer: RNR_TIMER,
            retry_cnt: RETRIES,
            ..attributes
        }
    }

    pub(super) fn from_c(raw: &rdmacm::ConnParam) -> Self {
        Self {
            qp_num: raw.qp_num,
            srq: raw.srq != 0,
            responder_resources: raw.responder_resources,
            initiator_depth: raw.initiator_depth,
            flow_control: raw.flow_control != 0,
            retry_count: raw.retry_count,
            rnr_retry_count: raw.rnr_retry_count,
        }
    }

    pub(super) fn to_c(self, data: &[u8]) -> Result<rdmacm::ConnParam, Error> {
        Ok(rdmacm::ConnParam {
            private_data: data.as_ptr(),
            private_data_len: data_len(data)?,
            responder_resources: self.responder_resources,
            initiator_depth: self.initiator_depth,
            flow_control: self.flow_control.into(),
            retry_count: self.retry_count,
            rnr_retry_count: self.rnr_retry_count,
            srq: self.srq.into(),
            qp_num: self.qp_num,
        })
    }
}

pub(super) fn data_len(data: &[u8]) -> Result<u8, Error> {
    u8::try_from(data.len()).map_err(|_| Error::PrivateDataTooLong(data.len()))
}
