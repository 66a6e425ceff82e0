//! What an endpoint answers to a peek, a claim and a close.

use std::net::SocketAddr;

use rxm_cmap::Peer;

use crate::{Completion, Error, ErrorKind, Label, Operation, Tag, Unexpected, UnexpectedId};

/// A message that waits for a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct MessageInfo {
    /// Who sent it.
    pub peer: Peer,
    /// Its tag, if it has one.
    pub tag: Option<Tag>,
    /// Its remote data, if it has any.
    pub data: Option<u64>,
    /// Its length, as the peer states it. Check it before allocating that much.
    pub len: u64,
}

impl MessageInfo {
    #[doc(hidden)]
    pub fn new(peer: Peer, Label { tag, data }: Label, len: u64) -> Self {
        Self {
            peer,
            tag,
            data,
            len,
        }
    }
}

/// The sole right to one message. The message stays until it is received with `recv_claimed` or
/// dropped with `discard`, or the endpoint closes.
#[derive(Debug)]
#[must_use = "a claimed message is held until it is received or discarded"]
pub struct Claim {
    pub(crate) id: UnexpectedId,
    pub(crate) queue: u64,
    pub(crate) info: MessageInfo,
}

impl Claim {
    /// The message.
    pub fn info(&self) -> MessageInfo {
        self.info
    }

    /// A claim on a message that a layer above `queue` holds, and knows by two numbers.
    #[doc(hidden)]
    pub fn held_above<U>(
        queue: &Unexpected<U>,
        (at, generation): (u32, u64),
        info: MessageInfo,
    ) -> Self {
        let (id, queue) = (UnexpectedId { at, generation }, !queue.serial);
        Self { id, queue, info }
    }

    /// Those numbers, if it is such a claim.
    #[doc(hidden)]
    pub fn numbers_above<U>(&self, queue: &Unexpected<U>) -> Option<(u32, u64)> {
        (self.queue == !queue.serial).then_some((self.id.at, self.id.generation))
    }
}

/// What was left when an endpoint had closed.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "it says whether everything was delivered"]
pub struct Closed {
    /// Every completion that had not been read, with its memory. Receives that never matched
    /// have the error `Closed`.
    pub completions: Vec<Completion>,
    /// The peers that still had something on its way at the deadline.
    pub unconfirmed: Vec<SocketAddr>,
}

impl Closed {
    /// The first reason to think that a peer did not get something.
    pub fn result(&self) -> Result<(), Error> {
        let outbound = |completion: &&Completion| {
            !matches!(
                completion.operation,
                Operation::Receive | Operation::Released
            )
        };
        let failed = self
            .completions
            .iter()
            .filter(outbound)
            .find_map(|each| each.error.clone());
        let late = self.unconfirmed.first().map(|address| {
            let text = format_args!("{address} had not taken everything by the deadline");
            Error::new(ErrorKind::TimedOut, text)
        });
        failed.or(late).map_or(Ok(()), Err)
    }
}
