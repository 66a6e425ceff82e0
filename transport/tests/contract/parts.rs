//! Writes of many parts with one answer.

use rxm_buffers::Memory;
use rxm_transport::{Access, ErrorKind, Grant, Link, Part, Parts, RemoteKey, Transport};

use super::Network;
use super::memory::shareable;
use super::side::{Pair, Side, pattern};

const LEN: usize = 400_000;
/// Some are copied into the queue, and the others are sent from where they lie.
const SIZES: [usize; 9] = [70_001, 1, 2048, 2049, 4096, 16_385, 3, 40_000, 64];

impl Side {
    pub(crate) fn write_parts(
        &mut self,
        (link, token): (Link, u64),
        memory: Memory,
        remote: Parts<'_>,
    ) {
        (self.transport)
            .transfer_parts(link, (token, Access::Write), memory, remote)
            .expect("the transport takes the parts");
        self.transport.flush(link);
    }
}

pub(crate) fn parts_in<'a>(grant: &Grant, list: &'a [Part], is_extended: bool) -> Parts<'a> {
    let key = grant.key().key;
    Parts {
        key,
        list,
        is_extended,
        by_reference: true,
    }
}

/// Parts that run forwards through our memory and backwards through the peer's, with gaps.
pub(crate) fn scattered(sizes: &[usize], remote: RemoteKey) -> Vec<Part> {
    let mut used = 0;
    let part = |&len: &usize| {
        used += len + 5;
        let (local, remote) = (used - len, remote.address + remote.len - used as u64);
        Part { local, remote, len }
    };
    sizes.iter().map(part).collect()
}

/// Checks that the grant holds the `parts` of `source` and nothing else, and clears it.
#[track_caller]
pub(crate) fn take_parts(grant: &Grant, parts: &[Part], source: &[u8]) {
    let zeros = vec![0; grant.key().len as usize];
    let (mut expected, mut found) = (zeros.clone(), zeros.clone());
    for part in parts {
        expected[(part.remote - grant.key().address) as usize..][..part.len]
            .copy_from_slice(&source[part.local..][..part.len]);
    }
    grant.load(0, &mut found).unwrap();
    assert!(found == expected, "{parts:?}");
    grant.store(0, &zeros).unwrap();
}

pub(crate) fn target(side: &Side, len: usize) -> Grant {
    let domain = side.transport.domain();
    domain.grant(vec![0; len], .., Access::ReadWrite).unwrap()
}

pub(crate) fn any_number_of_parts_lands_with_one_answer(network: Network) {
    let (mut pair, ab, _) = Pair::linked(network);
    let grant = target(&pair.b, LEN);
    let many = Vec::from_iter((0..128).map(|at| 1 + at * 541 % 5003));
    let few = (1..=SIZES.len()).map(|count| &SIZES[..count]);
    for sizes in few.chain([&many[..], &many[1..], &many[..64], &many[..63], &[7; 128]]) {
        let (bytes, parts) = (pattern(sizes.len(), LEN), scattered(sizes, grant.key()));
        for is_extended in [false, true] {
            for memory in [bytes.clone().into(), shareable(&bytes)] {
                (pair.a).write_parts((ab, 1), memory, parts_in(&grant, &parts, is_extended));
                pair.expect(1, &bytes);
                take_parts(&grant, &parts, &bytes);
            }
        }
    }
    let mut outside = scattered(&SIZES, grant.key());
    outside[5].local = LEN - 1;
    let (purpose, remote) = ((2, Access::Write), parts_in(&grant, &outside, true));
    let declined = (pair.a.transport).transfer_parts(ab, purpose, vec![1; LEN].into(), remote);
    assert_eq!(declined.unwrap_err().len(), LEN);
}

pub(crate) fn one_refused_part_fails_them_all(network: Network) {
    let mut pair = Pair::new(network);
    let grant = target(&pair.b, LEN);
    for (refused, is_extended) in [0, 5, 8]
        .into_iter()
        .flat_map(|at| [(at, false), (at, true)])
    {
        let (ab, _) = pair.link();
        let mut parts = scattered(&SIZES, grant.key());
        parts[refused].remote = grant.key().address + LEN as u64 - 1;
        let memory = shareable(&pattern(1, LEN));
        (pair.a).write_parts((ab, 1), memory, parts_in(&grant, &parts, is_extended));
        assert_eq!(pair.done(1).0, Err(ErrorKind::RemoteAccess));
    }
}
