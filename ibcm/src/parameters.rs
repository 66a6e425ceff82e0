//! What the messages of a handshake or a look-up say.

use std::time::Duration;

use rxm_verbs::cm::Parameters;

use crate::{Addresses, Path, Psn, QpType, Qpn, ServiceId, SidrStatus, TimeCode};

/// One side's queue pair and what it offers, in a REQ or a REP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offer {
    /// The sender's queue pair.
    pub qpn: Qpn,
    /// The first sequence number that the sender expects to receive. `None` leaves the choice to the
    /// back end. An acceptor that chooses one must also put it in the `rq_psn` of its RTR
    /// attributes. rdma_cm hides the peer's.
    pub starting_psn: Option<Psn>,
    /// Reads and atomics that this side can serve at once. In an event: that it is asked to serve.
    pub responder_resources: u8,
    /// Reads and atomics that this side will have in flight. In an event: that it may have.
    pub initiator_depth: u8,
    /// Whether the sender's adapter has end-to-end flow control.
    pub flow_control: bool,
    /// How often the receiver's queue pair should retry while the sender has no receive posted.
    pub rnr_retry_count: u8,
    /// Whether the sender's queue pair uses a shared receive queue.
    pub srq: bool,
}

impl Offer {
    /// Offers `qpn` with one read in flight each way and unlimited RNR retries.
    pub fn new(qpn: Qpn) -> Self {
        Self {
            qpn,
            starting_psn: None,
            responder_resources: 1,
            initiator_depth: 1,
            flow_control: true,
            rnr_retry_count: 7,
            srq: false,
        }
    }

    /// The same in rdma_cm's terms, which have no PSN and include a request's `retry_count`.
    pub fn to_parameters(&self, retry_count: u8) -> Parameters {
        Parameters {
            qp_num: self.qpn.0,
            srq: self.srq,
            responder_resources: self.responder_resources,
            initiator_depth: self.initiator_depth,
            flow_control: self.flow_control,
            retry_count,
            rnr_retry_count: self.rnr_retry_count,
        }
    }
}

impl From<&Parameters> for Offer {
    fn from(parameters: &Parameters) -> Self {
        Self {
            qpn: Qpn(parameters.qp_num),
            starting_psn: None,
            responder_resources: parameters.responder_resources,
            initiator_depth: parameters.initiator_depth,
            flow_control: parameters.flow_control,
            rnr_retry_count: parameters.rnr_retry_count,
            srq: parameters.srq,
        }
    }
}

/// A connection request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Req {
    /// The service asked for.
    pub service: ServiceId,
    /// The path that the connection uses.
    pub path: Path,
    /// A path to fail over to, with the same partition and MTU.
    pub alternate_path: Option<Path>,
    /// For rdma_cm's services. `None` sends the IP addresses of the path's GIDs.
    pub addresses: Option<Addresses>,
    /// The transport.
    pub qp_type: QpType,
    /// The requester's queue pair.
    pub offer: Offer,
    /// How often both queue pairs retransmit after a time-out.
    pub retry_count: u8,
    /// How long the other side may take to answer.
    pub remote_response_timeout: TimeCode,
    /// How long this side may take to answer.
    pub local_response_timeout: TimeCode,
    /// How often either side repeats an unanswered message. Events from ucm and rdma_cm omit it.
    pub max_retries: u8,
}

impl Req {
    /// A request for a reliable connection, with rdma_cm's time-outs (4 s) and retries (15).
    pub fn new(service: ServiceId, path: Path, qpn: Qpn) -> Self {
        Self {
            service,
            path,
            alternate_path: None,
            addresses: None,
            qp_type: QpType::Rc,
            offer: Offer::new(qpn),
            retry_count: 7,
            remote_response_timeout: TimeCode(20),
            local_response_timeout: TimeCode(20),
            max_retries: 15,
        }
    }

    pub(crate) fn wire_addresses(&self) -> Option<Addresses> {
        Addresses::of_request(self.service, self.addresses, &self.path)
    }
}

/// The reply that accepts a connection request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rep {
    /// The acceptor's queue pair.
    pub offer: Offer,
    /// The answer to an alternate path: 0 accepted, 1 unsupported, 2 rejected.
    pub failover: u8,
    /// The acceptor's acknowledgement delay. Set in events; on sending, the adapter's is used.
    pub target_ack_delay: TimeCode,
}

impl Rep {
    /// Accepts with `qpn`.
    pub fn new(qpn: Qpn) -> Self {
        Self {
            offer: Offer::new(qpn),
            failover: 0,
            target_ack_delay: TimeCode(0),
        }
    }
}

/// A look-up of the datagram queue pair behind a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SidrReq {
    /// The service asked for.
    pub service: ServiceId,
    /// The path to its port.
    pub path: Path,
    /// For rdma_cm's services. `None` sends the IP addresses of the path's GIDs.
    pub addresses: Option<Addresses>,
    /// How long each attempt waits.
    pub timeout: Duration,
    /// How often an unanswered request is repeated.
    pub max_retries: u8,
}

impl SidrReq {
    /// A look-up with rdma_cm's time-out (4 s) and retries (15).
    pub fn new(service: ServiceId, path: Path) -> Self {
        Self {
            service,
            path,
            addresses: None,
            timeout: TimeCode(20).duration(),
            max_retries: 15,
        }
    }

    pub(crate) fn wire_addresses(&self) -> Option<Addresses> {
        Addresses::of_request(self.service, self.addresses, &self.path)
    }
}

/// The answer to a look-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SidrRep {
    /// Whether the other fields are valid.
    pub status: SidrStatus,
    /// The service's queue pair.
    pub qpn: Qpn,
    /// Its Q_Key.
    pub qkey: u32,
}

impl SidrRep {
    /// The Q_Key of every [`ServiceId::udp`] service. rdma_cm refuses an answer with another.
    pub const RDMA_CM_QKEY: u32 = 0x0123_4567;

    /// The service is at `qpn`.
    pub fn resolved(qpn: Qpn, qkey: u32) -> Self {
        Self {
            status: SidrStatus::SUCCESS,
            qpn,
            qkey,
        }
    }

    /// The look-up is refused.
    pub fn refused(status: SidrStatus) -> Self {
        Self {
            status,
            qpn: Qpn(0),
            qkey: 0,
        }
    }
}

/// A request for more time to answer a REQ, REP or LAP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mra {
    /// How much longer the peer should wait.
    pub service_timeout: TimeCode,
    /// Send it only if the peer repeats its message.
    pub deferred: bool,
}
