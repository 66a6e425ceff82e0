//! The test peer on rxm. Its commands are described at [`rxm_tests::Peer`].

mod commands;
mod extras;
mod report;
mod serve;

use std::process::ExitCode;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use rxm::{Endpoint, Error, ReceiveQueues, Rendezvous, TransportKind};
use rxm_tests::Line;

fn main() -> ExitCode {
    serve::run(bind, "")
}

fn limit_locked_memory(bytes: u64) -> std::io::Result<()> {
    let (current, maximum) = (Some(bytes), Some(bytes));
    setrlimit(Resource::Memlock, Rlimit { current, maximum })?;
    let mut held = capabilities(None)?;
    held.effective.remove(CapabilitySet::IPC_LOCK);
    Ok(set_capabilities(None, held)?)
}

fn bind(settings: &Line) -> Result<Endpoint, Error> {
    if let Some(bytes) = settings.optional("locked_memory") {
        limit_locked_memory(bytes).expect("a lower limit");
    }
    let named = settings.get::<String>("transport") != "auto";
    let mut builder = Endpoint::builder()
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
