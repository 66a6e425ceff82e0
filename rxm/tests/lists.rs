//! A large send from a long list travels from where its parts lie.

use std::time::{Duration, Instant};

use rxm::{Buffer, Builder, Endpoint, Tag, TransportKind};
use rxm_transport::Transport;
use rxm_transport::sim::{Conditions, Host, Network};

const LEN: usize = 4 << 20;

fn check_nothing_is_copied<T: Transport>(mut ends: [Endpoint<T>; 2], let_time_pass: impl Fn()) {
    let mut until = |done: &mut dyn FnMut(&mut [Endpoint<T>; 2]) -> bool| {
        let start = Instant::now();
        while !done(&mut ends) {
            assert!(start.elapsed() < Duration::from_secs(120));
            ends.iter_mut().for_each(Endpoint::progress);
            let_time_pass();
        }
    };
    let bytes: Vec<_> = (0..LEN).map(|at| (at % 251) as u8).collect();
    let mut list: Option<Vec<Buffer>> = Some(
        bytes
            .chunks(LEN / 64)
            .map(|it| it.to_vec().into())
            .collect(),
    );
    let announcing = allocation_counter::measure(|| {
        until(&mut |[a, b]| {
            if let Some(list) = list.take() {
                let peer = a.peer(b.local_addr()).unwrap();
                a.send(peer, Tag(1), list, 0).unwrap();
            }
            b.peek(None, Tag(1)).unwrap().is_some()
        });
    });
    assert!(announcing.bytes_max < LEN as u64 / 4, "{announcing:?}");

    let (mut room, mut done) = (Some(vec![0; LEN]), [None, None]);
    until(&mut |ends| {
        if let Some(room) = room.take() {
            ends[1].recv(None, Tag(1), room, 0).unwrap();
        }
        for (end, done) in ends.iter_mut().zip(&mut done) {
            *done = done.take().or_else(|| end.poll());
        }
        done.iter().all(Option::is_some)
    });
    let [sent, received] = done.map(|it| it.unwrap().ok().unwrap());
    assert_eq!(sent.memory.regions().len(), 64);
    assert!(received.into_buffer().unwrap() == bytes);
}

#[test]
fn a_stream_exposes_the_whole_list() {
    for kind in [TransportKind::Tcp, TransportKind::Shm] {
        for extensions in [true, false] {
            let builder = || Endpoint::builder().transport(kind).extensions(extensions);
            check_nothing_is_copied(
                [(); 2].map(|()| builder().bind("127.0.0.1:0").unwrap()),
                || (),
            );
        }
    }
}

/// The simulated transport exposes four parts, as a device does.
#[test]
fn where_it_cannot_be_exposed_the_sender_writes_it() {
    let network = Network::new(1, Conditions::default());
    let ends = [1, 2].map(|number| {
        let host = Host::new(([192, 0, 2, number], 1).into());
        let builder = Builder::default()
            .seed(number.into())
            .linger(Duration::ZERO);
        builder.over(network.listen(host)).unwrap()
    });
    check_nothing_is_copied(ends, || {
        network.advance_to(network.now() + Duration::from_millis(1))
    });
}
