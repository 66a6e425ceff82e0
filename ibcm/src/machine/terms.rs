//! What the handshake settles, and the queue-pair attributes that follow from it.

use std::time::Duration;

use rxm_verbs::{Access, QpAttributes, QpMask};

use super::connection::Connection;
use crate::{Error, Offer, Path, Port, Psn, QpAttr, QpState, QpType, Qpn, Req, Result, TimeCode};

/// `IBV_MIG_REARM`.
const REARM: u32 = 1;

#[derive(Debug, Default)]
pub(super) struct Terms {
    pub(super) qp_type: QpType,
    pub(super) path: Path,
    pub(super) alternate: Option<Path>,
    pub(super) local_qpn: Qpn,
    pub(super) remote_qpn: Qpn,
    /// The queue pair's acknowledgement time-out, and the length of time-wait.
    pub(super) qp_timeout: TimeCode,
    /// The peer's acknowledgement delay, where it is known apart from the path's lifetime.
    pub(super) remote_ack_delay: TimeCode,
    /// How long to wait for the answer to a CM message.
    pub(super) wait: Duration,
    pub(super) remote_response_timeout: TimeCode,
    pub(super) max_retries: u8,
    pub(super) retry_count: u8,
    pub(super) rnr_retry_count: u8,
    pub(super) rq_psn: Psn,
    pub(super) sq_psn: Psn,
    pub(super) responder_resources: u8,
    pub(super) initiator_depth: u8,
}

impl Terms {
    /// The terms that a request, sent or received, sets for both sides.
    pub(super) fn new(req: &Req, wait: Duration) -> Self {
        Self {
            qp_type: req.qp_type,
            path: req.path,
            alternate: req.alternate_path,
            qp_timeout: req.path.packet_lifetime.doubled(),
            wait,
            remote_response_timeout: req.remote_response_timeout,
            max_retries: req.max_retries,
            retry_count: req.retry_count,
            ..Self::default()
        }
    }

    /// Linux receives from the PSN that it announces and sends from the peer's, so we must too.
    pub(super) fn offered(&mut self, ours: &Offer) {
        (self.local_qpn, self.rq_psn) = (ours.qpn, ours.starting_psn.unwrap_or_default());
        (self.responder_resources, self.initiator_depth) =
            (ours.responder_resources, ours.initiator_depth);
    }

    /// `theirs` is in our terms, as in an event.
    pub(super) fn received(&mut self, theirs: &Offer) {
        (self.remote_qpn, self.sq_psn) = (theirs.qpn, theirs.starting_psn.unwrap_or_default());
        (self.responder_resources, self.initiator_depth) =
            (theirs.responder_resources, theirs.initiator_depth);
        self.rnr_retry_count = theirs.rnr_retry_count;
    }

    pub(super) fn ack_timeout(&self, path: &Path) -> TimeCode {
        // A path that we received has the peer's delay folded into its lifetime already.
        match self.remote_ack_delay {
            TimeCode(0) => path.packet_lifetime.doubled(),
            delay => path.packet_lifetime.doubled().plus(delay),
        }
    }

    fn init(&self, port: &Port) -> Result<QpAttr> {
        let mut attributes = QpAttributes::for_state(QpState::Init.into());
        attributes.qp_access_flags = Access::REMOTE_WRITE;
        if self.responder_resources > 0 {
            attributes.qp_access_flags |= Access::REMOTE_READ | Access::REMOTE_ATOMIC;
        }
        (attributes.pkey_index, attributes.port_num) =
            (port.pkey_index(self.path.pkey)?, port.number);
        Ok(QpAttr {
            attributes,
            mask: QpMask::STATE | QpMask::ACCESS_FLAGS | QpMask::PKEY_INDEX | QpMask::PORT,
        })
    }

    fn rtr(&self, port: &Port) -> Result<QpAttr> {
        let mut attributes = QpAttributes {
            ah_attr: port.resolve(&self.path)?.0,
            path_mtu: self.path.mtu as u32,
            dest_qp_num: self.remote_qpn.0,
            rq_psn: self.rq_psn.0,
            ..QpAttributes::for_state(QpState::Rtr.into())
        };
        let mut mask =
            QpMask::STATE | QpMask::AV | QpMask::PATH_MTU | QpMask::DEST_QPN | QpMask::RQ_PSN;
        if matches!(self.qp_type, QpType::Rc | QpType::XrcTarget) {
            attributes.max_dest_rd_atomic = self.responder_resources;
            mask |= QpMask::MAX_DEST_RD_ATOMIC | QpMask::MIN_RNR_TIMER;
        }
        self.with_alternate(QpAttr { attributes, mask }, port, self.alternate)
    }

    fn rts(&self) -> QpAttr {
        let mut attributes = QpAttributes::for_state(QpState::Rts.into());
        let mut mask = QpMask::STATE | QpMask::SQ_PSN;
        attributes.sq_psn = self.sq_psn.0;
        if self.qp_type != QpType::Uc {
            attributes.timeout = self.qp_timeout.0;
            mask |= QpMask::TIMEOUT;
        }
        if matches!(self.qp_type, QpType::Rc | QpType::XrcInitiator) {
            (attributes.retry_cnt, attributes.rnr_retry) = (self.retry_count, self.rnr_retry_count);
            attributes.max_rd_atomic = self.initiator_depth;
            mask |= QpMask::RETRY_CNT | QpMask::RNR_RETRY | QpMask::MAX_QP_RD_ATOMIC;
        }
        arm_migration(QpAttr { attributes, mask }, self.alternate)
    }

    fn with_alternate(
        &self,
        mut attr: QpAttr,
        port: &Port,
        alternate: Option<Path>,
    ) -> Result<QpAttr> {
        if let Some(path) = alternate {
            let attributes = &mut attr.attributes;
            (attributes.alt_ah_attr, attributes.alt_pkey_index) = port.resolve(&path)?;
            (attributes.alt_port_num, attributes.alt_timeout) =
                (port.number, self.ack_timeout(&path).0);
            attr.mask |= QpMask::ALT_PATH;
        }
        Ok(attr)
    }
}

fn arm_migration(mut attr: QpAttr, alternate: Option<Path>) -> QpAttr {
    if alternate.is_some() {
        attr.attributes.path_mig_state = REARM;
        attr.mask |= QpMask::PATH_MIG_STATE;
    }
    attr
}

impl Connection {
    pub(super) fn qp_attr(&self, port: &Port, target: QpState) -> Result<QpAttr> {
        if !self.state.can_configure(target) {
            return Err(Error::wrong_state("qp_attr", self.state));
        }
        match target {
            QpState::Init => self.terms.init(port),
            QpState::Rtr => self.terms.rtr(port),
            // Once a LAP has passed, the queue pair is in RTS and only needs the new path.
            QpState::Rts if self.lap.was_used() => {
                let alternate = self.lap.proposed.or(self.terms.alternate);
                self.terms.with_alternate(
                    arm_migration(QpAttr::default(), alternate),
                    port,
                    alternate,
                )
            }
            QpState::Rts => Ok(self.terms.rts()),
        }
    }
}
