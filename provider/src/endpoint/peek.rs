//! Looking at a message before it is received, and claiming or discarding it.

use rxm::{Claim, Label, MessageInfo, Select};

use super::completion::received;
use super::local::Local;
use super::post::{Call, Post, RECEIVE_FLAGS, Terms};
use crate::abi::*;
use crate::queue::Entry;
use crate::status::*;

impl Post<'_> {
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
