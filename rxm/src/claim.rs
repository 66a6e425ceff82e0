//! Looking at unexpected messages before receiving them.

use rxm_queues::UnexpectedId;
use rxm_transport::Transport;

use crate::ledger::{Receive, check_destination};
use crate::{Claim, Endpoint, Error, Failure, Label, Memory, MessageInfo, Options, Peer, Select};

impl<T: Transport> Endpoint<T> {
    /// Makes progress, and describes the message that such a receive would get now.
    pub fn peek(
        &mut self,
        source: impl Into<Option<Peer>>,
        select: impl Into<Select>,
    ) -> Result<Option<MessageInfo>, Error> {
        Ok(self
            .find(source.into(), select.into())?
            .map(|(_, info)| info))
    }

    /// Like [`peek`](Self::peek), and hides the message from all other receives.
    pub fn claim(
        &mut self,
        source: impl Into<Option<Peer>>,
        select: impl Into<Select>,
    ) -> Result<Option<Claim>, Error> {
        let found = self.find(source.into(), select.into())?;
        Ok(found.map(|(id, info)| self.core.unexpected.queue.issue_claim(id, info)))
    }

    /// Receives a claimed message, as [`recv`](Self::recv) would. That uses the claim up, unless
    /// the post is refused.
    pub fn recv_claimed(
        &mut self,
        claim: &Claim,
        memory: impl Into<Memory>,
        options: impl Into<Options>,
    ) -> Result<(), Failure> {
        let memory = memory.into();
        match check_destination(&memory).and_then(|()| self.check_claim(claim)) {
            Ok(id) => self.take_unexpected(id, Receive::new(None, memory, options.into())),
            Err(error) => return Err(Failure::new(error, memory)),
        }
        Ok(())
    }

    /// Drops a claimed message. Its sender completes with success.
    pub fn discard(&mut self, claim: &Claim) -> Result<(), Error> {
        let id = self.check_claim(claim)?;
        self.take_unexpected(id, Receive::discarding());
        Ok(())
    }

    fn find(
        &mut self,
        source: Option<Peer>,
        select: Select,
    ) -> Result<Option<(UnexpectedId, MessageInfo)>, Error> {
        self.progress();
        let pattern = self.core.pattern(source, select)?;
        Ok(self.core.unexpected.queue.find(pattern).and_then(|id| {
            let (envelope, stored) = self.core.unexpected.queue.get(id)?;
            let peer = self.core.map.addresses().peer_at(envelope.source)?;
            Some((
                id,
                MessageInfo::new(peer, Label::new(envelope.tag, stored.data), stored.size),
            ))
        }))
    }

    fn check_claim(&self, claim: &Claim) -> Result<UnexpectedId, Error> {
        self.core.check_room(0)?;
        self.core.unexpected.queue.claimed(claim)
    }
}
