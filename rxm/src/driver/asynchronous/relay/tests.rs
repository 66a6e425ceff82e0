use std::sync::Arc;
use std::task::Wake;

use super::*;

/// Unlike `Waker::noop`, each has an address of its own.
struct Task;

impl Wake for Task {
    fn wake(self: Arc<Self>) {}
}

/// A relay whose usher waits, and wakers for the poller, the usher and five tasks.
struct Fixture {
    relay: Relay,
    wakers: [Waker; 7],
    now: Instant,
}

const POLLER: usize = 5;
const USHER: usize = 6;

impl Fixture {
    fn new(workers: usize) -> Self {
        let (mut relay, wakers) = (Relay::new(workers), [(); 7].map(|()| Arc::new(Task).into()));
        relay.usher(&mut Vec::new(), &wakers[USHER]);
        let now = Instant::now();
        relay.yield_at(now);
        Self { relay, wakers, now }
    }

    fn names(&self, woken: Vec<Waker>) -> Vec<usize> {
        let name = |it: Waker| self.wakers.iter().position(|known| known.will_wake(&it));
        woken.into_iter().filter_map(name).collect()
    }

    fn begin(&mut self, ready: &[usize]) -> (Handoff, Vec<usize>) {
        let mut woken = ready.iter().map(|&it| self.wakers[it].clone()).collect();
        let handoff = self.relay.begin(&mut woken, &self.wakers[POLLER], self.now);
        (handoff, self.names(woken))
    }

    fn go_on(&mut self) -> (Option<Handoff>, Vec<usize>) {
        let mut woken = Vec::new();
        let handoff = self.relay.go_on(&mut woken, &self.wakers[POLLER], self.now);
        (handoff, self.names(woken))
    }

    fn waits(&mut self, task: usize) -> Vec<usize> {
        let mut woken = Vec::new();
        self.relay.pass_on(&mut woken, &self.wakers[task]);
        self.names(woken)
    }

    /// Runs a round of three tasks that take `time` each, and says whether they were held back.
    fn round(&mut self, time: Duration) -> bool {
        let is_held = self.begin(&[0, 1, 2]).0 == Handoff::ToTask;
        for task in (0..3).filter(|_| is_held) {
            self.now += time;
            if self.waits(task) == [POLLER] {
                self.go_on();
            }
        }
        is_held
    }
}

#[test]
fn each_task_wakes_the_next_and_every_third_is_the_poller() {
    let mut it = Fixture::new(2);
    assert_eq!(it.begin(&[0, 0, 1, 2]), (Handoff::ToTask, vec![0]));
    assert_eq!(it.waits(4), [], "it does not have the turn");
    assert_eq!((it.waits(0), it.waits(0)), (vec![1], vec![]));
    assert!(it.relay.has_more());
    assert_eq!(it.waits(1), [POLLER]);
    assert_eq!(it.go_on(), (Some(Handoff::ToTask), vec![2]));
    assert_eq!((it.waits(2), it.go_on()), (vec![POLLER], (None, vec![])));
    it.begin(&[3]);
    assert!(!it.relay.has_more(), "a lone task's post leaves at once");
}

#[test]
fn the_others_are_woken_if_a_task_is_slow_or_keeps_the_turn() {
    let mut it = Fixture::new(2);
    it.begin(&[0, 1, 2]);
    assert_eq!(it.go_on(), (Some(Handoff::Yield), vec![]));
    assert_eq!(it.go_on(), (Some(Handoff::Yield), vec![1, 2]));

    it.begin(&[0, 1, 2, 3]);
    it.now += FOR_A_ROUND + 3 * FOR_A_TASK;
    assert_eq!((it.waits(0), it.waits(1)), (vec![1], vec![POLLER]));
    assert_eq!(it.go_on(), (Some(Handoff::Yield), vec![2, 3]));
}

#[test]
fn slow_tasks_are_left_to_the_runtime_until_they_are_quick_again() {
    let mut it = Fixture::new(2);
    let mut held = |time, rounds| (0..rounds).filter(|_| it.round(time)).count();
    assert_eq!(held(FOR_A_TASK, 1000), 1000);
    assert!(held(10 * FOR_A_TASK, 1000) < 15);
    assert!(held(FOR_A_TASK, 1000) > 1000 - (1 << LONGEST_BACKOFF) - 1);
}

#[test]
fn an_idle_poller_calls_the_usher_but_yields_in_time() {
    let mut it = Fixture::new(2);
    assert_eq!(it.begin(&[]), (Handoff::ToUsher, vec![USHER]));
    let mut woken = Vec::new();
    it.relay.usher(&mut woken, &it.wakers[USHER]);
    assert_eq!(it.names(woken), [POLLER]);
    it.now += YIELD_EVERY;
    assert_eq!(it.begin(&[]), (Handoff::Yield, vec![]));
}

#[test]
fn a_poller_that_has_rested_holds_no_task_back_before_it_has_yielded() {
    let mut it = Fixture::new(2);
    it.relay.rest(it.now);
    assert_eq!(it.begin(&[0, 1]), (Handoff::Yield, vec![0, 1]));
    assert_eq!(it.begin(&[0, 1]), (Handoff::ToTask, vec![0]));
}

#[test]
fn one_worker_runs_them_all_itself() {
    assert_eq!(Fixture::new(1).begin(&[0, 1]), (Handoff::Yield, vec![0, 1]));
}
