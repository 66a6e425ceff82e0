//! Where every operation ends: the completion queue, and the books that are kept beside it.
//!
//! This is the common inside of `rxm` and `rdmacm-rdm`, and no part of this crate's interface. It
//! follows their fast paths and may change in any release, so they ask for one exact version.

mod expected;
mod injector;
mod leaving;
mod multi;
mod receive;
mod report;

use rxm_buffers::BytePool;
use slab::Slab;

pub use self::expected::SHORT;
pub use self::injector::Injector;
pub use self::leaving::Leaving;
pub use self::multi::Carved;
use self::multi::Multi;
pub use self::receive::{Receive, check_destination, check_writable};
pub use self::report::{Audience, Report};
use crate::CompletionQueue;

/// The most memory that idle buffers for copies may hold.
const POOL_LIMIT: usize = 16 << 20;

/// The most memory in copies that may wait for one peer before more are refused.
pub const MAX_COPIED: usize = 64 << 20;

/// One endpoint's completions, multi-receive buffers and buffers for copies.
#[derive(Debug)]
pub struct Ledger {
    /// What the user has yet to read.
    pub completions: CompletionQueue,
    /// Buffers for copies.
    pub pool: BytePool,
    multis: Slab<Multi>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self::new()
    }
}

impl Ledger {
    /// An empty ledger.
    pub fn new() -> Self {
        Self {
            completions: CompletionQueue::new(),
            pool: BytePool::new(POOL_LIMIT),
            multis: Slab::new(),
        }
    }

    /// Ends an operation.
    #[inline(always)]
    pub fn deliver(&mut self, report: Report) {
        let Report {
            completion,
            audience,
            multi,
        } = report;
        if audience == Audience::Nobody {
            completion.discard();
        } else if audience == Audience::User || completion.error.is_some() {
            self.completions.push(completion);
        } else {
            self.completions.count_success(completion.operation);
            completion.discard();
        }
        if let Some(multi) = multi {
            self.close_piece(multi);
        }
    }
}
