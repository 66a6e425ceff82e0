//! `rxm ping`: opens a connection, and says how that went.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rxm::{Endpoint, PeerEvent, TransportKind};

use crate::address::Address;
use crate::fault::{Fault, Result, Status};
use crate::network::{Dialing, Network, first_reachable};
use crate::output;

const DETAILS: &str = "\
The peer may be any rxm endpoint, or a libfabric program on ofi_rxm. It gets no message.
A failure names its step: resolve, route, bind or connect.

Examples:
  rxm ping node2:7471
  rxm ping --transport verbs 192.0.2.1:7471";

#[derive(clap::Args)]
#[command(after_help = DETAILS)]
pub(crate) struct Options {
    /// Where the peer listens
    #[arg(value_name = "ADDR")]
    address: Address,
    #[command(flatten)]
    network: Network,
    #[command(flatten)]
    dialing: Dialing,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let addresses = options.address.remote().map_err(at_step("resolve"))?;
    first_reachable(&addresses, |address| ping(options, address))
}

fn at_step(step: &str) -> impl Fn(Fault) -> Fault {
    move |fault| fault.about(format_args!("failed at the {step} step"))
}

fn ping(options: &Options, address: SocketAddr) -> Result<()> {
    let step = options.dialing.bind.as_ref().map_or("route", |_| "bind");
    let source = options.dialing.source(address).map_err(at_step(step))?;
    let builder = options.network.builder()?.peer_events(true);
    let timeout = options.dialing.timeout;
    let builder = builder.connect_timeout(timeout).busy_timeout(timeout);
    let bound = builder.bind(&source[..]).map_err(Fault::from);
    let mut endpoint = bound.map_err(at_step("bind"))?;

    let start = Instant::now();
    let transport = connect(&mut endpoint, address).map_err(|fault| {
        let tried: Vec<_> = endpoint.transports().iter().map(|t| t.name()).collect();
        let text = format_args!("{fault} (tried {})", tried.join(", "));
        at_step("connect")(Fault::new(Status::Unreachable, text))
    })?;
    output::line(format_args!(
        "{address} is reachable over {transport} from {}; connecting took {:.2} ms",
        endpoint.local_addr().ip(),
        start.elapsed().as_secs_f64() * 1e3
    ))
}

fn connect(endpoint: &mut Endpoint, address: SocketAddr) -> Result<TransportKind> {
    let wanted = endpoint.peer(address)?;
    endpoint.connect(wanted)?;
    loop {
        match endpoint.wait_for(Duration::MAX, Endpoint::next_event)? {
            PeerEvent::Connected {
                peer, transport, ..
            } if peer == wanted => return Ok(transport),
            PeerEvent::Lost { peer, error, .. } if peer == wanted => return Err(error.into()),
            _ => {}
        }
    }
}
