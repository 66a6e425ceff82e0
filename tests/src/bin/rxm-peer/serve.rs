//! The main loop of a test peer.

use std::io::{self, BufRead, BufReader, Stdin};
use std::process::ExitCode;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rxm::{Error, Memory};
use rxm_tests::Line;

use crate::commands::State;
use crate::{Endpoint, report};

/// Empty polls in a row before it sleeps. Tests run more processes than there are cores.
const SPINS: u32 = 16;

/// `fields` are added to its first line.
pub(crate) fn run(bind: fn(&Line) -> Result<Endpoint, Error>, fields: &str) -> ExitCode {
    let settings = Line(std::env::args().nth(1).expect("a line of settings"));
    match bind(&settings) {
        Ok(endpoint) => {
            let address = endpoint.local_addr();
            println!(
                "ready host={} port={}{fields}",
                address.ip(),
                address.port()
            );
            serve(State::new(endpoint)).expect("standard input");
            ExitCode::SUCCESS
        }
        Err(error) => {
            report::failure(0, &error, &Memory::None);
            ExitCode::FAILURE
        }
    }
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
