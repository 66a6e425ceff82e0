//! The end of a session, or of an attempt at one: everything that depended on it completes.

use rxm_cmap::{Loss, Status};

use super::{Gap, PeerEvent};
use crate::endpoint::Core;
use crate::operation::{Lent, Stage};
use crate::session::{Ending, Session};
use crate::{Completion, Endpoint, Error, ErrorKind, Memory, Operation};
use rxm_transport::Transport;

impl Core {
    /// The connection map has given up on a link for `slot`.
    pub(crate) fn on_lost(&mut self, slot: u32, cause: Loss<Error>) {
        let ending = match cause {
            // The suspension's own deadline decides, and its next tick dials again.
            Loss::Unreachable(_) if self.peers[slot].session.exists() => return,
            Loss::Unreachable(_) => {
                // Nothing listens at the address, so the name stands for the peer that connected
                // from it.
                if let Some(stranger) = self.sole_stranger_at(self.peers[slot].address()) {
                    return self.make_alias(slot, stranger);
                }
                Ending::Fault
            }
            // The map has put the libfabric peer's new link in the old one's place.
            Loss::Restarted | Loss::Abandoned => {
                return self.settle_loss(slot, explain(cause), Ending::Gone);
            }
            Loss::Shutdown => Ending::Ours,
            _ => Ending::Fault,
        };
        self.end_session(slot, explain(cause), ending);
    }

    /// The links are closed by the next `service_links`.
    #[cold]
    pub(crate) fn end_session(&mut self, slot: u32, error: Error, ending: Ending) {
        self.map.hold(slot);
        self.stop_dialling(slot);
        self.settle_loss(slot, error, ending);
        self.map.release(slot);
    }

    /// Completes everything that depended on the session. The slot is held, and the map has given
    /// up its link.
    fn settle_loss(&mut self, slot: u32, error: Error, ending: Ending) {
        let error = error.about(self.peers[slot].address());
        self.drop_links(slot);
        let mut session = self.take_session(slot);
        if self.settings.watch_dead_sources && ending == Ending::Gone && session.was_opened() {
            // A libfabric peer's close looks like its death, so only its silence counts.
            self.peers[slot].handles.has_died = match session.is_extended() {
                true => session.goodbye().is_none(),
                false => error.kind() == ErrorKind::Unreachable,
            };
        }
        // Declining an RTS since the link broke has queued an answer for this life.
        let is_idle = session.suspension().is_some_and(|it| it.is_idle())
            && !self.peers[slot].ops.any_replies();
        let is_unknown = session.exists() && !session.was_opened();
        // If nothing depended on this life when its link broke, later posts go to whoever has the
        // name now.
        let wanted = self.peers[slot].handles.wanted;
        let is_untied = is_unknown || (is_idle && self.is_named(slot));
        let starts_over = ending == Ending::Gone && is_untied && wanted;
        if !is_unknown || (wanted && !starts_over) {
            tracing::debug!(%error, "lost");
            self.announce_loss(slot, &error);
        }
        self.fail_unfinished(slot, &error);
        let has_gap = matches!(ending, Ending::Fault | Ending::Gone) && session.resend.has_gap();
        let error = if has_gap { with_gap(&error) } else { error };
        let mut first_failure = self.matching.completions.next_failure();
        if !starts_over && self.fail_everything(slot, &error, !session.is_extended()) {
            // The gap is reported by a later failure, since an operation's own, such as a
            // truncation, says nothing of the loss.
            first_failure = self.matching.completions.next_failure();
        }
        self.end_calls(slot, session.life(), &error);
        if has_gap {
            self.report_gap(slot, &error, first_failure);
        }
        self.carry_on(slot, session.exists());
    }

    fn take_session(&mut self, slot: u32) -> Session {
        let state = &mut self.peers[slot];
        let session = std::mem::take(&mut state.session);
        state.rails = None;
        state.outbox.forget_replay();
        state.rendezvous.forget_session();
        state.links.forget_session(session.partner());
        if let Some(partner) = session.partner() {
            if !partner.is_direct() {
                // The address is a NAT's or a proxy's, so a later name for it may mean another
                // peer.
                self.directory.remove_stranger(state.address(), slot);
            }

            self.directory.remove_session(partner.endpoint());
        }
        self.close_sentinel(slot);
        if session.exists() {
            self.map.release(slot);
        }
        session
    }

    fn announce_loss(&mut self, home: u32, error: &Error) {
        let aliases = self.peers[home].handles.aliases.iter().copied();
        for slot in std::iter::once(home).chain(aliases) {
            if let Some(peer) = self.map.addresses().peer_at(slot) {
                self.searches.note_lost(peer, error);
                self.events.push(PeerEvent::Lost {
                    peer,
                    address: self.peers[slot].address(),
                    error: error.clone(),
                });
            }
        }
    }

    /// Whether receives directed at `slot` depend on its session. Those for a stranger must,
    /// since it is that session.
    #[inline]
    pub(crate) fn watches(&self, slot: u32) -> bool {
        self.settings.watch_sources || self.peers[slot].handles.has_died || !self.is_named(slot)
    }

    /// Says whether any operation had failed already, for a reason of its own.
    fn fail_everything(&mut self, slot: u32, error: &Error, is_libfabric: bool) -> bool {
        let mut any_failed =
            (self.peers[slot].ops.iter()).any(|(_, op)| op.pending().completion.error.is_some());
        for mut pending in self.peers[slot].outbox.fail(error) {
            any_failed |= pending.completion.error.is_some();
            // A receive has its message, and only waited for the sender to be told.
            if pending.completion.operation != Operation::Receive {
                pending.fail(error.clone());
            }
            self.matching.deliver(pending);
        }
        self.fail_operations(slot, error, is_libfabric);
        if self.settings.watch_sources || self.peers[slot].handles.has_died {
            self.matching.fail_receives_from(slot, error);
        } else if let Some(peer) = self.map.addresses().peer_at(slot)
            && self.watches(slot)
        {
            self.matching.fail_receives_naming(peer, slot, error);
        }
        let state = &mut self.peers[slot];
        state.ops.clear_queues();
        state.inbox.forget_assemblies();
        state.handles.wanted = false;
        any_failed
    }

    fn fail_operations(&mut self, slot: u32, error: &Error, is_libfabric: bool) {
        let state = &mut self.peers[slot];
        for index in state
            .ops
            .in_order(|op| !matches!(op.stage(), Stage::Abandoned))
        {
            let op = state.op(index);
            if is_libfabric && matches!(op.stage(), Stage::Lent(Lent::Read { .. })) {
                op.fail(suspect_write_mode(error));
            } else if !op.stage().is_decided() {
                op.fail(error.clone());
            }
            if op.is_lent() {
                // Nothing is repeated to a libfabric peer, so its one link has to decide.
                if is_libfabric {
                    op.strike_out();
                }
                op.abandon();
                self.map.hold(slot);
            } else {
                state.finish(index, &mut self.matching);
            }
        }
    }

    /// Tells the user that messages which need no further completion may be missing. Nothing later
    /// flows until the user has read `error`, which is also that of the loss's `first_failure`.
    fn report_gap(&mut self, home: u32, error: &Error, mut first_failure: u64) {
        if self.settings.queues_gaps_of_departed || error.kind() != ErrorKind::Disconnected {
            let mut completion = Completion::new(Operation::Send, 0, Memory::None);
            (completion.peer, completion.error) = (self.handle(home), Some(error.clone()));
            self.matching.completions.push(completion);
        } else {
            tracing::warn!("{error}");
            self.matching.completions.count_failure(Operation::Send);
        }
        if first_failure == self.matching.completions.next_failure() {
            // No failure was queued, so the user learns of the gap only when a post is refused.
            first_failure = u64::MAX;
        }
        for slot in [home]
            .into_iter()
            .chain(self.peers[home].handles.aliases.clone())
        {
            let error = error.clone();
            self.peers[slot].handles.gap = Some(Box::new(Gap {
                error,
                first_failure,
            }));
        }
    }

    /// Decides what the slot and its aliases stand for next.
    fn carry_on(&mut self, slot: u32, had_session: bool) {
        // The aliases stay while unexpected messages are left, so that every name can receive them,
        // unless a receive is already waiting for a new message.
        let shares_messages = self.is_named(slot) && self.peers[slot].tally.unexpected_bytes() > 0;
        if !shares_messages || self.matching.awaits(slot) {
            self.dissolve(slot);
        }
        self.refresh(slot);
        if !self.is_named(slot) && !self.peers[slot].handles.wanted {
            return;
        }
        let address = self.peers[slot].address();
        let is_direct = |&it: &u32| {
            self.peers[it]
                .session
                .partner()
                .is_some_and(|it| it.is_direct())
        };
        match self.sole_stranger_at(address).filter(is_direct) {
            Some(successor) => self.make_alias(slot, successor),
            None if self.peers[slot].handles.wanted => self.want(slot),
            None if had_session
                && self.map.status(slot) == Status::Idle
                && self.matching.awaits(slot) =>
            {
                self.await_source(slot);
            }
            None => {}
        }
    }
}

impl<T: Transport> Endpoint<T> {
    /// Ends a session and closes its links at once.
    #[cold]
    pub(crate) fn end_session_now(&mut self, slot: u32, error: Error, ending: Ending) {
        self.core.end_session(slot, error, ending);
        self.service_links();
    }
}

fn with_gap(cause: &Error) -> Error {
    let text = format_args!("{cause}; the latest messages to this peer may not have arrived");
    Error::new(cause.kind(), text)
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
