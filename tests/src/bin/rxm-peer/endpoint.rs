//! The endpoint of a test peer, which is of either protocol.

use std::time::Duration;

use rdmacm_rdm::Eager;
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use rxm::{Error, ReceiveQueues, Rendezvous, TransportKind};
use rxm_tests::Line;

pub(crate) enum Endpoint {
    Rxm(Box<rxm::Endpoint>),
    Ring(Box<rdmacm_rdm::Endpoint>),
}

/// Calls a method of whichever endpoint it is, which holds the two to the same calls.
macro_rules! either {
    ($endpoint:expr, $($call:tt)*) => {
        match &mut $endpoint {
            $crate::endpoint::Endpoint::Rxm(endpoint) => endpoint.$($call)*,
            $crate::endpoint::Endpoint::Ring(endpoint) => endpoint.$($call)*,
        }
    };
}
pub(crate) use either;

impl Endpoint {
    pub(crate) fn bind(settings: &Line) -> Result<Self, Error> {
        Ok(match settings.optional("ring_write") {
            Some(written) => Self::Ring(bind_ring(settings, written)?.into()),
            None => Self::Rxm(bind_rxm(settings)?.into()),
        })
    }

    /// For the commands that only rxm knows.
    pub(crate) fn rxm(&mut self) -> &mut rxm::Endpoint {
        match self {
            Self::Rxm(endpoint) => endpoint,
            Self::Ring(_) => panic!("the ring endpoint has no such call"),
        }
    }
}

fn bind_ring(settings: &Line, written: bool) -> Result<rdmacm_rdm::Endpoint, Error> {
    rdmacm_rdm::Endpoint::builder()
        .eager(if written { Eager::Write } else { Eager::Send })
        .segment_size(rxm_tests::suites::ring::SEGMENT)
        .connect_timeout(Duration::from_secs(settings.get("connect_timeout")))
        .bind(settings.address())
}

fn bind_rxm(settings: &Line) -> Result<rxm::Endpoint, Error> {
    if let Some(bytes) = settings.optional("locked_memory") {
        limit_locked_memory(bytes).expect("a lower limit");
    }
    let named = settings.get::<String>("transport") != "auto";
    let mut builder = rxm::Endpoint::builder()
        .transport(named.then(|| settings.get::<TransportKind>("transport")))
        .eager_limit(settings.get("eager_limit"))
        .extensions(settings.get("extensions"))
        .liveness(Duration::from_secs(settings.get("liveness")))
        .connect_timeout(Duration::from_secs(settings.get("connect_timeout")));
    if settings.get("write") {
        builder = builder.rendezvous(Rendezvous::Write);
    }
    if settings.get("credits") {
        builder = builder.receive_queues(ReceiveQueues::PerPeer);
    }
    builder.bind(settings.address())
}

fn limit_locked_memory(bytes: u64) -> std::io::Result<()> {
    let (current, maximum) = (Some(bytes), Some(bytes));
    setrlimit(Resource::Memlock, Rlimit { current, maximum })?;
    let mut held = capabilities(None)?;
    held.effective.remove(CapabilitySet::IPC_LOCK);
    Ok(set_capabilities(None, held)?)
}
