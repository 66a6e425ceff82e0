//! Sleeping, automatic progress and closing.

use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::time::{ClockId, clock_gettime};
use rxm::{Access, Atomic, AtomicOp, Completion, Endpoint, ErrorKind, Memory, Tag};

use crate::fixture::*;

/// Waits as an event loop would, and counts how often it woke.
fn wait_on_descriptor(
    endpoint: &mut Endpoint,
    timeout: Duration,
    wakes: &mut u32,
) -> Option<Completion> {
    let descriptor = endpoint.descriptor().unwrap().try_clone_to_owned().unwrap();
    let timeout = Timespec::try_from(timeout).unwrap();
    loop {
        if let Some(completion) = endpoint.poll() {
            return Some(completion);
        }
        *wakes += 1;
        let mut watched = [PollFd::new(&descriptor, PollFlags::IN)];
        if endpoint.arm() && rustix::event::poll(&mut watched, Some(&timeout)) == Ok(0) {
            return None;
        }
    }
}

pub(crate) fn the_descriptor_loses_no_wake_up(fixture: &Fixture) {
    let Pair { a, b, to_a, to_b } = fixture.pair();
    let play = |mut endpoint: Endpoint, peer, side: u64| {
        for round in 0..90 {
            let len = THREE_WAYS[round as usize % 3];
            match round % 2 == side {
                true => endpoint.send(peer, Tag(1), pattern(len, round), 0).unwrap(),
                false => endpoint.recv(None, Tag(1), room(len), 0).unwrap(),
            }
            let done =
                wait_on_descriptor(&mut endpoint, PATIENCE, &mut 0).expect("slept through it");
            assert_holds(done, len, round);
        }
        endpoint
    };
    let other = thread::spawn(move || play(b, to_a, 1));
    let _open_until_both_are_done = play(a, to_b, 0);
    other.join().unwrap();
}

pub(crate) fn a_deadline_wakes_the_descriptor(fixture: &Fixture) {
    let mut endpoint = fixture.bind(
        fixture
            .builder()
            .connect_timeout(Duration::from_millis(100)),
    );
    let nobody = endpoint
        .peer((endpoint.local_addr().ip(), 9).into())
        .unwrap();
    endpoint.send_copy(nobody, Tag(1), b"").unwrap();
    assert!(
        wait_on_descriptor(&mut endpoint, PATIENCE, &mut 0)
            .unwrap()
            .error
            .is_some()
    );
}

pub(crate) fn an_idle_endpoint_sleeps(fixture: &Fixture) {
    let mut pair = fixture.pair();
    pair.exchange();
    let mut wakes = 0;
    assert!(wait_on_descriptor(&mut pair.b, Duration::from_millis(200), &mut wakes).is_none());
    assert!(wakes < 10, "woke {wakes} times");

    // Time on the CPU. In a guest the host's other work can add to it, so the least of four counts.
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let wait = Duration::from_millis(500);
    let costs = [(); 4].map(|()| {
        let before = used();
        assert_eq!(pair.b.wait(wait).unwrap_err().kind(), ErrorKind::TimedOut);
        used() - before
    });
    assert!(
        costs.iter().any(|&cost| cost < wait / 100),
        "used {costs:?}"
    );
}

/// A shared or async endpoint may be kept for long after it was closed.
pub(crate) fn a_closed_endpoint_sleeps(fixture: &Fixture) {
    let mut pair = fixture.pair();
    pair.exchange();
    pair.b.begin_close();
    pair.until(|pair| pair.b.is_closed().then_some(()));
    let long = |delay: Duration| delay > Duration::from_millis(1);
    pair.until(|pair| pair.b.next_timeout().is_none_or(long).then_some(()));
}

pub(crate) fn a_progress_thread_serves_while_the_program_is_away(fixture: &Fixture) {
    let Pair {
        mut a,
        b,
        to_a,
        to_b,
    } = fixture.pair();
    let grant = b.grant(room(8), .., Access::ReadWrite).unwrap();
    let b = b.into_shared().unwrap();
    let len = THREE_WAYS[2];
    b.lock().recv(None, Tag(1), room(len), 0).unwrap();

    a.send(to_b, Tag(1), pattern(len, 1), 0).unwrap();
    a.atomic(
        to_b,
        grant.key(),
        Atomic::plain(AtomicOp::Sum, &[3u64]),
        Memory::None,
        0,
    )
    .unwrap();
    (0..2).for_each(|_| _ = a.wait(PATIENCE).unwrap().ok().unwrap());
    a.read(to_b, grant.key(), room(8), 0).unwrap();
    assert_eq!(bytes(a.wait(PATIENCE).unwrap()), 3u64.to_ne_bytes());
    assert_holds(b.wait(PATIENCE).unwrap(), len, 1);

    let senders = [0, 1, 2].map(|seed| {
        let b = b.clone();
        thread::spawn(move || {
            b.lock()
                .send(to_a, Tag(seed), pattern(len, seed), 0)
                .unwrap();
            b.wait(PATIENCE).unwrap().ok().unwrap();
        })
    });
    for seed in 0..3 {
        a.recv(to_b, Tag(seed), room(len), 0).unwrap();
        assert_holds(a.wait(PATIENCE).unwrap(), len, seed);
    }
    senders
        .into_iter()
        .for_each(|sender| sender.join().unwrap());
    b.close(PATIENCE).result().unwrap();
    assert_eq!(
        b.lock().send_copy(to_a, Tag(1), b"").unwrap_err().kind(),
        ErrorKind::Closed
    );
    assert_eq!(b.wait(PATIENCE).unwrap_err().kind(), ErrorKind::Closed);
}

/// Sends one message of each kind and `leave`s at once, while a peer receives them.
fn send_and(fixture: &Fixture, leave: impl FnOnce(Endpoint)) {
    let Pair {
        mut a, mut b, to_b, ..
    } = Pair::new(
        fixture.bind(fixture.builder().linger(PATIENCE)),
        fixture.endpoint(),
    );
    let receiver = thread::spawn(move || {
        for len in THREE_WAYS.into_iter().rev() {
            b.recv(None, Tag(1), room(len), 0).unwrap();
            assert_holds(b.wait(PATIENCE).unwrap(), len, 2);
        }
        b
    });
    for len in THREE_WAYS.into_iter().rev() {
        a.send_copy(to_b, Tag(1), &pattern(len, 2)).unwrap();
    }
    leave(a);
    receiver.join().unwrap();
}

pub(crate) fn messages_sent_just_before_close_arrive(fixture: &Fixture) {
    send_and(fixture, |endpoint| {
        endpoint.close(PATIENCE).result().unwrap()
    });
}

pub(crate) fn messages_sent_just_before_a_drop_arrive(fixture: &Fixture) {
    send_and(fixture, drop);
}

pub(crate) fn close_reports_what_was_not_delivered(fixture: &Fixture) {
    let mut pair = fixture.pair();
    pair.a
        .send(pair.to_b, Tag(1), room(THREE_WAYS[2]), 1)
        .unwrap();
    pair.a.recv(None, Tag(1), room(8), 2).unwrap();
    pair.settle();
    let closed = pair.a.close(Duration::from_millis(50));
    assert_eq!(closed.unconfirmed, [pair.b.local_addr()]);
    assert_eq!(closed.result().unwrap_err().kind(), ErrorKind::Closed);
    let seen: Vec<_> = closed
        .completions
        .iter()
        .map(|each| (each.context, error_kind(each), each.memory.len()))
        .collect();
    assert_eq!(
        seen,
        [
            (2, ErrorKind::Closed, 0),
            (1, ErrorKind::Closed, THREE_WAYS[2])
        ]
    );
}

pub(crate) fn drop_does_not_wait_for_a_peer_that_never_answers(fixture: &Fixture) {
    let impatient = fixture.bind(fixture.builder().linger(Duration::from_millis(50)));
    let Pair {
        mut a,
        mut b,
        to_a,
        to_b,
    } = Pair::new(impatient, fixture.endpoint());
    a.send_copy(to_b, Tag(1), &pattern(THREE_WAYS[2], 0))
        .unwrap();
    drop(a);
    assert_eq!(b.peek(to_a, Tag(1)), Ok(None));
}
