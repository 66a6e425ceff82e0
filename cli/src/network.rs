//! The options that choose a transport, and the endpoints that they make.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use rxm::{ConnectionManager, Endpoint, TransportKind};
use rxm_verbs::discovery::{self, Host};

use crate::address::{self, Address};
use crate::fault::{Fault, Result, Status};
use crate::key::Keying;
use crate::quantity;

/// `None` is `auto`. The alias keeps clap from treating the option as one without a default.
type Transport = Option<TransportKind>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Manager {
    /// rdma_cm, or ibcm on a host that has none
    Auto,
    /// The kernel's, through librdmacm
    #[value(name = "rdma_cm", aliases = ["rdma-cm", "rdmacm"])]
    RdmaCm,
    /// Our own over umad where the kernel's is not loaded; RoCE only
    #[value(aliases = ["ib_cm", "ib-cm"])]
    Ibcm,
}

/// What both sides of a connection choose.
#[derive(Clone, clap::Args)]
pub(crate) struct Network {
    /// What carries the messages; one that is named never falls back
    #[arg(short, long, value_parser = transport(), default_value = "auto", ignore_case = true)]
    transport: Transport,
    /// What opens verbs connections; the two sides may differ
    #[arg(long, value_enum, default_value = "auto", ignore_case = true)]
    cm: Manager,
    /// The traffic class of verbs packets: four times the DSCP, plus the ECN bits
    #[arg(long, value_name = "0-255", aliases = ["tclass", "tos"], value_parser = quantity::byte)]
    traffic_class: Option<u8>,
    /// The service level of verbs packets
    #[arg(long, value_name = "0-15", alias = "sl", value_parser = clap::value_parser!(u8).range(..=15))]
    service_level: Option<u8>,
    /// The interfaces for further links of an endpoint on every address, such as ib, '!docker' or none
    /// [default: all but loopbacks and tunnels]
    #[arg(long, value_name = "LIST", value_parser = interfaces)]
    rails: Option<String>,
    #[command(flatten)]
    keying: Keying,
}

/// What only the side that connects chooses.
#[derive(clap::Args)]
pub(crate) struct Dialing {
    /// The local address or interface to use [default: all, and first the one that routes to the peer]
    #[arg(long, value_name = "ADDR")]
    pub(crate) bind: Option<Address>,
    /// How long to keep trying to connect
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = quantity::duration)]
    pub(crate) timeout: Duration,
}

impl Network {
    /// The arguments that give another process the same options.
    pub(crate) fn arguments(&self) -> Vec<String> {
        let name = self.transport.map_or("auto", TransportKind::name);
        let cm = self.cm.to_possible_value().expect("none is hidden");
        let mut all = vec![
            format!("--transport={name}"),
            format!("--cm={}", cm.get_name()),
        ];
        all.extend(self.traffic_class.map(|it| format!("--traffic-class={it}")));
        all.extend(self.service_level.map(|it| format!("--service-level={it}")));
        all.extend(self.rails.iter().map(|it| format!("--rails={it}")));
        all.extend(self.keying.arguments());
        all
    }

    /// An endpoint's settings, for these options and this machine.
    pub(crate) fn builder(&self) -> Result<rxm::Builder> {
        let builder = self
            .keying
            .apply(Endpoint::builder().transport(self.transport))?;
        let rails = self.rails.as_deref().unwrap_or_default().parse()?;
        let builder = builder.rails(rails).connection_manager(match self.cm {
            Manager::Auto => ConnectionManager::Auto,
            Manager::RdmaCm => ConnectionManager::RdmaCm,
            Manager::Ibcm => ConnectionManager::Ibcm,
        });
        let builder = (self.traffic_class.into_iter()).fold(builder, rxm::Builder::traffic_class);
        let builder = (self.service_level.into_iter()).fold(builder, rxm::Builder::service_level);
        Ok(spin().into_iter().fold(builder, rxm::Builder::spin))
    }

    /// Likewise, for the ring-based endpoint.
    pub(crate) fn rdm_builder(&self) -> rdmacm_rdm::Builder {
        use rdmacm_rdm::Builder;
        let builder = rdmacm_rdm::Endpoint::builder();
        let builder = (self.traffic_class.into_iter()).fold(builder, Builder::traffic_class);
        let builder = (self.service_level.into_iter()).fold(builder, Builder::service_level);
        spin().into_iter().fold(builder, Builder::spin)
    }

    /// These options, for the ring-based endpoint.
    pub(crate) fn only_verbs(self) -> Result<Self> {
        if self.keying.has_key() {
            return Err(Fault::new(Status::Usage, "the rdm protocol takes no key"));
        }
        let transport = Some(TransportKind::Verbs);
        if ![None, transport].contains(&self.transport) || self.cm == Manager::Ibcm {
            let text =
                "the rdm protocol runs only on verbs and rdma_cm; leave --transport and --cm out";
            return Err(Fault::new(Status::Usage, text));
        }
        Ok(Self { transport, ..self })
    }

    /// These options, with verbs in place of `auto`.
    pub(crate) fn preferring_verbs(mut self) -> Self {
        self.transport.get_or_insert(TransportKind::Verbs);
        self
    }

    pub(crate) fn is_verbs(&self) -> bool {
        self.transport == Some(TransportKind::Verbs)
    }

    /// Where two processes of this host meet: on loopback, unless they need an RDMA device.
    pub(crate) fn meeting_place(&self) -> Result<SocketAddr> {
        if !self.transport.is_some_and(TransportKind::is_rdma) {
            return Ok((Ipv4Addr::LOCALHOST, 0).into());
        }
        discovery::check_usable()?;
        let host = Host::scan()?;
        let on_device = host.addresses().iter().filter(|each| each.rdma.is_some());
        let best = host.default_address().filter(|best| best.rdma.is_some());
        let chosen = best.into_iter().chain(on_device).next().ok_or_else(|| {
            let text = "no interface of an RDMA device has an IP address; see `rxm info`";
            Fault::new(Status::Unavailable, text)
        })?;
        Ok(chosen.with_port(0))
    }
}

fn transport() -> impl TypedValueParser<Value = Transport> {
    let auto = PossibleValue::new("auto")
        .help("Shared memory on this host, else verbs where there is a device, else TCP");
    let kinds = TransportKind::ALL.iter().map(|kind| {
        PossibleValue::new(kind.name())
            .aliases(kind.aliases().iter().copied())
            .help(kind.summary())
    });
    // Of the values that get this far, only `auto` names no kind.
    PossibleValuesParser::new([auto].into_iter().chain(kinds)).map(|name| name.parse().ok())
}

fn interfaces(text: &str) -> std::result::Result<String, rxm::Error> {
    text.parse::<rxm::Interfaces>().map(|_| text.into())
}

/// On one core, polling would only keep a peer on this host from running.
fn spin() -> Option<Duration> {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    (cores == 1).then_some(Duration::ZERO)
}

impl Dialing {
    /// The local addresses from which to reach `peer`.
    pub(crate) fn source(&self, peer: SocketAddr) -> Result<Vec<SocketAddr>> {
        match &self.bind {
            Some(bind) => bind.local(0),
            None => Ok(vec![address::source_for(peer)?]),
        }
    }

    /// Binds an endpoint that reaches `peer` from its [`source`](Self::source). For another host it
    /// takes every address, so that it has rails, unless one was asked for.
    pub(crate) fn endpoint(
        &self,
        builder: rxm::Builder,
        source: &[SocketAddr],
        peer: SocketAddr,
    ) -> Result<Endpoint> {
        let (None, &[routed]) = (&self.bind, source) else {
            return Ok(builder.bind(source)?);
        };
        if routed.ip() == peer.ip() || routed.ip().is_loopback() {
            return Ok(builder.bind(routed)?);
        }
        let any = (address::wildcard_for(peer), 0);
        let has_device = Host::scan().is_ok_and(|host| host.rdma_address(routed.ip()).is_ok());
        Ok(match has_device {
            true => builder.interface(routed.ip().to_string()).bind(any)?,
            false => builder.bind(any)?,
        })
    }
}

/// Tries each address of a name until one can be reached. The error is the first one's.
pub(crate) fn first_reachable<T>(
    addresses: &[SocketAddr],
    mut attempt: impl FnMut(SocketAddr) -> Result<T>,
) -> Result<T> {
    let mut first = None;
    for &address in addresses {
        match attempt(address) {
            Err(fault) if fault.status == Status::Unreachable => _ = first.get_or_insert(fault),
            outcome => return outcome,
        }
    }
    Err(first.unwrap_or_else(|| Fault::new(Status::Unreachable, "the name has no address")))
}
