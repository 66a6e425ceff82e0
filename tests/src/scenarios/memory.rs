//! Remote reads and writes.

use rxm::RemoteKey;

use super::{Payload, ping};
use crate::{Line, Operation, Peer, pattern};

pub(super) const GRANTED: usize = (1 << 20) + 100;

/// Offsets in the grant, and the parts of the local side.
const PIECES: [(usize, &[usize]); 6] = [
    (0, &[GRANTED]),
    (0, &[1]),
    (GRANTED - 1, &[1]),
    (3, &[255]),
    (4097, &[16385]),
    (77, &[1, 70_000, 9, 200_000]),
];

/// Memory that a peer has granted.
pub(super) struct Granted {
    answer: Line,
}

impl Granted {
    pub(super) fn new(target: &mut Peer, fields: &str) -> Self {
        let answer = target.call(&format!("grant {fields}"));
        Self { answer }
    }

    /// The fields that aim a command at `offset`.
    pub(super) fn at(&self, offset: usize) -> String {
        let address = self.answer.get::<usize>("address") + offset;
        format!("address={address} key={}", self.answer.get::<u64>("key"))
    }

    pub(super) fn key(&self) -> RemoteKey {
        RemoteKey {
            address: self.answer.get("address"),
            len: GRANTED as u64,
            key: self.answer.get("key"),
        }
    }

    pub(super) fn contents(&self, target: &mut Peer) -> Vec<u8> {
        self.inspect(target, "show=1").bytes("bytes")
    }

    fn inspect(&self, target: &mut Peer, fields: &str) -> Line {
        let id: u64 = self.answer.get("id");
        target.call(&format!("inspect grant={id} {fields}"))
    }

    #[track_caller]
    pub(super) fn assert_holds(&self, target: &mut Peer, bytes: &[u8]) {
        let digest: u64 = self.inspect(target, "").get("digest");
        assert_eq!(digest, pattern::digest(bytes), "the granted bytes differ");
    }
}

/// libfabric's own RDM endpoint takes no lists, and on iWARP it cannot read into one.
fn len_field(initiator: &Peer, parts: &[usize]) -> String {
    let is_own_rdm = initiator.is_ring() && initiator.greeting.has("provider");
    if is_own_rdm || initiator.is_libfabric_on_iwarp() {
        return format!("len={}", parts.iter().sum::<usize>());
    }
    let parts: Vec<_> = parts.iter().map(usize::to_string).collect();
    format!("len={}", parts.join(","))
}

/// Reads of the whole, the edges and the inside of a grant, all under way together.
pub fn reads(initiator: &mut Peer, target: &mut Peer) {
    let payload = Payload::new(GRANTED);
    let grant = Granted::new(target, &format!("{payload} read_only=1"));
    let reads: [Operation; 6] = PIECES.map(|(offset, parts)| {
        let command = format!("read {} {}", grant.at(offset), len_field(initiator, parts));
        initiator.post_for(target.address, &command)
    });
    let bytes = payload.bytes();
    for ((offset, parts), read) in PIECES.into_iter().zip(reads) {
        let expected = pattern::digest(&bytes[offset..][..parts.iter().sum()]);
        let digest: u64 = initiator.done(read).get("digest");
        assert_eq!(digest, expected, "{parts:?} at {offset}");
    }
}

/// Writes change their range and nothing else, by the time that their remote data arrives or, if
/// they have none, that they complete.
pub fn writes(initiator: &mut Peer, target: &mut Peer) {
    let initial = Payload::new(GRANTED);
    let grant = Granted::new(target, &initial.to_string());
    let mut model = initial.bytes();
    let is_hasty = initiator.is_libfabric_on_iwarp();
    let has_data = !target.is_ring() && !is_hasty && !target.is_libfabric_on_iwarp();
    for (offset, parts) in PIECES {
        let with_data = has_data.then_some(Some(0x8765_4321));
        for data in [None].into_iter().chain(with_data) {
            let payload = Payload::new(parts.iter().sum());
            pattern::fill(&mut model[offset..][..payload.len], payload.seed);
            let (range, len) = (grant.at(offset), len_field(initiator, parts));
            let data_field = data.map(|data| format!("data={data}")).unwrap_or_default();
            let command = format!("write {range} {len} seed={} {data_field}", payload.seed);
            let write = initiator.post_for(target.address, &command);
            if let Some(data) = data {
                assert_eq!(target.written(), data);
                grant.assert_holds(target, &model);
                initiator.done(write);
            } else {
                initiator.done(write);
                if is_hasty {
                    ping(initiator, target);
                }
                grant.assert_holds(target, &model);
            }
        }
    }
}

/// A write to memory that was granted for reading fails and changes nothing.
pub fn write_without_the_right(initiator: &mut Peer, target: &mut Peer) {
    ping(initiator, target);
    let payload = Payload::new(4096);
    let grant = Granted::new(target, &format!("{payload} read_only=1"));
    let command = format!("write {} {}", grant.at(0), Payload::new(100));
    if initiator.is_libfabric_on_iwarp() {
        // The initiator may get any answer, or two. The target sees the refusal end the link.
        let witness = target.post_for(initiator.address, "recv tag=1 len=8");
        target.call("sync");
        _ = initiator.post_for(target.address, &command);
        target.fails(witness, "Disconnected", "");
    } else {
        let write = initiator.post_for(target.address, &command);
        initiator.expect(write, "failed");
    }
    grant.assert_holds(target, &payload.bytes());
}
