//! Random receives, cancellations and claims.

use rxm::{Buffer, Memory, Peer};

use crate::book::{Aim, CHANNEL_BITS, CHANNELS, Filter, Taker, Work};
use crate::cluster::SimEndpoint;
use crate::handles::Route;
use crate::memory::{MAX_LEN, random_len, writable};
use crate::world::World;

impl World {
    /// A filter, and the way to its source.
    fn random_filter(&mut self, node: usize) -> (Filter, Option<Route>) {
        let source = self.rng.bool().then(|| self.any_peer_of(node));
        let route = source.and_then(|source| self.route(node, source));
        let aim = match route {
            Some(route) if self.nodes[route.to].site.alias.is_some() => Aim::Alias,
            Some(route) if !self.endpoint(node).is_inserted(route.handle) => Aim::Stranger,
            Some(_) => Aim::Name,
            None => Aim::Any,
        };
        let filter = Filter {
            source: route.map(|route| route.to),
            tag: (!self.one_in(4)).then(|| self.rng.u64(..CHANNELS)),
            ignore: [0, !0 << CHANNEL_BITS, !1, !0][self.rng.usize(..4)],
            aim,
        };
        (filter, route)
    }

    /// Books the match of a message. Once all is `quiet`, every alias has been found.
    pub(crate) fn take(&mut self, number: usize, node: usize, taker: Taker, quiet: bool) {
        let from = self.book.messages[number].from;
        let one_life = self.nodes[from].life == 0 || !self.nodes[from].mishaps.disturbed;
        let one_session = !self.may_lose(node, from);
        self.book.take(number, node, taker, |aim| match aim {
            Aim::Any => true,
            Aim::Name => one_life || quiet,
            Aim::Stranger => one_session,
            Aim::Alias => one_session && quiet,
        });
    }

    fn random_destination(&mut self) -> (Memory, usize) {
        let capacity = if self.one_in(4) {
            random_len(&mut self.rng)
        } else {
            MAX_LEN
        };
        (writable(&mut self.rng, vec![0; capacity]), capacity)
    }

    pub(crate) fn receive(&mut self, node: usize) {
        if self.process(node).is_slow && !self.one_in(8) {
            return;
        }
        self.process(node).has_received = true;
        let (filter, route) = self.random_filter(node);
        let source = route.map(|route| route.handle);
        let taker = self.book.taker(filter, self.nodes[node].life);
        let context = self.book.next_context();
        if self.one_in(8) {
            let (capacity, minimum) = (self.rng.usize(..2 * MAX_LEN), random_len(&mut self.rng));
            let buffer = Buffer::from(vec![0; capacity]);
            let work = Work::Multi {
                taker,
                unreturned: capacity,
                end: buffer.as_ptr_range().end.addr(),
            };
            self.post(
                (node, route),
                (work, false),
                buffer.into(),
                |endpoint, memory| {
                    let buffer = memory.try_into().expect("it was made from a buffer");
                    endpoint.recv_multi(source, filter.select(), buffer, minimum, context)
                },
            );
        } else {
            let (memory, capacity) = self.random_destination();
            let work = Work::Receive {
                taker,
                capacity,
                overtaken: false,
            };
            self.post((node, route), (work, false), memory, |endpoint, memory| {
                endpoint.recv(source, filter.select(), memory, context)
            });
        }
    }

    pub(crate) fn cancel(&mut self, node: usize, context: u64) -> bool {
        let cancelled = self.endpoint(node).cancel(context);
        self.note(format_args!("{node}: cancels {context}: {cancelled}"));
        let op = &mut self.book.ops[context as usize - 1];
        op.cancelled |= cancelled;
        let passed_over = matches!(
            op.work,
            Work::Receive {
                overtaken: true,
                ..
            }
        );
        assert!(
            !(cancelled && (op.done || passed_over)),
            "{op:?} should not have been waiting"
        );
        cancelled
    }

    pub(crate) fn cancel_any(&mut self, node: usize) {
        let contexts: Vec<_> = self
            .book
            .open_ops(node)
            .map(|(context, _)| context)
            .collect();
        if let Some(context) = self.rng.choice(contexts) {
            self.cancel(node, context);
        }
    }

    pub(crate) fn claim_any(&mut self, node: usize) {
        let (filter, route) = self.random_filter(node);
        self.claim(node, filter, route.map(|route| route.handle), false);
    }

    /// Peeks, then claims, and says whether there was a message.
    fn claim(&mut self, node: usize, filter: Filter, source: Option<Peer>, quiet: bool) -> bool {
        let endpoint = self.endpoint(node);
        // The handle of a peer that was not inserted may go stale as these calls make progress.
        let seen = endpoint.peek(source, filter.select()).ok().flatten();
        let claim = endpoint.claim(source, filter.select()).ok().flatten();
        self.note(format_args!("{node}: claims with {filter:?}: {claim:?}"));
        self.read_events(node);
        if let Some(seen) = seen {
            let number = self.book.identify(seen.tag, seen.data);
            let claimed = claim.as_ref().map(|claim| claim.info());
            let claimed = claimed.map(|info| self.book.identify(info.tag, info.data));
            // Between the two calls, its sender may take it back or an alias may be found.
            let may_change = self.book.messages[number].recalled
                || self.nodes[self.book.messages[number].from]
                    .site
                    .alias
                    .is_some();
            assert!(claimed == Some(number) || may_change, "a peek was wrong");
        }
        let Some(claim) = claim else { return false };

        let info = claim.info();
        let number = self.book.identify(info.tag, info.data);
        assert_eq!(info.len, self.book.messages[number].len as u64);
        self.check_peer(node, Some(info.peer), self.book.messages[number].from);
        let taker = self.book.taker(filter, self.nodes[node].life);
        self.take(number, node, taker, quiet);
        self.process(node).claims.push((claim, number));
        true
    }

    /// Receives or discards a claimed message, and says whether there was one.
    pub(crate) fn redeem_claim(&mut self, node: usize) -> bool {
        if self.nodes[node].is_leaving() {
            return false;
        }
        let Some((claim, message)) = self.process(node).claims.pop() else {
            return false;
        };
        if self.one_in(6) {
            self.note(format_args!("{node}: discards message {message}"));
            self.endpoint(node)
                .discard(&claim)
                .expect("the claim is ours");
            self.read_events(node);
        } else {
            let ((memory, capacity), context) =
                (self.random_destination(), self.book.next_context());
            let work = Work::Claimed { message, capacity };
            let call =
                |endpoint: &mut SimEndpoint, memory| endpoint.recv_claimed(&claim, memory, context);
            assert!(
                self.post((node, None), (work, false), memory, call),
                "a claim was lost"
            );
        }
        true
    }

    /// Takes every unexpected message, and says whether there was any.
    pub(crate) fn receive_what_waits(&mut self) -> bool {
        let mut any = false;
        for node in 0..self.nodes.len() {
            if self.is_running(node) {
                // An alias is found by a dial, which may wait to be tried again.
                let quiet = self.process(node).alarm.is_none();
                self.claim_what_waits(node, quiet);
                while self.redeem_claim(node) {
                    any = true;
                }
            }
        }
        any
    }

    pub(crate) fn claim_what_waits(&mut self, node: usize, quiet: bool) {
        for tag in [Some(0), None] {
            let filter = Filter {
                source: None,
                tag,
                ignore: !0,
                aim: Aim::Any,
            };
            while !self.nodes[node].is_leaving()
                && self.endpoint(node).statistics().unexpected_messages
                    > self.process(node).claims.len()
                && self.claim(node, filter, None, quiet)
            {}
        }
    }
}
