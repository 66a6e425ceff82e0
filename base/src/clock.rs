//! The monotonic clock, as time since an arbitrary start. State machines are handed its readings,
//! so that a simulator can hand them its own.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Monotonic time to the nanosecond.
pub fn precise_now() -> Duration {
    let now = clock_gettime(ClockId::Monotonic);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// Monotonic time in steps of one scheduler tick (1 to 10 ms). Reading it costs a few
/// nanoseconds and no system call, so every poll can afford to.
#[inline]
pub fn coarse_now() -> Duration {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}
