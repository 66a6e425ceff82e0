//! What a connection map tells its owner.

use std::fmt;
use std::net::SocketAddr;

/// Something that the owner of a [`ConnectionMap`](crate::ConnectionMap) has to do.
///
/// None may be ignored, so the list is closed. The slot that an action names stays in use at least
/// until the next action is polled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action<L, C> {
    /// Open a link, and answer with [`dialled`](crate::ConnectionMap::dialled) or
    /// [`dial_failed`](crate::ConnectionMap::dial_failed) before any other call.
    Dial {
        /// The peer's slot.
        slot: u32,
        /// The peer's listener.
        address: SocketAddr,
        /// The transport to use.
        route: u8,
    },
    /// Destroy a link. Every link that was dialled or accepted gets exactly one of these, also
    /// when it was reported closed or rejected, and before the `Lost` that it leads to.
    Close {
        /// The link, which the map has forgotten.
        link: L,
    },
    /// The peer can be sent to.
    Connected {
        /// The peer's slot.
        slot: u32,
        /// The link to send on.
        link: L,
    },
    /// The connection ended or the attempt was given up: fail everything queued for the peer.
    Lost {
        /// The peer's slot.
        slot: u32,
        /// Why.
        cause: Loss<C>,
    },
}

/// Why a peer was lost. `C` is the caller's own error type.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss<C> {
    /// The connection was reported closed, or we ended it, with this cause.
    Closed(C),
    /// The peer rejected our request for good.
    Refused(C),
    /// The connect timeout passed. Holds the latest error of the last route or of a reject; there
    /// is none when nothing ever answered.
    Unreachable(Option<C>),
    /// The peer's host answered, but its program did not within the busy timeout.
    Unanswered,
    /// A new incarnation of the peer connected from the same address.
    Restarted,
    /// The peer kept asking for a new connection, so its end of this one is gone.
    Abandoned,
    /// The map was shut down.
    Shutdown,
}

impl<C: fmt::Display> fmt::Display for Loss<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Closed(cause) | Self::Refused(cause) => return cause.fmt(f),
            Self::Unreachable(Some(cause)) => {
                return write!(f, "no connection by the connect timeout: {cause}");
            }
            Self::Unreachable(None) => "nothing answered by the connect timeout",
            Self::Unanswered => {
                "the peer listens, but did not poll its endpoint by the busy timeout"
            }
            Self::Restarted => "the peer restarted",
            Self::Abandoned => "the peer gave up the connection, and has asked for a new one",
            Self::Shutdown => "this endpoint was closed first",
        })
    }
}

/// Why a connection request is rejected, by us or by the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The two sides do not suit each other, or a policy forbids the connection.
    Refused,
    /// Another connection between the two exists or is on its way.
    AlreadyConnecting,
    /// The limit on peers is reached.
    TooManyPeers,
    /// The limit on half-open connections is reached.
    TooManyHalfOpen,
    /// The endpoint is closing.
    ShuttingDown,
}

impl Reason {
    /// Whether the connector should try again after a pause, rather than fail at once.
    pub(crate) fn is_transient(self) -> bool {
        matches!(self, Self::AlreadyConnecting | Self::TooManyHalfOpen)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => "the connection is not allowed",
            Self::AlreadyConnecting => "another connection exists or is on its way",
            Self::TooManyPeers => "the limit on peers is reached",
            Self::TooManyHalfOpen => "the limit on half-open connections is reached",
            Self::ShuttingDown => "the endpoint is closing",
        })
    }
}

/// How far the connection to one peer has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// There is no connection, and none is wanted.
    Idle,
    /// Our request is under way.
    Dialling,
    /// Our request reached the peer's host, and waits for its program.
    Reached,
    /// We pause before dialling again.
    BackingOff,
    /// We accepted the peer's request, and the link is not established yet.
    Accepting,
    /// The link is established.
    Connected,
}
