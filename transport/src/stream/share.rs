//! How many bytes a link may move in one poll.
//!
//! A poll has to be short, since other threads or tasks may wait for it. So the links that have more
//! to move than they may divide one budget between them.

use std::sync::{Arc, Weak};

/// A message of 1 MiB and its headers take one call, and less than half a millisecond.
const BUDGET: usize = (1 << 20) + (4 << 10);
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
    pub(super) fn to_receive(&self) -> usize {
        (self.to_send() / RECEIVE_COST).max(LEAST)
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
        assert_eq!(shares[0].to_receive(), BUDGET / 4 / RECEIVE_COST);
    }
}
