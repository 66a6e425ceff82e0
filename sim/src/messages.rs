//! Random sends, receives and claims.

use rxm::{Buffer, Error, ErrorKind, Failure, Label, Memory, Options, Peer, Tag};

use crate::book::{CHANNEL_BITS, Filter, Message, Op, Work};
use crate::memory::{MAX_LEN, identity, pattern, random_len, readable, writable};
use crate::node::{EAGER_LIMIT, SimEndpoint};
use crate::world::World;

const CHANNELS: u64 = 3;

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

    /// Every label names its message, in the data or in the tag's upper bits.
    fn random_label(&mut self, number: u64) -> Label {
        let channel = self.rng.u64(..CHANNELS);
        match self.rng.u8(..4) {
            0 => Label::new(None, Some(!number)),
            1 => Tag((number + 1) << CHANNEL_BITS | channel).into(),
            _ => Tag(channel).with_data(!number),
        }
    }

    pub(crate) fn send(&mut self, node: usize, to: usize) {
        let Some(peer) = self.handle(node, to) else {
            return;
        };
        let (number, way) = (self.book.messages.len(), self.rng.u8(..8));
        let (label, mut len) = (self.random_label(number as u64), random_len(&mut self.rng));
        let options = if way < 2 {
            Options::new(0).silent()
        } else {
            self.random_options()
        };
        if way == 0 {
            len = len.min(EAGER_LIMIT);
        }
        let bytes = pattern(number, len);
        let memory = if way < 3 {
            Memory::None
        } else {
            readable(&mut self.rng, bytes)
        };

        let losses = self.process(node).losses[to];
        let work = Work::Send {
            message: number,
            delivered: options.delivered,
        };
        self.note(format_args!(
            "{node}: will send {len} bytes in way {way}, {options:?}"
        ));
        let posted = self.post(
            (node, Some(to)),
            (work, options.silent),
            memory,
            |endpoint, memory| match way {
                0 => endpoint.inject(peer, label, bytes).map_err(bare),
                1 => endpoint.send_copy(peer, label, bytes).map_err(bare),
                2 => endpoint
                    .send_copy_with(peer, label, bytes, options)
                    .map_err(bare),
                _ => endpoint.send(peer, label, memory, options),
            },
        );
        if posted {
            let losses = (losses, self.process(node).losses[to]);
            let lives = (self.nodes[node].life, self.nodes[to].life);
            let (failed, confirmed, taker) = (false, false, None);
            self.book.messages.push(Message {
                from: node,
                to,
                lives,
                label,
                len,
                losses,
                failed,
                confirmed,
                taker,
            });
        }
    }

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

/// The refusal of a call that was given no memory.
pub(crate) fn bare(error: Error) -> Failure {
    Failure::new(error, Memory::None)
}
