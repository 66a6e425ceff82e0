//! Posting and cancelling receives.

use std::mem::ManuallyDrop;

use rxm_queues::{Pattern, UnexpectedId};
use rxm_transport::Transport;

use crate::endpoint::Core;
use crate::ledger::{Receive, check_destination};
use crate::{Buffer, Endpoint, Error, ErrorKind, Failure, Memory, Options, Peer, Select};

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
        // Never dropped here, which lets it stay in registers.
        let memory = ManuallyDrop::new(memory.into());
        let (source, options) = (source.into(), options.into());
        let admitted = check_destination(&memory)
            .and_then(|()| self.core.admit_receive(source, select.into()));
        let pattern = match admitted {
            Ok(pattern) => pattern,
            Err(error) => return Err(Failure::new(error, ManuallyDrop::into_inner(memory))),
        };
        let unexpected = &mut self.core.unexpected.queue;
        let found = match unexpected.is_empty() {
            true => None,
            false => unexpected.find(pattern),
        };
        let receive = || Receive::new(source, ManuallyDrop::into_inner(memory), options);
        match found {
            Some(id) => self.take_unexpected(id, receive()),
            None => self.post(pattern, receive()),
        }
        Ok(())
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
        let source = source.into();
        let pattern = match self.core.admit_receive(source, select.into()) {
            Ok(pattern) => pattern,
            Err(error) => return Err(Failure::new(error, buffer.into())),
        };
        let (multi, receive) = self
            .core
            .ledger
            .open_multi(source, buffer, minimum, options.into());
        // Taking a stranger's last message would free its slot, which the pattern still names.
        let held = pattern.source();
        held.inspect(|&slot| self.core.map.addresses_mut().hold(slot));
        if self.fill_multi(multi, pattern) {
            self.post(pattern, receive);
        }
        held.inspect(|&slot| self.core.map.addresses_mut().release(slot));
        Ok(())
    }

    /// Moves waiting messages into a multi-receive buffer, and says whether it wants more.
    fn fill_multi(&mut self, multi: u32, pattern: Pattern) -> bool {
        while let Some(id) = self.core.unexpected.queue.find(pattern) {
            let size = self
                .core
                .unexpected
                .queue
                .get(id)
                .map_or(0, |(_, stored)| stored.size);
            let carved = self.core.ledger.carve(multi, size);
            if let Some(piece) = carved.piece {
                self.take_unexpected(id, piece);
            }
            if carved.ended {
                return false;
            }
        }
        true
    }

    /// Cancels the oldest receive with this context that has not matched a message, and says
    /// whether there was one. It then completes with `Cancelled`; one that has matched completes
    /// as it would have. To give up on anything else, [`disconnect`](Self::disconnect).
    pub fn cancel(&mut self, context: u64) -> bool {
        self.core.ledger.cancel(&mut self.core.posted, context)
    }

    #[inline(always)]
    fn post(&mut self, pattern: Pattern, mut receive: Receive) {
        receive.tagged = pattern.is_tagged();
        self.core.posted.push(pattern, receive);
        // Only a connection shows that the source has died.
        if let Some(slot) = pattern.source()
            && self.core.connections[slot].link.is_none()
            && self.core.watches(slot)
        {
            self.dial(slot);
        }
    }

    #[inline(never)]
    pub(crate) fn take_unexpected(&mut self, id: UnexpectedId, receive: Receive) {
        if let Some(slot) = self.core.take_unexpected(id, receive) {
            self.serve(slot, true);
        }
    }
}

impl Core {
    #[inline]
    pub(crate) fn pattern(
        &self,
        source: Option<Peer>,
        select: Select,
    ) -> Result<Pattern, ErrorKind> {
        Ok(select.pattern(source.map(|peer| self.check_peer(peer)).transpose()?))
    }

    #[inline(always)]
    fn admit_receive(&self, source: Option<Peer>, select: Select) -> Result<Pattern, Error> {
        self.check_room(self.posted.len())?;
        Ok(self.pattern(source, select)?)
    }
}
