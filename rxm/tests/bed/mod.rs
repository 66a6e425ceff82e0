//! Endpoints on the transport under test, driven from one thread.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use rxm::{
    Buffer, Builder, Completion, Endpoint, ErrorKind, Memory, Peer, Tag, TransportKind, Untagged,
};

/// Only a hang takes this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// One size for each way that a message travels: whole, in segments, by rendezvous.
pub(crate) const THREE_WAYS: [usize; 3] = [100, 40_000, 200_000];

pub(crate) struct Bed {
    pub(crate) kind: TransportKind,
    host: IpAddr,
    adjust: fn(Builder) -> Builder,
}

impl Bed {
    pub(crate) fn new(kind: TransportKind, host: &str, adjust: fn(Builder) -> Builder) -> Self {
        Self {
            kind,
            host: host.parse().unwrap(),
            adjust,
        }
    }

    /// Without a linger time, dropping an endpoint stands in for its death.
    pub(crate) fn builder(&self) -> Builder {
        let builder = Endpoint::builder()
            .transport(self.kind)
            .linger(Duration::ZERO);
        (self.adjust)(builder.connect_timeout(PATIENCE))
    }

    pub(crate) fn bind(&self, builder: Builder) -> Endpoint {
        builder.bind(SocketAddr::new(self.host, 0)).unwrap()
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        self.bind(self.builder())
    }

    pub(crate) fn pair(&self) -> Pair {
        Pair::new(self.endpoint(), self.endpoint())
    }
}

pub(crate) fn with_key(builder: Builder) -> Builder {
    builder.key(rxm::SharedKey::new("the key of these tests").unwrap())
}

/// Polls `ready` until it has something.
#[track_caller]
pub(crate) fn until<R>(mut ready: impl FnMut() -> Option<R>) -> R {
    let start = Instant::now();
    loop {
        if let Some(result) = ready() {
            return result;
        }
        assert!(start.elapsed() < PATIENCE, "hung");
        std::thread::yield_now();
    }
}

pub(crate) struct Pair {
    pub(crate) a: Endpoint,
    pub(crate) b: Endpoint,
    /// What `b` calls `a`.
    pub(crate) to_a: Peer,
    pub(crate) to_b: Peer,
}

impl Pair {
    pub(crate) fn new(mut a: Endpoint, mut b: Endpoint) -> Self {
        let (to_a, to_b) = (
            b.peer(a.local_addr()).unwrap(),
            a.peer(b.local_addr()).unwrap(),
        );
        Self { a, b, to_a, to_b }
    }

    #[track_caller]
    pub(crate) fn until<R>(&mut self, mut ready: impl FnMut(&mut Self) -> Option<R>) -> R {
        until(|| {
            self.a.progress();
            self.b.progress();
            ready(self)
        })
    }

    #[track_caller]
    pub(crate) fn at_a(&mut self) -> Completion {
        self.until(|pair| pair.a.next_completion())
    }

    #[track_caller]
    pub(crate) fn at_b(&mut self) -> Completion {
        self.until(|pair| pair.b.next_completion())
    }

    /// The next `count` completions at `b`, by context.
    #[track_caller]
    pub(crate) fn all_at_b(&mut self, count: usize) -> Vec<Completion> {
        let mut all: Vec<_> = (0..count).map(|_| self.at_b()).collect();
        all.sort_by_key(|completion| completion.context);
        all
    }

    /// Waits until all that `a` has sent so far has begun to arrive at `b`.
    pub(crate) fn settle(&mut self) {
        self.a.send_copy(self.to_b, Tag(u64::MAX), b"").unwrap();
        let marker = self.until(|pair| pair.b.claim(None, Tag(u64::MAX)).unwrap());
        self.b.discard(&marker).unwrap();
    }

    /// Shows that the two can talk.
    #[track_caller]
    pub(crate) fn exchange(&mut self) {
        self.b.recv(None, Untagged, room(8), 0).unwrap();
        self.a.send_copy(self.to_b, Untagged, b"ping").unwrap();
        assert_eq!(bytes(self.at_b()), b"ping");
    }
}

/// Bytes that differ with `seed`, and do not repeat at any distance that a fault would shift them.
pub(crate) fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let words = (0..len.div_ceil(8) as u64)
        .map(|at| (at + (seed << 32) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    words.flat_map(u64::to_be_bytes).take(len).collect()
}

pub(crate) fn room(len: usize) -> Buffer {
    Buffer::new(len).unwrap()
}

pub(crate) fn contents(memory: &Memory) -> Vec<u8> {
    let mut bytes = vec![0; memory.len()];
    memory.copy_out(0, &mut bytes);
    bytes
}

/// The memory of a success.
#[track_caller]
pub(crate) fn bytes(completion: Completion) -> Vec<u8> {
    contents(&completion.ok().unwrap().memory)
}

/// Compares without printing megabytes.
#[track_caller]
pub(crate) fn assert_holds(completion: Completion, len: usize, seed: u64) {
    assert_eq!((&completion.error, completion.len), (&None, len));
    assert!(
        bytes(completion) == pattern(len, seed),
        "wrong bytes in a message of {len}"
    );
}

#[track_caller]
pub(crate) fn error_kind(completion: &Completion) -> ErrorKind {
    completion.error.as_ref().expect("it succeeded").kind()
}

/// Cuts `bytes` into `count` buffers of unequal length.
pub(crate) fn parts(bytes: Vec<u8>, count: usize) -> Vec<Buffer> {
    let mut rest = Buffer::from(bytes);
    let mut parts: Vec<_> = (1..count)
        .map(|_| rest.split_to(rest.len() / 3).to_vec().into())
        .collect();
    parts.push(rest);
    parts
}
