//! One peer's rendezvous that are under way.

use std::collections::HashMap;

use rxm_queues::UnexpectedId;

use super::granted::Grants;
use crate::operation::{Awaiting, Due, Stage};
use crate::peer_state::PeerState;

/// The peer's messages, by its ids for them.
#[derive(Debug, Default)]
pub(super) struct Ids {
    /// The unexpected ones, of which only the RTS is here.
    pub(super) rts_held: HashMap<u64, UnexpectedId>,
    /// The receives whose CTS has left.
    pub(super) cts_sent: HashMap<u64, u32>,
    /// Receives that go on once the peer has repeated what it sent on earlier links.
    parked: Vec<u32>,
}

/// Both parts are boxed, so that an idle peer stays small.
#[derive(Debug, Default)]
pub(crate) struct Handshakes {
    ids: Option<Box<Ids>>,
    pub(super) grants: Option<Box<Grants>>,
}

impl Handshakes {
    pub(super) fn ids(&mut self) -> &mut Ids {
        self.ids.get_or_insert_default()
    }

    /// An unexpected message has been taken or dropped.
    pub(crate) fn forget_rts(&mut self, msg_id: u64) {
        self.ids().rts_held.remove(&msg_id);
    }

    /// A link has broken, and these `receives` wait for the peer's replay.
    pub(crate) fn park(&mut self, receives: Vec<u32>) {
        if !receives.is_empty() || self.ids.is_some() {
            self.ids().parked = receives;
        }
    }

    pub(crate) fn forget_session(&mut self) {
        self.ids = None;
    }

    #[inline]
    pub(crate) fn uses_grants(&self) -> bool {
        self.grants.is_some()
    }

    #[inline]
    pub(crate) fn has_ended_grants(&self) -> bool {
        self.grants.as_ref().is_some_and(|it| it.has_news())
    }

    /// The main link is gone.
    pub(crate) fn interrupt_grants(&mut self) {
        self.grants.iter_mut().for_each(|it| it.interrupt());
    }

    pub(crate) fn shrink(&mut self) {
        if let Some(ids) = &mut self.ids {
            ids.rts_held.shrink_to_fit();
            ids.cts_sent.shrink_to_fit();
        }
    }
}

impl PeerState {
    /// Lets the parked receives go on, now that no replayed FIN can come for them.
    pub(crate) fn unpark(&mut self) {
        let ids = self.rendezvous.ids.iter_mut();
        for index in ids.flat_map(|ids| std::mem::take(&mut ids.parked)) {
            let stage = self.ops.get(index).map(|op| *op.stage());
            if let Some(Stage::Awaiting(Awaiting::Replay { msg_id })) = stage {
                let source = None;
                self.ops.advance(index, Due::Fetch { msg_id, source });
            }
        }
    }
}
