//! An echo service on Tokio's TCP: a connection for each task, and a length before each message.
//! Buffers are reused, and a message takes one write.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use crate::{Side, check, stamp};

const PREFIX: usize = 4;

/// What carries the messages on a socket.
pub(crate) trait Layer: AsyncRead + AsyncWrite + Unpin + Send + Sized + 'static {
    fn accept(socket: TcpStream) -> impl Future<Output = Result<Self>> + Send;

    async fn connect(socket: TcpStream) -> Result<Self>;
}

impl Layer for TcpStream {
    async fn accept(socket: TcpStream) -> Result<Self> {
        Ok(socket)
    }

    async fn connect(socket: TcpStream) -> Result<Self> {
        Ok(socket)
    }
}

/// A stream, and its latest message with the prefix.
struct Connection<S> {
    stream: BufReader<S>,
    frame: Vec<u8>,
}

impl<S: Layer> Connection<S> {
    fn new(stream: S) -> Self {
        Self {
            stream: BufReader::new(stream),
            frame: Vec::new(),
        }
    }

    fn resize(&mut self, size: usize) {
        self.frame.resize(PREFIX + size, 0);
        self.frame[..PREFIX].copy_from_slice(&(size as u32).to_be_bytes());
    }

    async fn send(&mut self) -> Result<()> {
        self.stream.write_all(&self.frame).await?;
        Ok(self.stream.flush().await?)
    }

    async fn receive(&mut self) -> Result<()> {
        let size = self.stream.read_u32().await?;
        self.resize(size as usize);
        self.stream.read_exact(&mut self.frame[PREFIX..]).await?;
        Ok(())
    }

    async fn echo(mut self) -> Result<()> {
        loop {
            self.receive().await?;
            self.send().await?;
        }
    }

    async fn ask(mut self, size: usize, count: u64) -> Result<Self> {
        self.resize(size);
        for number in 0..count {
            stamp(&mut self.frame, number);
            self.send().await?;
            stamp(&mut self.frame, !number);
            self.receive().await?;
            check(&self.frame[PREFIX..], size, number)?;
        }
        Ok(self)
    }
}

pub(crate) struct Framed<S> {
    runtime: Runtime,
    address: SocketAddr,
    /// Only the leader has one.
    server: Option<SocketAddr>,
    idle: Vec<Connection<S>>,
}

impl<S: Layer> Framed<S> {
    pub(crate) fn bind(address: SocketAddr) -> Result<Self> {
        let runtime = Runtime::new()?;
        let listener = runtime.block_on(TcpListener::bind(address))?;
        let address = listener.local_addr()?;
        runtime.spawn(serve::<S>(listener));
        Ok(Self {
            runtime,
            address,
            server: None,
            idle: Vec::new(),
        })
    }
}

async fn serve<S: Layer>(listener: TcpListener) -> Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(Connection::new(S::accept(stream).await?).echo());
    }
}

impl<S: Layer> Side for Framed<S> {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn meet(&mut self, other: SocketAddr, leads: bool) -> Result<()> {
        self.server = leads.then_some(other);
        Ok(())
    }

    fn play(&mut self, size: usize, tasks: u64, count: u64) -> Result<()> {
        let Some(server) = self.server else {
            return Ok(());
        };
        self.runtime.block_on(async {
            while self.idle.len() < tasks as usize {
                let stream = TcpStream::connect(server).await?;
                stream.set_nodelay(true)?;
                self.idle.push(Connection::new(S::connect(stream).await?));
            }
            let ask = |it: Connection<_>| tokio::spawn(it.ask(size, count / tasks));
            for task in Vec::from_iter(self.idle.drain(..).map(ask)) {
                self.idle.push(task.await.context("a task failed")??);
            }
            Ok(())
        })
    }
}
