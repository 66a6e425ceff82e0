//! What rdma_cm can carry. Anything else is refused by name, never silently dropped.

use rxm_verbs::cm::{Parameters, PortSpace};

use crate::{
    Addresses, Backend, Call, Error, Offer, QpType, RejectReason, Req, Result, ServiceId, SidrRep,
    SidrReq, SidrStatus,
};

const OTHER_SERVICES: &str =
    "service ids other than ServiceId::tcp for connections and ServiceId::udp for look-ups";
const TIMEOUTS: &str = "time-outs or retries other than the defaults";

fn unsupported(what: &'static str) -> Error {
    Error::Unsupported {
        backend: Backend::RdmaCm,
        what,
    }
}

pub(super) fn refuse_if(condition: bool, what: &'static str) -> Result<()> {
    if condition {
        Err(unsupported(what))
    } else {
        Ok(())
    }
}

pub(super) fn port_of(service: ServiceId) -> Result<(PortSpace, u16)> {
    match service.ip_port() {
        Some(port) if service == ServiceId::tcp(port) => Ok((PortSpace::Tcp, port)),
        Some(port) if service == ServiceId::udp(port) => Ok((PortSpace::Udp, port)),
        _ => Err(unsupported(OTHER_SERVICES)),
    }
}

pub(super) fn ends(addresses: Option<Addresses>) -> Result<Addresses> {
    addresses.ok_or(unsupported(OTHER_SERVICES))
}

pub(super) fn check(call: Call<'_>, data: &[u8]) -> Result<()> {
    match call {
        Call::Req(req) => check_req(req),
        Call::Rep(rep) => {
            check_offer(&rep.offer).and(refuse_if(rep.failover != 0, "a failover answer"))
        }
        Call::Rtu | Call::Dreq | Call::Drep => {
            refuse_if(!data.is_empty(), "private data in an RTU, DREQ or DREP")
        }
        Call::Rej(reason, info) => {
            refuse_if(
                reason != RejectReason::CONSUMER,
                "reject reasons other than CONSUMER",
            )?;
            refuse_if(!info.is_empty(), "additional reject information")
        }
        Call::Mra(_) => Err(unsupported("an explicit MRA")),
        Call::Lap(_) | Call::Apr(..) => Err(unsupported("alternate paths")),
        Call::SidrReq(req) => {
            refuse_if(port_of(req.service)?.0 != PortSpace::Udp, OTHER_SERVICES)?;
            let usual = SidrReq::new(req.service, req.path);
            refuse_if(
                (req.timeout, req.max_retries) != (usual.timeout, usual.max_retries),
                TIMEOUTS,
            )
        }
        Call::SidrRep(rep, info) => {
            refuse_if(!info.is_empty(), "additional look-up information")?;
            match rep.status {
                SidrStatus::SUCCESS => refuse_if(
                    rep.qkey != SidrRep::RDMA_CM_QKEY,
                    "Q_Keys other than SidrRep::RDMA_CM_QKEY",
                ),
                status => refuse_if(
                    status != SidrStatus::REJECTED,
                    "look-up refusals other than REJECTED",
                ),
            }
        }
    }
}

fn check_req(req: &Req) -> Result<()> {
    let timing = |req: &Req| {
        (
            req.remote_response_timeout,
            req.local_response_timeout,
            req.max_retries,
        )
    };
    refuse_if(port_of(req.service)?.0 != PortSpace::Tcp, OTHER_SERVICES)?;
    refuse_if(req.alternate_path.is_some(), "alternate paths")?;
    refuse_if(req.qp_type != QpType::Rc, "transports other than RC")?;
    refuse_if(
        timing(req) != timing(&Req::new(req.service, req.path, req.offer.qpn)),
        TIMEOUTS,
    )?;
    check_offer(&req.offer)
}

fn check_offer(offer: &Offer) -> Result<()> {
    refuse_if(offer.starting_psn.is_some(), "a chosen starting PSN")
}

pub(super) fn parameters(call: Call<'_>) -> Parameters {
    match call {
        Call::Req(req) => req.offer.to_parameters(req.retry_count),
        Call::Rep(rep) => rep.offer.to_parameters(0),
        Call::SidrRep(rep, _) => Parameters {
            qp_num: rep.qpn.0,
            ..Parameters::default()
        },
        _ => Parameters::default(),
    }
}
