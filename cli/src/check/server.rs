//! The side of a check that answers. A request's remote data says what it is.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rxm::{Access, Builder, Completion, Endpoint, Grant, Operation, Options, Tag};

use crate::fault::Result;

pub(super) const REQUEST: Tag = Tag(u64::from_be_bytes(*b"rxmcheck"));
pub(super) const REPLY: Tag = Tag(REQUEST.0 + 1);
/// Answered with the request's own bytes.
pub(super) const ECHO: u64 = 1;
/// Answered with the key of the grant, and the port for many peers, big-endian.
pub(super) const DESCRIBE: u64 = 2;
/// Ends the listener.
pub(super) const DISMISS: u64 = 3;

/// Above the usual limit on locked memory.
pub(super) const LONGEST: usize = (12 << 20) + 1;
pub(super) const GRANTED: usize = 300_000;
/// Requests that are served at once.
const DEPTH: usize = 4;
/// How soon a server sees that it should stop.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// So that many endpoints in one process pin little.
pub(super) fn lean(builder: &Builder) -> Builder {
    builder.clone().eager_limit(256)
}

pub(super) struct Server {
    main: Endpoint,
    crowd: Endpoint,
    grant: Grant,
}

impl Server {
    pub(super) fn bind(builder: &Builder, mut place: SocketAddr) -> Result<Self> {
        let builder = builder.clone().linger(Duration::ZERO);
        let main = builder.clone().bind(place)?;
        place.set_port(0);
        Ok(Self {
            crowd: lean(&builder).domain(main.domain()).bind(place)?,
            grant: main.grant(main.buffer(GRANTED)?, .., Access::ReadWrite)?,
            main,
        })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.main.local_addr()
    }

    /// Answers until `stop` is set, and sets it if a peer says so.
    pub(super) fn serve(self, stop: &AtomicBool) {
        let port = self.crowd.local_addr().port().to_be_bytes();
        let description = &[&self.grant.key().to_bytes()[..], &port].concat();
        std::thread::scope(|scope| {
            for endpoint in [self.main, self.crowd] {
                scope.spawn(move || answer_all(endpoint, description, stop));
            }
        });
    }
}

/// A request that fails is for its sender to report.
fn answer_all(mut endpoint: Endpoint, description: &[u8], stop: &AtomicBool) {
    let mut vacant = DEPTH;
    while !stop.load(Ordering::Relaxed) {
        while vacant > 0 && endpoint.recv_up_to(None, REQUEST, LONGEST, 1).is_ok() {
            vacant -= 1;
        }
        crate::key::report_refusals(&mut endpoint);
        match endpoint.wait(POLL_INTERVAL) {
            Ok(done) if done.data == Some(DISMISS) => stop.store(true, Ordering::Relaxed),
            Ok(done) if done.context == 1 => {
                vacant += usize::from(!answer(&mut endpoint, done, description))
            }
            _ => {}
        }
    }
    // The peer waits to hear that its last request has arrived.
    _ = endpoint.close(Duration::from_secs(1));
}

/// Says whether a reply is under way, whose completion frees the request's place.
fn answer(endpoint: &mut Endpoint, done: Completion, description: &[u8]) -> bool {
    let (Operation::Receive, Some(peer), None) = (done.operation, done.peer, &done.error) else {
        return false;
    };
    let reply = match done.data {
        Some(ECHO) => done.memory,
        _ => description.to_vec().into(),
    };
    (endpoint.send(peer, REPLY, reply, Options::from(1).only_to(done.life))).is_ok()
}
