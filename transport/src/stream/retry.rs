//! Outgoing pipes that wait for room on this host, which no descriptor announces.

use std::collections::VecDeque;
use std::time::Duration;

use super::Stream;
use super::pipe::{Awaiting, Pipe};
use crate::{Handler, Link};

/// The pause doubles between these while no pipe opens.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const MAX_PAUSE: Duration = Duration::from_millis(128);
/// A round ends after this many pipes that still cannot open, since most share their obstacle.
const FAILURES: usize = 16;

#[derive(Default)]
pub(super) struct Retries {
    links: VecDeque<Link>,
    pause: Duration,
    due: Duration,
}

impl Retries {
    pub(super) fn add(&mut self, link: Link) {
        self.links.push_back(link);
        (self.pause, self.due) = (Duration::ZERO, Duration::ZERO);
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.links.front().map(|_| self.due)
    }
}

impl<P: Pipe> Stream<P> {
    #[cold]
    pub(super) fn retry(&mut self, now: Duration, handler: &mut impl Handler) {
        let mut failed = Vec::new();
        while failed.len() < FAILURES
            && let Some(link) = self.retries.links.pop_front()
        {
            self.service(link, handler);
            match self.links.get(link) {
                Some(it) if it.pipe.awaiting() == Awaiting::Retry => failed.push(link),
                _ => {
                    self.settle(link);
                    self.retries.pause = Duration::ZERO;
                }
            }
        }
        self.retries.links.extend(failed);
        self.retries.pause = (2 * self.retries.pause).clamp(FIRST_PAUSE, MAX_PAUSE);
        self.retries.due = now + self.retries.pause;
    }
}
