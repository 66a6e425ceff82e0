//! Signals that interrupt system calls.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rxm::ErrorKind;

use crate::{FOR_EVER, HANG, SIZES, TRANSPORTS, alone, bind, exchange, setup};

static HANDLED: AtomicUsize = AtomicUsize::new(0);
static CALM: AtomicBool = AtomicBool::new(false);

extern "C" fn count(_signal: i32) {
    HANDLED.fetch_add(1, Relaxed);
}

/// Keeps interrupting the calling thread, without `SA_RESTART`, until it is `CALM`.
fn start_storm() -> std::thread::JoinHandle<()> {
    // SAFETY: zeros are an action with no flags, and the handler only touches an atomic.
    let target = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = count as extern "C" fn(i32) as usize;
        assert_eq!(
            libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut()),
            0
        );
        libc::gettid()
    };
    std::thread::spawn(move || {
        while !CALM.load(Relaxed) {
            // SAFETY: this only sends a signal, to a thread of this process if that still exists.
            unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), target, libc::SIGUSR1) };
            std::thread::sleep(Duration::from_micros(200));
        }
    })
}

#[test]
fn signals_neither_shorten_nor_prolong_a_wait_and_lose_nothing() {
    alone(|| {
        let storm = start_storm();
        for transport in TRANSPORTS {
            let (mut endpoint, mut peer) = (bind(transport), setup(transport, FOR_EVER).rxm());
            let enough = HANDLED.load(Relaxed) + 300;
            while HANDLED.load(Relaxed) < enough {
                SIZES
                    .into_iter()
                    .for_each(|len| exchange(&mut endpoint, &mut peer, len));
                let (start, timeout) = (Instant::now(), Duration::from_millis(30));
                assert_eq!(
                    endpoint.wait(timeout).unwrap_err().kind(),
                    ErrorKind::TimedOut
                );
                assert!(start.elapsed() >= timeout);
            }
            assert_eq!(endpoint.statistics().connections, 1);
            endpoint.close(HANG).result().unwrap();
        }
        CALM.store(true, Relaxed);
        storm.join().unwrap();
    });
}
