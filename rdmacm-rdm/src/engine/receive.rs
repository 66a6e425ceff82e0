//! Receives that find their message waiting, or have to wait for it.

use rxm_cmap::AddressVector;
use rxm_queues::matching::{Early, MatchState, Receive, Receiver};
use rxm_queues::{Label, Unexpected, UnexpectedId};

use super::Engine;
use super::arrival::Body;
use crate::fabric::Fabric;

impl<F: Fabric> Receiver for Engine<F> {
    type Message = Body;

    #[inline(always)]
    fn matching(&mut self) -> &mut MatchState {
        &mut self.matching
    }

    #[inline(always)]
    fn addresses(&mut self) -> &mut AddressVector {
        &mut self.addresses
    }

    #[inline(always)]
    fn unexpected(&mut self) -> &mut Unexpected<Body> {
        &mut self.unexpected
    }

    #[inline(always)]
    fn watch(&mut self, peer_index: u32) {
        if self.peers[peer_index as usize].link.is_none() {
            self.dial(peer_index);
        }
    }

    #[inline(never)]
    fn take_unexpected(&mut self, id: UnexpectedId, receive: Receive) {
        let (envelope, body) = self
            .unexpected
            .remove(id)
            .expect("the message was found or claimed here");
        let tally = &mut self.peers[envelope.source as usize].tally;
        self.matching.unexpected.remove(tally, body.cost());
        let peer = self.addresses.peer_at(envelope.source);
        let mut pending = receive.matched(peer, Label::new(envelope.tag, None), body.size());
        match body {
            Body::Bytes(bytes) => {
                pending.fill(0, &bytes);
                self.matching.pool.give(bytes);
                self.matching.deliver(pending);
            }
            Body::Offer(link, rts) => self.fetch(link, rts, pending),
        }
        self.addresses.release(envelope.source);
    }
}
