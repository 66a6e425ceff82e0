//! The same ping-pong on a plain endpoint and on a shared one.

use std::net::SocketAddr;
use std::ops::DerefMut;
use std::time::Duration;

use anyhow::{Context, Result};
use rxm::{Buffer, Completion, Endpoint, Peer, SharedEndpoint, Tag};

use crate::{Side, check, stamp};

const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) trait Blocking {
    fn address(&self) -> SocketAddr;

    fn endpoint(&mut self) -> impl DerefMut<Target = Endpoint>;

    fn next(&mut self) -> Result<Completion, rxm::Error>;
}

impl Blocking for Endpoint {
    fn address(&self) -> SocketAddr {
        self.local_addr()
    }

    fn endpoint(&mut self) -> impl DerefMut<Target = Endpoint> {
        self
    }

    fn next(&mut self) -> Result<Completion, rxm::Error> {
        self.wait(PATIENCE)
    }
}

impl Blocking for SharedEndpoint {
    fn address(&self) -> SocketAddr {
        self.lock().local_addr()
    }

    fn endpoint(&mut self) -> impl DerefMut<Target = Endpoint> {
        self.lock()
    }

    fn next(&mut self) -> Result<Completion, rxm::Error> {
        self.wait(PATIENCE)
    }
}

pub(crate) struct PingPong<E> {
    own: E,
    /// The other side, and whether this one leads.
    role: Option<(Peer, bool)>,
}

impl<E> PingPong<E> {
    pub(crate) fn new(own: E) -> Self {
        Self { own, role: None }
    }
}

impl<E: Blocking> Side for PingPong<E> {
    fn address(&self) -> SocketAddr {
        self.own.address()
    }

    fn meet(&mut self, other: SocketAddr, leads: bool) -> Result<()> {
        self.role = Some((self.own.endpoint().peer(other)?, leads));
        Ok(())
    }

    fn play(&mut self, size: usize, _tasks: u64, count: u64) -> Result<()> {
        let (peer, leads) = self.role.context("no role")?;
        let (mut message, mut buffer) = (vec![1; size], Buffer::new(size)?);
        for number in 0..count {
            stamp(&mut message, number);
            if leads {
                self.own.endpoint().send_copy(peer, Tag(1), &message)?;
            }
            self.own.endpoint().recv(None, Tag(1), buffer, 0)?;
            buffer = self.own.next()?.into_buffer()?;
            check(&buffer, size, number)?;
            if !leads {
                self.own.endpoint().send_copy(peer, Tag(1), &message)?;
            }
        }
        Ok(())
    }
}
