//! The contestant of the rows for services: rxm's async and shared endpoints, and Tokio's TCP. It
//! talks as `main.rs` describes. Its first argument is `shm`, `tcp` or `tokio`, and `RXM_BENCH_API`
//! says which of rxm's interfaces to use.

mod echo;
mod framed;
mod round_trip;
mod side;

use std::net::SocketAddr;

use anyhow::{Result, bail};
use rxm::{Endpoint, SharedKey, TransportKind};
use tokio::net::TcpStream;

use self::side::{Side, check, stamp};

fn main() -> Result<()> {
    side::run(start)
}

fn start(variant: &str, address: SocketAddr) -> Result<Box<dyn Side>> {
    if variant == "tokio" {
        return Ok(Box::new(framed::Framed::<TcpStream>::bind(address)?));
    }
    // Shared memory is measured as users get it: beside the other transports.
    let named = Some(variant.parse()?).filter(|&kind| kind != TransportKind::Shm);
    let api = std::env::var("RXM_BENCH_API")?;
    let key = (api == "encrypted").then(|| SharedKey::new("the benchmark's key"));
    let builder = Endpoint::builder().transport(named).key(key.transpose()?);
    let endpoint = builder.bind(address)?;
    Ok(match &api[..] {
        "async" | "encrypted" => Box::new(echo::Echo::new(endpoint, echo::Api::Messages)?),
        "calls" => Box::new(echo::Echo::new(endpoint, echo::Api::Calls)?),
        "shared" => Box::new(round_trip::PingPong::new(endpoint.into_shared()?)),
        "plain" => Box::new(round_trip::PingPong::new(endpoint)),
        other => bail!("there is no interface {other:?}"),
    })
}
