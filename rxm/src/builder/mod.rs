//! Making an endpoint from its settings.

mod assemble;
mod setters;

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, ToSocketAddrs};

use rxm_base::address::resolve;
use rxm_transport::{Config, System, Transport};
use rxm_wire::HEADER_LEN;

use self::assemble::Capacities;
use crate::error::no_address;
use crate::settings::Settings;
use crate::{Encryption, Endpoint, Error, ErrorKind};

/// Settings for an [`Endpoint`]. The defaults suit most programs, and match libfabric's.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    settings: Settings,
    capacities: Capacities,
    peer_events: bool,
    connections: rxm_cmap::Config,
    transport: Config,
    /// Whether the user has set a connect timeout, which then bounds silence too.
    has_connect_timeout: bool,
    seed: Option<u64>,
}

impl Default for Builder {
    fn default() -> Self {
        let transport = Config::new((Ipv4Addr::LOCALHOST, 0).into());
        Self {
            settings: Settings::new(transport.liveness),
            capacities: Capacities::default(),
            peer_events: false,
            connections: rxm_cmap::Config::default(),
            transport,
            has_connect_timeout: false,
            seed: None,
        }
    }
}

impl Builder {
    /// Listens at the first of the addresses that works. Port 0 picks a free one.
    pub fn bind(mut self, address: impl ToSocketAddrs) -> Result<Endpoint, Error> {
        self.check()?;
        self.transport.max_packet = HEADER_LEN + self.settings.eager_limit;
        self.transport.is_replaceable = opens_session;
        let mut first_error = None;
        for candidate in resolve(address)? {
            self.transport.address = candidate;
            match System::bind(&self.transport) {
                Ok(transport) => return Ok(self.build(transport)),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        Err(first_error.unwrap_or_else(no_address))
    }

    /// Makes an endpoint that does not listen. It reaches any host, over IPv4 and IPv6, and those
    /// that it has reached can send to it. On TCP it keeps a second, silent connection to each, by
    /// which they notice its death.
    pub fn client(mut self) -> Result<Endpoint, Error> {
        (self.transport.listens, self.settings.listens) = (false, false);
        self.bind((Ipv4Addr::UNSPECIFIED, 0))
    }

    /// Runs over a transport that the caller made, such as a simulated one. Its packets must hold
    /// 64 bytes more than the eager limit. The settings that belong to it are not used, and a key or
    /// a demand for encryption is refused.
    pub fn over<T: Transport>(self, transport: T) -> Result<Endpoint<T>, Error> {
        self.check()?;
        if self.transport.key.is_some() || self.transport.encryption == Encryption::Required {
            let text = "a key and encryption belong to the transport; set them in its `Config`";
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        Ok(self.build(transport))
    }

    fn build<T: Transport>(mut self, transport: T) -> Endpoint<T> {
        let seed = self.seed.unwrap_or_else(fresh_seed);
        let routes = transport.kinds().len() as u8;
        self.connections = self.connections.routes(routes).seed(seed);
        if !self.has_connect_timeout {
            self.connections = self.connections.silence_timeout(self.settings.liveness);
        }
        let core = self.assemble(&transport, seed);
        Endpoint::from_parts(transport, core)
    }

    fn check(&self) -> Result<(), Error> {
        let problem = self
            .settings
            .problem()
            .or(self.capacities.problem())
            .or(self.transport.priority.problem());
        problem.map_or(Ok(()), |it| Err(Error::new(ErrorKind::InvalidInput, it)))
    }
}

fn opens_session(accept: &[u8]) -> bool {
    rxm_wire::cm::Accept::parse(accept).is_ok_and(|accept| accept.offer.is_some())
}

/// A forked child inherits the hasher's keys, so the process id is mixed in.
fn fresh_seed() -> u64 {
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}
