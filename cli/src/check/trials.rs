//! The side of a check that asks, and judges the answers.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rxm::{Atomic, AtomicOp, Builder, Completion, Element, Endpoint, ErrorKind};
use rxm::{Operation, Options, Peer, RemoteKey};
use rxm_verbs::discovery::locked_memory_limit;

use super::server::{self, DESCRIBE, DISMISS, ECHO, GRANTED, LONGEST, REPLY, REQUEST};
use crate::fault::{Fault, Result, Status};

/// The longest wait for one completion. The first that runs out ends the device's check.
const PATIENCE: Duration = Duration::from_secs(20);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MANY: u64 = 32;
/// What a card may pin for one more endpoint, with its completion queue.
const PINNED_BY_A_PEER: u64 = 1 << 20;

/// It returns what it has tried.
type Trial = fn(&mut Client) -> Result<String>;

const CONNECT: &str = "connect";
const TRIALS: [(&str, Trial); 9] = [
    ("inline", |it| it.echo_each(&[0, 1, 8, 95, 200])),
    ("eager", |it| it.echo_each(&[257, 4097, 16384])),
    ("segmented", |it| it.echo_each(&[16385, 131_072])),
    ("rendezvous", |it| {
        it.echo_each(&[131_073, 1 << 20, LONGEST])
    }),
    ("remote memory", Client::write_and_read),
    ("atomics", Client::atomics),
    ("wrong key", Client::wrong_key),
    ("reconnect", Client::reconnect),
    ("many peers", Client::many_peers),
];

pub(super) struct Outcome {
    pub(super) name: &'static str,
    /// `None` if an earlier failure kept it from running.
    pub(super) result: Option<Result<String>>,
    pub(super) time: Duration,
}

pub(super) fn run(builder: &Builder, place: SocketAddr, server: SocketAddr) -> Vec<Outcome> {
    let start = Instant::now();
    let mut client = match Client::connect(builder, place, server) {
        Ok(client) => client,
        Err(fault) => return not_begun(fault),
    };
    let transport = client.endpoint.transport_to(client.peer);
    let mut outcomes = vec![Outcome {
        name: CONNECT,
        result: Some(Ok(format!(
            "over {}",
            transport.map_or("nothing", |it| it.name())
        ))),
        time: start.elapsed(),
    }];
    for (name, trial) in TRIALS {
        let start = Instant::now();
        let result = client.is_settled().then(|| trial(&mut client));
        let time = start.elapsed();
        outcomes.push(Outcome { name, result, time });
    }
    outcomes
}

pub(super) fn not_begun(fault: Fault) -> Vec<Outcome> {
    let results = [(CONNECT, Some(Err(fault)))].into_iter();
    let time = Duration::ZERO;
    let results = results.chain(TRIALS.map(|(name, _)| (name, None)));
    Vec::from_iter(results.map(|(name, result)| Outcome { name, result, time }))
}

/// Tells the listener to exit. One that does not hear it can be interrupted.
pub(super) fn dismiss(builder: &Builder, place: SocketAddr, server: SocketAddr) {
    if let Ok(Client {
        mut endpoint, peer, ..
    }) = Client::connect(builder, place, server)
    {
        _ = endpoint.send_copy(peer, REQUEST.with_data(DISMISS), b"");
        _ = endpoint.close(CONNECT_TIMEOUT);
    }
}

struct Client {
    endpoint: Endpoint,
    builder: Builder,
    peer: Peer,
    key: RemoteKey,
    crowd: SocketAddr,
}

impl Client {
    fn connect(builder: &Builder, place: SocketAddr, mut server: SocketAddr) -> Result<Self> {
        let builder = builder.clone().linger(Duration::ZERO);
        let builder = builder.connect_timeout(CONNECT_TIMEOUT);
        let mut endpoint = builder.clone().bind(place)?;
        let peer = endpoint.peer(server)?;
        ask(&mut endpoint, peer, DESCRIBE, Vec::new())?;
        let description = reply(&mut endpoint)?;
        let parts = description.split_last_chunk();
        let (key, port) = parts
            .and_then(|(key, &port)| Some((RemoteKey::from_bytes(key)?, u16::from_be_bytes(port))))
            .filter(|(key, _)| key.len == GRANTED as u64)
            .ok_or_else(|| {
                Fault::new(Status::PeerFailed, "the peer is not `rxm check --listen`")
            })?;
        server.set_port(port);
        Ok(Self {
            endpoint,
            builder,
            peer,
            key,
            crowd: server,
        })
    }

    /// Whether no operation of an earlier trial is left to be taken for the next one's.
    fn is_settled(&mut self) -> bool {
        while self.endpoint.poll().is_some() {}
        let statistics = self.endpoint.statistics();
        statistics.pending_operations == 0 && statistics.posted_receives == 0
    }

    fn echo_each(&mut self, sizes: &[usize]) -> Result<String> {
        for &len in sizes {
            ask(&mut self.endpoint, self.peer, ECHO, pattern(len))?;
            compare(&reply(&mut self.endpoint)?, len)?;
        }
        Ok(format!("{} to {} bytes", sizes[0], sizes[sizes.len() - 1]))
    }

    fn write_and_read(&mut self) -> Result<String> {
        for len in [1, 5000, GRANTED] {
            self.endpoint.write(self.peer, self.key, pattern(len), 0)?;
            next(&mut self.endpoint)?;
            self.endpoint.read(self.peer, self.key, vec![0; len], 0)?;
            compare(&next(&mut self.endpoint)?.into_buffer()?, len)?;
        }
        Ok(format!("writes and reads of 1 to {GRANTED} bytes"))
    }

    fn atomics(&mut self) -> Result<String> {
        let mut fetch = |atomic: Atomic<'_>| -> Result<Option<u64>> {
            (self.endpoint).atomic(self.peer, self.key, atomic, vec![0; 8], 0)?;
            Ok(u64::decode(&next(&mut self.endpoint)?.into_buffer()?).next())
        };
        fetch(Atomic::fetch(AtomicOp::Write, &[40u64]))?;
        let seen = [
            fetch(Atomic::fetch(AtomicOp::Sum, &[2u64]))?,
            fetch(Atomic::compare(AtomicOp::SwapIfEq, &[7u64], &[42]))?,
            fetch(Atomic::read::<u64>(1))?,
        ];
        match seen == [40, 42, 7].map(Some) {
            true => Ok("swap, add, compare and swap, read".into()),
            false => Err(Fault::new(
                Status::WrongBytes,
                format_args!("fetched {seen:?}"),
            )),
        }
    }

    /// A device breaks the connection over a wrong key, so this also tries its replacement.
    fn wrong_key(&mut self) -> Result<String> {
        let mut wrong = self.key;
        wrong.key ^= 0x00ff_ff00;
        self.endpoint.read(self.peer, wrong, vec![0; 8], 0)?;
        match self.endpoint.wait(PATIENCE)?.error {
            Some(error) if error.kind() == ErrorKind::RemoteAccess => {}
            Some(error) => return Err(error.into()),
            None => {
                return Err(Fault::new(
                    Status::Other,
                    "a read with a wrong key succeeded",
                ));
            }
        }
        self.echo_each(&[8, 200_000])?;
        Ok("refused, and the session went on".into())
    }

    fn reconnect(&mut self) -> Result<String> {
        for _ in 0..3 {
            // Once it has arrived, ending the session leaves no gap to report.
            let options = Options::from(0).delivered();
            (self.endpoint).send(self.peer, REQUEST.with_data(ECHO), pattern(8), options)?;
            self.endpoint.recv_up_to(self.peer, REPLY, 8, 0)?;
            compare(&reply(&mut self.endpoint)?, 8)?;
            self.endpoint.disconnect(self.peer)?;
        }
        self.echo_each(&[200_000])?;
        Ok("3 times".into())
    }

    fn many_peers(&mut self) -> Result<String> {
        let count = locked_memory_limit().map_or(MANY, |it| (it / PINNED_BY_A_PEER).clamp(2, MANY));
        let builder = server::lean(&self.builder).domain(self.endpoint.domain());
        let mut place = self.endpoint.local_addr();
        place.set_port(0);
        let bind = |_| builder.clone().connect_timeout(PATIENCE).bind(place);
        let mut peers: Vec<_> = (0..count)
            .map(bind)
            .collect::<std::result::Result<_, _>>()?;
        for (len, endpoint) in (100..).zip(&mut peers) {
            let server = endpoint.peer(self.crowd)?;
            ask(endpoint, server, ECHO, pattern(len))?;
        }
        for (len, endpoint) in (100..).zip(&mut peers) {
            compare(&reply(endpoint)?, len)?;
        }
        Ok(format!("{count} at once"))
    }
}

fn ask(endpoint: &mut Endpoint, peer: Peer, what: u64, bytes: Vec<u8>) -> Result<()> {
    endpoint.recv_up_to(peer, REPLY, LONGEST, 0)?;
    Ok(endpoint.send(peer, REQUEST.with_data(what), bytes, 0)?)
}

/// Waits for a request's send and its reply, and returns that.
fn reply(endpoint: &mut Endpoint) -> Result<rxm::Buffer> {
    let (one, other) = (next(endpoint)?, next(endpoint)?);
    let is_first = one.operation == Operation::Receive;
    Ok(if is_first { one } else { other }.into_buffer()?)
}

fn next(endpoint: &mut Endpoint) -> Result<Completion> {
    Ok(endpoint.wait(PATIENCE)?.ok()?)
}

/// Bytes that differ with their number, and with their place.
fn pattern(len: usize) -> Vec<u8> {
    let word = |at: usize| ((at + len) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut bytes = Vec::with_capacity(len + 8);
    (0..len.div_ceil(8)).for_each(|at| bytes.extend_from_slice(&word(at).to_be_bytes()));
    bytes.truncate(len);
    bytes
}

fn compare(bytes: &[u8], len: usize) -> Result<()> {
    let text = format_args!("{len} bytes came back changed");
    match bytes == pattern(len) {
        true => Ok(()),
        false => Err(Fault::new(Status::WrongBytes, text)),
    }
}
