//! Messages that are opened to the peer by a grant, since a window works on one link only.

use std::collections::HashMap;

use rxm_transport::{RendezvousWindow, Transport};

use crate::endpoint::Core;
use crate::send::Sender;
use crate::{Access, Error, ErrorKind, Grant, Memory};

/// The id of such a rendezvous window, which no transport gives.
pub(crate) const GRANTED: u32 = u32::MAX;

/// One peer's, by the index of their operation.
#[derive(Debug, Default)]
pub(super) struct Grants {
    open: HashMap<u32, Grant>,
    /// Those to revoke when the peer is next served, and how they have ended.
    ended: Vec<(u32, Grant, Result<(), Error>)>,
}

impl Grants {
    /// The main link is gone.
    pub(super) fn interrupt(&mut self) {
        let lost = |(index, grant)| (index, grant, Err(ErrorKind::Disconnected.into()));
        self.ended.extend(self.open.drain().map(lost));
        self.ended.sort_unstable_by_key(|it| it.0);
    }

    pub(super) fn has_news(&self) -> bool {
        !self.ended.is_empty()
    }
}

impl<T: Transport> Sender<'_, T> {
    /// `None` means that a window is as good, or all that can be had. A grant costs a device a
    /// registration, so on verbs it is made only while a rail is up.
    #[inline]
    pub(super) fn grant_for_rails(
        &mut self,
        index: u32,
        access: Access,
    ) -> Option<RendezvousWindow> {
        let is_cheap = self.link.kind().is_ip_stream()
            && !self.transport.kinds().iter().any(|it| it.is_rdma());
        self.peer
            .rails
            .as_ref()
            .filter(|it| is_cheap || it.any_up())?;
        let op = self.peer.op(index);
        // A shorter message gains less from rails than its grant costs.
        let len = Some(op.len()).filter(|&len| len >= self.settings.slice_limit / 2)?;
        match self.transport.domain().grant(op.lend(), ..len, access) {
            Ok(grant) => {
                let window = RendezvousWindow::new(GRANTED, grant.key().into());
                self.peer
                    .rendezvous
                    .grants
                    .get_or_insert_default()
                    .open
                    .insert(index, grant);
                Some(window)
            }
            Err(failure) => {
                op.take_back(failure.memory);
                None
            }
        }
    }

    /// Ends an operation's rendezvous window. Its memory comes back later.
    pub(super) fn invalidate(&mut self, index: u32, window: u32) {
        match &mut self.peer.rendezvous.grants {
            Some(grants) if window == GRANTED => {
                let grant = grants.open.remove(&index);
                grants
                    .ended
                    .extend(grant.map(|grant| (index, grant, Ok(()))));
            }
            _ => self.transport.invalidate(self.link, window),
        }
    }
}

impl Core {
    pub(crate) fn revoke_grants(&mut self, slot: u32) {
        while let Some((index, grant, result)) = self.peers[slot]
            .rendezvous
            .grants
            .as_mut()
            .and_then(|it| it.ended.pop())
        {
            match grant.try_revoke() {
                Ok(memory) => self.on_memory_back(slot, index, result, memory),
                Err(error) => self.on_memory_back(slot, index, Err(error), Memory::None),
            }
        }
    }
}
