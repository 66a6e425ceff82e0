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
    /// A short message is copied at once, so that its completion has no memory to carry.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        local: Local<'_>,
        to: u64,
        label: Label,
        call: Call,
    ) -> Result<()> {
        let terms = call.terms(&self.port.routes.transmit);
        let (peer, options) = (self.port.peer(to)?, terms.options());
        let most_copied = match local {
            Local::One(..) if !terms.has(FI_INJECT) => ALWAYS_COPIED,
            _ => self.eager_limit,
        };
        if local.len() > most_copied {
            let label = Label::new(label.tag, label.data);
            return self.lend().send_in_place(local.anew(), peer, label, terms);
        }
        let inner = &mut self.port.inner;
        let bytes = local.bytes(&mut self.port.scratch[0]);
        if terms.is_forgotten() {
            return send_forgotten(inner, peer, Label::new(label.tag, label.data), bytes, terms);
        }
        Ok(inner.send_copy_with(peer, label, bytes, options)?)
    }

    #[inline(never)]
    fn send_in_place(
        &mut self,
        local: Local<'_>,
        peer: Peer,
        label: Label,
        terms: Terms,
    ) -> Result<()> {
        if terms.has(FI_INJECT) {
            self.check_inject(local.len())?;
        }
        let memory = local.source(self.regions);
        Ok(self.port.inner.send(peer, label, memory, terms.options())?)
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

/// Sends now or not at all, since the program may never call again.
#[inline(never)]
fn send_forgotten(
    inner: &mut rxm::Endpoint,
    peer: Peer,
    label: Label,
    bytes: &[u8],
    terms: Terms,
) -> Result<()> {
    let options = terms.options();
    if !(options.delivered || options.fenced) {
        return Ok(inner.inject(peer, label, bytes)?);
    }
    inner.ready(peer)?;
    Ok(inner.send_copy_with(peer, label, bytes, options)?)
}
