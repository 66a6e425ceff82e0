//! Taking back one outbound operation.

use std::collections::BTreeMap;

use rxm_transport::Transport;

use super::{Op, Peers, Reply, Stage};
use crate::{Endpoint, ErrorKind, Operation};

/// The index may grow by this much, besides doubling, before it is dropped.
const SLACK: usize = 1024;

/// Outbound operations by context. It is built by the first cancel, and kept up only until it has
/// doubled, so a program that does not cancel pays nothing. Entries outlive their operations.
#[derive(Debug, Default)]
pub(crate) struct CancelIndex {
    /// From the context, the serial and the slot to the operation's index.
    entries: BTreeMap<(u64, u64, u32), u32>,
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
        let key = (op.report.completion.context, op.serial, slot);
        self.entries.insert(key, index);
    }

    fn build(&mut self, peers: &Peers) {
        for slot in peers.slots() {
            let ops = peers[slot].ops.iter();
            for (index, op) in
                ops.filter(|(_, op)| op.report.completion.operation != Operation::Receive)
            {
                self.insert(slot, index as u32, op);
            }
        }
        self.room = self.entries.len() + peers.slots().len() + SLACK;
    }

    /// Removes the oldest entry with `context` whose operation still exists.
    fn take(&mut self, context: u64, peers: &Peers) -> Option<(u32, u32)> {
        if self.room == 0 {
            self.build(peers);
        }
        let range = (context, 0, 0)..=(context, u64::MAX, u32::MAX);
        let mut entries = self.entries.extract_if(range, |_, _| true);
        entries.find_map(|((_, serial, slot), index)| {
            let op = peers[slot].ops.get(index as usize)?;
            let is_same = op.serial == serial && op.report.completion.context == context;
            (is_same && op.report.completion.operation != Operation::Receive)
                .then_some((slot, index))
        })
    }
}

impl<T: Transport> Endpoint<T> {
    /// Cancels a send, read, write or atomic that has this context, and says whether there was one
    /// that could be. The peer's other operations go on.
    ///
    /// One that has not started completes with `Cancelled` at once. So does a large send that no
    /// receive has matched, as soon as an rxm peer has confirmed that; if a receive was quicker, it
    /// completes as it would have.
    pub fn cancel_outbound(&mut self, context: u64) -> bool {
        while let Some((slot, index)) = self.core.cancellable.take(context, &self.core.peers) {
            let state = &mut self.core.peers[slot];
            let is_extended = state.session.is_extended();
            let op = state.op(index);
            match op.stage {
                _ if op.cancelled => continue,
                Stage::Announced { .. } if is_extended => {
                    op.cancelled = true;
                    let id = op.id(index);
                    state.replies.push_back(Reply::Cancel(id));
                }
                // Its memory is exposed already. The sender sees the flag before the RTS leaves.
                Stage::Announce { .. } => op.cancelled = true,
                // A link that broke has yet to hand its memory back.
                Stage::Message { .. } if op.lent => op.cancelled = true,
                Stage::Message { .. } | Stage::Transfer(..) | Stage::Atomic(..) => {
                    let serial = op.serial;
                    let order = |it: &u32| state.ops[*it as usize].serial;
                    if let Ok(at) = state.waiting.binary_search_by_key(&serial, order) {
                        state.waiting.remove(at);
                        if at == 0 {
                            state.session.send_window.forget_request();
                        }
                    }
                    state.fail(index, &ErrorKind::Cancelled.into(), &mut self.core.ledger);
                }
                _ => continue,
            }
            self.serve(slot, true);
            return true;
        }
        false
    }
}
