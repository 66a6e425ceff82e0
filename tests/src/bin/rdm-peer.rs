//! The test peer on the ring endpoint. It is built from the sources of the one on rxm, which holds
//! the two endpoints to the same calls.

#[path = "rxm-peer/commands.rs"]
mod commands;
#[path = "rxm-peer/report.rs"]
mod report;
#[path = "rxm-peer/serve.rs"]
mod serve;

use std::process::ExitCode;
use std::time::Duration;

use rdmacm_rdm::{Eager, Endpoint, Error};
use rxm_tests::Line;

fn main() -> ExitCode {
    serve::run(bind, " protocol=ring")
}

fn bind(settings: &Line) -> Result<Endpoint, Error> {
    let written = settings.get("ring_write");
    Endpoint::builder()
        .eager(if written { Eager::Write } else { Eager::Send })
        .segment_size(rxm_tests::suites::ring::SEGMENT)
        .connect_timeout(Duration::from_secs(settings.get("connect_timeout")))
        .bind(settings.address())
}

impl commands::State {
    fn start_extra(&mut self, command: &Line, _: u64) -> Result<(), Error> {
        panic!("unknown command: {command:?}")
    }
}
