//! The right to one unexpected message.

use crate::{Error, ErrorKind, MessageInfo, Unexpected, UnexpectedId};

/// The sole right to one message. The message stays until it is received with `recv_claimed` or
/// dropped with `discard`, or the endpoint closes.
#[derive(Debug)]
#[must_use = "a claimed message is held until it is received or discarded"]
pub struct Claim {
    id: UnexpectedId,
    queue: u64,
    info: MessageInfo,
}

impl Claim {
    /// The message.
    pub fn info(&self) -> MessageInfo {
        self.info
    }
}

impl<U> Unexpected<U> {
    /// [Claims](Self::claim) the message that `info` describes, for an endpoint's user.
    pub fn issue_claim(&mut self, id: UnexpectedId, info: MessageInfo) -> Claim {
        self.claim(id);
        let queue = self.serial;
        Claim { id, queue, info }
    }

    /// The claim's message, if that is still in this queue.
    pub fn claimed(&self, claim: &Claim) -> Result<UnexpectedId, Error> {
        if claim.queue != self.serial || self.get(claim.id).is_none() {
            let text = "the claim is used up, or from another endpoint";
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        Ok(claim.id)
    }
}
