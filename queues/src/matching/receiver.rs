//! The receiving calls, which no protocol changes.

use std::mem::ManuallyDrop;

use rxm_buffers::{Buffer, Memory};
use rxm_cmap::{AddressVector, Peer};

use super::{MatchState, Receive, check_destination, check_peer};
use crate::{
    Claim, Error, ErrorKind, Failure, MessageInfo, Options, Pattern, Select, Unexpected,
    UnexpectedId,
};

/// What an endpoint keeps of a message that came before its receive.
pub trait Early {
    /// Its whole length, however much of it is here.
    fn size(&self) -> u64;

    /// Its remote data.
    fn data(&self) -> Option<u64>;
}

/// An endpoint's receiving side. The endpoints document the calls that this provides.
pub trait Receiver: Sized {
    /// An unexpected message. It holds its sender's slot.
    type Message: Early;

    /// Its match and completion state.
    fn matching(&mut self) -> &mut MatchState;

    /// Its peers.
    fn addresses(&mut self) -> &mut AddressVector;

    /// Its unexpected messages.
    fn unexpected(&mut self) -> &mut Unexpected<Self::Message>;

    /// The handle to report for messages from `slot`.
    fn handle(&mut self, slot: u32) -> Option<Peer> {
        self.addresses().peer_at(slot)
    }

    /// A receive now waits for the peer in `slot`, whose loss only a connection can show.
    fn watch(&mut self, slot: u32);

    /// Removes a message that is in the queue, and gives it to `receive`.
    fn take_unexpected(&mut self, id: UnexpectedId, receive: Receive);

    /// Receives one message.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn recv(
        &mut self,
        source: Option<Peer>,
        select: Select,
        memory: Memory,
        options: Options,
    ) -> Result<(), Failure> {
        // Never dropped here, which lets it stay in registers.
        let memory = ManuallyDrop::new(memory);
        let pattern = match check_destination(&memory).and_then(|()| admit(self, source, select)) {
            Ok(pattern) => pattern,
            Err(error) => return Err(Failure::new(error, ManuallyDrop::into_inner(memory))),
        };
        let found = match self.unexpected().is_empty() {
            true => None,
            false => self.unexpected().find(pattern),
        };
        let receive = || Receive::new(source, ManuallyDrop::into_inner(memory), options);
        match found {
            Some(id) => self.take_unexpected(id, receive()),
            None => post(self, pattern, receive()),
        }
        Ok(())
    }

    /// Receives many messages into one buffer.
    fn recv_multi(
        &mut self,
        source: Option<Peer>,
        select: Select,
        buffer: Buffer,
        minimum: usize,
        options: Options,
    ) -> Result<(), Failure> {
        let pattern = match admit(self, source, select) {
            Ok(pattern) => pattern,
            Err(error) => return Err(Failure::new(error, buffer.into())),
        };
        let (multi, receive) = self.matching().open_multi(source, buffer, minimum, options);
        start_multi(self, multi, pattern, receive);
        Ok(())
    }

    /// Receives one message of at most `most` bytes, into memory that is allocated to fit it.
    fn recv_up_to(
        &mut self,
        source: Option<Peer>,
        select: Select,
        most: usize,
        options: Options,
    ) -> Result<(), Error> {
        let pattern = admit(self, source, select)?;
        let (multi, receive) = self.matching().open_unsized(source, most, options);
        start_multi(self, multi, pattern, receive);
        Ok(())
    }

    /// Describes the message that such a receive would get now.
    fn peek(&mut self, source: Option<Peer>, select: Select) -> Result<Option<MessageInfo>, Error> {
        let pattern = pattern(self, source, select)?;
        Ok(find(self, pattern).map(|(_, info)| named(info, source)))
    }

    /// Hides that message from all other receives.
    fn claim(&mut self, source: Option<Peer>, select: Select) -> Result<Option<Claim>, Error> {
        let pattern = pattern(self, source, select)?;
        Ok(find(self, pattern).map(|(id, info)| {
            self.unexpected().claim(id);
            let queue = self.unexpected().serial;
            let info = named(info, source);
            Claim { id, queue, info }
        }))
    }

    /// Receives a claimed message.
    fn recv_claimed(
        &mut self,
        claim: &Claim,
        memory: Memory,
        options: Options,
    ) -> Result<(), Failure> {
        match check_destination(&memory).and_then(|()| check_claim(self, claim)) {
            Ok(()) => {
                let source = Some(claim.info.peer).filter(|&it| self.addresses().contains(it));
                self.take_unexpected(claim.id, Receive::new(source, memory, options));
            }
            Err(error) => return Err(Failure::new(error, memory)),
        }
        Ok(())
    }

    /// Drops a claimed message.
    fn discard(&mut self, claim: &Claim) -> Result<(), Error> {
        check_claim(self, claim)?;
        self.take_unexpected(claim.id, Receive::discarding());
        Ok(())
    }
}

#[inline(always)]
fn pattern(
    receiver: &mut impl Receiver,
    source: Option<Peer>,
    select: Select,
) -> Result<Pattern, ErrorKind> {
    let slot = source.map(|peer| check_peer(receiver.addresses(), peer));
    Ok(select.pattern(slot.transpose()?))
}

#[inline(always)]
fn admit(
    receiver: &mut impl Receiver,
    source: Option<Peer>,
    select: Select,
) -> Result<Pattern, Error> {
    let matching = receiver.matching();
    matching.check_room(matching.posted.len())?;
    Ok(pattern(receiver, source, select)?)
}

#[inline(always)]
fn post(receiver: &mut impl Receiver, pattern: Pattern, mut receive: Receive) {
    receive.tagged = pattern.is_tagged();
    receiver.matching().posted.push(pattern, receive);
    if let Some(slot) = pattern.source() {
        receiver.watch(slot);
    }
}

fn start_multi(receiver: &mut impl Receiver, multi: u32, pattern: Pattern, receive: Receive) {
    // Taking a stranger's last message would free its slot, which the pattern still names.
    let held = pattern.source();
    held.inspect(|&slot| receiver.addresses().hold(slot));
    if fill_multi(receiver, multi, pattern) {
        post(receiver, pattern, receive);
    }
    held.inspect(|&slot| receiver.addresses().release(slot));
}

/// Moves waiting messages into a multi-receive buffer, and says whether it wants more.
fn fill_multi(receiver: &mut impl Receiver, multi: u32, pattern: Pattern) -> bool {
    while let Some((id, info)) = find(receiver, pattern) {
        let carved = receiver.matching().carve(multi, info.len);
        if let Some(piece) = carved.piece {
            receiver.take_unexpected(id, piece);
        }
        if carved.ended {
            return false;
        }
    }
    true
}

fn find(receiver: &mut impl Receiver, pattern: Pattern) -> Option<(UnexpectedId, MessageInfo)> {
    let id = receiver.unexpected().find(pattern)?;
    let (envelope, message) = receiver.unexpected().get(id)?;
    let info = MessageInfo {
        tag: envelope.tag,
        data: message.data(),
        len: message.size(),
        peer: receiver.handle(envelope.source)?,
    };
    Some((id, info))
}

/// A peer may have several handles, and a directed call reports the one that it was given.
fn named(info: MessageInfo, source: Option<Peer>) -> MessageInfo {
    let peer = source.unwrap_or(info.peer);
    MessageInfo { peer, ..info }
}

fn check_claim(receiver: &mut impl Receiver, claim: &Claim) -> Result<(), Error> {
    receiver.matching().check_room(0)?;
    let queue = receiver.unexpected();
    if claim.queue != queue.serial || queue.get(claim.id).is_none() {
        let text = "the claim is used up, or from another endpoint";
        return Err(Error::new(ErrorKind::InvalidInput, text));
    }
    Ok(())
}
