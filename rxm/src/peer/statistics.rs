//! Figures on what an endpoint has done and what it holds.

use rxm_transport::Transport;

use crate::{Endpoint, Peer, Statistics};

impl<T: Transport> Endpoint<T> {
    /// The figures for all peers together, past ones included. It walks the peers.
    pub fn statistics(&self) -> Statistics {
        let (mut total, mut pending) = (self.core.peers.departed(), 0);
        for state in self.core.peers.iter() {
            total.absorb(&state.tally);
            pending += state.pending();
        }
        let mut statistics = total.of_endpoint(pending, self.core.ledger.posted_receives());
        statistics.refused_connections = self.core.requests.refused();
        statistics
    }

    /// Every current handle, named or not. [`peer_addr`](Self::peer_addr),
    /// [`transport_to`](Self::transport_to) and [`peer_statistics`](Self::peer_statistics) tell more.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.core.map.addresses().iter()
    }

    /// The figures for one peer, unless the handle is stale.
    pub fn peer_statistics(&self, peer: Peer) -> Option<Statistics> {
        let state = self.core.state_of(peer)?;
        let credits = state.terms.credits.available();
        Some(state.tally.of_peer(state.pending(), credits))
    }
}
