//! What one read or write means for those that follow it.
//!
//! A write with remote data tells its target that the earlier writes have landed, so it must fail if
//! one of them did. One that has not started is failed here. One that is in flight on verbs dies with
//! the link and is not repeated, or is cancelled by the transport if the failure was on our side. On TCP
//! and shared memory it lands, but the target has by then denied more writes than the sender knew of,
//! and both sides tell from that count that it is void.

use std::ops::Range;

use crate::error::earlier_write_failed;
use crate::matching::MatchState;
use crate::operation::{Direction, Lent, Stage};
use crate::peer_state::PeerState;
use crate::session::Notice;
use crate::{Error, ErrorKind};
use rxm_wire::Hello;

#[derive(Debug, Default)]
pub(crate) struct WriteOrder {
    failed: Option<Box<FailedWrite>>,
}

/// The latest write that failed.
#[derive(Clone, Debug)]
struct FailedWrite {
    /// The serials of the operations that were posted behind it before the user could know.
    followers: Range<u64>,
    /// Names its completion.
    failure: u64,
}

impl PeerState {
    /// Fails a write of the user's, and so the writes with remote data that follow it.
    #[cold]
    pub(crate) fn fail_write(&mut self, index: u32, error: &Error, matching: &mut MatchState) {
        if error.kind() != ErrorKind::Cancelled {
            let (serial, end) = (self.op(index).serial(), self.ops.last_serial() + 1);
            let earlier = self
                .write_order
                .failed
                .take()
                .filter(|it| it.followers.contains(&serial));
            self.write_order.failed = Some(Box::new(FailedWrite {
                followers: earlier.map_or(serial + 1, |it| it.followers.start)..end,
                failure: matching.completions.next_failure(),
            }));
        }
        self.fail(index, error, matching);
    }

    /// A read or write is about to be posted.
    #[inline]
    pub(crate) fn note_transfer(&mut self, matching: &MatchState) {
        let next = self.ops.last_serial() + 1;
        if let Some(failed) = &mut self.write_order.failed
            && !matching.completions.has_taken(failed.failure)
        {
            failed.followers.end = next + 1;
        }
    }

    pub(crate) fn follows_failed_write(&self, index: u32) -> bool {
        let serial = self.ops[index].serial();
        (self.write_order.failed.as_ref()).is_some_and(|it| it.followers.contains(&serial))
    }

    /// The target has denied a write on the main link. It counts that too, unless its device did it.
    pub(crate) fn note_denied_write(&mut self) {
        if !self.session.kind().is_rdma() && self.session.is_extended() {
            self.session.resend.count_denied();
        }
    }

    /// Completes the writes that landed although their answers were lost. Returns the transfers
    /// that are left, in order.
    pub(crate) fn settle_writes(&mut self, hello: Hello, matching: &mut MatchState) -> Vec<u32> {
        let mut transfers = self
            .ops
            .in_order(|op| matches!(op.stage(), Stage::Lent(Lent::Transfer(..))));
        let mut told = self.session.resend.acknowledge_notices(hello.written);
        let in_doubt = self.session.resend.missed_denial(hello.denied);
        // Whatever the peer has, it also has every write that came before.
        let mut last_landed = 0;
        for &index in &transfers {
            let op = self.op(index);
            let has_data =
                matches!(op.stage(), Stage::Lent(Lent::Transfer(it, _)) if it.has_data());
            if op.position() < hello.received || (has_data && told > 0) {
                last_landed = op.serial();
            }
            told = told.saturating_sub(has_data.into());
        }
        transfers.retain(|&index| {
            let op = &self.ops[index];
            match *op.stage() {
                Stage::Lent(Lent::Transfer(Direction::Read, _)) => return true,
                _ if in_doubt => self.fail_write(index, &doubt(), matching),
                _ if op.serial() <= last_landed => self.finish_transfer(index, matching),
                _ => return !self.fail_if_follower(index, matching),
            }
            false
        });
        transfers
    }

    /// Fails a transfer that was to be repeated, if it is a write with data behind a failed one.
    pub(crate) fn fail_if_follower(&mut self, index: u32, matching: &mut MatchState) -> bool {
        let stage = *self.ops[index].stage();
        let is_follower = matches!(stage, Stage::Lent(Lent::Transfer(it, _)) if it.has_data())
            && self.follows_failed_write(index);
        if is_follower {
            self.fail(index, &earlier_write_failed(), matching);
        }
        is_follower
    }

    pub(crate) fn finish_transfer(&mut self, index: u32, matching: &mut MatchState) {
        let op = &self.ops[index];
        let (position, len) = (op.position(), op.len());
        if let Stage::Lent(Lent::Transfer(Direction::Write(Some(data)), _)) = *op.stage() {
            self.session
                .resend
                .wrote(Notice::new(position, data as u32, len));
            if op.has_met_denial(self.session.resend.denied()) {
                return self.fail(index, &earlier_write_failed(), matching);
            }
        }
        self.tally.finished(&op.pending().completion);
        if let Stage::Lent(Lent::Transfer(direction, remote)) = *op.stage()
            && !op.has_copy()
        {
            self.report_access(direction.access(), &remote);
        }
        self.finish(index, matching);
    }
}

fn doubt() -> Error {
    let text = "the link broke while the target denied a write, which may have been this one";
    Error::new(ErrorKind::Disconnected, text)
}
