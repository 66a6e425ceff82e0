//! What is on its way to one peer, and is no operation in a queue.

use super::coalesce::Coalescer;
use super::deferred::Deferred;
use super::replay::Replay;
use crate::Error;
use crate::matching::{Injector, PendingCompletion, Unflushed};

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    pub(super) coalescer: Coalescer,
    /// Operations that are complete as soon as the packets queued so far have left.
    pub(super) unflushed: Unflushed,
    pub(super) deferred: Deferred,
    /// The poll in which the latest send left.
    pub(super) sent_in: u64,
    pub(super) injector: Injector,
    pub(super) replay: Option<Box<Replay>>,
}

impl Outbox {
    #[inline]
    pub(crate) fn unflushed(&self) -> &Unflushed {
        &self.unflushed
    }

    pub(crate) fn has_replay(&self) -> bool {
        self.replay.is_some()
    }

    /// The link is gone. The next one's hello says anew what has to be replayed.
    pub(crate) fn forget_replay(&mut self) {
        self.replay = None;
    }

    /// The peer has been reached, so an earlier failure to connect no longer fails injects.
    pub(crate) fn note_reached(&mut self) {
        self.injector = Injector::default();
    }

    /// The session has ended with `error`. Returns the operations whose packets have not left.
    pub(crate) fn fail(
        &mut self,
        error: &Error,
    ) -> impl Iterator<Item = PendingCompletion> + use<> {
        self.coalescer = Coalescer::default();
        self.injector.fail(error);
        std::mem::take(&mut self.unflushed).into_pending()
    }

    pub(crate) fn shrink(&mut self) {
        self.unflushed.shrink();
        self.deferred.shrink();
    }
}
