//! rxm for a user without privileges, under the limits that real hosts set.
//!
//! Each test has a process of its own. If that starts as root, it becomes `nobody`.

mod connections;
mod memory;
mod process;

use std::time::{Duration, Instant};

use rxm::{Completion, Endpoint, TransportKind};

const TRANSPORTS: [TransportKind; 2] = [TransportKind::Tcp, TransportKind::Shm];
const HANG: Duration = Duration::from_secs(120);

fn bind(transport: impl Into<Option<TransportKind>>) -> Endpoint {
    let builder = Endpoint::builder().transport(transport.into());
    builder.spin(Duration::ZERO).bind("127.0.0.1:0").unwrap()
}

/// Repeats `step` until it gives something.
#[track_caller]
fn eventually<R>(mut step: impl FnMut() -> Option<R>) -> R {
    let start = Instant::now();
    loop {
        if let Some(result) = step() {
            return result;
        }
        assert!(start.elapsed() < HANG, "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// The next completion of `endpoint`, while `other` makes progress too.
#[track_caller]
fn next(endpoint: &mut Endpoint, other: &mut Endpoint) -> Completion {
    eventually(|| {
        other.progress();
        endpoint.poll()
    })
}
