//! Looking at unexpected messages before receiving them.

use rxm_queues::UnexpectedId;
use rxm_transport::Transport;

use crate::ledger::{Receive, check_destination};
use crate::{
    Endpoint, Error, ErrorKind, Failure, Label, Memory, MessageInfo, Options, Peer, Select,
};

/// The sole right to one message. The message stays until it is
/// [received](Endpoint::recv_claimed) or [discarded](Endpoint::discard), or the endpoint closes.
#[derive(Debug)]
#[must_use = "a claimed message is held until it is received or discarded"]
pub struct Claim {
    id: UnexpectedId,
    incarnation: u32,
    info: MessageInfo,
}

impl Claim {
    /// The message.
    pub fn info(&self) -> MessageInfo {
        self.info
    }
}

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
        let incarnation = self.core.identity.incarnation;
        Ok(self.find(source.into(), select.into())?.map(|(id, info)| {
            self.core.unexpected.queue.claim(id);
            Claim {
                id,
                incarnation,
                info,
            }
        }))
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
        if let Err(error) = self
            .check_claim(claim)
            .and_then(|()| check_destination(&memory))
        {
            return Err(Failure::new(error, memory));
        }
        self.take_unexpected(claim.id, Receive::new(None, memory, options.into()));
        Ok(())
    }

    /// Drops a claimed message. Its sender completes with success.
    pub fn discard(&mut self, claim: &Claim) -> Result<(), Error> {
        self.check_claim(claim)?;
        self.take_unexpected(claim.id, Receive::discarding());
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

    fn check_claim(&self, claim: &Claim) -> Result<(), Error> {
        let ours = claim.incarnation == self.core.identity.incarnation;
        if !ours || self.core.unexpected.queue.get(claim.id).is_none() {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "the claim is used up, or from another endpoint",
            ));
        }
        Ok(self.core.check_room(0)?)
    }
}
