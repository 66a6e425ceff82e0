//! Reads and writes, and the return of their memory.

use rxm_buffers::{Buffer, Memory};
use rxm_transport::{Access, ErrorKind, Link, Ranges, RemoteKey, RendezvousWindow, Transport};

use super::Network;
use super::side::{Pair, Seen, Side, pattern};

const SIZES: [usize; 6] = [1, 2048, 2049, 65_537, 300_000, (1 << 20) + 3];

pub(crate) fn shareable(bytes: &[u8]) -> Memory {
    let mut buffer = Buffer::shareable(bytes.len()).unwrap();
    buffer.copy_from_slice(bytes);
    buffer.into()
}

fn on_heap(bytes: &[u8]) -> Memory {
    bytes.to_vec().into()
}

fn in_parts(bytes: &[u8], part: usize) -> Memory {
    bytes
        .chunks(part)
        .map(|part| Buffer::from(part.to_vec()))
        .collect::<Vec<_>>()
        .into()
}

/// Exposes all of `memory` on `b`, and waits until `a` may use it.
pub(crate) fn open_window(
    pair: &mut Pair,
    ba: Link,
    token: u64,
    memory: Memory,
    access: Access,
) -> RendezvousWindow {
    let len = memory.len();
    let window = pair
        .b
        .transport
        .open_window(ba, token, memory, len, access)
        .unwrap();
    assert_eq!(window.ranges.total_len(), len as u64);
    pair.b.send(ba, b"opened");
    pair.wait(|pair| pair.a.log.packets.pop());
    window
}

/// Moves `source` into `target` by a read, and then on into `last` by a write.
fn read_then_write(
    pair: &mut Pair,
    (ab, ba): (Link, Link),
    bytes: &[u8],
    [source, target, last]: [Memory; 3],
) {
    let window = open_window(pair, ba, 1, source, Access::Read);
    pair.a.read(ab, 2, target, window.ranges);
    let (result, target) = pair.wait(|pair| pair.a.log.done.remove(&2));
    assert_eq!(result, Ok(()));
    pair.b.transport.invalidate(ba, window.id);
    pair.expect(1, bytes);

    let window = open_window(pair, ba, 3, last, Access::Write);
    pair.a.write(ab, 4, target, window.ranges, None);
    pair.expect(4, bytes);
    pair.b.transport.invalidate(ba, window.id);
    pair.expect(3, bytes);
    assert!(pair.a.log.is_up(ab) && pair.b.log.is_up(ba));
}

pub(crate) fn windows_are_read_and_written(network: Network) {
    let (mut pair, ab, ba) = Pair::linked(network);
    for len in SIZES {
        for make in [on_heap, shareable] {
            let (bytes, blank) = (pattern(len, len), vec![0; len]);
            read_then_write(
                &mut pair,
                (ab, ba),
                &bytes,
                [make(&bytes), make(&blank), make(&blank)],
            );
        }
    }
}

pub(crate) fn lists_are_gathered_and_scattered(network: Network) {
    let (mut pair, ab, ba) = Pair::linked(network);
    for len in [100, 400_000] {
        let (bytes, blank) = (pattern(len, len), vec![0; len]);
        let memory = [
            in_parts(&bytes, len / 4),
            in_parts(&blank, len / 11),
            in_parts(&blank, len / 3 + 1),
        ];
        read_then_write(&mut pair, (ab, ba), &bytes, memory);
    }
}

pub(crate) fn grants_are_read_and_written(network: Network) {
    let (mut pair, ab, ba) = Pair::linked(network);
    let domain = pair.b.transport.domain();
    let grant = domain
        .grant(vec![0; 200_000], .., Access::ReadWrite)
        .unwrap();
    let halves = [grant.key().slice(100_000..), grant.key().slice(..100_000)];
    let swapped = Ranges::covering(halves.into_iter().flatten(), 200_000).unwrap();
    let bytes = pattern(1, 200_000);

    pair.a.write(ab, 1, bytes.clone(), swapped, None);
    pair.expect(1, &bytes);
    pair.a.read(ab, 2, vec![0; 200_000], grant.key().into());
    pair.expect(2, &[&bytes[100_000..], &bytes[..100_000]].concat());

    for len in [0, 70_000] {
        let part = grant.key().slice(..len as u64).unwrap();
        pair.a
            .write(ab, 3, pattern(2, len), part.into(), Some(0xfeed_f00d));
        pair.expect(3, &pattern(2, len));
        pair.until(|pair| {
            pair.b.log.saw(
                ba,
                &Seen::Written {
                    data: 0xfeed_f00d,
                    len,
                },
            )
        });
    }
    assert_eq!(pair.b.log.events.len(), 3, "{:?}", pair.b.log.events);
    assert!(
        grant
            .revoke()
            .as_slice()
            .unwrap()
            .starts_with(&pattern(2, 70_000))
    );
}

pub(crate) fn a_packet_follows_the_write_before_it(network: Network) {
    let (mut pair, ab, _) = Pair::linked(network);
    let bytes = pattern(1, 1 << 20);
    let grant = pair
        .b
        .transport
        .domain()
        .grant(vec![0; 1 << 20], .., Access::Write)
        .unwrap();
    pair.a.write(ab, 1, bytes.clone(), grant.key().into(), None);
    pair.until(|pair| pair.a.queue(ab, b"written", false));
    pair.a.transport.flush(ab);
    pair.wait(|pair| pair.b.log.packets.pop());
    let mut seen = vec![0; 1 << 20];
    grant.load(0, &mut seen).unwrap();
    assert!(seen == bytes);
}

/// The write's header has left, and the packet is too long for the queue that held it.
pub(crate) fn a_packet_does_not_cut_into_a_write_that_has_begun(network: Network) {
    let (mut pair, _, _) = Pair::linked(network);
    let (bytes, packet) = (pattern(1, 1 << 20), pattern(2, 4096));
    for make in [on_heap, shareable] {
        let (ab, ba) = pair.link();
        let window = open_window(&mut pair, ba, 1, vec![0; bytes.len()].into(), Access::Write);
        pair.a.write(ab, 2, make(&bytes), window.ranges, None);
        pair.a.transport.flush(ab);
        pair.until(|pair| pair.a.queue(ab, &packet, false));
        pair.a.transport.flush(ab);
        assert!(pair.wait(|pair| pair.b.log.packets.pop()).1 == packet);
        pair.expect(2, &bytes);
        pair.b.transport.invalidate(ba, window.id);
        pair.expect(1, &bytes);
    }
}

pub(crate) fn thousands_of_transfers_queue(network: Network) {
    const EACH: u64 = 1500;
    fn start(side: &mut Side, link: Link, key: RemoteKey, first_token: u64) {
        for at in 0..EACH {
            side.read(
                link,
                first_token + at,
                vec![0; 16],
                key.slice(at..at + 16).unwrap().into(),
            );
        }
    }

    let (mut pair, ab, ba) = Pair::linked(network);
    let bytes = pattern(1, EACH as usize + 16);
    let grants = [&pair.a, &pair.b].map(|side| {
        side.transport
            .domain()
            .grant(bytes.clone(), .., Access::Read)
            .unwrap()
    });
    start(&mut pair.a, ab, grants[1].key(), 0);
    start(&mut pair.b, ba, grants[0].key(), EACH);
    for token in 0..2 * EACH {
        pair.expect(token, &bytes[(token % EACH) as usize..][..16]);
    }
}

pub(crate) fn wrong_keys_ranges_and_rights_are_refused(network: Network) {
    const LEN: usize = 100_000;
    let mut pair = Pair::new(network);
    let domain = pair.b.transport.domain();
    let grants =
        [Access::Read, Access::Write].map(|access| domain.grant(vec![7; LEN], .., access).unwrap());
    let [readable, writable] = [grants[0].key(), grants[1].key()];
    for (writes, right, wrong) in [(false, readable, writable), (true, writable, readable)] {
        let past_the_end = RemoteKey {
            address: right.address + 1,
            ..right
        };
        let unknown = RemoteKey {
            key: right.key ^ 0x55_5500,
            ..right
        };
        for key in [wrong, past_the_end, unknown] {
            let (ab, _) = pair.link();
            match writes {
                true => pair.a.write(ab, 1, vec![1; LEN], key.into(), None),
                false => pair.a.read(ab, 1, vec![1; LEN], key.into()),
            }
            let (outcome, memory) = pair.done(1);
            assert_eq!(outcome, Err(ErrorKind::RemoteAccess), "{key:?}");
            assert!(memory == [1; LEN], "{key:?}");
        }
    }
    // iWARP checks a write segment by segment, so what was in range has landed.
    let spared = if pair.b.transport.is_iwarp() { 1 } else { LEN };
    for (grant, spared) in grants.into_iter().zip([LEN, spared]) {
        assert!(grant.revoke().as_slice().unwrap()[..spared] == [7; LEN][..spared]);
    }
}

pub(crate) fn unfit_memory_and_ranges_come_back_and_spare_the_link(network: Network) {
    let (mut pair, ab, _) = Pair::linked(network);
    let too_long = RemoteKey {
        len: 9,
        ..RemoteKey::default()
    };
    for ranges in [Ranges::default(), too_long.into()] {
        pair.a.read(ab, 1, vec![1; 8], ranges);
        assert_eq!(pair.done(1), (Err(ErrorKind::InvalidInput), vec![1; 8]));
        pair.a.write(ab, 2, vec![2; 8], ranges, None);
        assert_eq!(pair.done(2), (Err(ErrorKind::InvalidInput), vec![2; 8]));
    }
    for len in [0, 9] {
        let opened = (pair.a.transport).open_window(ab, 3, on_heap(&[3; 8]), len, Access::Read);
        assert_eq!(opened.unwrap_err().error.kind(), ErrorKind::InvalidInput);
    }
    pair.a.send(ab, b"alive");
    assert_eq!(pair.wait(|pair| pair.b.log.packets.pop()).1, b"alive");
}

pub(crate) fn an_invalidated_key_opens_nothing(network: Network) {
    let (mut pair, ab, ba) = Pair::linked(network);
    let old = open_window(&mut pair, ba, 1, on_heap(&[1; 64]), Access::Read);
    pair.b.transport.invalidate(ba, old.id);
    let (_, kept) = pair.wait(|pair| pair.b.log.done.remove(&1));
    open_window(&mut pair, ba, 2, on_heap(&[2; 64]), Access::Read);
    pair.a.read(ab, 3, vec![0; 64], old.ranges);
    assert_eq!(pair.done(3), (Err(ErrorKind::RemoteAccess), vec![0; 64]));
    drop(kept);
}

pub(crate) fn an_ended_link_hands_everything_back(network: Network) {
    let (mut pair, ab, ba) = Pair::linked(network);
    let window = open_window(
        &mut pair,
        ba,
        1,
        on_heap(&pattern(1, 1 << 20)),
        Access::Read,
    );
    pair.a
        .transport
        .open_window(ab, 2, vec![2; 8].into(), 8, Access::Write)
        .unwrap();
    pair.a.read(ab, 3, vec![0; 1 << 20], window.ranges);
    pair.a.transport.close(ab);
    pair.a.poll();
    assert!(pair.a.log.done[&2].0.is_err());
    assert_eq!(pair.a.log.done[&3].1.len(), 1 << 20);

    let (result, bytes) = pair.done(1);
    assert!(result.is_err() && bytes == pattern(1, 1 << 20));
    assert!(pair.b.log.closed(ba).is_some());
}

pub(crate) fn a_refused_write_is_reported_in_order(network: Network) {
    let (mut pair, ab, ba) = Pair::linked(network);
    let writable = open_window(&mut pair, ba, 1, on_heap(&[0; 8]), Access::Write);
    let read_only = open_window(&mut pair, ba, 2, on_heap(&[0; 8]), Access::Read);
    pair.b.log.events.clear();
    pair.a.write(ab, 3, vec![1; 8], writable.ranges, Some(7));
    pair.a.write(ab, 4, vec![2; 8], read_only.ranges, None);
    assert_eq!(pair.done(4).0, Err(ErrorKind::RemoteAccess));
    if ab.kind() == rxm_transport::TransportKind::Verbs {
        return assert!(!pair.b.log.saw(ba, &Seen::Denied));
    }
    let written = Seen::Written { data: 7, len: 8 };
    assert_eq!(pair.b.log.events, [(ba, written), (ba, Seen::Denied)]);
}

/// A device ends the link on any refusal, so this is a promise of TCP and shared memory alone.
pub(crate) fn a_revoked_grant_fails_only_its_own_read(network: Network) {
    const LONG: usize = 32 << 20;
    let (mut pair, ab, ba) = Pair::linked(network);
    if ab.kind() == rxm_transport::TransportKind::Verbs {
        return;
    }
    let grant = |bytes| {
        pair.b
            .transport
            .domain()
            .grant(bytes, .., Access::Read)
            .unwrap()
    };
    let bytes = pattern(1, 100_000);
    let (doomed, kept) = (grant(vec![1; LONG]), grant(bytes.clone()));
    // The first is under way at the revocation, and the last has not begun.
    pair.a.read(ab, 0, vec![0; LONG], doomed.key().into());
    (1..=8).for_each(|token| {
        pair.a
            .read(ab, token, vec![0; bytes.len()], kept.key().into())
    });
    pair.a.read(ab, 9, vec![0; LONG], doomed.key().into());
    pair.a.send(ab, b"all asked");
    pair.b.wait(|b| b.log.packets.pop());
    drop(doomed.revoke());

    assert_eq!(pair.done(0).0, Err(ErrorKind::RemoteAccess));
    (1..=8).for_each(|token| pair.expect(token, &bytes));
    assert_eq!(pair.done(9).0, Err(ErrorKind::RemoteAccess));
    assert!(pair.a.log.is_up(ab) && pair.b.log.is_up(ba));
}

/// Starting over for each part would take ten billion steps.
pub(crate) fn a_long_list_is_walked_once(network: Network) {
    let (mut pair, ab, ba) = Pair::linked(network);
    let bytes = pattern(1, 1_000_000);
    let list = |bytes: &[u8], part: usize| {
        let mut whole = Buffer::from(bytes.to_vec());
        let parts = (0..bytes.len().div_ceil(part)).map(|_| whole.split_to(part.min(whole.len())));
        Memory::from(parts.collect::<Vec<_>>())
    };
    // A device's requests gather only a few parts each, and its rendezvous windows cover four.
    let (ours, theirs) = match pair.b.transport.max_window_parts(ba) {
        usize::MAX => (7, 9),
        parts => (5000, bytes.len() / parts),
    };
    let zeros = vec![0; bytes.len()];
    let memories = [
        list(&bytes, theirs),
        list(&zeros, ours),
        list(&zeros, theirs),
    ];
    read_then_write(&mut pair, (ab, ba), &bytes, memories);
}
