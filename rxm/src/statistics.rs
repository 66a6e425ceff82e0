//! Figures on what an endpoint has done and what it holds.

use rxm_transport::Transport;

use crate::{Endpoint, Peer, Statistics};

impl<T: Transport> Endpoint<T> {
    /// The figures for all peers together, past ones included. It walks the peers.
    pub fn statistics(&self) -> Statistics {
        let (mut total, mut pending) = (self.core.connections.departed(), 0);
        for connection in self.core.connections.iter() {
            total.absorb(&connection.tally);
            pending += connection.pending();
        }
        total.of_endpoint(pending, self.core.ledger.posted_receives())
    }

    /// The figures for one peer, unless the handle is stale.
    pub fn peer_statistics(&self, peer: Peer) -> Option<Statistics> {
        let connection = self.core.connection(peer)?;
        let credits = connection.session.credits.available();
        Some(connection.tally.of_peer(connection.pending(), credits))
    }
}
