//! Posting, claiming and cancelling receives.

use std::mem::ManuallyDrop;

use rxm_buffers::{Buffer, Memory};
use rxm_cmap::Peer;
use rxm_queues::ledger::{Receive, check_destination};
use rxm_queues::{
    Claim, Error, ErrorKind, Failure, Label, MessageInfo, Options, Pattern, Select, UnexpectedId,
};

use super::Engine;
use super::arrival::Body;
use crate::fabric::Fabric;

impl<F: Fabric> Engine<F> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn recv(
        &mut self,
        source: Option<Peer>,
        select: Select,
        memory: Memory,
        options: Options,
    ) -> Result<(), Failure> {
        // Never dropped here, which lets it stay in registers.
        let memory = ManuallyDrop::new(memory);
        let admitted = check_destination(&memory).and_then(|()| self.admit_receive(source, select));
        let pattern = match admitted {
            Ok(pattern) => pattern,
            Err(error) => return Err(Failure::new(error, ManuallyDrop::into_inner(memory))),
        };
        let found = match self.unexpected.is_empty() {
            true => None,
            false => self.unexpected.find(pattern),
        };
        let receive = || Receive::new(source, ManuallyDrop::into_inner(memory), options);
        match found {
            Some(id) => self.take_unexpected(id, receive()),
            None => self.post_receive(pattern, receive()),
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
        self.ledger.cancel(&mut self.posted, context)
    }

    pub(crate) fn peek(
        &mut self,
        source: Option<Peer>,
        select: Select,
    ) -> Result<Option<(UnexpectedId, MessageInfo)>, Error> {
        Ok(self.describe(self.pattern(source, select)?))
    }

    pub(crate) fn claim(
        &mut self,
        source: Option<Peer>,
        select: Select,
    ) -> Result<Option<Claim>, Error> {
        let found = self.peek(source, select)?;
        Ok(found.map(|(id, info)| self.unexpected.issue_claim(id, info)))
    }

    pub(crate) fn recv_claimed(
        &mut self,
        claim: &Claim,
        memory: Memory,
        options: Options,
    ) -> Result<(), Failure> {
        match check_destination(&memory).and_then(|()| self.check_claim(claim)) {
            Ok(id) => self.take_unexpected(id, Receive::new(None, memory, options)),
            Err(error) => return Err(Failure::new(error, memory)),
        }
        Ok(())
    }

    pub(crate) fn discard(&mut self, claim: &Claim) -> Result<(), Error> {
        let id = self.check_claim(claim)?;
        self.take_unexpected(id, Receive::discarding());
        Ok(())
    }

    fn check_claim(&self, claim: &Claim) -> Result<UnexpectedId, Error> {
        self.check_room(0)?;
        self.unexpected.claimed(claim)
    }

    fn describe(&mut self, pattern: Pattern) -> Option<(UnexpectedId, MessageInfo)> {
        let id = self.unexpected.find(pattern)?;
        let (envelope, body) = self.unexpected.get(id)?;
        let peer = self.addresses.peer_at(envelope.source)?;
        Some((
            id,
            MessageInfo::new(peer, Label::new(envelope.tag, None), body.len()),
        ))
    }

    #[inline]
    fn pattern(&self, source: Option<Peer>, select: Select) -> Result<Pattern, ErrorKind> {
        Ok(select.pattern(source.map(|peer| self.check_peer(peer)).transpose()?))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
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
    fn take_unexpected(&mut self, id: UnexpectedId, receive: Receive) {
        let (envelope, body) = self
            .unexpected
            .remove(id)
            .expect("the message was found or claimed here");
        self.peers[envelope.source as usize].unexpected_bytes -= body.cost();
        self.unexpected_bytes -= body.cost();
        let peer = self.addresses.peer_at(envelope.source);
        let mut report = receive.matched(peer, Label::new(envelope.tag, None), body.len());
        match body {
            Body::Bytes(bytes) => {
                report.fill(0, &bytes);
                self.ledger.pool.give(bytes);
                self.ledger.deliver(report);
            }
            Body::Offer(link, rts) => self.fetch(link, rts, report),
        }
        self.addresses.release(envelope.source);
    }
}
