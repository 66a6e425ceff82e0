//! What a caller can send, and the checks that hold on every back end.

use crate::error::{check_bits, check_len};
use crate::{
    Addresses, AprStatus, Error, Mra, Offer, Path, QpType, RejectReason, Rep, Req, Result,
    ServiceId, SidrRep, SidrReq, limits,
};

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

impl Offer {
    fn check(&self) -> Result<()> {
        check_bits("the queue-pair number", self.qpn.0, 24)?;
        check_bits(
            "the starting PSN",
            self.starting_psn.unwrap_or_default().0,
            24,
        )?;
        check_bits("the RNR retry count", self.rnr_retry_count, 3)
    }
}

impl Req {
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
