//! News of peers that come and go.

use std::collections::VecDeque;
use std::net::SocketAddr;

use crate::{Error, Peer, TransportKind};

/// The most events that wait to be read.
const MAX_EVENTS: usize = 1 << 16;

/// A change in the session with a peer. A link that breaks and is replaced is none.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PeerEvent {
    /// A session was opened, by either side.
    #[non_exhaustive]
    Connected {
        /// The peer. If it was never inserted, the handle lasts as long as the session.
        peer: Peer,
        /// Where it listens.
        address: SocketAddr,
        /// What carries the session.
        transport: TransportKind,
    },
    /// A session ended, or an attempt at one was given up.
    #[non_exhaustive]
    Lost {
        /// The peer.
        peer: Peer,
        /// Where it listens.
        address: SocketAddr,
        /// Why.
        error: Error,
    },
    /// A connector was turned away, because the two sides do not have the same [key](crate::Builder::key).
    #[non_exhaustive]
    Refused {
        /// Where it came from. The port is not one that it listens at.
        address: SocketAddr,
        /// What it came over.
        transport: TransportKind,
        /// Why.
        error: Error,
    },
    /// So many events were dropped here, because 65,536 were unread.
    Missed(u64),
}

#[derive(Debug)]
pub(crate) struct Events {
    wanted: bool,
    queue: VecDeque<PeerEvent>,
}

impl Events {
    pub(crate) fn new(wanted: bool) -> Self {
        Self {
            wanted,
            queue: VecDeque::new(),
        }
    }

    pub(crate) fn note_refused(
        &mut self,
        address: SocketAddr,
        transport: TransportKind,
        error: Error,
    ) {
        self.push(PeerEvent::Refused {
            address,
            transport,
            error,
        });
    }

    pub(super) fn push(&mut self, event: PeerEvent) {
        let full = self.queue.len() >= MAX_EVENTS;
        // Strangers must not be able to push out the news of peers.
        let is_crowding =
            matches!(event, PeerEvent::Refused { .. }) && self.queue.len() >= MAX_EVENTS / 2;
        match self.queue.back_mut() {
            _ if !self.wanted || is_crowding => {}
            Some(PeerEvent::Missed(count)) if full => *count += 1,
            _ if full => self.queue.push_back(PeerEvent::Missed(1)),
            _ => self.queue.push_back(event),
        }
    }

    pub(crate) fn pop(&mut self) -> Option<PeerEvent> {
        self.queue.pop_front()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}
