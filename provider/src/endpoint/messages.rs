//! Sending and receiving, with a tag or without.

use rxm::{Claim, Label, Memory, MessageInfo, Peer, Select, Tag};

use super::completion::received;
use super::local::Local;
use super::post::{Call, OUTGOING_FLAGS, Post, Terms};
use crate::abi::*;
use crate::backlog::Entry;
use crate::region::ALWAYS_COPIED;
use crate::status::*;

/// The flags that any receive may be given.
const RECEIVE_FLAGS: u64 = FI_COMPLETION | FI_MORE;

/// A tag and the bits to ignore in it, unless the receive is for untagged messages.
type Tags = Option<(Tag, u64)>;

#[inline(always)]
fn select(tags: Tags) -> Select {
    tags.map_or(rxm::Untagged.into(), |(tag, ignore)| tag.ignoring(ignore))
}

impl Post<'_> {
    /// [`send`](Self::send) for one part and no flags, with a short cut for the usual short message.
    #[inline(always)]
    pub(super) fn send_one(
        &mut self,
        local: Local<'_>,
        to: u64,
        label: Label,
        context: Context,
    ) -> Result<()> {
        if local.len() > ALWAYS_COPIED || !self.port.routes.transmit.is_ordinary {
            let label = Label::new(label.tag, label.data);
            return self
                .lend()
                .send(local.anew(), to, label, Call::Plain(context));
        }
        let peer = self.port.peer(to)?;
        let bytes = local.bytes(&mut self.port.scratch[0]);
        Ok(self
            .port
            .inner
            .send_copy_with(peer, label, bytes, context as u64)?)
    }

    #[inline(never)]
    pub(super) fn send(
        &mut self,
        local: Local<'_>,
        to: u64,
        label: Label,
        call: Call,
    ) -> Result<()> {
        let terms = call.terms(&self.port.routes.transmit, OUTGOING_FLAGS)?;
        let peer = self.port.peer(to)?;
        let is_short_list = matches!(local, Local::Many(..)) && local.len() <= self.eager_limit;
        if terms.has(FI_INJECT) || is_short_list {
            return self.send_copy(local, peer, label, terms);
        }
        Ok(self
            .port
            .inner
            .send(peer, label, local.source(self.regions), terms.options())?)
    }

    fn send_copy(
        &mut self,
        local: Local<'_>,
        peer: Peer,
        label: Label,
        terms: Terms,
    ) -> Result<()> {
        require(local.len() <= self.eager_limit, TOO_LONG)?;
        let (inner, options) = (&mut self.port.inner, terms.options());
        let bytes = local.bytes(&mut self.port.scratch[0]);
        match (terms.is_forgotten(), options.delivered) {
            (true, false) => return Ok(inner.inject(peer, label, bytes)?),
            (true, true) => inner.ready(peer)?,
            (false, _) => {}
        }
        Ok(inner.send_copy_with(peer, label, bytes, options)?)
    }

    #[inline(always)]
    pub(super) fn inject(&mut self, local: Local<'_>, to: u64, label: Label) -> Result<()> {
        let peer = self.port.peer(to)?;
        require(local.len() <= self.eager_limit, TOO_LONG)?;
        Ok(self
            .port
            .inner
            .inject(peer, label, local.bytes(&mut self.port.scratch[0]))?)
    }

    #[inline(always)]
    fn source(&self, from: u64) -> Result<Option<Peer>> {
        if from == FI_ADDR_UNSPEC || self.port.caps & FI_DIRECTED_RECV == 0 {
            return require(self.port.enabled, BAD_STATE).map(|()| None);
        }
        self.port.peer(from).map(Some)
    }

    /// [`receive`](Self::receive) for one part and no flags, with a short cut for the usual case.
    #[inline(always)]
    pub(super) fn receive_one(
        &mut self,
        local: Local<'_>,
        from: u64,
        tags: Tags,
        context: Context,
    ) -> Result<()> {
        match local.unregistered() {
            Some(local) if self.port.routes.receive.is_ordinary => {
                let (source, memory) = (self.source(from)?, local.destination(self.regions));
                Ok(self
                    .port
                    .inner
                    .recv(source, select(tags), memory, context as u64)?)
            }
            _ => self.lend().receive(
                local.anew(),
                from,
                tags.map(|(tag, ignore)| (Tag(tag.0), ignore)),
                Call::Plain(context),
            ),
        }
    }

    #[inline(never)]
    pub(super) fn receive(
        &mut self,
        local: Local<'_>,
        from: u64,
        tags: Tags,
        call: Call,
    ) -> Result<()> {
        let many = if tags.is_none() { FI_MULTI_RECV } else { 0 };
        let terms = call.terms(&self.port.routes.receive, RECEIVE_FLAGS | many)?;
        let (source, memory) = (self.source(from)?, local.destination(self.regions));
        if terms.has(many) {
            return self.receive_many(source, memory, terms);
        }
        Ok(self
            .port
            .inner
            .recv(source, select(tags), memory, terms.options())?)
    }

    fn receive_many(&mut self, source: Option<Peer>, memory: Memory, terms: Terms) -> Result<()> {
        let (buffer, minimum) = (
            memory.try_into().map_err(|_| INVALID)?,
            self.port.min_multi_receive,
        );
        Ok(self
            .port
            .inner
            .recv_multi(source, rxm::Untagged, buffer, minimum, terms.options())?)
    }

    /// Looks for a message, and claims or discards it if the flags say so.
    pub(super) fn peek(&mut self, from: u64, select: Select, call: Call) -> Result<()> {
        let terms = call.terms(
            &self.port.routes.receive,
            RECEIVE_FLAGS | FI_PEEK | FI_CLAIM | FI_DISCARD,
        )?;
        let source = self.source(from)?;
        if terms.has(FI_CLAIM) {
            require(!terms.has(FI_DISCARD), BAD_FLAGS)?;
            require(
                terms.context != 0 && !self.port.claims.contains_key(&terms.context),
                INVALID,
            )?;
        }
        let found = if terms.has(FI_CLAIM | FI_DISCARD) {
            let claim = self.port.inner.claim(source, select)?;
            claim
                .map(|claim| self.keep_or_discard(claim, terms))
                .transpose()?
        } else {
            self.port.inner.peek(source, select)?
        };
        self.report(found, terms)
    }

    fn keep_or_discard(&mut self, claim: Claim, terms: Terms) -> Result<MessageInfo> {
        let info = claim.info();
        if terms.has(FI_DISCARD) {
            self.port.inner.discard(&claim)?;
        } else {
            self.port.claims.insert(terms.context, claim);
        }
        Ok(info)
    }

    /// Receives or discards the message that was claimed with the same context.
    pub(super) fn receive_claimed(&mut self, local: Result<Local<'_>>, call: Call) -> Result<()> {
        let terms = call.terms(
            &self.port.routes.receive,
            RECEIVE_FLAGS | FI_CLAIM | FI_DISCARD,
        )?;
        let local = if terms.has(FI_DISCARD) {
            None
        } else {
            Some(local?)
        };
        let claim = self.port.claims.remove(&terms.context).ok_or(INVALID)?;
        let Some(local) = local else {
            let info = self.keep_or_discard(claim, terms)?;
            return self.report(Some(info), terms);
        };
        Ok(self.port.inner.recv_claimed(
            &claim,
            local.destination(self.regions),
            terms.options(),
        )?)
    }

    /// The answer to a peek or a discard is all its point, so it is never left out.
    fn report(&mut self, found: Option<MessageInfo>, terms: Terms) -> Result<()> {
        let queue = self.port.routes.receive.queue.ok_or(Errno(FI_ENOCQ))?;
        let mut fields = CqEntry {
            op_context: terms.context,
            flags: FI_RECV | FI_TAGGED,
            ..CqEntry::default()
        };
        if let Some(info) = found {
            fields.len = info.len as usize;
            fields = received(Label::new(info.tag, info.data), fields);
        }
        self.queues[queue].push(Entry {
            fields,
            source: self.port.routes.source(found.map(|info| info.peer)),
            fault: found.is_none().then(|| Errno(libc::ENOMSG).into()),
        });
        Ok(())
    }
}
