//! The turnstile under loom, where a lost wake-up is a deadlock.

use std::sync::Arc;

use loom::sync::atomic::{AtomicBool, AtomicUsize};
use loom::sync::{Condvar, Mutex, MutexGuard};
use loom::thread::spawn;

#[allow(clippy::duplicate_mod, reason = "this copy gets loom's locks")]
#[path = "turnstile.rs"]
mod turnstile;

const LOOKS: u32 = 1;

#[derive(Default)]
struct Shared {
    turnstile: turnstile::Turnstile,
    visits: Mutex<u32>,
}

impl Shared {
    fn visit(&self) {
        *self.turnstile.queue(&self.visits) += 1;
    }

    /// If it found a thread blocked, that has had the lock by its next turn.
    fn poll_twice(&self) {
        let visits = self.visits.lock().unwrap();
        self.turnstile.end_turn();
        let (before, is_owed) = (*visits, self.turnstile.is_owed());
        drop(visits);
        self.turnstile.let_others_in();
        assert!(*self.visits.lock().unwrap() >= before + u32::from(is_owed));
    }
}

fn check(others: [fn(&Shared); 2]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(2);
    model.check(move || {
        let shared = Arc::new(Shared::default());
        let others = others.map(|other| {
            let shared = shared.clone();
            spawn(move || other(&shared))
        });
        shared.poll_twice();
        others.into_iter().for_each(|it| it.join().unwrap());
    });
}

#[test]
fn one_of_two_blocked_threads_comes_before_the_next_poll() {
    check([Shared::visit, Shared::visit]);
}

#[test]
fn two_pollers_are_both_let_through_again() {
    check([Shared::visit, Shared::poll_twice]);
}
