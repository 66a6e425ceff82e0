//! Figures on what an endpoint has done and what it holds.

use std::fmt;

use crate::ErrorKind;

/// Figures for one peer, or for a whole endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Messages that began to leave.
    pub messages_sent: u64,
    /// Messages that began to arrive.
    pub messages_received: u64,
    /// The bytes of the messages sent.
    pub bytes_sent: u64,
    /// The bytes of the messages received.
    pub bytes_received: u64,
    /// Links that were opened. More than one with a peer means resumptions or new sessions.
    pub connections: u64,
    /// Those of them that replaced a broken link of a session.
    pub resumptions: u64,
    /// The bytes of the reads of remote memory that succeeded.
    pub bytes_read: u64,
    /// The bytes of the writes to remote memory that succeeded.
    pub bytes_written: u64,
    /// How often sending had to wait for the peer's window.
    pub window_stalls: u64,
    /// Requests to connect that were refused for good. Only `rxm` counts them, and only for the
    /// endpoint.
    pub refused_connections: u64,
    /// Operations that are under way or wait their turn, apart from unmatched receives.
    pub pending_operations: usize,
    /// Receives that wait for a message. They are counted only for the endpoint.
    pub posted_receives: usize,
    /// Messages that wait for a receive.
    pub unexpected_messages: usize,
    /// The memory that those hold, headers included.
    pub unexpected_bytes: usize,
    /// Packets that may still be sent, for a peer whose connection uses credits.
    pub credits: Option<u64>,
    /// The operations and calls that failed. Only `rxm` counts this and what follows, and only for
    /// the endpoint.
    pub errors: ErrorCounts,
    /// Peers that have a handle.
    pub peers: usize,
    /// Calls that wait for their reply.
    pub calls_in_flight: usize,
    /// Requests that have been let in, until their reply has left.
    pub requests_in_flight: usize,
}

/// There is room for so many kinds of error.
const KINDS: usize = 24;

/// How often each kind of error has ended an operation or a call. A post that is refused at once is
/// neither.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ErrorCounts {
    kinds: [Option<ErrorKind>; KINDS],
    counts: [u64; KINDS],
}

impl ErrorCounts {
    #[cold]
    pub(crate) fn add(&mut self, kind: ErrorKind) {
        self.kinds[kind as usize] = Some(kind);
        self.counts[kind as usize] += 1;
    }

    /// The count for one kind.
    pub fn get(&self, kind: ErrorKind) -> u64 {
        self.counts[kind as usize]
    }

    /// The kinds that have occurred, with their counts.
    pub fn iter(&self) -> impl Iterator<Item = (ErrorKind, u64)> {
        (self.kinds.iter().flatten()).map(|&kind| (kind, self.get(kind)))
    }
}

const _: () = assert!((ErrorKind::System as usize) < KINDS);

impl fmt::Debug for ErrorCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
