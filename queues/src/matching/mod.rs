//! An endpoint's match and completion state, whatever its protocol.
//!
//! `rxm` and `rdmacm-rdm` each own one [`MatchState`], and add only their wire protocol to it.
//!
//! | When | The protocol uses | Which |
//! |---|---|---|
//! | The user posts a receive | [`Receiver`] | takes a matching unexpected message, or queues a [`Receive`] |
//! | A message arrives | [`MatchState::match_arrival`] | finds the oldest posted receive that accepts it |
//! | An operation is in flight | [`PendingCompletion`] | holds its completion so far, with its memory |
//! | Its packets wait for a flush | [`Unflushed`] | holds the unflushed sends of one peer |
//! | It ends | [`MatchState::deliver`] | queues or only counts the completion, as its [`CompletionPolicy`] says |
//!
//! [`UnexpectedMemory`] and the queue depth bound what peers and users can make an endpoint hold.
//!
//! ```
//! use rxm_queues::matching::MatchState;
//! use rxm_queues::{Envelope, ErrorKind, Tag};
//!
//! let mut matching = MatchState::new(2, 1 << 20);
//! assert_eq!(matching.check_room(2), Err(ErrorKind::QueueFull));
//! // Nothing is posted, so the protocol has to keep this message as an unexpected one.
//! assert!(matching.match_arrival(Envelope::tagged(0, Tag(7)), 8, || 0)?.is_none());
//! # Ok::<(), rxm_queues::Error>(())
//! ```
//!
//! The module follows the fast paths of the two endpoints, so depend on an exact version as they do.

mod expected;
mod injector;
mod memory;
mod multi;
mod pending;
mod receive;
mod receiver;
mod tally;
mod unflushed;

use std::borrow::Borrow;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::net::SocketAddr;

use rxm_buffers::BytePool;
use rxm_cmap::{AddressVector, Peer};
use slab::Slab;

pub use self::injector::Injector;
pub use self::memory::{Allocator, release};
use self::multi::Multi;
pub use self::pending::{CompletionPolicy, PendingCompletion};
pub use self::receive::{Receive, Source, check_destination, check_writable};
pub use self::receiver::{Early, Receiver};
pub use self::tally::{Tally, UnexpectedMemory};
pub use self::unflushed::Unflushed;
use crate::{Closed, Completion, CompletionQueue, Counter, Error, ErrorKind, Posted};

/// The most memory that idle buffers for copies may hold.
const POOL_LIMIT: usize = 16 << 20;

/// The most memory in copies that may wait for one peer before more are refused.
pub const MAX_COPIED: usize = 64 << 20;

/// So many completions may be unread before a peer is cut off, however small the queue depth is.
const ALWAYS_UNREAD: usize = 4 << 20;

/// One endpoint's posted receives and completions, and the limits on what it holds.
#[derive(Debug)]
pub struct MatchState {
    /// What the user has yet to read.
    pub completions: CompletionQueue,
    /// What the layer for request and reply has yet to read.
    pub for_calls: VecDeque<Completion>,
    /// Buffers for copies.
    pub pool: BytePool,
    /// Memory for the receives that bring none.
    pub allocator: Allocator,
    /// The memory that unexpected messages hold.
    pub unexpected: UnexpectedMemory,
    posted: Posted<Receive>,
    multis: Slab<Multi>,
    /// The queue depth, or zero once the endpoint is closing.
    depth: usize,
    max_unread: usize,
    /// Completions that a layer above has taken, and that its user has yet to read.
    pub unread_above: usize,
}

impl MatchState {
    /// An empty state. `queue_depth` is at least 1.
    pub fn new(queue_depth: usize, unexpected_limit: usize) -> Self {
        Self {
            completions: CompletionQueue::new(),
            for_calls: VecDeque::new(),
            pool: BytePool::new(POOL_LIMIT),
            allocator: Allocator::default(),
            unexpected: UnexpectedMemory::new(unexpected_limit),
            posted: Posted::new(),
            multis: Slab::new(),
            depth: queue_depth,
            max_unread: ALWAYS_UNREAD.max(queue_depth.saturating_mul(4)),
            unread_above: 0,
        }
    }

    /// Checks that a post may join `used` others.
    #[inline]
    pub fn check_room(&self, used: usize) -> Result<(), ErrorKind> {
        match self.depth {
            depth if used < depth => Ok(()),
            0 => Err(ErrorKind::Closed),
            _ => Err(ErrorKind::QueueFull),
        }
    }

    /// Bounds the completions that a peer with `pending` operations can cause without a post of
    /// ours for each.
    pub fn check_unread(&self, pending: usize) -> Result<(), Error> {
        let unread = self.completions.len() + self.unread_above + pending;
        if unread < self.max_unread {
            return Ok(());
        }
        let text = format_args!("the peer kept sending while {unread} completions were unread");
        Err(Error::new(ErrorKind::LimitExceeded, text))
    }

    /// Whether so many completions are unread that peers should be held back.
    #[inline]
    pub fn is_backlogged(&self) -> bool {
        self.completions.len() + self.unread_above >= self.max_unread / 2
    }

    /// Ends an operation.
    #[inline(always)]
    pub fn deliver(&mut self, pending: PendingCompletion) {
        let PendingCompletion {
            completion,
            policy,
            multi,
        } = pending;
        if policy == CompletionPolicy::Nobody {
            completion.discard();
        } else if policy == CompletionPolicy::Calls {
            // A `push_back` would keep it out of registers on the other paths too.
            let completion = ManuallyDrop::new(completion);
            let completion = || ManuallyDrop::into_inner(completion);
            self.for_calls.extend(std::iter::once_with(completion));
        } else if policy == CompletionPolicy::User || completion.error.is_some() {
            self.completions.push(completion);
        } else {
            self.completions.count_success(completion.operation);
            completion.discard();
        }
        if let Some(multi) = multi {
            self.close_piece(multi);
        }
    }

    /// Frees the room that longer queues left behind.
    pub fn shrink(&mut self) {
        self.completions.shrink();
        self.posted.shrink();
        self.multis.shrink_to_fit();
    }

    /// Refuses posts from now on, and ends the receives that have not matched.
    pub fn begin_close(&mut self) {
        self.depth = 0;
        while let Some(receive) = self.posted.remove_first(|_| true) {
            self.fail_receive(receive, ErrorKind::Closed.into());
        }
    }

    /// Whether [`begin_close`](Self::begin_close) has been called.
    pub fn is_closing(&self) -> bool {
        self.depth == 0
    }

    /// The answer to a close, with all the completions that are unread.
    pub fn end_close(&mut self, unconfirmed: Vec<SocketAddr>) -> Closed {
        Closed {
            completions: self.completions.pop_many(usize::MAX).collect(),
            unconfirmed,
        }
    }
}

/// The slot that `peer` stands for, unless the handle is stale.
#[inline]
pub fn check_peer(addresses: &AddressVector, peer: Peer) -> Result<u32, ErrorKind> {
    addresses.resolve(peer).ok_or(ErrorKind::UnknownPeer)
}

/// A question to ask repeatedly. It answers `true` once `counter` has reached `threshold`, and else
/// `false` once it has more errors than it has now.
pub fn watch(counter: impl Borrow<Counter>, threshold: u64) -> impl Fn() -> Option<bool> {
    let errors = counter.borrow().errors();
    move || {
        let counter = counter.borrow();
        let reached = counter.reached(threshold);
        (reached || counter.errors() != errors).then_some(reached)
    }
}
