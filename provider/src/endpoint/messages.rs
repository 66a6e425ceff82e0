//! Sending and receiving, with a tag or without.

use rxm::{Label, Memory, Peer, Select, Tag};

use super::local::Local;
use super::post::{Call, Post, Terms};
use crate::abi::*;
use crate::state::ALWAYS_COPIED;
use crate::status::*;

/// A tag and the bits to ignore in it, unless the receive is for untagged messages.
type Tags = Option<(Tag, u64)>;

#[inline(always)]
fn select(tags: Tags) -> Select {
    tags.map_or(rxm::Untagged.into(), |(tag, ignore)| tag.ignoring(ignore))
}

impl Post<'_> {
    /// [`send`](Self::send) for one part and no flags, with a short cut for the usual short message. It
    /// saves 4% of a message's instructions.
    #[inline(always)]
    pub(super) fn send_one(
        &mut self,
        local: Local<'_>,
        to: u64,
        label: Label,
        context: Context,
    ) -> Result<()> {
        if local.len() > ALWAYS_COPIED || !self.port.sends_plainly {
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
        let terms = call.terms(&self.port.routes.transmit);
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
        self.check_inject(local.len())?;
        let (inner, options) = (&mut self.port.inner, terms.options());
        let bytes = local.bytes(&mut self.port.scratch[0]);
        match (terms.is_forgotten(), options.delivered || options.fenced) {
            (true, false) => return Ok(inner.inject(peer, label, bytes)?),
            (true, true) => inner.ready(peer)?,
            (false, _) => {}
        }
        Ok(inner.send_copy_with(peer, label, bytes, options)?)
    }

    #[inline(always)]
    pub(super) fn inject(&mut self, local: Local<'_>, to: u64, label: Label) -> Result<()> {
        let peer = self.port.peer(to)?;
        self.check_inject(local.len())?;
        Ok(self
            .port
            .inner
            .inject(peer, label, local.bytes(&mut self.port.scratch[0]))?)
    }

    #[inline(always)]
    pub(super) fn source(&self, from: u64) -> Result<Option<Peer>> {
        if from == FI_ADDR_UNSPEC || self.port.caps & FI_DIRECTED_RECV == 0 {
            return self.port.check_enabled().map(|()| None);
        }
        self.port.peer(from).map(Some)
    }

    #[inline(always)]
    pub(super) fn receive(
        &mut self,
        local: Local<'_>,
        from: u64,
        tags: Tags,
        call: Call,
    ) -> Result<()> {
        let many = if tags.is_none() { FI_MULTI_RECV } else { 0 };
        let terms = call.terms(&self.port.routes.receive);
        let (source, memory) = (self.source(from)?, local.destination(self.regions));
        if terms.has(many) {
            return self.lend().receive_many(source, memory, terms);
        }
        Ok(self
            .port
            .inner
            .recv(source, select(tags), memory, terms.options())?)
    }

    fn receive_many(&mut self, source: Option<Peer>, memory: Memory, terms: Terms) -> Result<()> {
        let (buffer, minimum) = (
            memory
                .try_into()
                .map_err(|_| INVALID.because("FI_MULTI_RECV takes one buffer, not a list"))?,
            self.port.min_multi_receive,
        );
        Ok(self
            .port
            .inner
            .recv_multi(source, rxm::Untagged, buffer, minimum, terms.options())?)
    }
}
