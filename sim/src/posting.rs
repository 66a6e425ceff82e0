//! What all posts have in common: their options, their entry in the book, and their refusals.

use rxm::{Error, ErrorKind, Failure, Memory, Options};

use crate::book::{Op, Work};
use crate::cluster::SimEndpoint;
use crate::handles::Route;
use crate::memory::identity;
use crate::world::World;

impl World {
    pub(crate) fn random_options(&mut self, route: Route) -> Options {
        let mut options = Options::new(self.book.next_context()).only_to(route.only_to);
        (options.silent, options.delivered, options.more) =
            (self.one_in(6), self.one_in(6), self.one_in(6));
        options
    }

    /// Makes a call that posts `work`, and books the operation unless it is refused.
    pub(crate) fn post(
        &mut self,
        (node, route): (usize, Option<Route>),
        (work, silent): (Work, bool),
        memory: Memory,
        call: impl FnOnce(&mut SimEndpoint, Memory) -> Result<(), Failure>,
    ) -> bool {
        let (context, lent) = (self.book.next_context(), identity(&memory));
        let peer = route.map(|route| route.to);
        let losses = peer.map_or(0, |peer| self.process(node).losses[peer]);
        let result = call(self.endpoint(node), memory);
        self.note(format_args!(
            "{node}: posts {context} for {route:?}, {work:?}: {result:?}"
        ));
        self.read_events(node);
        if let Err(failure) = result {
            assert_eq!(identity(&failure.memory), lent, "a refusal kept the memory");
            self.check_refusal(node, route, &failure.error);
            return false;
        }
        self.totals.operations += 1;
        self.nodes[node].counted +=
            u64::from(matches!(work, Work::Send { .. } | Work::Write { .. }));
        let peer = peer.map(|peer| (peer, self.nodes[peer].life));
        let handle = route.map(|route| route.handle);
        let is_earlier_write = |op: &Op| {
            matches!(op.work, Work::Write { .. }) && op.route.map(|it| it.handle) == handle
        };
        let follows_doomed_write = (self.book.open_ops(node))
            .any(|(_, op)| op.doomed && !op.cancelled && is_earlier_write(op));
        let follows = (self.book.open_ops(node))
            .filter(|(_, op)| is_earlier_write(op) && op.losses == losses)
            .map(|(context, _)| context as usize - 1)
            .collect();
        self.book.ops.push(Op {
            follows_doomed_write,
            node,
            peer,
            route,
            work,
            doomed: false,
            losses,
            follows,
            announced: false,
            lacked_resources: false,
            suspicious_ends: self.network.suspicious_ends(self.address(node)),
            memory: lent,
            silent,
            cancelled: false,
            done: false,
            failed: false,
        });
        true
    }

    fn check_refusal(&mut self, node: usize, route: Option<Route>, error: &Error) {
        let may_lose = route.is_some_and(|route| self.may_lose(node, route.to));
        let process = self.process(node);
        let expected = match (error.kind(), route) {
            (ErrorKind::QueueFull, _) => true,
            (ErrorKind::Closed, _) if process.close_by.is_some() => true,
            (ErrorKind::UnknownPeer, Some(route)) => {
                route.learned && (may_lose || process.contacts.removed.contains(&route.handle))
            }
            // It is a gap report, or an inject tells of the attempt that an earlier one began.
            (_, Some(route)) => {
                process.gaps[route.to] += 1;
                process.losses[route.to] > 0
            }
            (_, None) => false,
        };
        assert!(expected, "node {node} refused a post: {error:?}");
    }
}

/// The refusal of a call that was given no memory.
pub(crate) fn bare(error: Error) -> Failure {
    Failure::new(error, Memory::None)
}
