//! The test peer on rxm. Its commands are described at [`rxm_tests::Peer`].

mod commands;
mod report;

use std::io::{self, BufRead, BufReader, Stdin};
use std::process::ExitCode;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use rxm::{Endpoint, Error, Memory, ReceiveQueues, Rendezvous, TransportKind};
use rxm_tests::Line;

use commands::State;

/// Empty polls in a row before it sleeps. Tests run more processes than there are cores.
const SPINS: u32 = 16;

fn main() -> ExitCode {
    let settings = Line(std::env::args().nth(1).expect("a line of settings"));
    if let Some(bytes) = settings.optional("locked_memory") {
        limit_locked_memory(bytes).expect("a lower limit");
    }
    match bind(&settings) {
        Ok(endpoint) => {
            let address = endpoint.local_addr();
            println!("ready host={} port={}", address.ip(), address.port());
            serve(State::new(endpoint)).expect("standard input");
            ExitCode::SUCCESS
        }
        Err(error) => {
            report::failure(0, &error, &Memory::None);
            ExitCode::FAILURE
        }
    }
}

fn limit_locked_memory(bytes: u64) -> io::Result<()> {
    let (current, maximum) = (Some(bytes), Some(bytes));
    setrlimit(Resource::Memlock, Rlimit { current, maximum })?;
    let mut held = capabilities(None)?;
    held.effective.remove(CapabilitySet::IPC_LOCK);
    Ok(set_capabilities(None, held)?)
}

fn bind(settings: &Line) -> Result<Endpoint, Error> {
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

/// Sleeps without a time-out when idle, so a wake-up that the endpoint loses fails the test.
fn serve(mut state: State) -> io::Result<()> {
    let mut input = BufReader::with_capacity(1 << 20, io::stdin());
    let mut idle = 0;
    loop {
        while has_input(&input, &mut state, idle >= SPINS)? {
            let mut command = String::new();
            if input.read_line(&mut command)? == 0 {
                return Ok(());
            }
            state.obey(&Line(command.trim_end().to_owned()));
            idle = 0;
        }
        let busy = !state.paused && state.advance();
        idle = if busy { 0 } else { idle + 1 };
    }
}

fn has_input(input: &BufReader<Stdin>, state: &mut State, may_sleep: bool) -> io::Result<bool> {
    if state.paused || !input.buffer().is_empty() {
        return Ok(true);
    }
    let sleep = may_sleep && state.endpoint.arm();
    let descriptor = state.endpoint.descriptor().map_err(io::Error::other)?;
    let mut watched = [
        PollFd::new(input.get_ref(), PollFlags::IN),
        PollFd::new(&descriptor, PollFlags::IN),
    ];
    poll(&mut watched, (!sleep).then_some(&Timespec::default()))?;
    Ok(!watched[0].revents().is_empty())
}
