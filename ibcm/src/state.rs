//! What can be asked about an id.

use crate::{CommId, ServiceId};

/// Where an id is in its life. "Sent" and "Rcvd" name the last message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Free to listen or to send a request.
    Idle,
    /// Listening.
    Listen,
    /// Waiting for a REP.
    ReqSent,
    /// Waiting for a REP, for which the peer asked more time.
    MraReqRcvd,
    /// Owing a REP or REJ.
    ReqRcvd,
    /// Owing a REP or REJ, having asked for more time.
    MraReqSent,
    /// Waiting for an RTU.
    RepSent,
    /// Waiting for an RTU, for which the peer asked more time.
    MraRepRcvd,
    /// Owing an RTU or REJ.
    RepRcvd,
    /// Owing an RTU or REJ, having asked for more time.
    MraRepSent,
    /// Connected.
    Established,
    /// Waiting for a DREP.
    DreqSent,
    /// Owing a DREP.
    DreqRcvd,
    /// Waiting for the old connection's packets to leave the network.
    Timewait,
    /// Waiting for a SIDR_REP.
    SidrReqSent,
    /// Owing a SIDR_REP.
    SidrReqRcvd,
}

impl State {
    /// The state that this is a variant of: an MRA changes only timing.
    pub(crate) fn base(self) -> Self {
        match self {
            Self::MraReqRcvd => Self::ReqSent,
            Self::MraReqSent => Self::ReqRcvd,
            Self::MraRepRcvd => Self::RepSent,
            Self::MraRepSent => Self::RepRcvd,
            other => other,
        }
    }

    /// Whether enough is known to take a queue pair to `target`.
    pub(crate) fn can_configure(self, target: crate::QpState) -> bool {
        match self.base() {
            Self::ReqSent => target == crate::QpState::Init,
            Self::ReqRcvd | Self::RepSent | Self::RepRcvd | Self::Established => true,
            _ => false,
        }
    }
}

/// An id's service and communication ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// The service that it listens on, asked for or was asked for.
    pub service: ServiceId,
    /// The bits of `service` that count.
    pub service_mask: u64,
    /// This side's name for the connection; zero on rdma_cm.
    pub local_id: CommId,
    /// The peer's; zero until known, and on rdma_cm.
    pub remote_id: CommId,
}
