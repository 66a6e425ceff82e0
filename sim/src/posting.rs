//! What all posts have in common: their options, their entry in the book, and their refusals.

use rxm::{Error, ErrorKind, Failure, Memory, Options};

use crate::book::{Op, Work};
use crate::cluster::SimEndpoint;
use crate::memory::identity;
use crate::world::World;

impl World {
    pub(crate) fn random_options(&mut self) -> Options {
        let mut options = Options::new(self.book.next_context());
        (options.silent, options.delivered, options.more) =
            (self.one_in(6), self.one_in(6), self.one_in(6));
        options
    }

    /// Makes a call that posts `work`, and books the operation unless it is refused.
    pub(crate) fn post(
        &mut self,
        (node, peer): (usize, Option<usize>),
        (work, silent): (Work, bool),
        memory: Memory,
        call: impl FnOnce(&mut SimEndpoint, Memory) -> Result<(), Failure>,
    ) -> bool {
        let (context, lent) = (self.book.next_context(), identity(&memory));
        let result = call(self.endpoint(node), memory);
        self.note(format_args!(
            "{node}: posts {context} for {peer:?}, {work:?}: {result:?}"
        ));
        self.read_events(node);
        if let Err(failure) = result {
            assert_eq!(identity(&failure.memory), lent, "a refusal kept the memory");
            self.check_refusal(node, &failure.error);
            return false;
        }
        self.totals.operations += 1;
        self.process(node).counted +=
            u64::from(matches!(work, Work::Send { .. } | Work::Write { .. }));
        let peer = peer.map(|peer| (peer, self.nodes[peer].life));
        self.book.ops.push(Op {
            node,
            peer,
            work,
            memory: lent,
            silent,
            cancelled: false,
            done: false,
            failed: false,
        });
        true
    }

    fn check_refusal(&mut self, node: usize, error: &Error) {
        let process = self.process(node);
        let expected = match error.kind() {
            ErrorKind::QueueFull => true,
            ErrorKind::Closed if process.close_by.is_some() => true,
            // An inject reports the failure of the attempt that an earlier one began.
            kind => kind != ErrorKind::UnknownPeer && process.losses.iter().any(|&count| count > 0),
        };
        assert!(expected, "node {node} refused a post: {error:?}");
    }
}

/// The refusal of a call that was given no memory.
pub(crate) fn bare(error: Error) -> Failure {
    Failure::new(error, Memory::None)
}
