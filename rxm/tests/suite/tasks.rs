//! Many tasks on one async endpoint, on a runtime with several workers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use rxm::{AsyncEndpoint, Peer, Select, Tag};
use tokio::task::JoinSet;

use crate::fixture::*;

/// More than the tasks that block, so that one is left for the endpoint.
const WORKERS: usize = 4;

fn with_workers<F: Future<Output = ()>>(
    fixture: &Fixture,
    test: impl FnOnce(AsyncEndpoint, AsyncEndpoint, Peer) -> F,
) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder
        .worker_threads(WORKERS)
        .enable_all()
        .build()
        .unwrap();
    let Pair { a, b, to_b, .. } = fixture.pair();
    runtime.block_on(async {
        let test = test(a.into_async().unwrap(), b.into_async().unwrap(), to_b);
        tokio::time::timeout(PATIENCE, test).await.expect("hung");
    });
}

async fn echo(endpoint: AsyncEndpoint, len: usize) {
    while let Ok(got) = endpoint.recv(None, Select::ANY_TAG, room(len)).await {
        _ = (endpoint.send(got.peer.unwrap(), got.tag.unwrap(), got.memory)).await;
    }
}

/// Now and then a task waits for something else, or leaves a future that it has polled.
async fn ask(endpoint: AsyncEndpoint, server: Peer, task: u64, len: usize) {
    for round in 0..12 {
        let seed = task * 100 + round;
        let sent = endpoint.send(server, Tag(task), pattern(len, seed));
        sent.await.unwrap();
        let mut answer = endpoint.recv(server, Tag(task), room(len));
        match seed % 7 {
            0 => tokio::task::yield_now().await,
            1 => match tokio::time::timeout(Duration::ZERO, &mut answer).await {
                Ok(answer) => {
                    assert_holds(answer.unwrap(), len, seed);
                    continue;
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(2)).await,
            },
            _ => {}
        }
        assert_holds(answer.await.unwrap(), len, seed);
    }
}

pub(crate) fn every_task_gets_its_own_answers(fixture: &Fixture) {
    for len in THREE_WAYS {
        with_workers(fixture, async |a, b, to_b| {
            let mut tasks = JoinSet::new();
            for task in 0..8 {
                tokio::spawn(echo(b.clone(), len));
                tasks.spawn(ask(a.clone(), to_b, task, len));
            }
            tasks.join_all().await;
        });
    }
}

pub(crate) fn a_task_that_blocks_in_place_keeps_no_other_from_its_message(fixture: &Fixture) {
    with_workers(fixture, async |a, b, to_b| {
        let (barrier, mut tasks) = (Arc::new(Barrier::new(WORKERS - 1)), JoinSet::new());
        for _ in 0..WORKERS - 1 {
            let (b, barrier) = (b.clone(), barrier.clone());
            tasks.spawn(async move {
                for _ in 0..20 {
                    b.recv(None, Tag(1), room(8)).await.unwrap();
                    let reply = b.recv(None, Tag(2), room(8));
                    tokio::task::block_in_place(|| barrier.wait());
                    let asker = reply.await.unwrap().peer.unwrap();
                    b.send(asker, Tag(3), room(0)).await.unwrap();
                }
            });
        }
        for _ in 0..20 {
            for tag in [1, 2].into_iter().flat_map(|tag| [tag; WORKERS - 1]) {
                drop(a.send(to_b, Tag(tag), room(8)));
            }
            for _ in 0..WORKERS - 1 {
                a.recv(to_b, Tag(3), room(8)).await.unwrap();
            }
        }
        tasks.join_all().await;
    });
}

pub(crate) fn tasks_that_are_always_ready_take_turns(fixture: &Fixture) {
    with_workers(fixture, async |a, b, to_b| {
        tokio::spawn(async move { while b.recv(None, Tag(1), room(8)).await.is_ok() {} });
        let (begun, mut tasks) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
        for _ in 0..2 * WORKERS {
            let (a, begun) = (a.clone(), begun.clone());
            tasks.spawn(async move {
                for sent in 0.. {
                    a.send(to_b, Tag(1), room(8)).await.unwrap();
                    let is_warm = sent == 150;
                    if begun.fetch_add(is_warm.into(), Ordering::Relaxed) == 2 * WORKERS {
                        break;
                    }
                }
            });
        }
        tasks.join_all().await;
    });
}
