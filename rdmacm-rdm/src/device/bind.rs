//! Finding the device for an address, and listening there.

use std::net::{IpAddr, SocketAddr, SocketAddrV4, ToSocketAddrs};

use rxm_queues::{Error, ErrorKind};
use rxm_transport::Domain;
use rxm_transport::device::{IWARP_REQUEST, VerbsDevice, explain};
use rxm_verbs::cm::{Channel, Id, PortSpace};
use rxm_verbs::discovery::Host;
use rxm_verbs::{CompletionChannel, CompletionPool, Context, Poller};

use super::{PortFactory, Verbs};
use crate::Eager;
use crate::connect::{Connector, Manager};
use crate::settings::Settings;

const BACKLOG: u16 = 1024;
/// The links that the completion queue has room for at first.
const FIRST_LINKS: usize = 64;

pub(crate) fn ipv4(address: SocketAddr) -> Result<SocketAddrV4, Error> {
    match rxm_cmap::canonical(address) {
        SocketAddr::V4(address) => Ok(address),
        other => Err(Error::new(
            ErrorKind::InvalidInput,
            format_args!("the ring protocol has only IPv4 addresses, not {other}"),
        )),
    }
}

fn resolve(address: impl ToSocketAddrs) -> Result<SocketAddrV4, Error> {
    let first = rxm_base::address::resolve(address)?
        .map(ipv4)
        .reduce(Result::or);
    let nothing = || Error::new(ErrorKind::InvalidInput, "the name has no address");
    first.ok_or_else(nothing)?
}

/// Replaces a wildcard with an address that peers can use, and names its device and port.
fn locate(address: &mut SocketAddrV4) -> Result<(String, u8), rxm_verbs::Error> {
    rxm_verbs::device_names()?;
    let host = Host::scan()?;
    let usable = host
        .default_address()
        .into_iter()
        .chain(host.addresses())
        .filter(|found| found.rdma.is_some());
    if address.ip().is_unspecified()
        && let Some(IpAddr::V4(ip)) = usable.map(|found| found.ip).find(IpAddr::is_ipv4)
    {
        address.set_ip(ip);
    }
    let rdma = host.rdma_address((*address.ip()).into())?;
    Ok((rdma.device.clone(), rdma.port))
}

/// Checks the settings against the device, and returns how many links to make room for.
fn fit(settings: &mut Settings, context: &Context, port: u8) -> Result<usize, Error> {
    let limits = context.limits();
    let unsupported = |why| {
        Err(Error::new(
            ErrorKind::Unsupported,
            format_args!("{} {why}", context.name()),
        ))
    };
    if limits.iwarp && settings.eager == Eager::Write {
        return unsupported("speaks iWARP, which has no write with immediate; use Eager::Send");
    }
    settings.iwarp_reads = limits.iwarp.then_some(limits.initiator_depth.max(1).into());
    settings.distrusts_reads = limits.soft_roce;
    let links = FIRST_LINKS.min(limits.max_cqe as usize / settings.completions_per_link());
    if links < 2 || settings.send_requests() > limits.max_qp_wr as usize {
        return unsupported("has queues that are too short for this many slots");
    }
    let max_message = context.port(port).map_err(explain)?.max_message as usize;
    settings.segment_size = settings.segment_size.min(max_message);
    if limits.iwarp {
        settings.segment_size = settings.segment_size.min(IWARP_REQUEST);
    }
    settings.on_demand_paging &= limits.on_demand_paging;
    Ok(links)
}

fn listen(address: &mut SocketAddrV4) -> Result<(Channel, Id), rxm_verbs::Error> {
    let channel = Channel::new()?;
    let listener = Id::new(&channel, PortSpace::Tcp, 0)?;
    listener.bind((*address).into())?;
    listener.listen(BACKLOG)?;
    address.set_port(
        listener
            .local_address()
            .map_or(address.port(), |bound| bound.port()),
    );
    Ok((channel, listener))
}

fn device_of(domain: &Domain, name: &str) -> Result<VerbsDevice, Error> {
    domain
        .verbs_device()
        .filter(|device| device.name() == name)
        .cloned()
        .ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidInput,
                format_args!("the address is on {name}, but the domain is not"),
            )
        })
}

impl Verbs {
    /// Lowers `settings` to what the device can do.
    pub(crate) fn bind(
        address: impl ToSocketAddrs,
        domain: Option<Domain>,
        settings: &mut Settings,
    ) -> Result<Self, Error> {
        let mut address = resolve(address)?;
        let (name, port) = locate(&mut address).map_err(explain)?;
        let domain = domain.map_or_else(|| Domain::open((*address.ip()).into(), None), Ok)?;
        let device = device_of(&domain, &name)?;
        let protection = device.protection_domain().clone();
        let links = fit(settings, protection.context(), port)?;

        let wake_ups = CompletionChannel::new(protection.context()).map_err(explain)?;
        // One link's share stays free, for the completions that a dropped link leaves in the queue.
        let per_link = settings.completions_per_link() as u32;
        let pool =
            CompletionPool::new(&wake_ups, links as u32 * per_link, per_link).map_err(explain)?;
        let completions = Poller::new(pool.first());
        let (channel, listener) = listen(&mut address)
            .map_err(|cause| explain(cause).about(format_args!("binding {address}")))?;
        let factory = PortFactory::new(protection, pool, *settings)?;
        let manager = Manager::new(Connector::new(
            channel, listener, address, factory, *settings,
        ))?;
        Ok(Self {
            manager,
            completions,
            wake_ups,
            device,
            domain,
            address,
            on_demand_paging: settings.on_demand_paging,
            is_iwarp: settings.is_iwarp(),
        })
    }
}
