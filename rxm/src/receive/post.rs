//! Posting, claiming and cancelling receives.

use rxm_cmap::AddressVector;
use rxm_queues::{Unexpected, UnexpectedId};
use rxm_transport::Transport;

use crate::matching::{MatchState, Receive, Receiver};
use crate::receive::Stored;
use crate::{Buffer, Claim, Endpoint, Error, Failure, Memory, MessageInfo, Options, Peer, Select};

impl<T: Transport> Endpoint<T> {
    /// Receives the oldest message from `source` (`None`: anyone) that `select` accepts, into a
    /// buffer or a list of them.
    ///
    /// The message may fill the memory's capacity, and sets its length. One that is longer fails
    /// this receive with `Truncated` and harms nothing else. A receive that names a source fails
    /// when that peer is lost or cannot be reached.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn recv(
        &mut self,
        source: impl Into<Option<Peer>>,
        select: impl Into<Select>,
        memory: impl Into<Memory>,
        options: impl Into<Options>,
    ) -> Result<(), Failure> {
        Receiving(self).recv(source.into(), select.into(), memory.into(), options.into())
    }

    /// Like [`recv`](Self::recv), for a message whose size is not known. It arrives in a new
    /// [`Buffer`] of its own length. One of more than `most` bytes fails with `Truncated`.
    ///
    /// ```
    /// # let mut endpoint = rxm::Endpoint::bind("127.0.0.1:0")?;
    /// # let myself = endpoint.peer(endpoint.local_addr())?;
    /// endpoint.recv_up_to(None, rxm::Tag(1), 64 << 20, 0)?;
    /// endpoint.send_copy(myself, rxm::Tag(1), b"hello")?;
    /// let message = endpoint.wait(std::time::Duration::from_secs(60))?.into_buffer()?;
    /// assert_eq!(message.capacity(), 5);
    /// # Ok::<(), rxm::Error>(())
    /// ```
    pub fn recv_up_to(
        &mut self,
        source: impl Into<Option<Peer>>,
        select: impl Into<Select>,
        most: usize,
        options: impl Into<Options>,
    ) -> Result<(), Error> {
        Receiving(self).recv_up_to(source.into(), select.into(), most, options.into())
    }

    /// Receives many messages into one buffer, one behind the other.
    ///
    /// Each message completes as a [`Receive`](crate::Operation::Receive) whose memory is its
    /// piece of the buffer. The buffer takes no more once less than `minimum` bytes are left, or
    /// when a message does not fit the rest; that message goes to the next receive. After the
    /// last piece comes a [`Released`](crate::Operation::Released) with the rest, which can
    /// [reclaim](Buffer::reclaim) the whole buffer once the pieces are dropped.
    pub fn recv_multi(
        &mut self,
        source: impl Into<Option<Peer>>,
        select: impl Into<Select>,
        buffer: Buffer,
        minimum: usize,
        options: impl Into<Options>,
    ) -> Result<(), Failure> {
        let (source, select) = (source.into(), select.into());
        Receiving(self).recv_multi(source, select, buffer, minimum, options.into())
    }

    /// Cancels the oldest receive with this context that has not matched a message, and says
    /// whether there was one. It then completes with `Cancelled`; one that has matched completes
    /// as it would have. For anything else there is
    /// [`cancel_outbound`](Self::cancel_outbound).
    pub fn cancel(&mut self, context: u64) -> bool {
        self.core.matching.cancel(context)
    }

    /// Makes progress, and describes the message that such a receive would get now.
    pub fn peek(
        &mut self,
        source: impl Into<Option<Peer>>,
        select: impl Into<Select>,
    ) -> Result<Option<MessageInfo>, Error> {
        self.progress();
        self.peek_arrived(source.into(), select.into())
    }

    pub(crate) fn peek_arrived(
        &mut self,
        source: Option<Peer>,
        select: Select,
    ) -> Result<Option<MessageInfo>, Error> {
        Receiving(self).peek(source, select)
    }

    /// Like [`peek`](Self::peek), and hides the message from all other receives.
    pub fn claim(
        &mut self,
        source: impl Into<Option<Peer>>,
        select: impl Into<Select>,
    ) -> Result<Option<Claim>, Error> {
        self.progress();
        self.claim_arrived(source.into(), select.into())
    }

    pub(crate) fn claim_arrived(
        &mut self,
        source: Option<Peer>,
        select: Select,
    ) -> Result<Option<Claim>, Error> {
        Receiving(self).claim(source, select)
    }

    /// Receives a claimed message, as [`recv`](Self::recv) would. That uses the claim up, unless
    /// the post is refused.
    pub fn recv_claimed(
        &mut self,
        claim: &Claim,
        memory: impl Into<Memory>,
        options: impl Into<Options>,
    ) -> Result<(), Failure> {
        Receiving(self).recv_claimed(claim, memory.into(), options.into())
    }

    /// Drops a claimed message. Its sender completes with success.
    pub fn discard(&mut self, claim: &Claim) -> Result<(), Error> {
        Receiving(self).discard(claim)
    }

    #[cold]
    fn await_source(&mut self, slot: u32) {
        self.core.now = self.transport.now();
        self.core.await_source(slot);
        self.service_links();
    }

    #[inline(never)]
    fn take_unexpected(&mut self, id: UnexpectedId, receive: Receive) {
        if let Some(slot) = self.core.take_unexpected(id, receive) {
            self.serve(slot, true);
        }
    }
}

/// Keeps the trait off the public type.
struct Receiving<'a, T: Transport>(&'a mut Endpoint<T>);

impl<T: Transport> Receiver for Receiving<'_, T> {
    type Message = Stored;

    #[inline]
    fn matching(&mut self) -> &mut MatchState {
        &mut self.0.core.matching
    }

    #[inline]
    fn addresses(&mut self) -> &mut AddressVector {
        self.0.core.map.addresses_mut()
    }

    #[inline]
    fn unexpected(&mut self) -> &mut Unexpected<Stored> {
        &mut self.0.core.unexpected
    }

    fn handle(&mut self, slot: u32) -> Option<Peer> {
        self.0.core.handle(slot)
    }

    #[inline(always)]
    fn watch(&mut self, slot: u32) {
        if self.0.core.peers[slot].links.ready().is_none() {
            self.0.await_source(slot);
        }
    }

    #[inline]
    fn take_unexpected(&mut self, id: UnexpectedId, receive: Receive) {
        self.0.take_unexpected(id, receive);
    }
}
