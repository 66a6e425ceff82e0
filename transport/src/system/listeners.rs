//! The addresses at which a wildcard endpoint takes further links.

use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use rxm_base::clock::coarse_now;
use rxm_verbs::discovery::{Address, Host};
use rxm_wire::Listener;

use super::System;
use crate::{Error, ErrorKind, Transport};

/// Looking at the interfaces takes many system calls, so new sessions share the result this long.
const FRESH: Duration = Duration::from_secs(5);
/// The most listeners of an endpoint.
pub const MAX_LISTENERS: usize = 64;

/// Which interfaces may carry rails. The default is all but loopbacks and tunnels.
///
/// It is parsed from a list such as `ib,eth2` or `!docker,!10.9.0.0/16`, or from `all` or `none`. An
/// entry is an address, a subnet, the name of an interface or an RDMA device, or else the start of
/// interfaces' names. A leading `!` or `^` excludes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interfaces {
    /// `None` takes those that are suitable.
    named: Option<Vec<String>>,
    excluded: Vec<String>,
}

impl FromStr for Interfaces {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut chosen = Self::default();
        let entries = text.split(|it: char| matches!(it, ',' | ';') || it.is_whitespace());
        for entry in entries.filter(|entry| !entry.is_empty()) {
            match entry.strip_prefix(['!', '^']) {
                Some("") => {
                    let text = format_args!("{text:?} has a {entry:?} with no interface behind it");
                    return Err(Error::new(ErrorKind::InvalidInput, text));
                }
                Some(name) => chosen.excluded.push(name.into()),
                None if entry.eq_ignore_ascii_case("all") => {}
                None if entry.eq_ignore_ascii_case("none") => chosen.named = Some(Vec::new()),
                None => chosen.named.get_or_insert_default().push(entry.into()),
            }
        }
        Ok(chosen)
    }
}

impl Interfaces {
    /// A list that names nothing of this host is a mistake, which would silently cost the rails.
    pub(super) fn check(&self) -> Result<(), Error> {
        let Some(named) = self.named.as_ref().filter(|named| !named.is_empty()) else {
            return Ok(());
        };
        let invalid = |cause| Error::new(ErrorKind::InvalidInput, cause).about("choosing rails");
        let host = Host::scan().map_err(invalid)?;
        let outcomes = named.iter().map(|name| host.choose(name).map(drop));
        outcomes
            .reduce(Result::or)
            .unwrap_or(Ok(()))
            .map_err(invalid)
    }

    /// The addresses at which an endpoint at the `wildcard` may have rails.
    pub(super) fn serving<'a>(
        &'a self,
        host: &'a Host,
        wildcard: SocketAddr,
    ) -> impl Iterator<Item = &'a Address> {
        let is_served = move |it: &&Address| it.ip.is_ipv4() || wildcard.is_ipv6();
        (host.addresses().iter().filter(is_served)).filter(|it| self.allows(host, it))
    }

    fn allows(&self, host: &Host, address: &Address) -> bool {
        let is_in = |list: &[String]| list.iter().any(|name| host.names(name, address));
        let is_wanted = self.named.as_deref().map_or(!address.tunnel, is_in);
        is_wanted && !(address.loopback || address.is_link_local() || is_in(&self.excluded))
    }
}

#[derive(Default)]
pub(super) struct Listeners {
    interfaces: Interfaces,
    known: Vec<Listener>,
    fresh_until: Duration,
}

impl Listeners {
    pub(super) fn new(interfaces: Interfaces) -> Self {
        Self {
            interfaces,
            ..Self::default()
        }
    }
}

impl System {
    pub(super) fn current_listeners(&mut self) -> &[Listener] {
        let now = coarse_now();
        if now >= self.listeners.fresh_until {
            self.listeners.fresh_until = now + FRESH;
            self.listeners.known = match self.address.ip().is_unspecified() {
                true => Host::scan().map_or(Vec::new(), |host| self.listeners_on(&host)),
                false => self.listeners_at(
                    self.address,
                    u8::MAX,
                    0,
                    self.verbs.as_ref().map(|_| (0, self.address.port())),
                ),
            };
            self.listeners.known.truncate(MAX_LISTENERS);
        }
        &self.listeners.known
    }

    /// The number and the port of our RDMA device with this name, if it works.
    fn device_named(&self, name: &str) -> Option<(u8, u16)> {
        match self.verbs.as_ref()?.working_device() == Some(name) {
            true => Some((0, self.address.port())),
            false => self.further.find(name),
        }
    }

    fn listeners_on(&self, host: &Host) -> Vec<Listener> {
        let describe = |it: &Address| {
            let mut all = host.addresses().iter();
            let interface = all.position(|other| other.interface == it.interface);
            self.listeners_at(
                it.with_port(self.address.port()),
                it.prefix_len,
                interface.unwrap_or(0) as u8,
                (it.rdma.as_ref()).and_then(|it| self.device_named(&it.device)),
            )
        };
        let chosen = self.listeners.interfaces.serving(host, self.address);
        chosen.flat_map(describe).collect()
    }

    /// Verbs, if the address has a `device` with its port, and TCP, unless iWARP has taken its port.
    fn listeners_at(
        &self,
        address: SocketAddr,
        prefix_len: u8,
        interface: u8,
        device: Option<(u8, u16)>,
    ) -> Vec<Listener> {
        let tcp = Listener {
            address,
            prefix_len,
            interface,
            device: None,
        };
        let verbs = device.map(|(number, port)| {
            let mut verbs = tcp;
            verbs.address.set_port(port);
            verbs.device = Some(number);
            verbs
        });
        let tcp = (self.tcp.is_some() && !self.is_iwarp()).then_some(tcp);
        verbs.into_iter().chain(tcp).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_in_their_usual_spellings() {
        let parse = |text: &str| text.parse::<Interfaces>();
        let expected = Interfaces {
            named: Some(vec!["ib".into(), "eth2".into()]),
            excluded: vec!["ib3".into()],
        };
        for text in ["ib,eth2,!ib3", " ib, eth2 ,^ib3,\r\n", "ib eth2 !ib3"] {
            assert_eq!(parse(text).unwrap(), expected);
        }
        assert_eq!(
            [parse("").unwrap(), parse("All").unwrap()],
            [(); 2].map(|_| <_>::default())
        );
        assert_eq!(parse("NONE").unwrap().named, Some(Vec::new()));
        assert_eq!(parse("eth0,!").unwrap_err().kind(), ErrorKind::InvalidInput);
    }

    #[test]
    fn a_list_must_name_something_of_this_host() {
        let check = |text: &str| text.parse::<Interfaces>().unwrap().check();
        assert!(check("no-such-nic,lo").is_ok() && check("!no-such-nic").is_ok());
        assert!(
            check("no-such-nic")
                .unwrap_err()
                .to_string()
                .contains("no-such-nic")
        );
    }
}
