//! An echo service on the async endpoint.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use rxm::{AsyncEndpoint, Buffer, Endpoint, Peer, Select, Tag};
use tokio::runtime::Runtime;

use crate::{Side, check, stamp};

/// By `send` and `recv`, with a task on the server for each one on the client. All reuse a `Vec`.
pub(crate) struct Messages {
    runtime: Runtime,
    endpoint: AsyncEndpoint,
    /// Only the leader has one.
    server: Option<Peer>,
    is_serving: bool,
    idle: Vec<Buffer>,
}

impl Messages {
    pub(crate) fn new(endpoint: Endpoint) -> Result<Self> {
        let runtime = Runtime::new()?;
        Ok(Self {
            endpoint: runtime.block_on(async { endpoint.into_async() })?,
            runtime,
            server: None,
            is_serving: false,
            idle: Vec::new(),
        })
    }
}

async fn echo(endpoint: AsyncEndpoint, mut buffer: Buffer) -> Result<()> {
    loop {
        let request = endpoint.recv(None, Select::ANY_TAG, buffer).await?;
        let (client, tag) = request.peer.zip(request.tag).context("no sender")?;
        let sent = endpoint.send(client, tag, request.memory).await?;
        buffer = sent.into_buffer()?;
    }
}

async fn ask(
    endpoint: AsyncEndpoint,
    (server, tag): (Peer, Tag),
    mut buffer: Buffer,
    count: u64,
) -> Result<Buffer> {
    let size = buffer.len();
    for number in 0..count {
        stamp(&mut buffer, number);
        buffer = endpoint.send(server, tag, buffer).await?.into_buffer()?;
        stamp(&mut buffer, !number);
        buffer = endpoint.recv(server, tag, buffer).await?.into_buffer()?;
        check(&buffer, size, number)?;
    }
    Ok(buffer)
}

impl Side for Messages {
    fn address(&self) -> SocketAddr {
        self.endpoint.local_addr()
    }

    fn meet(&mut self, other: SocketAddr, leads: bool) -> Result<()> {
        self.server = leads.then(|| self.endpoint.peer(other)).transpose()?;
        Ok(())
    }

    fn play(&mut self, size: usize, tasks: u64, count: u64) -> Result<()> {
        let Some(server) = self.server else {
            if !std::mem::replace(&mut self.is_serving, true) {
                for _ in 0..tasks {
                    (self.runtime).spawn(echo(self.endpoint.clone(), vec![1; size].into()));
                }
            }
            return Ok(());
        };
        (self.idle).resize_with(tasks as usize, || vec![1; size].into());
        self.runtime.block_on(async {
            let start = |(buffer, tag)| {
                let (endpoint, to) = (self.endpoint.clone(), (server, Tag(tag)));
                tokio::spawn(ask(endpoint, to, buffer, count / tasks))
            };
            for task in Vec::from_iter(self.idle.drain(..).zip(0..).map(start)) {
                self.idle.push(task.await.context("a task failed")??);
            }
            Ok(())
        })
    }
}
