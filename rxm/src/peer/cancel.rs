//! Taking back one outbound operation.

use std::collections::BTreeMap;

use rxm_transport::Transport;
use rxm_wire::Packet;

use super::Peers;
use crate::matching::CompletionPolicy;
use crate::operation::{Awaiting, Op, Posted, Reply, Stage};
use crate::{Endpoint, ErrorKind};

/// The index may grow by this much, besides doubling, before it is dropped.
const SLACK: usize = 1024;

/// Whether an operation is part of a call, and its context. Calls have contexts of their own.
type Name = (bool, u64);

fn name_of(op: &Op) -> Name {
    let is_for_call = op.pending().policy == CompletionPolicy::Calls;
    (is_for_call, op.pending().completion.context)
}

/// Outbound operations by context. It is built by the first cancel, and kept up only until it has
/// doubled, so a program that does not cancel pays nothing. Entries outlive their operations.
#[derive(Debug, Default)]
pub(crate) struct CancelIndex {
    /// From the name, the serial and the slot to the operation's index.
    entries: BTreeMap<(Name, u64, u32), u32>,
    /// How many more it takes. It is zero while there is no index.
    room: usize,
}

impl CancelIndex {
    #[inline]
    pub(crate) fn note(&mut self, slot: u32, index: u32, op: &Op) {
        match self.room {
            0 => {}
            1 => self.clear(),
            _ => {
                self.room -= 1;
                self.insert(slot, index, op);
            }
        }
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::default();
    }

    fn insert(&mut self, slot: u32, index: u32, op: &Op) {
        let key = (name_of(op), op.serial(), slot);
        self.entries.insert(key, index);
    }

    fn build(&mut self, peers: &Peers) {
        for slot in peers.slots() {
            let ops = peers[slot].ops.iter();
            for (index, op) in ops.filter(|(_, op)| !op.is_receive()) {
                self.insert(slot, index, op);
            }
        }
        self.room = self.entries.len() + peers.slots().len() + SLACK;
    }

    /// Removes the oldest entry with `name` whose operation still exists.
    fn take(&mut self, name: Name, peers: &Peers) -> Option<(u32, u32)> {
        if self.room == 0 {
            self.build(peers);
        }
        let range = (name, 0, 0)..=(name, u64::MAX, u32::MAX);
        let mut entries = self.entries.extract_if(range, |_, _| true);
        entries.find_map(|((_, serial, slot), index)| {
            let op = peers[slot].ops.get(index)?;
            let is_same = op.serial() == serial && name_of(op) == name;
            (is_same && !op.is_receive()).then_some((slot, index))
        })
    }
}

impl<T: Transport> Endpoint<T> {
    /// Cancels a send, read, write or atomic that has this context, and says whether there was one
    /// that could be. The peer's other operations go on.
    ///
    /// One that has not started completes with `Cancelled` at once. So does a large send that no
    /// receive has matched, as soon as an rxm peer has confirmed that; if a receive was quicker, it
    /// completes as it would have. A batch or a large read that is under way ends once its slices in
    /// flight have.
    pub fn cancel_outbound(&mut self, context: u64) -> bool {
        self.cancel_for(CompletionPolicy::User, context)
    }

    pub(crate) fn cancel_for(&mut self, owner: CompletionPolicy, context: u64) -> bool {
        let name = (owner == CompletionPolicy::Calls, context);
        while let Some((slot, index)) = self.core.cancellable.take(name, &self.core.peers) {
            let state = &mut self.core.peers[slot];
            let is_extended = state.session.is_extended();
            let op = state.op(index);
            match *op.stage() {
                _ if op.is_cancelled() => continue,
                Stage::Awaiting(Awaiting::Match { .. }) if is_extended => {
                    op.cancel();
                    let (msg_id, conn_id) = (op.id(index), state.terms.conn_id());
                    state
                        .ops
                        .reply(Reply::Notice(Packet::Cancel { conn_id, msg_id }));
                }
                // Its window is open already. The sender sees the flag before the RTS leaves.
                Stage::Posted(Posted::Rts { .. }) => op.cancel(),
                // A link that broke has yet to hand its memory back.
                Stage::Posted(Posted::Message { .. }) if op.is_lent() => op.cancel(),
                Stage::Sliced { .. } => {
                    op.cancel();
                    if let (Some(job), Some(slicer)) = (op.job(), &mut state.slicer) {
                        slicer.stop(job, ErrorKind::Cancelled.into());
                    }
                }
                stage if !stage.has_begun() => {
                    if state.ops.unpost(index) {
                        state.session.send_window.forget_request();
                    }
                    state.fail(index, &ErrorKind::Cancelled.into(), &mut self.core.matching);
                }
                _ => continue,
            }
            self.serve(slot, true);
            return true;
        }
        false
    }
}
