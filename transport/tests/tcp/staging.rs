//! Long runs of writes, which the socket takes from the link's own ring.

use crate::contract::parts::{parts_in, scattered, take_parts, target};
use crate::contract::side::{Pair, pattern};
use crate::network;

const LEN: usize = 1_000_000;
const SIZES: [usize; 17] = [58_001; 17];

fn has_ring() -> bool {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.contains("rxm-staging")
}

/// The sockets hold more than the ring, so the writer comes round to bytes that are still unread.
#[test]
fn a_slow_reader_gets_every_byte_over_many_laps() {
    let (mut pair, ab, _) = Pair::linked(network());
    let grants = [(); 24].map(|()| target(&pair.b, LEN));
    let mut with_ring = 0;
    for round in 0.. {
        assert!(round < 30, "the link gets no ring");
        let source = |token: usize| pattern(round * grants.len() + token, LEN);
        for (token, grant) in grants.iter().enumerate() {
            let (parts, memory) = (scattered(&SIZES, grant.key()), source(token).into());
            let remote = parts_in(grant, &parts, token % 3 > 0);
            (pair.a).write_parts((ab, token as u64), memory, remote);
            pair.a.queue(ab, b"between, if there is room", false);
            pair.a.poll();
        }
        for (token, grant) in grants.iter().enumerate() {
            pair.expect(token as u64, &source(token));
            take_parts(grant, &scattered(&SIZES, grant.key()), &source(token));
        }
        with_ring += usize::from(has_ring());
        if with_ring == 4 {
            return;
        }
    }
}
