//! Waiters and the watcher hand an endpoint to each other. A lost wake-up is a hang here.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::thread;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use rxm::{Access, Counter, Endpoint, Operation, Options, Tag, TransportKind};

const PATIENCE: Duration = Duration::from_secs(120);
const ROUNDS: u64 = 300;

/// Each transport, with waits that always sleep, that sometimes do, and that hardly ever do.
fn each_setting(test: impl Fn([Endpoint; 2])) {
    for kind in [TransportKind::Shm, TransportKind::Tcp] {
        for spin in [0, 5, 200].map(Duration::from_micros) {
            let builder = Endpoint::builder().transport(kind).spin(spin);
            test([(); 2].map(|()| builder.clone().bind("127.0.0.1:0").unwrap()));
        }
    }
}

/// Now and then it outlasts a spin, or the watcher's tick.
fn dawdle(random: &mut fastrand::Rng) {
    match random.u8(..64) {
        0 => thread::sleep(Duration::from_micros(random.u64(..2500))),
        1..8 => thread::yield_now(),
        _ => {}
    }
}

#[test]
fn threads_that_come_and_go_miss_nothing() {
    each_setting(|[mut a, b]| {
        let (to_b, counter) = (a.peer(b.local_addr()).unwrap(), Counter::new());
        a.count(Operation::Send, &counter);
        let [a, b] = [a, b].map(|it| it.into_shared().unwrap());
        thread::scope(|scope| {
            for seed in 0..3 {
                let (a, b) = (&a, &b);
                scope.spawn(move || {
                    let mut random = fastrand::Rng::with_seed(seed);
                    for round in 0..ROUNDS {
                        let reply = a.call(to_b, vec![round as u8], PATIENCE).unwrap();
                        assert_eq!(reply, [round as u8]);
                        dawdle(&mut random);
                        let silent = Options::new(0).silent().more();
                        a.lock().send(to_b, Tag(1), vec![1], silent).unwrap();
                    }
                });
                scope.spawn(move || {
                    let mut random = fastrand::Rng::with_seed(!seed);
                    for _ in 0..ROUNDS {
                        let mut request = b.next_request(PATIENCE).unwrap();
                        dawdle(&mut random);
                        let body = request.take_body();
                        request.reply(body);
                    }
                });
                scope.spawn(move || {
                    for _ in 0..ROUNDS {
                        b.lock().recv(None, Tag(1), vec![0], 0).unwrap();
                        b.wait(PATIENCE).unwrap().ok().unwrap();
                    }
                });
            }
            assert_eq!(a.wait_counter(&counter, 3 * ROUNDS, PATIENCE), Ok(true));
        });
    });
}

#[test]
fn tasks_that_come_and_go_miss_nothing() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    each_setting(|pair| {
        let [a, b] = pair.map(|it| it.into_async().unwrap());
        let to_b = a.peer(b.local_addr()).unwrap();
        let ask = |tag: u64| {
            let (a, b) = (a.clone(), b.clone());
            tokio::spawn(async move {
                for _ in 0..ROUNDS {
                    let asked = b.recv_up_to(None, Tag(tag), 8).await.unwrap();
                    drop(b.send(asked.peer.unwrap(), Tag(tag), asked.memory));
                }
            });
            async move {
                let mut random = fastrand::Rng::with_seed(tag);
                // They finish one after the other, so the last waits alone.
                for round in 0..ROUNDS / (tag + 1) {
                    let answer = a.recv(to_b, Tag(tag), vec![0]);
                    let sent = a.send(to_b, Tag(tag), vec![round as u8]);
                    dawdle(&mut random);
                    let (answer, sent) = tokio::join!(answer, sent);
                    assert_eq!(
                        answer.unwrap().memory.as_slice(),
                        sent.unwrap().memory.as_slice()
                    );
                }
            }
        };
        let others = [1, 2, 3].map(|tag| tokio::spawn(ask(tag)));
        let all = async {
            ask(0).await;
            for other in others {
                other.await.unwrap();
            }
        };
        runtime
            .block_on(tokio::time::timeout(PATIENCE, all))
            .expect("hung");
    });
}

#[test]
fn the_watcher_takes_over_from_a_future_that_is_no_longer_polled() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    each_setting(|[mut a, b]| {
        let grant = b.grant(vec![7; 8], .., Access::Read).unwrap();
        let to_b = a.peer(b.local_addr()).unwrap();
        let b = b.into_async().unwrap();
        for _ in 0..10 {
            let mut forgotten = pin!(b.recv(None, Tag(1), vec![0]));
            let once = poll_fn(|context| Poll::Ready(forgotten.as_mut().poll(context)));
            assert!(runtime.block_on(once).is_pending());
            a.read(to_b, grant.key(), vec![0; 8], 0).unwrap();
            assert_eq!(a.wait(PATIENCE).unwrap().into_buffer().unwrap(), [7; 8]);
        }
    });
}

#[tokio::test]
async fn an_idle_service_sleeps() {
    let [a, b] = [(); 2].map(|()| Endpoint::bind("127.0.0.1:0").unwrap().into_async().unwrap());
    let to_b = a.peer(b.local_addr()).unwrap();
    for _ in 0..2 {
        let b = b.clone();
        tokio::spawn(async move {
            while let Some(request) = b.next_request().await {
                request.reply(vec![2]);
            }
        });
    }
    a.call(to_b, vec![1], PATIENCE).await.unwrap();
    // Time on the CPU. In a guest the host's other work can add to it, so the least of four counts.
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let (wait, mut costs) = (Duration::from_millis(250), Vec::new());
    for _ in 0..4 {
        let before = used();
        assert!(
            tokio::time::timeout(wait, a.recv(to_b, Tag(1), vec![0]))
                .await
                .is_err()
        );
        costs.push(used() - before);
    }
    assert!(
        costs.iter().any(|&cost| cost < wait / 100),
        "used {costs:?}"
    );
}
