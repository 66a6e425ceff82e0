//! Operations that are complete as soon as the packets queued so far have left.

use std::mem::ManuallyDrop;

use super::{CompletionPolicy, MatchState, PendingCompletion};
use crate::Operation;
use crate::entries::Entries;

/// One connection's reports, in order.
#[derive(Debug, Default)]
pub struct Unflushed {
    /// The oldest ones, for as long as they are sends that the user hears of. They are kept
    /// as the completion queue keeps them, so that it can take them over in one copy.
    sends: Entries,
    others: Vec<PendingCompletion>,
}

impl Unflushed {
    /// Frees the room that is not in use.
    pub fn shrink(&mut self) {
        self.sends.shrink();
        self.others.shrink_to_fit();
    }

    /// Adds one behind all others.
    #[inline(always)]
    pub fn push(&mut self, pending: PendingCompletion) {
        let completion = &pending.completion;
        if (completion.operation, pending.policy) == (Operation::Send, CompletionPolicy::User)
            && completion.error.is_none()
            && self.others.is_empty()
        {
            return self.sends.push::<false>(pending.completion);
        }
        // A `push` would keep it out of registers on the other path too.
        let pending = ManuallyDrop::new(pending);
        let pending = || ManuallyDrop::into_inner(pending);
        self.others.extend(std::iter::once_with(pending));
    }

    /// How many wait.
    #[inline]
    pub fn len(&self) -> usize {
        self.sends.len() + self.others.len()
    }

    /// Whether none waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sends.is_empty() && self.others.is_empty()
    }

    /// The receives among them.
    pub fn receives(&self) -> impl Iterator<Item = &PendingCompletion> {
        let is_receive =
            |pending: &&PendingCompletion| pending.completion.operation == Operation::Receive;
        self.others.iter().filter(is_receive)
    }

    /// Ends them all as they are.
    #[inline(never)]
    pub fn deliver(&mut self, matching: &mut MatchState) {
        matching.completions.append_sends(&mut self.sends);
        self.others.drain(..).for_each(|it| matching.deliver(it));
    }

    /// All of them, to be ended in another way.
    pub fn into_pending(mut self) -> impl Iterator<Item = PendingCompletion> {
        let sends = std::iter::from_fn(move || self.sends.pop());
        sends.map(PendingCompletion::for_user).chain(self.others)
    }
}

#[cfg(test)]
mod tests {
    use rxm_buffers::Memory;
    use rxm_cmap::Peer;

    use super::*;
    use crate::{Counter, Options};

    fn pending(operation: Operation, context: u64) -> PendingCompletion {
        let peer = Peer::from_bits(1 << 32).unwrap();
        PendingCompletion::outbound(operation, peer, 0, Memory::None, Options::new(context))
    }

    fn mixed(first: u64, sends: u64) -> Unflushed {
        let mut unflushed = Unflushed::default();
        (first..first + sends).for_each(|at| unflushed.push(pending(Operation::Send, at)));
        unflushed.push(pending(Operation::Receive, first + sends));
        unflushed.push(pending(Operation::Send, first + sends + 1));
        unflushed
    }

    #[test]
    fn they_follow_the_unread_completions_in_order_and_are_counted() {
        for (unread, sends) in (0..10).flat_map(|unread| (0..20).map(move |n| (unread, n))) {
            let (mut matching, counter) = (MatchState::new(1, 0), Counter::new());
            (0..unread).for_each(|at| matching.deliver(pending(Operation::Read, at)));
            matching.completions.count(Operation::Send, counter.clone());
            let mut unflushed = mixed(unread, sends);
            unflushed.deliver(&mut matching);
            let contexts = std::iter::from_fn(|| Some(matching.completions.pop()?.context));
            assert!(contexts.eq(0..unread + sends + 2), "{unread}, {sends}");
            assert!(unflushed.is_empty());
            assert!(counter.reached(sends + 1) && !counter.reached(sends + 2));
        }
    }

    #[test]
    fn they_fail_in_order() {
        let pending = mixed(0, 5).into_pending();
        assert!(pending.map(|pending| pending.completion.context).eq(0..7));
    }
}
