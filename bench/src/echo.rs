//! An echo service on the async endpoint.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use rxm::{AsyncEndpoint, Buffer, Endpoint, Peer, Select, Tag};
use tokio::runtime::Runtime;

use crate::{Side, check, stamp};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(crate) enum Api {
    /// `send` and `recv`, with a task on the server for each one on the client. All reuse a `Vec`.
    Messages,
    /// `call` and `next_request`, with one task on the server. Every body is newly allocated.
    Calls,
}

pub(crate) struct Echo {
    api: Api,
    runtime: Runtime,
    endpoint: AsyncEndpoint,
    /// Only the leader has one.
    server: Option<Peer>,
    is_serving: bool,
    idle: Vec<Buffer>,
}

impl Echo {
    pub(crate) fn new(endpoint: Endpoint, api: Api) -> Result<Self> {
        let runtime = Runtime::new()?;
        Ok(Self {
            endpoint: runtime.block_on(async { endpoint.into_async() })?,
            api,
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

async fn answer(endpoint: AsyncEndpoint) {
    while let Some(mut request) = endpoint.next_request().await {
        let body = request.take_body();
        request.reply(body);
    }
}

async fn call(
    endpoint: AsyncEndpoint,
    server: Peer,
    mut body: Buffer,
    count: u64,
) -> Result<Buffer> {
    let size = body.len();
    for number in 0..count {
        stamp(&mut body, number);
        body = endpoint.call(server, body, PATIENCE).await?;
        check(&body, size, number)?;
    }
    Ok(body)
}

impl Echo {
    fn serve(&self, size: usize, tasks: u64) {
        match self.api {
            Api::Calls => drop(self.runtime.spawn(answer(self.endpoint.clone()))),
            Api::Messages => (0..tasks).for_each(|_| {
                (self.runtime).spawn(echo(self.endpoint.clone(), vec![1; size].into()));
            }),
        }
    }
}

impl Side for Echo {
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
                self.serve(size, tasks);
            }
            return Ok(());
        };
        (self.idle).resize_with(tasks as usize, || vec![1; size].into());
        self.runtime.block_on(async {
            let start = |(buffer, tag)| {
                let (endpoint, count) = (self.endpoint.clone(), count / tasks);
                match self.api {
                    Api::Messages => tokio::spawn(ask(endpoint, (server, Tag(tag)), buffer, count)),
                    Api::Calls => tokio::spawn(call(endpoint, server, buffer, count)),
                }
            };
            for task in Vec::from_iter(self.idle.drain(..).zip(0..).map(start)) {
                self.idle.push(task.await.context("a task failed")??);
            }
            Ok(())
        })
    }
}
