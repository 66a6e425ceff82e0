//! Telling a listener that has not polled from a host that is not there.

use std::net::SocketAddr;
use std::time::Duration;

use super::{Channel, EventKind, Id, Parameters, PortSpace, RESOLVE_TIMEOUT};
use crate::Error;

/// Finds out whether the host of an unanswered request is there; see [`Id::check_reachability`].
///
/// The kernel hides that a peer has queued our request. So we ask for that host's port 0, where
/// nothing can listen, and take the refusal as a sign of life.
#[derive(Debug)]
pub struct ReachabilityCheck(Id);

impl ReachabilityCheck {
    /// How long a request may go without an answer before a reachability check is worth its packets.
    pub const AFTER: Duration = Duration::from_millis(250);
    /// The multicast number. A real one would make the peer's kernel end that queue pair's
    /// connection.
    pub const QP_NUM: u32 = 0xff_ffff;

    /// Asks the host of `peer`, from that of `local`. Its events carry `token`.
    pub(super) fn start(
        channel: &Channel,
        token: u64,
        mut local: SocketAddr,
        mut peer: SocketAddr,
    ) -> Result<Self, Error> {
        local.set_port(0);
        peer.set_port(0);
        let id = Id::new(channel, PortSpace::Tcp, token)?;
        id.resolve_address(Some(local), peer, RESOLVE_TIMEOUT)?;
        Ok(Self(id))
    }

    /// Takes the next step, and says whether the host has answered. A step that fails is silence.
    pub(super) fn advance(&self, event: &EventKind) -> bool {
        let parameters = Parameters {
            qp_num: Self::QP_NUM,
            ..Parameters::default()
        };
        _ = match event {
            EventKind::AddressResolved => self.0.resolve_route(RESOLVE_TIMEOUT),
            EventKind::RouteResolved => self.0.connect(&parameters, &[]),
            _ => Ok(()),
        };
        matches!(event, EventKind::Rejected)
    }
}
