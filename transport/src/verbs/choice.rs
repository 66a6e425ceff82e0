//! Which devices a domain is on.

use std::net::IpAddr;

use rxm_verbs::discovery::{Address, Host};

use super::{VerbsDevice, explain};
use crate::{Config, Domain, Error, ErrorKind};

impl Domain {
    /// A domain on the RDMA device that has `address`. For a wildcard that is the device of
    /// `interface` (a name, the start of one, or a subnet), or else of the host's best address.
    pub fn open(address: IpAddr, interface: Option<&str>) -> Result<Self, Error> {
        VerbsDevice::open(&device_name(address, interface)?).map(Self::on_device)
    }

    /// The domain's first RDMA device, if it has one.
    pub fn verbs_device(&self) -> Option<&VerbsDevice> {
        self.device()
    }
}

fn device_name(ip: IpAddr, interface: Option<&str>) -> Result<String, Error> {
    let find = || {
        rxm_verbs::device_names()?;
        let host = Host::scan()?;
        let ip_of = |address: &Address| address.ip;
        let ip = match interface {
            _ if !ip.is_unspecified() => ip,
            Some(wanted) => host.choose(wanted)?.ip,
            None => host.default_address().map_or(ip, ip_of),
        };
        Ok(host.rdma_address(ip)?.device.clone())
    };
    find().map_err(explain)
}

/// The domain to use, which is checked to be on the device that the address needs.
pub(super) fn for_config(config: &Config) -> Result<(Domain, VerbsDevice), Error> {
    let (ip, interface) = (config.address.ip(), config.interface.as_deref());
    let domain = config
        .domain
        .clone()
        .map_or_else(|| Domain::open(ip, interface), Ok)?;
    let unavailable = |text: &str| Error::new(ErrorKind::Unavailable, text);
    let device = domain.verbs_device().cloned().ok_or_else(|| {
        unavailable("the domain has no RDMA device; open it on one with `Domain::open`")
    })?;
    if config.domain.is_some() && (!ip.is_unspecified() || interface.is_some()) {
        let (needed, ours) = (device_name(ip, interface)?, device.name());
        if needed != ours {
            return Err(unavailable(&format!(
                "{ip} is on {needed}, but the domain is on {ours}"
            )));
        }
    }
    Ok((domain, device))
}
