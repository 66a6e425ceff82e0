//! Posting, claiming and cancelling receives.

use rxm_buffers::{Buffer, Memory};
use rxm_cmap::Peer;
use rxm_queues::ledger::{Receive, check_destination};
use rxm_queues::{
    Error, ErrorKind, Failure, Label, MessageInfo, Options, Pattern, Select, UnexpectedId,
};

use super::Engine;
use super::arrival::Body;
use crate::fabric::{Fabric, LinkId};

impl<F: Fabric> Engine<F> {
    #[inline]
    pub(crate) fn recv(
        &mut self,
        source: Option<Peer>,
        select: Select,
        memory: Memory,
        options: Options,
    ) -> Result<(), Failure> {
        let pattern =
            match check_destination(&memory).and_then(|()| self.admit_receive(source, select)) {
                Ok(pattern) => pattern,
                Err(error) => return Err(Failure::new(error, memory)),
            };
        let receive = Receive::new(source, memory, options);
        match self.unexpected.find(pattern) {
            Some(id) => self.take_unexpected(id, receive),
            None => self.post_receive(pattern, receive),
        }
        Ok(())
    }

    pub(crate) fn recv_multi(
        &mut self,
        source: Option<Peer>,
        select: Select,
        buffer: Buffer,
        minimum: usize,
        options: Options,
    ) -> Result<(), Failure> {
        let pattern = match self.admit_receive(source, select) {
            Ok(pattern) => pattern,
            Err(error) => return Err(Failure::new(error, buffer.into())),
        };
        let (multi, receive) = self.ledger.open_multi(source, buffer, minimum, options);
        // The pattern names the slot, which taking an unnamed peer's last message would free.
        pattern.source().inspect(|&slot| self.addresses.hold(slot));
        let mut ended = false;
        while !ended && let Some((id, info)) = self.describe(pattern) {
            let carved = self.ledger.carve(multi, info.len);
            ended = carved.ended;
            if let Some(piece) = carved.piece {
                self.take_unexpected(id, piece);
            }
        }
        if !ended {
            self.post_receive(pattern, receive);
        }
        pattern
            .source()
            .inspect(|&slot| self.addresses.release(slot));
        Ok(())
    }

    pub(crate) fn cancel(&mut self, context: u64) -> bool {
        let found = self
            .posted
            .remove_first(|receive| receive.context == context);
        found
            .map(|receive| {
                self.ledger
                    .fail_receive(receive, ErrorKind::Cancelled.into())
            })
            .is_some()
    }

    pub(crate) fn peek(
        &mut self,
        source: Option<Peer>,
        select: Select,
    ) -> Result<Option<(UnexpectedId, MessageInfo)>, Error> {
        Ok(self.describe(self.pattern(source, select)?))
    }

    pub(crate) fn claim(&mut self, id: UnexpectedId) {
        self.unexpected.claim(id);
        if let Some(stored) = self.unexpected.get_mut(id) {
            stored.claimed = true;
        }
    }

    fn describe(&mut self, pattern: Pattern) -> Option<(UnexpectedId, MessageInfo)> {
        let id = self.unexpected.find(pattern)?;
        let (envelope, stored) = self.unexpected.get(id)?;
        let peer = self.addresses.peer_at(envelope.source)?;
        Some((
            id,
            MessageInfo::new(peer, Label::new(envelope.tag, None), stored.body.len()),
        ))
    }

    #[inline]
    fn pattern(&self, source: Option<Peer>, select: Select) -> Result<Pattern, ErrorKind> {
        Ok(select.pattern(source.map(|peer| self.check_peer(peer)).transpose()?))
    }

    #[inline]
    fn admit_receive(&self, source: Option<Peer>, select: Select) -> Result<Pattern, Error> {
        self.check_room(self.posted.len())?;
        Ok(self.pattern(source, select)?)
    }

    #[inline(always)]
    fn post_receive(&mut self, pattern: Pattern, receive: Receive) {
        self.posted.push(pattern, receive);
        // The loss of its source has to end the receive, and only a connection can be lost.
        if let Some(slot) = pattern
            .source()
            .filter(|&slot| self.peers[slot as usize].link.is_none())
        {
            self.dial(slot);
        }
    }

    /// Gives a message that is in the queue to `receive`.
    #[inline(never)]
    pub(crate) fn take_unexpected(&mut self, id: UnexpectedId, receive: Receive) {
        let (envelope, stored) = self
            .unexpected
            .remove(id)
            .expect("the message was found or claimed here");
        self.peers[envelope.source as usize].unexpected_bytes -= stored.body.cost();
        let peer = self.addresses.peer_at(envelope.source);
        let mut report = receive.matched(peer, Label::new(envelope.tag, None), stored.body.len());
        match stored.body {
            Body::Bytes(bytes) => {
                report.fill(0, &bytes);
                self.ledger.pool.give(bytes);
                self.ledger.deliver(report);
            }
            Body::Offer(link, rts) => self.fetch(link, rts, report),
        }
        self.addresses.release(envelope.source);
    }

    /// Drops the offers that came over a link which has ended. A claimed one fails when received.
    pub(super) fn forget_offers(&mut self, slot: u32, link: LinkId) {
        for id in self.unexpected.ids_from(slot).collect::<Vec<_>>() {
            let void = self.unexpected.get(id).is_some_and(|(_, stored)| {
                !stored.claimed && matches!(stored.body, Body::Offer(from, _) if from == link)
            });
            if void {
                self.take_unexpected(id, Receive::discarding());
            }
        }
    }
}
