//! What a caller can send, and the checks that hold on every back end.

use std::time::Duration;

use rxm_verbs::cm::Parameters;

use crate::error::{check_bits, check_len};
use crate::{
    Addresses, AprStatus, Error, Path, Psn, QpType, Qpn, RejectReason, Result, ServiceId,
    SidrStatus, TimeCode, limits,
};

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

    fn check(&self) -> Result<()> {
        check_bits("the queue-pair number", self.qpn.0, 24)?;
        check_bits(
            "the starting PSN",
            self.starting_psn.unwrap_or_default().0,
            24,
        )?;
        check_bits("the RNR retry count", self.rnr_retry_count, 3)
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

    fn check(&self) -> Result<()> {
        check_request(self.service, self.addresses, &self.path, self.max_retries)?;
        if let Some(alternate) = &self.alternate_path {
            alternate.check()?;
            if (alternate.pkey, alternate.mtu) != (self.path.pkey, self.path.mtu) {
                return Err(Error::Invalid(
                    "the alternate path needs the primary's partition and MTU",
                ));
            }
        }
        if self.qp_type == QpType::XrcTarget {
            return Err(Error::Invalid(
                "an XRC connection is requested by its initiator",
            ));
        }
        self.offer.check()?;
        check_bits("the retry count", self.retry_count, 3)?;
        check_bits(
            "the remote response time-out",
            self.remote_response_timeout.0,
            5,
        )?;
        check_bits(
            "the local response time-out",
            self.local_response_timeout.0,
            5,
        )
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

/// What the queue pair's asynchronous events tell the connection manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notification {
    /// Data arrived before the RTU (`IBV_EVENT_COMM_EST`).
    Established = 4,
    /// The queue pair moved to its alternate path (`IBV_EVENT_PATH_MIG`).
    PathMigrated = 6,
}

/// A message to send, apart from its private data. Byte slices are additional information.
#[derive(Clone, Copy, Debug)]
pub enum Call<'a> {
    /// Request a connection.
    Req(&'a Req),
    /// Accept a request.
    Rep(&'a Rep),
    /// Confirm a reply.
    Rtu,
    /// Ask to disconnect.
    Dreq,
    /// Confirm a disconnection.
    Drep,
    /// Refuse or abandon a handshake.
    Rej(RejectReason, &'a [u8]),
    /// Ask for more time.
    Mra(Mra),
    /// Propose an alternate path.
    Lap(&'a Path),
    /// Answer a proposed path.
    Apr(AprStatus, &'a [u8]),
    /// Look up a service.
    SidrReq(&'a SidrReq),
    /// Answer a look-up.
    SidrRep(&'a SidrRep, &'a [u8]),
}

impl Call<'_> {
    /// The name of the method on [`Id`](crate::Id) that makes this call.
    pub fn name(&self) -> &'static str {
        self.describe().0
    }

    fn describe(&self) -> (&'static str, usize) {
        let header = |service: ServiceId| service.ip_port().map_or(0, |_| Addresses::LEN);
        match self {
            Self::Req(req) => ("send_req", limits::REQ - header(req.service)),
            Self::Rep(_) => ("send_rep", limits::REP),
            Self::Rtu => ("send_rtu", limits::RTU),
            Self::Dreq => ("send_dreq", limits::DREQ),
            Self::Drep => ("send_drep", limits::DREP),
            Self::Rej(..) => ("send_rej", limits::REJ),
            Self::Mra(_) => ("send_mra", limits::MRA),
            Self::Lap(_) => ("send_lap", limits::LAP),
            Self::Apr(..) => ("send_apr", limits::APR),
            Self::SidrReq(req) => ("send_sidr_req", limits::SIDR_REQ - header(req.service)),
            Self::SidrRep(..) => ("send_sidr_rep", limits::SIDR_REP),
        }
    }

    /// Checks that every field fits the wire, so that nothing is silently cut.
    pub(crate) fn check(&self, private_data: &[u8]) -> Result<()> {
        check_len("private data", private_data, self.describe().1)?;
        let check_info = |info| check_len("additional information", info, limits::INFO);
        match *self {
            Self::Req(req) => req.check(),
            Self::Rep(rep) => {
                rep.offer
                    .check()
                    .and(check_bits("the failover answer", rep.failover, 2))
            }
            Self::Rtu | Self::Dreq | Self::Drep => Ok(()),
            Self::Rej(_, info) | Self::Apr(_, info) => check_info(info),
            Self::Mra(mra) => check_bits("the service time-out", mra.service_timeout.0, 5),
            Self::Lap(path) => path.check(),
            Self::SidrReq(req) => {
                let millis = u64::try_from(req.timeout.as_millis()).unwrap_or(u64::MAX);
                check_bits("the time-out in milliseconds", millis, 31)?;
                check_request(req.service, req.addresses, &req.path, req.max_retries)
            }
            Self::SidrRep(rep, info) => {
                check_info(info).and(check_bits("the queue-pair number", rep.qpn.0, 24))
            }
        }
    }
}

fn check_request(
    service: ServiceId,
    given: Option<Addresses>,
    path: &Path,
    retries: u8,
) -> Result<()> {
    path.check()?;
    check_bits("the number of retries", retries, 4)?;
    match Addresses::of_request(service, given, path) {
        None if given.is_some() => Err(Error::Invalid(
            "only rdma_cm's service ids carry IP addresses",
        )),
        Some(ends) if ends.source.is_ipv4() != ends.destination.is_ipv4() => Err(Error::Invalid(
            "a request's addresses must be both IPv4 or both IPv6",
        )),
        _ => Ok(()),
    }
}
