//! The budget that keeps an rxm sender from filling its peer's memory with unexpected messages.
//!
//! A message that carries its payload costs budget, and the receiver returns that once the
//! payload is out of its hands. A sender that runs out may only be ahead of its peer, so it asks
//! first, with a probe. If the answer comes with no budget before it, the peer really holds the
//! messages, and the sender goes on with headers alone.

use rxm_buffers::BytePool;

/// The memory that an unexpected message holds besides its payload: its entry, its places in the
/// indices, and the allocator's share. Both ends must count alike, so this is part of the protocol.
pub(crate) const HEADER_COST: usize = 448;

/// An inject this short carries its payload even past the budget, since its sender may never poll
/// again. It holds little more of the peer's memory than a header would.
pub(crate) const ALWAYS_INJECTED: usize = 64;

/// Too much to run out, towards a peer that keeps no budget.
const UNLIMITED: i64 = 1 << 62;
/// So many peers get the whole budget each; more than that share as much.
const FULL_SHARES: usize = 16;
const SMALLEST_SHARE: usize = 128 << 10;

/// The budget that a message of `len` bytes costs.
#[inline]
pub(crate) fn cost(len: usize) -> usize {
    BytePool::capacity_for(len).saturating_add(HEADER_COST)
}

/// The budget to offer to one of `peers` peers.
pub(crate) fn share(budget: usize, peers: usize) -> usize {
    let even = budget.saturating_mul(FULL_SHARES) / peers.max(1);
    even.max(SMALLEST_SHARE).min(budget)
}

/// What to do with a message that the budget has to pay for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    SendPayload,
    SendHeader,
    Ask,
    Wait,
}

#[derive(Debug, PartialEq, Eq)]
enum Shortage {
    None,
    Asked,
    Confirmed,
}

/// Both directions of one connection.
#[derive(Debug)]
pub(crate) struct Budget {
    /// Empty messages are sent regardless, and may take it below zero.
    left: i64,
    whole: i64,
    shortage: Shortage,
    questions: u32,
    owed: usize,
    return_at: usize,
}

impl Budget {
    pub(crate) fn unlimited() -> Self {
        Self {
            return_at: usize::MAX,
            ..Self::new(u64::MAX, 0)
        }
    }

    pub(crate) fn new(theirs: u64, ours: usize) -> Self {
        let whole = theirs.min(UNLIMITED as u64) as i64;
        Self {
            left: whole,
            whole,
            shortage: Shortage::None,
            questions: 0,
            owed: 0,
            return_at: (ours / 4).max(1),
        }
    }

    #[inline]
    pub(crate) fn covers(&self, cost: usize) -> bool {
        i64::try_from(cost).is_ok_and(|cost| cost <= self.left)
    }

    #[inline]
    pub(crate) fn spend(&mut self, cost: usize) {
        self.left -= cost as i64;
    }

    pub(crate) fn judge(&self, cost: usize) -> Verdict {
        match self.shortage {
            _ if self.covers(cost) => Verdict::SendPayload,
            // The peer may sit on a quarter of the budget, so waiting would not help this one.
            _ if cost as u64 > self.whole as u64 / 2 => Verdict::SendHeader,
            Shortage::None => Verdict::Ask,
            Shortage::Asked => Verdict::Wait,
            Shortage::Confirmed => Verdict::SendHeader,
        }
    }

    /// The id for the next probe. It is below every operation's id.
    pub(crate) fn next_question(&self) -> u64 {
        self.questions.wrapping_add(1).into()
    }

    pub(crate) fn asked(&mut self) {
        self.questions = self.questions.wrapping_add(1);
        self.shortage = Shortage::Asked;
    }

    pub(crate) fn answered(&mut self, question: u32) {
        if self.shortage == Shortage::Asked && question == self.questions {
            self.shortage = Shortage::Confirmed;
        }
    }

    pub(crate) fn refill(&mut self, bytes: u64) {
        self.left = self.left.saturating_add_unsigned(bytes).min(self.whole);
        self.shortage = Shortage::None;
    }

    /// A payload from the peer is out of our hands. Says whether a return is due.
    #[inline]
    pub(crate) fn consumed(&mut self, cost: usize) -> bool {
        // Costs are even, so an unlimited budget is never due.
        self.owed = self.owed.wrapping_add(cost);
        self.owed >= self.return_at
    }

    #[inline]
    pub(crate) fn return_due(&self) -> Option<u64> {
        (self.owed >= self.return_at).then_some(self.owed as u64)
    }

    pub(crate) fn returned(&mut self) {
        self.owed = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sender_asks_before_it_falls_back_to_headers() {
        let mut budget = Budget::new(1024, 0);
        budget.spend(1024);
        assert_eq!(budget.judge(513), Verdict::SendHeader);
        assert_eq!(budget.judge(512), Verdict::Ask);
        budget.asked();
        budget.answered(0);
        assert_eq!(budget.judge(512), Verdict::Wait);
        budget.answered(1);
        assert_eq!(budget.judge(512), Verdict::SendHeader);
        budget.refill(512);
        assert_eq!(budget.judge(512), Verdict::SendPayload);
    }

    #[test]
    fn many_peers_share_the_budget() {
        assert_eq!(share(4 << 20, 16), 4 << 20);
        assert_eq!(share(4 << 20, 64), 1 << 20);
        assert_eq!(share(4 << 20, 10_000), 128 << 10);
        assert_eq!(share(1000, 10_000), 1000);
    }
}
