//! The progress thread under loom. No wait times out there, so a lost wake-up is a deadlock.

use std::sync::Arc;
use std::time::Duration;

use loom::sync::{Condvar, Mutex, MutexGuard};
use loom::thread::{spawn, yield_now};

#[allow(clippy::duplicate_mod, reason = "this copy gets loom's locks")]
#[path = "pump.rs"]
mod pump;

use pump::{Bed, Machine};

type Pump = pump::Pump<Endpoint, Arc<Kernel>>;

#[derive(Default)]
struct Kernel {
    descriptors: Mutex<Descriptors>,
    readable: Condvar,
}

/// As with a completion channel, only the first packet after an arming makes a descriptor readable.
#[derive(Default)]
struct Descriptors {
    packets: usize,
    armed: bool,
    work: bool,
    alarm: bool,
}

impl Kernel {
    fn change<R>(&self, change: impl FnOnce(&mut Descriptors) -> R) -> R {
        let result = change(&mut self.descriptors.lock().unwrap());
        self.readable.notify_one();
        result
    }

    fn deliver(&self) {
        self.change(|it| {
            it.packets += 1;
            it.work |= std::mem::take(&mut it.armed);
        });
    }
}

impl Bed for Arc<Kernel> {
    fn sleep(&self) {
        let mut descriptors = self.descriptors.lock().unwrap();
        while !descriptors.work && !descriptors.alarm {
            descriptors = self.readable.wait(descriptors).unwrap();
        }
        descriptors.alarm = false;
    }

    fn ring(&self) {
        self.change(|it| it.alarm = true);
    }
}

/// Progress completes each packet and each post, and undoes the arming.
struct Endpoint {
    kernel: Arc<Kernel>,
    posts: usize,
    completions: usize,
}

impl Machine for Endpoint {
    fn progress(&mut self) {
        let mut descriptors = self.kernel.descriptors.lock().unwrap();
        (descriptors.armed, descriptors.work) = (false, false);
        self.completions += std::mem::take(&mut descriptors.packets);
        self.completions += std::mem::take(&mut self.posts);
    }

    fn arm(&mut self) -> bool {
        let mut descriptors = self.kernel.descriptors.lock().unwrap();
        descriptors.armed = true;
        descriptors.packets == 0
    }
}

fn take_completion(pump: &Pump) {
    let take = |endpoint: &mut Endpoint| {
        endpoint.completions = endpoint.completions.checked_sub(1)?;
        Some(())
    };
    pump.wait_for(Duration::MAX, take).unwrap();
}

/// Runs `other` beside a thread that waits for one completion and then stops the progress thread.
fn check(other: fn(&Pump, &Kernel)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(move || {
        let kernel = Arc::new(Kernel::default());
        let endpoint = Endpoint {
            kernel: kernel.clone(),
            posts: 0,
            completions: 0,
        };
        let pump = Arc::new(Pump::new(endpoint, kernel.clone()));
        let (for_progress, for_other) = (pump.clone(), pump.clone());
        let progress = spawn(move || for_progress.run());
        let other = spawn(move || other(&for_other, &kernel));
        take_completion(&pump);
        other.join().unwrap();
        pump.stop();
        progress.join().unwrap();
        assert_eq!(pump.lock().completions, 0);
    });
}

#[test]
fn a_packet_reaches_a_waiter() {
    check(|_, kernel| kernel.deliver());
}

#[test]
fn a_post_wakes_the_thread() {
    check(|pump, _| pump.lock().posts += 1);
}

#[test]
fn a_waiter_hears_of_a_packet_that_another_thread_polled() {
    check(|pump, kernel| {
        kernel.deliver();
        pump.lock().progress();
    });
}

#[test]
fn the_thread_arms_again_after_another_has_polled() {
    check(|pump, kernel| {
        pump.lock().progress();
        kernel.deliver();
    });
}

#[test]
fn two_waiters_get_a_completion_each() {
    check(|pump, _| {
        pump.lock().posts += 2;
        take_completion(pump);
    });
}
