//! Reads, writes and atomics. Each worker has a partition of its own in the memory of every other.

use rxm::{Atomic, AtomicOp, Completion, Element, Endpoint, ErrorKind, Operation, Peer, RemoteKey};
use rxm_tests::pattern;

use super::message::Sizes;

const COUNTER: usize = size_of::<u64>();
/// The context of a read with a wrong key.
pub(super) const TRESPASS: u64 = 1;

/// A counter, and room for a write.
pub(super) fn partition_len(sizes: Sizes) -> usize {
    COUNTER + sizes.largest()
}

/// One chain of operations on a peer: write, read that back, and add to the counter.
pub(super) struct Remote {
    sizes: Sizes,
    /// Our partition. It is forgotten when the peer is lost, since a new life has new keys.
    partition: Option<RemoteKey>,
    /// The seed of the bytes, while a chain is under way.
    seed: Option<u64>,
    /// The counter's value, if no addition to it is in doubt.
    counter: Option<u64>,
    trespasses: usize,
}

impl Remote {
    pub(super) fn new(sizes: Sizes) -> Self {
        Self {
            sizes,
            partition: None,
            seed: None,
            counter: None,
            trespasses: 0,
        }
    }

    /// Takes the key to the peer's memory, as worker `own`.
    pub(super) fn learn(&mut self, key: RemoteKey, own: usize) {
        let len = partition_len(self.sizes);
        self.partition = key.slice((own * len) as u64..((own + 1) * len) as u64);
    }

    pub(super) fn forget(&mut self) {
        (self.partition, self.counter) = (None, None);
    }

    pub(super) fn unanswered(&self) -> usize {
        usize::from(self.seed.is_some()) + self.trespasses
    }

    /// Reads with a wrong key, which ends a queue pair. Says whether it could.
    pub(super) fn trespass(&mut self, endpoint: &mut Endpoint, peer: Peer) -> bool {
        let Some(mut partition) = self.partition else {
            return false;
        };
        partition.key ^= 1;
        let posted = endpoint.read(peer, partition, vec![0; COUNTER], TRESPASS);
        posted.expect("room for a read");
        self.trespasses += 1;
        true
    }

    pub(super) fn denied(&mut self, read: &Completion) {
        let kind = read.error.as_ref().map(|error| error.kind());
        assert_eq!(kind, Some(ErrorKind::RemoteAccess));
        self.trespasses -= 1;
    }

    /// Starts a chain, if one can start.
    pub(super) fn start(&mut self, endpoint: &mut Endpoint, peer: Peer, seed: u64) {
        if let (Some(partition), None) = (self.partition, self.seed) {
            let bytes = pattern::bytes(seed, self.sizes.length(seed));
            endpoint
                .write(peer, area(partition), bytes, 0)
                .expect("room for a write");
            self.seed = Some(seed);
        }
    }

    /// Checks one step, and posts the next.
    pub(super) fn advance(&mut self, endpoint: &mut Endpoint, peer: Peer, step: &Completion) {
        let seed = self.seed.take().expect("an operation completed twice");
        let (len, bytes) = (
            self.sizes.length(seed),
            step.memory.as_slice().expect("one buffer"),
        );
        let (Some(partition), None) = (self.partition, &step.error) else {
            return self.forget();
        };
        let posted = match step.operation {
            Operation::Write => endpoint.read(peer, area(partition), vec![0; len], 0),
            Operation::Read => {
                let expected = pattern::expected(seed, len);
                assert_eq!(
                    pattern::digest(bytes),
                    expected,
                    "{len} bytes were not read as written"
                );
                endpoint.atomic(
                    peer,
                    partition,
                    Atomic::fetch(AtomicOp::Sum, &[1u64]),
                    vec![0; COUNTER],
                    0,
                )
            }
            _ => {
                let found = u64::decode(bytes).next().expect("a counter");
                let expected = self.counter.replace(found + 1);
                return assert_eq!(
                    found,
                    expected.unwrap_or(found),
                    "an atomic was lost or repeated"
                );
            }
        };
        posted.expect("room for an operation");
        self.seed = Some(seed);
    }
}

fn area(partition: RemoteKey) -> RemoteKey {
    partition
        .slice(COUNTER as u64..)
        .expect("a whole partition")
}
