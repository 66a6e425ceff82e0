//! Where an operation is, and what it does next. Each queue has an enum of its own.

use rxm_transport::{Ranges, RendezvousWindow};
use rxm_wire::atomic::Action;

use crate::Access;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Stage {
    Posted(Posted),
    Due(Due),
    Awaiting(Awaiting),
    Lent(Lent),
    /// A job of `slice` has it. If a broken link interrupts that, it is queued like a [`Due`] one, to
    /// go on after `from` bytes.
    Sliced {
        access: Access,
        what: Sliced,
        from: u64,
    },
    /// The session is gone and the completion is final, but the transport still has the memory.
    Abandoned,
}

/// In the peer's send queue, which keeps the order of posting.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Posted {
    /// A send of which nothing has left.
    Message {
        delivered: bool,
    },
    /// A send of which `sent` bytes have left in segments.
    Segments {
        sent: usize,
        delivered: bool,
    },
    /// A send that has left, and must ask for a delivery ack.
    AckRequest,
    /// A send whose RTS must leave. Without a rendezvous window, the receiver has to answer with a CTS.
    Rts {
        window: Option<RendezvousWindow>,
        delivered: bool,
    },
    Transfer(Direction, Ranges),
    Atomic(Action, Ranges),
    Batch {
        access: Access,
        notifies: bool,
    },
}

/// In the peer's reply queue, which overtakes the send queue: the next step of a rendezvous.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Due {
    /// A receive that matched an RTS. It has no `source` if the keys were an earlier link's.
    Fetch {
        msg_id: u64,
        source: Option<Ranges>,
    },
    /// A receive whose CTS must leave. Without a rendezvous window it asks for the bytes in packets.
    Cts {
        msg_id: u64,
        window: Option<RendezvousWindow>,
    },
    /// The peer's access to the memory must end.
    Invalidate {
        window: u32,
        then: Then,
    },
    /// A send that must be written into the peer's receive.
    Write(Ranges),
    /// A send of which `sent` bytes have been copied into packets.
    Copy {
        sent: usize,
    },
    ReadFin {
        msg_id: u64,
    },
    WriteFin,
    /// It was decided when its link broke, and only has to be reported.
    Complete,
}

/// In no queue, until a packet from the peer moves it on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Awaiting {
    DeliveryAck,
    /// A send whose segments have no copy for resending. A poll ends it without the ack too.
    Ack,
    AtomicResponse(Action),
    /// A send whose RTS has left. Any rendezvous window is gone if that was on an earlier link.
    Match {
        window: Option<u32>,
    },
    /// A receive whose CTS has left.
    WriteFin {
        msg_id: u64,
        window: Option<u32>,
    },
    /// A receive whose rendezvous a broken link interrupted. The peer's replay may hold its FIN.
    Replay {
        msg_id: u64,
    },
    /// A receive that has the first segments of its message.
    Segments,
}

/// In no queue, until the transport hands the memory back.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Lent {
    /// A read or write of the user's. If its link breaks, it stays here and waits for the next.
    Transfer(Direction, Ranges),
    /// The read of a rendezvous.
    Read {
        msg_id: u64,
    },
    /// The write of a rendezvous.
    Write,
    /// The empty write behind the segments of a send to a libfabric peer.
    Confirmation,
    Invalidation(Then),
}

/// An operation of the user's that travels in slices.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Sliced {
    /// A write also stays first in the peer's send queue, since nothing may overtake it.
    Transfer(Ranges),
    Batch {
        notifies: bool,
    },
}

/// What follows the invalidation of a rendezvous window.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Then {
    Finish,
    Write(Ranges),
    Copy,
}

/// Which way a transfer of the user's moves its bytes. A write may carry remote data.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Direction {
    Read,
    Write(Option<u64>),
}

impl Direction {
    pub(crate) fn access(self) -> Access {
        match self {
            Self::Read => Access::Read,
            Self::Write(_) => Access::Write,
        }
    }

    pub(crate) fn has_data(self) -> bool {
        matches!(self, Self::Write(Some(_)))
    }
}

impl Stage {
    /// For the first in the send queue: whether nothing can be put ahead of it any more.
    pub(crate) fn has_begun(&self) -> bool {
        use Posted::{Atomic, Batch, Message, Transfer};
        !matches!(
            self,
            Self::Posted(Message { .. } | Transfer(..) | Atomic(..) | Batch { .. })
        )
    }

    /// Whether the completion is final, so that losing the session cannot change it any more.
    pub(crate) fn is_decided(&self) -> bool {
        matches!(
            self.interrupted(),
            Self::Due(Due::ReadFin { .. } | Due::Complete)
        )
    }

    /// The stage to go on from once the link has broken, which needs nothing of that link.
    pub(super) fn interrupted(self) -> Self {
        match self {
            Self::Posted(Posted::Rts { delivered, .. }) => {
                Self::Posted(Posted::Message { delivered })
            }
            Self::Due(Due::Invalidate {
                then: Then::Finish, ..
            })
            | Self::Lent(Lent::Invalidation(Then::Finish)) => Self::Due(Due::Complete),
            Self::Awaiting(Awaiting::Match { .. })
            | Self::Due(
                Due::Invalidate { .. } | Due::Write(_) | Due::Copy { .. } | Due::WriteFin,
            )
            | Self::Lent(Lent::Invalidation(_) | Lent::Write) => {
                Self::Awaiting(Awaiting::Match { window: None })
            }
            Self::Due(Due::Fetch { msg_id, .. } | Due::Cts { msg_id, .. })
            | Self::Lent(Lent::Read { msg_id })
            | Self::Awaiting(Awaiting::WriteFin { msg_id, .. }) => {
                Self::Awaiting(Awaiting::Replay { msg_id })
            }
            other => other,
        }
    }
}
