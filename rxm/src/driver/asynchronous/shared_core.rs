//! Letting other threads run between idle polls.
//!
//! What the poller waits for may depend on a thread that waits for its core: a worker that has taken
//! one of its tasks, the thread that spawns them, or the peer.

use std::time::{Duration, Instant};

/// A thread that keeps the core for longer is busy with something else.
const BRIEF: Duration = Duration::from_millis(1);
/// Such threads are given one part in so many of the time.
const SHARE: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct SharedCore {
    next_offer: Option<Instant>,
}

impl SharedCore {
    /// Yields the thread, unless that has lately cost a whole time slice.
    pub(super) fn offer(&mut self) {
        let now = Instant::now();
        if self.next_offer.is_none_or(|next| now >= next) {
            std::thread::yield_now();
            let away = now.elapsed();
            self.next_offer = (away > BRIEF).then(|| now + (away * SHARE).min(LONGEST_PAUSE));
        }
    }
}
