//! A lock that costs a lone thread no atomic instruction.
//!
//! It is biased towards the thread that has been using it. That thread only sets its own
//! flag, with a plain store. Any other takes a mutex, ends the bias, makes every thread pass a
//! memory barrier with `membarrier(2)`, and waits for that flag to be clear.

use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering, compiler_fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::thread::{MembarrierCommand, membarrier};

/// How many turns in a row earn a thread the bias. Ending one costs as much as a few hundred turns
/// through the mutex, so threads that alternate lose a few percent at worst.
const STREAK: u32 = 10_000;

/// Each thread has its own, since one that has lost the bias may still store to it.
struct ThreadFlag {
    thread: usize,
    taken: AtomicBool,
}

/// No thread has the id zero.
static NOBODY: ThreadFlag = ThreadFlag {
    thread: 0,
    taken: AtomicBool::new(false),
};

pub(crate) struct Lock {
    /// [`NOBODY`], or one of the flags in `turns`.
    favoured: AtomicPtr<ThreadFlag>,
    turns: Mutex<Turns>,
}

/// Who has been coming through the mutex.
pub(crate) struct Turns {
    may_bias: bool,
    last: usize,
    streak: u32,
    flags: Vec<Arc<ThreadFlag>>,
}

pub(crate) enum Held<'a> {
    Bias(&'a AtomicBool),
    Mutex { _guard: MutexGuard<'a, Turns> },
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Self::Bias(taken) = self {
            taken.store(false, Ordering::Release);
        }
    }
}

impl Lock {
    /// Biased towards this thread, unless the kernel refuses `membarrier`.
    pub(crate) fn biased() -> Self {
        let lock = Self::new(membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());
        lock.favour(&mut lock.turns(), this_thread());
        lock
    }

    /// For threads that are known to alternate.
    pub(crate) fn plain() -> Self {
        Self::new(false)
    }

    fn new(may_bias: bool) -> Self {
        Self {
            favoured: AtomicPtr::new(ptr::from_ref(&NOBODY).cast_mut()),
            turns: Mutex::new(Turns {
                may_bias,
                last: 0,
                streak: 0,
                flags: Vec::new(),
            }),
        }
    }

    /// A thread that holds it must not ask again.
    #[inline(always)]
    pub(crate) fn hold(&self) -> Held<'_> {
        let flag = self.favoured();
        if flag.thread == this_thread() {
            flag.taken.store(true, Ordering::Relaxed);
            // With the `membarrier` in `end_bias` this is a full fence: either that thread sees
            // the flag set, or this one sees that the bias has ended.
            compiler_fence(Ordering::SeqCst);
            if ptr::eq(self.favoured(), flag) {
                return Held::Bias(&flag.taken);
            }
            flag.taken.store(false, Ordering::Release);
        }
        Held::Mutex {
            _guard: self.queue_up(),
        }
    }

    #[inline(always)]
    fn favoured(&self) -> &ThreadFlag {
        // SAFETY: a flag is static, or is kept in `turns` for as long as the lock lives.
        unsafe { &*self.favoured.load(Ordering::Acquire) }
    }

    fn turns(&self) -> MutexGuard<'_, Turns> {
        self.turns.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    #[inline(never)]
    fn queue_up(&self) -> MutexGuard<'_, Turns> {
        let (mut turns, thread) = (self.turns(), this_thread());
        self.end_bias();
        let is_again = std::mem::replace(&mut turns.last, thread) == thread;
        turns.streak = if is_again { turns.streak + 1 } else { 1 };
        if turns.streak == STREAK {
            turns.streak = 0;
            self.favour(&mut turns, thread);
        }
        turns
    }

    /// The mutex is held.
    fn end_bias(&self) {
        let flag = self.favoured();
        if ptr::eq(flag, &NOBODY) {
            return;
        }
        self.favoured
            .store(ptr::from_ref(&NOBODY).cast_mut(), Ordering::SeqCst);
        membarrier(MembarrierCommand::PrivateExpedited).expect("the process has registered for it");
        while flag.taken.load(Ordering::Acquire) {
            std::thread::yield_now();
        }
    }

    fn favour(&self, turns: &mut Turns, thread: usize) {
        if !turns.may_bias {
            return;
        }
        let known = turns.flags.iter().position(|flag| flag.thread == thread);
        let place = known.unwrap_or_else(|| {
            let taken = AtomicBool::new(false);
            turns.flags.push(Arc::new(ThreadFlag { thread, taken }));
            turns.flags.len() - 1
        });
        let flag = Arc::as_ptr(&turns.flags[place]);
        self.favoured.store(flag.cast_mut(), Ordering::Release);
    }
}

/// Differs between living threads. In a shared library, a thread-local would cost a call.
#[inline(always)]
fn this_thread() -> usize {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the System V ABI keeps the thread's own pointer at `fs:0`.
    unsafe {
        let thread;
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(nostack, pure, readonly, preserves_flags));
        thread
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: it has no precondition.
    unsafe {
        libc::pthread_self() as usize
    }
}
