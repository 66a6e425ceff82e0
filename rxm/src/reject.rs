//! Why a request to connect is turned down, by us or by the peer.

use std::net::SocketAddr;

use rxm_cmap::{Reason, Status};
use rxm_wire::cm::{Connect, Reject, RejectDetail, RejectReason};

use crate::endpoint::Core;
use crate::{AcceptPolicy, Error, ErrorKind};

impl Core {
    pub(crate) fn explain_reject(&self, reject: Reject) -> (Reason, Error) {
        let ours = self.settings.eager_limit;
        let (reason, why) = match (reject.reason, reject.detail) {
            (RejectReason::AlreadyConnected, None) => (
                Reason::AlreadyConnecting,
                "it says that it has a connection to us already".into(),
            ),
            (RejectReason::AlreadyConnected, Some(detail)) => {
                (Reason::TooManyHalfOpen, detail.to_string())
            }
            (_, Some(RejectDetail::EagerLimit(theirs))) => (
                Reason::Refused,
                format!("its eager limit is {theirs} bytes and ours is {ours}; make them equal"),
            ),
            (_, Some(detail)) => (Reason::Refused, detail.to_string()),
            (_, None) => (
                Reason::Refused,
                format!(
                    "it gave no reason; if it is libfabric, its eager limit \
                     (FI_OFI_RXM_BUFFER_SIZE) must equal ours, {ours} bytes"
                ),
            ),
        };
        let text = format_args!("the peer refused the connection: {why}");
        (reason, Error::new(ErrorKind::Refused, text))
    }

    /// The checks that come before the connection map is asked.
    pub(crate) fn screen(
        &self,
        connect: &Connect,
        address: SocketAddr,
    ) -> Result<(), RejectDetail> {
        if connect.eager_limit as usize != self.settings.eager_limit {
            return Err(RejectDetail::EagerLimit(self.settings.eager_limit as u32));
        }
        let addresses = self.map.addresses();
        let slot = addresses.lookup(address).map(|peer| peer.slot());
        // A closing endpoint still needs the peer's request if that wins the tie-break.
        if self.closing.is_some() && slot.is_none_or(|slot| self.map.status(slot) == Status::Idle) {
            return Err(RejectDetail::Closing);
        }
        let allowed = match &self.settings.accept {
            AcceptPolicy::Anyone => true,
            AcceptPolicy::Inserted => slot.is_some_and(|slot| addresses.is_inserted(slot)),
            AcceptPolicy::Callback(allows) => allows(address),
        };
        allowed.then_some(()).ok_or(RejectDetail::Policy)
    }
}

pub(crate) fn refusal(detail: RejectDetail) -> Reject {
    Reject {
        reason: RejectReason::Refused,
        detail: Some(detail),
    }
}

pub(crate) fn reject_for(reason: Reason) -> Reject {
    // Every libfabric tries again after this reason.
    let later = |detail| Reject {
        reason: RejectReason::AlreadyConnected,
        detail,
    };
    match reason {
        Reason::AlreadyConnecting => later(None),
        Reason::TooManyHalfOpen => later(Some(RejectDetail::TooManyPeers)),
        Reason::TooManyPeers => refusal(RejectDetail::TooManyPeers),
        Reason::ShuttingDown => refusal(RejectDetail::Closing),
        _ => refusal(RejectDetail::Policy),
    }
}
