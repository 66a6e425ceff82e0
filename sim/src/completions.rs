//! Checks each completion against what was posted.

use rxm::{Completion, Element, Error, ErrorKind, Memory, Operation};

use crate::book::{Op, Work};
use crate::gaps::is_gap_report;
use crate::memory::{holds, identity, pattern};
use crate::remote::Target;
use crate::world::World;

impl World {
    pub(crate) fn check_completion(&mut self, node: usize, completion: Completion) {
        self.note(format_args!("{node}: {completion:?}"));
        if completion.operation == Operation::Written {
            return self.check_written(node, &completion);
        }
        if is_gap_report(&completion) {
            return self.check_gap_report(node, &completion);
        }
        self.hear_of_gap(node, &completion);
        self.count_failure(node, &completion);
        let index = self.posted_as(node, &completion);
        let op = &self.book.ops[index];
        assert!(op.node == node && !op.done, "{completion:?} repeats {op:?}");
        assert_eq!(
            completion.operation,
            expected_operation(op.work, &completion)
        );
        assert!(
            !op.silent || completion.error.is_some(),
            "a silent success was reported"
        );
        if let Some(route) = op
            .route
            .filter(|_| op.is_receive() && completion.error.is_none())
        {
            let named = completion.peer == Some(route.handle);
            assert!(
                named || completion.operation == Operation::Released,
                "{op:?} completed with another handle"
            );
        }
        if let Work::Multi { .. } = op.work {
            return self.check_multi(index, &completion);
        }
        assert!(
            identity(&completion.memory) == op.memory || is_leaked(&completion),
            "{op:?} got other memory back"
        );

        let matched = completion.tag.is_some() || completion.data.is_some();
        match (op.work, &completion.error) {
            (
                Work::Receive {
                    taker, capacity, ..
                },
                _,
            ) if matched => {
                let message = self.book.identify(completion.tag, completion.data);
                self.take(message, node, taker, false);
                self.check_received(node, message, capacity, &completion);
            }
            (Work::Claimed { message, capacity }, _) => {
                assert_eq!(self.book.identify(completion.tag, completion.data), message);
                self.check_received(node, message, capacity, &completion);
            }
            (_, Some(error)) => self.check_failure(index, error),
            (_, None) => self.check_success(index, &completion.memory),
        }
        let op = &mut self.book.ops[index];
        (op.done, op.failed) = (true, completion.error.is_some());
        op.lacked_resources =
            (completion.error).is_some_and(|it| it.kind() == ErrorKind::OutOfResources);
    }

    /// A copy that was sent without options fails with no context, and is known by its label.
    fn posted_as(&mut self, node: usize, completion: &Completion) -> usize {
        if completion.context > 0 {
            return completion.context as usize - 1;
        }
        let number = self.book.identify(completion.tag, completion.data);
        let mut ops = self.book.open_ops(node);
        let found =
            ops.find(|(_, op)| matches!(op.work, Work::Send { message, .. } if message == number));
        found.expect("a send completed twice").0 as usize - 1
    }

    fn check_received(
        &mut self,
        node: usize,
        number: usize,
        capacity: usize,
        completion: &Completion,
    ) {
        let (from, len) = (
            self.book.messages[number].from,
            self.book.messages[number].len,
        );
        self.check_peer(node, completion.peer, from);
        match &completion.error {
            Some(error) if error.kind() != ErrorKind::Truncated => {
                assert!(
                    completion.len == 0 && completion.memory.is_empty(),
                    "part of a message showed"
                );
                return self.blame_a_fault(node, from, error);
            }
            error => {
                let whole_len = error.as_ref().and_then(Error::message_len);
                assert_eq!(
                    whole_len,
                    (len > capacity).then_some(len as u64),
                    "truncation"
                );
            }
        }
        assert_eq!(completion.len, len.min(capacity));
        assert!(
            holds(&completion.memory, pattern(number, completion.len)),
            "message {number} is corrupt"
        );
        let life = self.book.messages[number].lives.0;
        self.note_caller(node, (completion.peer, completion.life), (from, life));
        self.totals.messages += 1;
        self.totals.indirect += u64::from(!self.nodes[from].site.is_plain());
    }

    fn check_multi(&mut self, index: usize, completion: &Completion) {
        let op = &mut self.book.ops[index];
        let Work::Multi {
            taker,
            unreturned,
            end,
        } = &mut op.work
        else {
            unreachable!("{op:?} has no pieces");
        };
        let (node, taker) = (op.node, *taker);
        match &completion.memory {
            Memory::Buffer(piece) => {
                let start = piece.as_ptr().addr();
                assert!(
                    op.memory <= start && start + piece.capacity() <= *end,
                    "a piece is outside its buffer"
                );
                *unreturned = unreturned
                    .checked_sub(piece.capacity())
                    .expect("pieces overlap");
            }
            _ if is_leaked(completion) => op.failed = true,
            _ => panic!("{completion:?} is no piece of a buffer"),
        }
        if completion.operation == Operation::Released {
            assert!(
                *unreturned == 0 || op.failed,
                "a buffer was released before all its pieces"
            );
            op.done = true;
            return completion
                .error
                .iter()
                .for_each(|error| self.check_failure(index, error));
        }
        // Only a message that is longer than the whole buffer may be truncated.
        let whole = *end - op.memory;
        let message = self.book.identify(completion.tag, completion.data);
        self.take(message, node, taker, false);
        self.check_received(node, message, whole, completion);
    }

    fn check_failure(&mut self, index: usize, error: &Error) {
        let op = &self.book.ops[index];
        let (node, peer) = (op.node, op.peer.map(|(peer, _)| peer));
        let mut expected = match error.kind() {
            ErrorKind::Cancelled => op.cancelled,
            ErrorKind::Closed => {
                self.nodes[node].is_leaving() && !matches!(op.work, Work::Send { .. })
            }
            ErrorKind::RemoteAccess => {
                let is_stale = op
                    .peer
                    .is_some_and(|(peer, life)| self.nodes[peer].life != life);
                let is_explained = op.doomed || self.may_be_suspected(op);
                assert!(is_explained || is_stale, "{op:?} has a good key");
                is_explained
            }
            _ => false,
        };
        let undisturbed = peer.is_some_and(|peer| !self.may_lose(node, peer));
        if matches!(op.work, Work::Write { .. }) {
            expected |= peer.is_some_and(|peer| self.may_doubt_writes(node, peer));
        }
        if let Work::Write { news, .. } = op.work
            && error.to_string().contains("an earlier write")
        {
            assert_eq!(news, 1, "{op:?} failed, and its target has been told");
            // A write that is denied fails too, but its completion may be lost with its process.
            let is_cause = |it: &Op| {
                it.node == node && matches!(it.work, Work::Write { .. }) && (it.failed || it.doomed)
            };
            expected |= self.book.ops[..index].iter().any(is_cause);
        }
        // `disconnect` gives the same error, and promises nothing.
        let took_back = error.kind() == ErrorKind::Cancelled && undisturbed && !op.is_receive();
        if let Work::Send { message, delivered } = op.work {
            let message = &mut self.book.messages[message];
            message.failed = true;
            // Without extensions, nothing can confirm an empty message.
            expected |= error.kind() == ErrorKind::Unsupported && delivered && message.len == 0;
        }
        match peer {
            _ if expected && took_back => self.check_cancelled(index),
            _ if expected => {}
            Some(peer) => self.blame_a_fault(node, peer, error),
            None => panic!("a receive from anyone failed: {error:?}"),
        }
    }

    fn blame_a_fault(&mut self, node: usize, peer: usize, error: &Error) {
        assert!(
            self.may_lose(node, peer),
            "{node} and {peer} met no fault, yet: {error:?}"
        );
        assert_ne!(
            error.kind(),
            ErrorKind::Protocol,
            "two rxm endpoints disagree: {error}"
        );
        self.totals.failures += 1;
    }

    /// The memory that an operation was aimed at, unless its process has ended.
    pub(crate) fn target_of(&mut self, index: usize) -> Option<&mut Target> {
        let (peer, life) = self.book.ops[index].peer?;
        let node = Some(&mut self.nodes[peer]).filter(|node| node.life == life)?;
        Some(&mut node.process.as_mut()?.target)
    }

    pub(crate) fn check_success(&mut self, index: usize, memory: &Memory) {
        let op = &self.book.ops[index];
        assert!(!op.doomed, "{op:?} succeeded with a wrong key");
        match (op.work, self.target_of(index)) {
            (Work::Send { message, delivered }, _) => {
                self.book.messages[message].confirmed = delivered
            }
            (Work::Read { offset, len }, _) => {
                assert!(holds(memory, pattern(offset, len)), "a read is corrupt")
            }
            (Work::Write { offset, len, .. }, Some(target)) => {
                assert!(
                    target.has_write(offset, len) || target.has_reused(offset, len),
                    "a write completed before it landed"
                );
            }
            (Work::Add { .. }, Some(target)) => {
                target.additions += 1;
                target.check_counter();
                let mut bytes = vec![0; memory.len()];
                memory.copy_out(0, &mut bytes);
                for previous in u64::decode(&bytes) {
                    assert!(
                        !target.fetched.contains(&previous),
                        "{previous} was fetched twice"
                    );
                    target.fetched.push(previous);
                }
            }
            (Work::Write { .. } | Work::Add { .. }, None) => {}
            (work, _) => panic!("{work:?} succeeded without a message"),
        }
    }

    /// A write that is announced follows no write that had a wrong key and had not been reported.
    fn check_vouches(&self, index: usize) {
        let op = &self.book.ops[index];
        let is_on_session = op
            .peer
            .is_some_and(|(peer, _)| !self.may_lose(op.node, peer));
        let has_ids = |node: usize| self.nodes[node].traits.extensions;
        assert!(
            !(op.follows_doomed_write && is_on_session && has_ids(op.node)),
            "{op:?} was announced behind a write that failed"
        );
    }

    fn check_written(&mut self, node: usize, completion: &Completion) {
        let index = completion.data.expect("only a write with data is reported") as usize - 1;
        self.check_vouches(index);
        let op = &mut self.book.ops[index];
        op.announced = true;
        let (from, to) = (op.node, op.peer.map(|(peer, _)| peer));
        let Work::Write {
            offset,
            len,
            news: news @ 1,
        } = &mut op.work
        else {
            panic!("{completion:?} repeats or invents a write");
        };
        *news = 0;
        let (offset, len) = (*offset, *len);
        assert_eq!((to, completion.len), (Some(node), len));
        if let Some(target) = self.target_of(index) {
            assert!(target.has_write(offset, len), "news came first");
            target.reuse(offset, len);
        }
        self.check_peer(node, completion.peer, from);
    }
}

/// Only the error `System` may come without the memory.
fn is_leaked(completion: &Completion) -> bool {
    matches!(completion.memory, Memory::None)
        && (completion.error.as_ref()).is_some_and(|it| it.kind() == ErrorKind::System)
}

fn expected_operation(work: Work, completion: &Completion) -> Operation {
    match work {
        Work::Send { .. } => Operation::Send,
        Work::Multi { .. } if completion.operation == Operation::Released => Operation::Released,
        Work::Receive { .. } | Work::Multi { .. } | Work::Claimed { .. } => Operation::Receive,
        Work::Read { .. } => Operation::Read,
        Work::Write { .. } => Operation::Write,
        Work::Add { fetches: true } => Operation::FetchAtomic,
        Work::Add { fetches: false } => Operation::Atomic,
    }
}
