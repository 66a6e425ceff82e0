//! How many bytes a link may move in one poll.
//!
//! A poll has to be short, since other threads or tasks may wait for it. So the links that have more
//! to move than they may divide one budget between them.

use std::sync::{Arc, Weak};
use std::time::Instant;

/// Room for the headers around a payload. So little is not worth a call of its own.
const HEADERS: usize = 4 << 10;
/// A message of 1 MiB and its headers take one call, and less than half a millisecond.
const BUDGET: usize = (1 << 20) + HEADERS;
/// A receive that moves so many bytes in a nanosecond is not faulting pages in.
const QUICK: u128 = 2;
/// Receiving is so many times slower where it has to fault pages in.
const RECEIVE_COST: usize = 4;
/// Below this, the calls would cost more than the bytes.
const LEAST: usize = 32 << 10;

/// A transport's budget. Each busy direction of a link holds one more reference to it.
#[derive(Default)]
pub(super) struct Budget(Arc<()>);

impl Budget {
    pub(super) fn share(&self) -> Share {
        Share {
            budget: Arc::downgrade(&self.0),
            busy: None,
        }
    }
}

/// One direction of one link.
#[derive(Default)]
pub(super) struct Share {
    budget: Weak<()>,
    busy: Option<Arc<()>>,
}

/// What a link receives in one poll. A payload that proves quick to receive gets as much as sending
/// does. Otherwise two peers that both send would fill each other's buffers, and then take turns.
pub(super) struct Turn {
    most: usize,
    whole: usize,
    received: usize,
    /// When a payload was first received in place.
    began: Option<Instant>,
}

impl Turn {
    /// How much of a payload to receive next.
    #[inline]
    pub(super) fn for_payload(&mut self) -> usize {
        self.began.get_or_insert_with(Instant::now);
        self.most - self.received
    }

    /// Counts `len` bytes, and says whether more may follow.
    #[inline]
    pub(super) fn count(&mut self, len: usize) -> bool {
        self.received += len;
        let is_quick = |began: Instant| began.elapsed().as_nanos() * QUICK < self.received as u128;
        if self.is_over() && self.began.is_some_and(is_quick) {
            self.most = self.whole;
        }
        !self.is_over()
    }

    #[inline]
    pub(super) fn is_over(&self) -> bool {
        self.received + HEADERS >= self.most
    }
}

impl Share {
    #[inline]
    pub(super) fn to_send(&self) -> usize {
        match self.budget.strong_count().saturating_sub(1) {
            // The two directions of one link.
            ..=2 => BUDGET,
            busy => (BUDGET / busy).max(LEAST),
        }
    }

    #[inline]
    pub(super) fn turn(&self) -> Turn {
        let whole = self.to_send();
        Turn {
            most: (whole / RECEIVE_COST).max(LEAST),
            whole,
            received: 0,
            began: None,
        }
    }

    /// The same, without the room for headers.
    pub(super) fn for_payloads(&self) -> usize {
        self.to_send() - HEADERS
    }

    /// Notes whether the latest turn was cut short.
    #[inline]
    pub(super) fn set_busy(&mut self, is_busy: bool) {
        if is_busy != self.busy.is_some() {
            self.busy = self.budget.upgrade().filter(|_| is_busy);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_links_divide_the_budget_for_as_long_as_they_last() {
        let budget = Budget::default();
        let mut shares = Vec::from_iter((0..100).map(|_| budget.share()));
        assert_eq!(shares[0].to_send(), BUDGET);
        shares.iter_mut().for_each(|it| it.set_busy(true));
        assert_eq!(shares[0].to_send(), LEAST);
        shares.truncate(5);
        shares[4].set_busy(false);
        assert_eq!(shares[0].turn().for_payload(), BUDGET / 4 / RECEIVE_COST);
    }

    #[test]
    fn only_a_payload_that_comes_quickly_gets_the_whole_budget() {
        let (budget, now) = (Budget::default(), Instant::now());
        let second = std::time::Duration::from_secs(1);
        for (began, is_quick) in [
            (None, false),
            (now.checked_sub(second), false),
            (Some(now + 600 * second), true),
        ] {
            let mut turn = Turn {
                began,
                ..budget.share().turn()
            };
            assert_eq!(turn.count(BUDGET / RECEIVE_COST), is_quick);
            assert!(!turn.count(BUDGET - BUDGET / RECEIVE_COST));
        }
    }
}
