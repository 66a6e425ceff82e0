//! The record of what was posted, against which completions are checked.

use rxm::{Label, Peer, Select, Tag, Untagged};

use crate::handles::Route;

/// The bits of a tag that receives tell messages by. Those above may hold the message's number.
pub(crate) const CHANNEL_BITS: u32 = 8;
/// So few that receives often compete for a message.
pub(crate) const CHANNELS: u64 = 3;

/// The messages that a receive accepts, in the simulator's own terms.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Filter {
    pub(crate) source: Option<usize>,
    pub(crate) tag: Option<u64>,
    pub(crate) ignore: u64,
    pub(crate) aim: Aim,
}

/// How surely a receive's source covers all messages from that node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Aim {
    /// It takes any source.
    Any,
    /// It names the node's only address, which a new life may get only once the old has gone.
    Name,
    /// It stands for one session, so it misses the messages of others.
    Stranger,
    /// The node has two addresses, and only a dial shows that they are one peer.
    Alias,
}

impl Filter {
    pub(crate) fn select(self) -> Select {
        self.tag
            .map_or(Untagged.into(), |tag| Tag(tag).ignoring(self.ignore))
    }

    pub(crate) fn accepts(self, message: &Message) -> bool {
        let compared = |tag: u64| tag | self.ignore;
        self.source.is_none_or(|source| source == message.from)
            && self.tag.map(compared) == message.label.tag.map(|tag| compared(tag.0))
    }
}

/// A receive or a claim.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Taker {
    pub(crate) filter: Filter,
    /// Its place in the order of posting.
    pub(crate) rank: usize,
    pub(crate) life: u32,
}

#[derive(Debug)]
pub(crate) struct Message {
    pub(crate) from: usize,
    pub(crate) to: usize,
    /// The lives of the two when it was posted.
    pub(crate) lives: (u32, u32),
    pub(crate) label: Label,
    pub(crate) len: usize,
    pub(crate) handle: Peer,
    /// The receiver has two addresses, and their handles keep no order.
    pub(crate) has_alias: bool,
    /// The only life of the receiver that may get it.
    pub(crate) bound: Option<u32>,
    /// How often the sender had lost the receiver before the post.
    pub(crate) losses: u32,
    /// How many gaps the sender had been told of, and how many operations it had seen fail.
    pub(crate) gaps: u32,
    pub(crate) failures: u32,
    /// The sender has asked to cancel it, and has been told that it was.
    pub(crate) recalled: bool,
    pub(crate) cancelled: bool,
    pub(crate) failed: bool,
    /// The sender was told that the receiver has it.
    pub(crate) confirmed: bool,
    pub(crate) taker: Option<Taker>,
}

impl Message {
    pub(crate) fn shares_a_stream_with(&self, other: &Self) -> bool {
        let stream = |it: &Self| (it.from, it.lives.0, it.to);
        stream(self) == stream(other) && (!self.has_alias || self.handle == other.handle)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Work {
    Send {
        message: usize,
        delivered: bool,
    },
    /// `overtaken`: a later receive got a message that this one accepts, so it must have matched.
    Receive {
        taker: Taker,
        capacity: usize,
        overtaken: bool,
    },
    /// `unreturned` is the capacity that has yet to come back, and `end` the address after it.
    Multi {
        taker: Taker,
        unreturned: usize,
        end: usize,
    },
    Claimed {
        message: usize,
        capacity: usize,
    },
    Read {
        offset: usize,
        len: usize,
    },
    /// `news`: how many `Written` completions the target has yet to get.
    Write {
        offset: usize,
        len: usize,
        news: u8,
    },
    Add {
        fetches: bool,
    },
}

#[derive(Debug)]
pub(crate) struct Op {
    pub(crate) node: usize,
    /// The other side, and its life at the time of the post.
    pub(crate) peer: Option<(usize, u32)>,
    pub(crate) route: Option<Route>,
    pub(crate) work: Work,
    /// It has a wrong key.
    pub(crate) doomed: bool,
    /// How often its node had lost the peer when it was posted.
    pub(crate) losses: u32,
    /// The writes of its session that had not been reported then.
    pub(crate) follows: Vec<usize>,
    /// It is a write, and its target has been told of it.
    pub(crate) announced: bool,
    /// It has failed with `OutOfResources`.
    pub(crate) lacked_resources: bool,
    /// How many of its node's iWARP links had ended with transfers under way when it was posted.
    pub(crate) suspicious_ends: u64,
    /// When it was posted, a write with a wrong key through the same handle had not been reported.
    pub(crate) follows_doomed_write: bool,
    pub(crate) memory: usize,
    /// Only a failure is reported.
    pub(crate) silent: bool,
    /// We have asked for it to be cancelled.
    pub(crate) cancelled: bool,
    pub(crate) done: bool,
    pub(crate) failed: bool,
}

#[derive(Default)]
pub(crate) struct Book {
    /// An operation's context is its index plus one, since zero stands for none.
    pub(crate) ops: Vec<Op>,
    pub(crate) messages: Vec<Message>,
    /// What is before these indices was audited in earlier rounds.
    pub(crate) audited_ops: usize,
    pub(crate) audited_messages: usize,
    ranks: usize,
}

impl Book {
    pub(crate) fn next_context(&self) -> u64 {
        self.ops.len() as u64 + 1
    }

    pub(crate) fn taker(&mut self, filter: Filter, life: u32) -> Taker {
        self.ranks += 1;
        Taker {
            filter,
            rank: self.ranks,
            life,
        }
    }

    /// The operations of `node` that have not been heard of, with their contexts.
    pub(crate) fn open_ops(&mut self, node: usize) -> impl Iterator<Item = (u64, &mut Op)> {
        let recent = (self.audited_ops as u64 + 1..).zip(&mut self.ops[self.audited_ops..]);
        recent.filter(move |(_, op)| op.node == node && !op.done)
    }

    /// The number of the message that has this tag and data.
    pub(crate) fn identify(&self, tag: Option<Tag>, data: Option<u64>) -> usize {
        let number = data
            .map(|data| !data)
            .or(tag.map(|tag| (tag.0 >> CHANNEL_BITS).wrapping_sub(1)));
        let found = number.map(|number| number as usize).filter(|&number| {
            self.messages
                .get(number)
                .is_some_and(|message| message.label == Label::new(tag, data))
        });
        found.unwrap_or_else(|| panic!("no message was sent with {tag:?} and {data:?}"))
    }

    /// Records who took a message at `node`, and checks that this keeps the order of matching.
    /// `covers` says which receives had to match it.
    pub(crate) fn take(
        &mut self,
        number: usize,
        node: usize,
        taker: Taker,
        covers: impl Fn(Aim) -> bool,
    ) {
        let message = &mut self.messages[number];
        assert!(
            message.taker.replace(taker).is_none(),
            "message {number} arrived twice"
        );
        assert!(
            message.to == node && taker.filter.accepts(message),
            "{message:?} is misdelivered"
        );
        assert!(
            message.bound.is_none_or(|life| life == taker.life),
            "{message:?} reached a later life"
        );
        assert!(!message.cancelled, "{message:?} has arrived");

        let message = &self.messages[number];
        for (other_number, other) in self.messages.iter().enumerate().skip(self.audited_messages) {
            let (earlier, later) = if other_number < number {
                (other, message)
            } else {
                (message, other)
            };
            if let (Some(first), Some(second)) = (earlier.taker, later.taker)
                && earlier.shares_a_stream_with(later)
                && first.life == second.life
                && second.rank < first.rank
                && second.filter.aim != Aim::Alias
                && covers(second.filter.aim)
            {
                assert!(
                    !second.filter.accepts(earlier),
                    "{later:?} overtook {earlier:?}"
                );
            }
        }
        for op in self.ops[self.audited_ops..]
            .iter_mut()
            .filter(|op| op.node == node && !op.done)
        {
            if let Work::Receive {
                taker: older,
                overtaken,
                ..
            } = &mut op.work
            {
                *overtaken |= older.rank < taker.rank
                    && older.filter.accepts(message)
                    && covers(older.filter.aim);
            }
        }
    }
}

impl Op {
    /// Whether it waits for a message to match.
    pub(crate) fn is_receive(&self) -> bool {
        matches!(self.work, Work::Receive { .. } | Work::Multi { .. })
    }
}
