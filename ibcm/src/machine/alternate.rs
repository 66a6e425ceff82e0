//! Loading an alternate path into an established connection, and moving to it.

use std::time::Instant;

use super::connection::Connection;
use super::context::Context;
use super::convert;
use super::receive::Outcome;
use crate::mad::{Apr, Info, Lap, Message, Padded};
use crate::{AprStatus, Error, EventKind, Path, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Unused,
    Idle,
    Sent,
    MraRcvd,
    Rcvd,
    MraSent,
}

/// The LAP and APR exchange, a sub-state of an established connection.
#[derive(Debug, Default)]
pub(super) struct Exchange {
    pub(super) phase: Phase,
    /// The path under discussion.
    pub(super) proposed: Option<Path>,
    /// Our last APR and its transaction, to repeat if it was lost.
    answered: Option<(u64, Message)>,
}

impl Exchange {
    pub(super) fn was_used(&self) -> bool {
        self.phase != Phase::Unused
    }

    pub(super) fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Unused | Phase::Idle)
    }

    pub(super) fn owes_answer(&self) -> bool {
        matches!(self.phase, Phase::Rcvd | Phase::MraSent)
    }
}

impl Connection {
    pub(super) fn send_lap(
        &mut self,
        cx: &mut Context,
        path: &Path,
        data: &[u8],
        now: Instant,
    ) -> Result<()> {
        cx.port.resolve(path)?;
        let lap = Lap {
            ids: self.ids,
            remote_qpn: self.terms.remote_qpn,
            remote_response_timeout: self.terms.remote_response_timeout,
            path: convert::path_to_wire(path, &cx.port),
            private_data: Padded::new(data)?,
        };
        (self.lap.phase, self.lap.proposed) = (Phase::Sent, Some(*path));
        self.send_until_answered(cx, Message::Lap(lap), now);
        Ok(())
    }

    pub(super) fn send_apr(
        &mut self,
        cx: &mut Context,
        status: AprStatus,
        info: &[u8],
        data: &[u8],
    ) -> Result<()> {
        let apr = Apr {
            ids: self.ids,
            status,
            info: Info::new(info)?,
            private_data: Padded::new(data)?,
        };
        self.send(cx, Message::Apr(apr));
        self.lap.answered = Some((self.transaction, Message::Apr(apr)));
        self.finish_lap(status == AprStatus::SUCCESS);
        Ok(())
    }

    pub(super) fn finish_lap(&mut self, accepted: bool) {
        self.stop_timer();
        self.lap.phase = Phase::Idle;
        if let Some(path) = self.lap.proposed.take().filter(|_| accepted) {
            self.terms.alternate = Some(path);
        }
    }

    pub(super) fn migrate(&mut self) -> Result<()> {
        let path = self
            .terms
            .alternate
            .take()
            .ok_or(Error::Invalid("no alternate path is loaded"))?;
        (self.terms.path, self.route) = (path, path);
        Ok(())
    }

    pub(super) fn on_lap(
        &mut self,
        cx: &mut Context,
        from: &Path,
        transaction: u64,
        lap: &Lap,
    ) -> Outcome {
        match (self.lap.phase, self.lap.answered) {
            (_, Some((answered, apr))) if answered == transaction => {
                cx.send(from, transaction, apr);
                Outcome::Duplicate
            }
            (Phase::Unused | Phase::Idle, _) => self.on_new_lap(cx, from, transaction, lap),
            (Phase::Rcvd, _) => Outcome::Duplicate,
            (Phase::MraSent, _) => self.repeat(cx, self.saved_mra),
            (Phase::Sent | Phase::MraRcvd, _) => Outcome::Unexpected,
        }
    }

    fn on_new_lap(
        &mut self,
        cx: &mut Context,
        from: &Path,
        transaction: u64,
        lap: &Lap,
    ) -> Outcome {
        let path =
            convert::path_from_wire(&lap.path, self.terms.path.pkey, self.terms.path.mtu, from);
        let status = if lap.remote_qpn != self.terms.local_qpn {
            AprStatus::INVALID_QPN
        } else if cx.port.resolve(&path).is_err() {
            AprStatus::INVALID_GID
        } else {
            (self.lap.phase, self.lap.proposed, self.transaction) =
                (Phase::Rcvd, Some(path), transaction);
            self.report(cx, EventKind::LapReceived(path), &lap.private_data, &[]);
            return Outcome::Handled;
        };
        cx.counters.refused += 1;
        cx.send(
            from,
            transaction,
            Message::Apr(Apr {
                ids: self.ids,
                status,
                ..Apr::default()
            }),
        );
        Outcome::Handled
    }

    pub(super) fn on_apr(&mut self, cx: &mut Context, transaction: u64, apr: &Apr) -> Outcome {
        // Only the low half of a transaction id survives Linux. It tells a late APR from this LAP's.
        let answers_ours = transaction as u32 == self.transaction as u32;
        if !matches!(self.lap.phase, Phase::Sent | Phase::MraRcvd) || !answers_ours {
            return Outcome::Unexpected;
        }
        self.finish_lap(apr.status == AprStatus::SUCCESS);
        self.report(
            cx,
            EventKind::AprReceived(apr.status),
            &apr.private_data,
            apr.info.as_bytes(),
        );
        Outcome::Handled
    }
}
