//! Automatic progress: one thread for a domain.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::shared::Shared;
use crate::sleep::Sleep;
use crate::state::Watch;
use crate::status::Result;

/// How long the thread stays away after a call of the program's has woken it. A busy program then
/// pays for one wake-up in this time, and not for one in each call.
const COURTESY: Duration = Duration::from_millis(1);

pub(crate) struct ProgressThread {
    domain: Arc<Shared>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl ProgressThread {
    pub(crate) fn start(domain: &Arc<Shared>) -> Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let for_thread = (domain.clone(), stop.clone());
        let builder = std::thread::Builder::new().name("rxmrs-progress".into());
        let thread = without_signals(|| builder.spawn(move || run(&for_thread.0, &for_thread.1)))?;
        Ok(Self {
            domain: domain.clone(),
            stop,
            thread: Some(thread),
            process: std::process::id(),
        })
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        self.domain
            .enter(|_| self.stop.store(true, Ordering::Relaxed));
        match self.thread.take() {
            Some(thread) if self.process == std::process::id() => _ = thread.join(),
            // A forked child has the handle but not the thread.
            thread => std::mem::forget(thread),
        }
    }
}

fn run(domain: &Shared, stop: &AtomicBool) {
    let mut sleep = Sleep::default();
    loop {
        let prepared = domain.enter_quietly(|state| {
            // Read under the lock, so that either we see it or the closer sees us asleep.
            (!stop.load(Ordering::Relaxed)).then(|| {
                state.advance_all();
                let prepared = sleep.prepare(state, Watch::Work);
                state.wake_due();
                prepared
            })
        });
        match prepared {
            None => return,
            Some(Ok(true)) => {
                sleep.wait(None, Duration::MAX);
                if domain.enter_quietly(|state| sleep.end_sleep(state)) {
                    std::thread::sleep(COURTESY);
                }
            }
            Some(Ok(false)) => std::thread::yield_now(),
            // Without descriptors to sleep on, it can still look now and then.
            Some(Err(_)) => std::thread::sleep(COURTESY),
        }
    }
}

/// A thread inherits the blocked signals of its maker, and the program's are not for ours.
fn without_signals<R>(spawn: impl FnOnce() -> R) -> R {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled in before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        spawned
    }
}
