//! The test peer on rxm or on the ring endpoint. Its commands are described at [`rxm_tests::Peer`].

mod commands;
mod endpoint;
mod extras;
mod report;

use std::io::{self, BufRead, BufReader, Stdin};
use std::process::ExitCode;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rxm::Memory;
use rxm_tests::Line;

use commands::State;
use endpoint::{Endpoint, either};

/// Empty polls in a row before it sleeps. Tests run more processes than there are cores.
const SPINS: u32 = 16;

fn main() -> ExitCode {
    let settings = Line(std::env::args().nth(1).expect("a line of settings"));
    let mut endpoint = match Endpoint::bind(&settings) {
        Ok(endpoint) => endpoint,
        Err(error) => {
            report::failure(0, &error, &Memory::None);
            return ExitCode::FAILURE;
        }
    };
    let address = either!(endpoint, local_addr());
    let (host, port) = (address.ip(), address.port());
    let protocol = match endpoint {
        Endpoint::Rxm(_) => "rxm",
        Endpoint::Ring(_) => "ring",
    };
    println!("ready host={host} port={port} protocol={protocol}");
    serve(State::new(endpoint)).expect("standard input");
    ExitCode::SUCCESS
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
    let sleep = may_sleep && either!(state.endpoint, arm());
    let descriptor = either!(state.endpoint, descriptor()).map_err(io::Error::other)?;
    let mut watched = [
        PollFd::new(input.get_ref(), PollFlags::IN),
        PollFd::new(&descriptor, PollFlags::IN),
    ];
    poll(&mut watched, (!sleep).then_some(&Timespec::default()))?;
    Ok(!watched[0].revents().is_empty())
}
