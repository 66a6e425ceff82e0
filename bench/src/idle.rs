//! Peers that are connected and silent, for either kind of endpoint.

use std::net::SocketAddr;

use anyhow::Result;
use rustix::process::{Resource, getrlimit, setrlimit};
use rxm::Tag;

use crate::Builder;
use crate::tests::Player;

const GREETING: Tag = Tag(3);

impl Player {
    /// Each is an endpoint in this process that connects, sends one message and falls silent.
    pub(crate) fn gather_idle_peers(&mut self, count: u64, builder: &Builder) -> Result<()> {
        let mut descriptors = getrlimit(Resource::Nofile);
        descriptors.current = descriptors.maximum;
        setrlimit(Resource::Nofile, descriptors)?;
        let address = self.endpoint.local_addr();
        for _ in 0..count {
            let mut idle = builder.clone().bind(SocketAddr::new(address.ip(), 0))?;
            let us = idle.peer(address)?;
            idle.send_copy(us, GREETING, b"hello")?;
            let buffer = self.endpoint.buffer(8)?;
            self.endpoint.recv(None, GREETING, buffer, 0)?;
            // Only after arming does a poll look at once for new connections.
            let greeting = loop {
                _ = (idle.arm(), self.endpoint.arm());
                idle.progress();
                if let Some(greeting) = self.endpoint.poll() {
                    break greeting;
                }
            };
            greeting.ok()?;
            self.kept.push(Box::new(idle));
        }
        Ok(())
    }
}
