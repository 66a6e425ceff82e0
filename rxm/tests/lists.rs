//! A large message travels from and to where the parts of a long list lie.

use std::time::{Duration, Instant};

use rxm::{Buffer, Builder, Endpoint, Options, Rendezvous, Tag, TransportKind};
use rxm_transport::Transport;
use rxm_transport::sim::{Conditions, Host, Network};

const LEN: usize = 32 << 20;

fn list(bytes: &[u8], parts: usize) -> Vec<Buffer> {
    let chunks = bytes.chunks(bytes.len().div_ceil(parts));
    chunks.map(|it| it.to_vec().into()).collect()
}

/// The most that the heap grows by while a message goes from `gather` parts to `scatter` parts.
fn growth<T: Transport>(
    mut ends: [Endpoint<T>; 2],
    (gather, scatter): (usize, usize),
    options: Options,
    let_time_pass: impl Fn(),
) -> usize {
    let bytes: Vec<_> = (0..251).collect::<Vec<u8>>().repeat(LEN / 251);
    let (message, room) = (list(&bytes, gather), list(&vec![0; bytes.len()], scatter));
    let (start, mut done) = (Instant::now(), [None, None]);
    let heap = allocation_counter::measure(|| {
        let peer = ends[0].peer(ends[1].local_addr()).unwrap();
        ends[0].send(peer, Tag(1), message, options).unwrap();
        ends[1].recv(None, Tag(1), room, 0).unwrap();
        while done.iter().any(Option::is_none) {
            assert!(start.elapsed() < Duration::from_secs(120));
            for (end, done) in ends.iter_mut().zip(&mut done) {
                end.progress();
                *done = done.take().or_else(|| end.poll());
            }
            let_time_pass();
        }
    });
    let [sent, received] = done.map(|it| it.unwrap().ok().unwrap());
    assert_eq!(sent.memory.len(), bytes.len());
    let mut arrived = vec![0; bytes.len()];
    received.memory.copy_out(0, &mut arrived);
    assert!(arrived == bytes);
    heap.bytes_max as usize
}

#[test]
fn a_window_on_a_stream_covers_the_whole_list() {
    for kind in [TransportKind::Tcp, TransportKind::Shm] {
        for extensions in [true, false] {
            let builder = || Endpoint::builder().transport(kind).extensions(extensions);
            let ends = [(); 2].map(|()| builder().bind("127.0.0.1:0").unwrap());
            assert!(growth(ends, (64, 64), 0.into(), || ()) < LEN / 2);
        }
    }
}

/// A window covers four parts on a simulated device, as on a real one.
fn on_a_device(builder: &Builder, parts: (usize, usize), options: Options) -> usize {
    let network = Network::new(1, Conditions::default());
    let ends = [1, 2].map(|number| {
        let mut host = Host::new(([192, 0, 2, number], 1).into());
        host.kinds = vec![TransportKind::Verbs];
        let builder = builder.clone().seed(number.into()).linger(Duration::ZERO);
        builder.over(network.listen(host)).unwrap()
    });
    growth(ends, parts, options, || {
        network.advance_to(network.now() + Duration::from_millis(1))
    })
}

/// The simulated wire holds a read or write whole, so that one copy is not the endpoint's.
#[test]
fn a_device_writes_a_long_list_and_reads_into_one() {
    for mode in [Rendezvous::Read, Rendezvous::Write] {
        for parts in [(5, 1), (8000, 1), (1, 8000)] {
            let grown = on_a_device(&Builder::default().rendezvous(mode), parts, 0.into());
            assert!(grown < LEN + LEN / 2, "{mode:?} {parts:?}: {grown}");
        }
    }
}

#[test]
fn what_no_range_can_name_travels_in_packets() {
    let (rxm, libfabric) = (Builder::default(), Builder::default().extensions(false));
    for (builder, parts, options) in [
        (&rxm, (8000, 8000), 0.into()),
        (&libfabric, (8000, 1), 0.into()),
        (&libfabric, (5, 1), Options::from(0).delivered()),
    ] {
        let grown = on_a_device(builder, parts, options);
        assert!(grown < LEN / 2, "{parts:?}: {grown}");
    }
}
