//! Figures on what an endpoint has done and what it holds.

use rxm_transport::Transport;

use crate::connection::Connection;
use crate::{Endpoint, Peer};

/// Figures for one peer, or for a whole endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    // A count stands apart from its bytes, or the compiler adds to both in a slower vector form.
    /// Messages that began to leave.
    pub messages_sent: u64,
    /// Messages that began to arrive.
    pub messages_received: u64,
    /// The bytes of the messages sent.
    pub bytes_sent: u64,
    /// The bytes of the messages received.
    pub bytes_received: u64,
    /// Connections that were established. More than one with a peer means reconnects.
    pub connections: u64,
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
}

impl Statistics {
    #[inline]
    pub(crate) fn sent(&mut self, len: usize) {
        self.messages_sent += 1;
        self.bytes_sent = self.bytes_sent.wrapping_add(len as u64);
    }

    #[inline]
    pub(crate) fn received(&mut self, size: u64) {
        self.messages_received += 1;
        self.bytes_received = self.bytes_received.wrapping_add(size);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.messages_sent += other.messages_sent;
        self.bytes_sent = self.bytes_sent.wrapping_add(other.bytes_sent);
        self.messages_received += other.messages_received;
        self.bytes_received = self.bytes_received.wrapping_add(other.bytes_received);
        self.connections += other.connections;
        self.pending_operations += other.pending_operations;
        self.unexpected_messages += other.unexpected_messages;
        self.unexpected_bytes += other.unexpected_bytes;
    }

    fn of(connection: &Connection) -> Self {
        Self {
            pending_operations: connection.pending(),
            credits: connection.session.credits.available(),
            ..connection.statistics
        }
    }
}

impl<T: Transport> Endpoint<T> {
    /// The figures for all peers together, past ones included. It walks the peers.
    pub fn statistics(&self) -> Statistics {
        let mut total = *self.core.connections.departed();
        self.core
            .connections
            .iter()
            .for_each(|peer| total.add(&Statistics::of(peer)));
        total.posted_receives = self.core.posted.len();
        total
    }

    /// The figures for one peer, unless the handle is stale.
    pub fn peer_statistics(&self, peer: Peer) -> Option<Statistics> {
        self.core.connection(peer).map(Statistics::of)
    }
}
