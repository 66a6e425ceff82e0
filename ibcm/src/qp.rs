//! Queue pairs: their types, their news, and the attributes that a handshake settles.

use rxm_verbs::{QpAttributes, QpMask, QueuePair};

use crate::Result;

/// A connected queue pair's transport, numbered as in `enum ibv_qp_type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpType {
    /// Reliable connection.
    #[default]
    Rc = 2,
    /// Unreliable connection.
    Uc = 3,
    /// The sending, connecting end of an XRC connection.
    XrcInitiator = 9,
    /// The receiving, accepting end of an XRC connection.
    XrcTarget = 10,
}

impl QpType {
    /// The type with this number.
    pub fn from_code(code: u32) -> Option<Self> {
        [Self::Rc, Self::Uc, Self::XrcInitiator, Self::XrcTarget]
            .into_iter()
            .find(|&kind| kind as u32 == code)
    }
}

/// The states that a queue pair passes through as it connects, numbered as in `enum ibv_qp_state`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QpState {
    /// Receives can be posted.
    #[default]
    Init = 1,
    /// Ready to receive.
    Rtr = 2,
    /// Ready to send.
    Rts = 3,
}

/// What the queue pair's asynchronous events tell the connection manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notification {
    /// Data arrived before the RTU (`IBV_EVENT_COMM_EST`).
    Established = 4,
    /// The queue pair moved to its alternate path (`IBV_EVENT_PATH_MIG`).
    PathMigrated = 6,
}

/// The arguments of one `ibv_modify_qp` call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpAttr {
    /// The values.
    pub attributes: QpAttributes,
    /// Which of them count.
    pub mask: QpMask,
}

impl QpAttr {
    /// Modifies `queue_pair`.
    pub fn apply(&self, queue_pair: &QueuePair) -> Result<()> {
        Ok(queue_pair.modify(&self.attributes, self.mask)?)
    }
}

impl From<QpState> for rxm_verbs::QpState {
    fn from(state: QpState) -> Self {
        Self(state as u32)
    }
}
