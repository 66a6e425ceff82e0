//! Giving back the memory of a burst once it is over.

use std::time::Duration;

use crate::endpoint::Core;

/// Queues that stay shorter than this keep their memory, which is a few megabytes.
const BURST: usize = 4096;
/// How long the queues must have been at most a quarter of their peak. Bursts that come more often
/// are the steady state, and must not allocate.
const CALM: Duration = Duration::from_secs(1);

/// Watches the length of the queues.
#[derive(Debug, Default)]
pub(super) struct Trim {
    /// The most entries since the last trim.
    peak: usize,
    /// The most operations that one peer has had since the last sample.
    operations: usize,
    due: Option<Duration>,
}

impl Trim {
    #[inline]
    pub(super) fn note_operations(&mut self, count: usize) {
        self.operations = self.operations.max(count);
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.due
    }

    /// Takes the number of entries that are queued now, and says whether it is time to trim.
    #[inline]
    fn sample(&mut self, queued: usize, now: Duration) -> bool {
        let operations = std::mem::take(&mut self.operations);
        self.peak = self.peak.max(queued).max(operations);
        if self.peak < BURST {
            return false;
        }
        self.due = match self.due {
            _ if queued > self.peak / 4 => None,
            Some(due) if operations <= self.peak / 4 => Some(due),
            _ => Some(now + CALM),
        };
        let is_due = self.due.is_some_and(|due| due <= now);
        if is_due {
            *self = Self::default();
        }
        is_due
    }
}

impl Core {
    #[inline]
    pub(super) fn trim_if_calm(&mut self, now: Duration) {
        let matching = &mut self.matching;
        matching.allocator.tend(now);
        let queued =
            matching.posted_receives() + matching.completions.len() + self.unexpected.len();
        if self.polls.trim.sample(queued, now) {
            self.trim();
        }
    }

    #[cold]
    fn trim(&mut self) {
        self.matching.shrink();
        self.unexpected.shrink();
        self.cancellable.clear();
        for slot in self.peers.slots() {
            self.peers[slot].shrink();
        }
        rxm_base::process::trim_heap();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_burst_that_is_over_is_trimmed() {
        let mut trim = Trim::default();
        let mut sample = |queued, millis| {
            (
                trim.sample(queued, Duration::from_millis(millis)),
                trim.due.is_some(),
            )
        };
        for start in (0..5000).step_by(900) {
            assert_eq!(sample(BURST, start), (false, false));
            assert_eq!(sample(0, start + 1), (false, true));
        }
        assert_eq!(sample(BURST / 4, 5501), (true, false));
        assert_eq!(
            [sample(BURST - 1, 6000), sample(0, 6001)],
            [(false, false); 2]
        );
    }
}
