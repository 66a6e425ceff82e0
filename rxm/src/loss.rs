//! Losing a connection: everything that depended on it gets its answer.

use rxm_cmap::Loss;

use crate::connection::Connection;
use crate::endpoint::Core;
use crate::operation::Stage;
use crate::session::Session;
use crate::{Error, ErrorKind, Operation, PeerEvent};

impl Core {
    /// Ends a connection from our side. It takes effect when the map's actions are obeyed.
    #[cold]
    pub(crate) fn break_connection(&mut self, slot: u32, error: Error) {
        self.map.disconnect(slot, error);
        self.map_changed = true;
    }

    pub(crate) fn on_lost(&mut self, slot: u32, cause: Loss<Error>) {
        let address = self.connections[slot].address;
        let error = explain(cause).about(address);
        tracing::debug!(%address, %error, "lost");

        self.fail_leaving(slot, &error);
        self.fail_operations(slot, &error);
        self.orphan_unfinished(slot, &error);
        if self.watches(slot) {
            self.ledger.fail_receives_from(slot, &error);
        }
        self.connections[slot].reset(&error);
        if let Some(peer) = self.map.addresses().peer_at(slot) {
            self.events.push(PeerEvent::Lost {
                peer,
                address,
                error,
            });
        }
    }

    /// Whether receives directed at `slot` depend on its connection. Those for a peer that was
    /// not inserted must, since its slot goes when the connection does.
    #[inline]
    pub(crate) fn watches(&self, slot: u32) -> bool {
        self.settings.watch_sources || !self.map.addresses().is_inserted(slot)
    }

    fn fail_leaving(&mut self, slot: u32, error: &Error) {
        for mut report in std::mem::take(&mut self.connections[slot].leaving).into_reports() {
            // A receive has its message, and only waited for the sender to be told.
            if report.completion.operation != Operation::Receive {
                report.fail(error.clone());
            }
            self.ledger.deliver(report);
        }
    }

    fn fail_operations(&mut self, slot: u32, error: &Error) {
        let connection = &mut self.connections[slot];
        let live = connection
            .ops
            .iter()
            .filter(|(_, op)| !matches!(op.stage, Stage::Abandoned));
        let mut in_order: Vec<_> = live.map(|(index, op)| (op.serial, index as u32)).collect();
        in_order.sort_unstable();
        let foreign = connection.session.features.is_empty();
        for (_, index) in in_order {
            let op = connection.op(index);
            if foreign && matches!(op.stage, Stage::Fetching { .. }) {
                op.report.fail(suspect_write_mode(error));
            } else if !op.stage.has_succeeded() {
                op.report.fail(error.clone());
            }
            if op.lent {
                op.stage = Stage::Abandoned;
                self.map.addresses_mut().hold(slot);
            } else {
                connection.finish(index, &mut self.ledger);
            }
        }
    }
}

impl Connection {
    /// Forgets the connection, and frees the memory that it grew.
    fn reset(&mut self, error: &Error) {
        (self.link, self.inbound) = (None, None);
        self.session = Session::default();
        self.bundle = Default::default();
        self.waiting = Default::default();
        self.replies = Default::default();
        self.assemblies = Default::default();
        self.targeted = Default::default();
        self.ops.shrink_to_fit();
        self.answer_bytes = 0;
        self.life = self.life.wrapping_add(1);
        self.injector.fail(error);
    }
}

/// The rendezvous mode is not negotiated, so a read that fails is the only sign of a mismatch.
fn suspect_write_mode(error: &Error) -> Error {
    let text = format_args!(
        "{error}; if the peer is libfabric with FI_OFI_RXM_USE_RNDV_WRITE=1, build this endpoint \
         with `Rendezvous::Write`"
    );
    Error::new(error.kind(), text)
}

fn explain(cause: Loss<Error>) -> Error {
    let kind = match cause {
        Loss::Closed(error) | Loss::Refused(error) => return error,
        Loss::Unreachable(Some(ref error)) => error.kind(),
        Loss::Unreachable(None) | Loss::Unanswered => ErrorKind::Unreachable,
        Loss::Shutdown => ErrorKind::Closed,
        _ => ErrorKind::Disconnected,
    };
    Error::new(kind, cause)
}
