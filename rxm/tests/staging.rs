//! A busy TCP link sends long messages from a ring, whose pages it may reuse only once they are read.

use std::time::{Duration, Instant};

use rxm::{Batch, Completion, Endpoint, Tag, TransportKind};

const LEN: usize = 100_003;
/// Together they are more than the ring and the sockets hold.
const COUNT: usize = 200;

fn next(endpoint: &mut Endpoint, other: &mut Endpoint) -> Completion {
    let start = Instant::now();
    loop {
        if let Some(completion) = endpoint.poll() {
            return completion.ok().unwrap();
        }
        other.progress();
        assert!(start.elapsed() < Duration::from_secs(60));
    }
}

#[test]
fn a_late_reader_gets_every_byte_over_many_laps() {
    let builder = Endpoint::builder().transport(TransportKind::Tcp);
    // By default less is in flight than the ring holds.
    let builder = builder.unexpected_budget(64 << 20);
    let [mut a, mut b] = [(); 2].map(|()| builder.clone().bind("127.0.0.1:0").unwrap());
    let peer = a.peer(b.local_addr()).unwrap();
    // A batch makes its target's socket larger than the ring.
    let [ours, theirs] = [&a, &b].map(|it| it.pool(4 << 20).unwrap());
    let mut batch = Batch::new(&ours, theirs.key());
    (batch.extend((0..32).map(|at| (at << 17, (at as u64) << 17, 1 << 16)))).unwrap();
    a.write_batch(peer, &batch, 0).unwrap();
    next(&mut a, &mut b);

    let mut with_ring = 0;
    for round in 0.. {
        assert!(round < 30, "the link gets no ring");
        let message = |number: usize| vec![((round * COUNT + number) % 251) as u8; LEN];
        (0..COUNT).for_each(|number| a.send(peer, Tag(1), message(number), 0).unwrap());
        // The sockets fill only as the kernel's delayed ACKs come.
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(200) {
            a.progress();
        }
        (0..COUNT).for_each(|_| b.recv(None, Tag(1), vec![0; LEN], 0).unwrap());
        for number in 0..COUNT {
            let arrived = next(&mut b, &mut a).into_buffer().unwrap();
            assert!(arrived[..] == message(number), "{number} of round {round}");
        }
        (0..COUNT).for_each(|_| _ = next(&mut a, &mut b));
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        with_ring += usize::from(maps.contains("rxm-staging"));
        if with_ring == 3 {
            return;
        }
    }
}
