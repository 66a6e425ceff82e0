//! Random receives, cancellations and claims.

use rxm::{Buffer, Memory, Peer};

use crate::book::{CHANNEL_BITS, CHANNELS, Filter, Work};
use crate::cluster::SimEndpoint;
use crate::memory::{MAX_LEN, random_len, writable};
use crate::world::World;

impl World {
    /// A filter, and the handle of its source.
    fn random_filter(&mut self, node: usize) -> (Filter, Option<Peer>) {
        let source = self.rng.bool().then(|| self.any_peer_of(node));
        let handle = source.and_then(|source| self.handle(node, source));
        let tag = (!self.one_in(4)).then(|| self.rng.u64(..CHANNELS));
        let ignore = [0, !0 << CHANNEL_BITS, !1, !0][self.rng.usize(..4)];
        (
            Filter {
                source: handle.and(source),
                tag,
                ignore,
            },
            handle,
        )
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
        let (filter, source) = self.random_filter(node);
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
                (node, filter.source),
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
            self.post(
                (node, filter.source),
                (work, false),
                memory,
                |endpoint, memory| endpoint.recv(source, filter.select(), memory, context),
            );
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
        let (filter, source) = self.random_filter(node);
        self.claim(node, filter, source);
    }

    /// Peeks, then claims, and says whether there was a message.
    fn claim(&mut self, node: usize, filter: Filter, source: Option<Peer>) -> bool {
        let endpoint = self.endpoint(node);
        // The handle of a peer that was not inserted may go stale as these calls make progress.
        let seen = endpoint.peek(source, filter.select()).ok().flatten();
        let claim = endpoint.claim(source, filter.select()).ok().flatten();
        self.note(format_args!("{node}: claims with {filter:?}: {claim:?}"));
        self.read_events(node);
        assert!(
            seen.is_none() || seen == claim.as_ref().map(|claim| claim.info()),
            "a peek was wrong"
        );
        let Some(claim) = claim else { return false };

        let info = claim.info();
        let number = self.book.identify(info.tag, info.data);
        assert_eq!(info.len, self.book.messages[number].len as u64);
        self.check_peer(node, Some(info.peer), self.book.messages[number].from);
        let taker = self.book.taker(filter, self.nodes[node].life);
        self.book.take(number, node, taker);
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
            let (from, work) = (
                self.book.messages[message].from,
                Work::Claimed { message, capacity },
            );
            let call =
                |endpoint: &mut SimEndpoint, memory| endpoint.recv_claimed(&claim, memory, context);
            assert!(
                self.post((node, Some(from)), (work, false), memory, call),
                "a claim was lost"
            );
        }
        true
    }

    /// Takes every unexpected message, and says whether there was any.
    pub(crate) fn receive_what_waits(&mut self) -> bool {
        let mut any = false;
        for node in 0..self.nodes.len() {
            if !self.is_running(node) || self.nodes[node].is_leaving() {
                continue;
            }
            for tag in [Some(0), None] {
                while self.endpoint(node).statistics().unexpected_messages > 0
                    && (self.redeem_claim(node)
                        || self.claim(
                            node,
                            Filter {
                                source: None,
                                tag,
                                ignore: !0,
                            },
                            None,
                        ))
                {
                    any = true;
                }
            }
        }
        any
    }
}
