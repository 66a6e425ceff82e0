//! Random cancellations of sends, reads, writes and atomics.

use crate::book::Work;
use crate::world::World;

impl World {
    pub(crate) fn cancel_outbound(&mut self, node: usize) {
        let contexts = Vec::from_iter(self.book.open_ops(node).map(|(context, _)| context));
        let Some(context) = self.rng.choice(contexts) else {
            return;
        };
        let accepted = self.endpoint(node).cancel_outbound(context);
        self.note(format_args!("{node}: takes back {context}: {accepted}"));
        self.read_events(node);
        let op = &mut self.book.ops[context as usize - 1];
        let is_inbound = op.is_receive() || matches!(op.work, Work::Claimed { .. });
        assert!(!(accepted && is_inbound), "{op:?} is not outbound");
        op.cancelled |= accepted;
        if let Work::Send { message, .. } = op.work {
            self.book.messages[message].recalled |= accepted;
        }
    }

    /// An operation that has completed with `Cancelled` must never take effect.
    pub(crate) fn check_cancelled(&mut self, index: usize) {
        self.totals.cancels += 1;
        let doomed = self.book.ops[index].doomed;
        match (self.book.ops[index].work, self.target_of(index)) {
            (Work::Send { message, .. }, _) => {
                let message = &mut self.book.messages[message];
                message.cancelled = true;
                assert!(message.taker.is_none(), "{message:?} has arrived");
            }
            (Work::Write { offset, len, .. }, Some(target)) => target.forbid(offset, len),
            (Work::Add { .. }, Some(target)) if !doomed => target.attempts -= 1,
            _ => {}
        }
    }
}
