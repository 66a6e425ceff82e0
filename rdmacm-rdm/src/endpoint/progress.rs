//! Polling.

use std::time::Duration;

use rxm_base::clock::coarse_now;

use crate::{Completion, Endpoint};

/// A program that always has a completion waiting must still hear from its peers, and a busy
/// device must not keep connections waiting.
const MAX_BUSY_POLLS: u32 = 64;

impl Endpoint {
    /// Takes the oldest completion, and makes progress if there is none. It never blocks.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll(&mut self) -> Option<Completion> {
        self.busy_polls += 1;
        if self.engine.matching.completions.is_empty() || self.busy_polls >= MAX_BUSY_POLLS {
            self.advance();
        }
        self.next_completion()
    }

    /// Makes progress, and leaves the completions in their queue. It never blocks.
    #[inline]
    pub fn progress(&mut self) {
        self.busy_polls += 1;
        self.advance();
    }

    /// Takes the oldest completion, without making progress.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn next_completion(&mut self) -> Option<Completion> {
        self.engine.matching.completions.pop()
    }

    /// Says whether anything happened.
    #[inline(never)]
    pub(super) fn advance(&mut self) -> bool {
        let busy = self.engine.progress();
        if busy {
            self.idle_since = None;
        }
        if !busy || self.busy_polls >= MAX_BUSY_POLLS {
            self.busy_polls = 0;
            let now = coarse_now();
            if self.housekept != Some(now) || self.engine.fabric.manager.has_news() {
                return self.housekeep(now) || busy;
            }
        }
        busy
    }

    #[cold]
    fn housekeep(&mut self, now: Duration) -> bool {
        self.housekept = Some(now);
        if now >= self.next_keepalive {
            self.next_keepalive = now.saturating_add(self.engine.settings.liveness / 3);
            self.engine.send_keepalives();
        }
        self.patience = self.engine.fabric.manager.step();
        let news = self.engine.fabric.manager.has_news();
        if news {
            self.engine.read_notices();
        }
        news
    }
}
