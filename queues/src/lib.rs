//! Tag matching, completions and counters for message endpoints.
//!
//! An arriving message carries an [`Envelope`]; a receive asks for a [`Pattern`]. [`Posted`] holds
//! the receives that wait for a message and [`Unexpected`] the messages that wait for a receive.
//! Both answer with the oldest match, and know nothing of what they hold.
//!
//! Entries are hashed only once a search has passed over them. Traffic that arrives in the order
//! in which it was asked for is never hashed, and any other exact tag takes amortised constant
//! time. The hash is randomly seeded, since peers choose the tags.
//!
//! ```
//! use rxm_queues::{Envelope, Pattern, Posted, Tag, Unexpected};
//!
//! let mut posted = Posted::new();
//! let mut unexpected = Unexpected::new();
//! posted.push(Pattern::tagged(None, Tag(0x10), 0x0f), "any of 0x10 to 0x1f");
//!
//! assert_eq!(posted.take(Envelope::tagged(3, Tag(0x17))), Some("any of 0x10 to 0x1f"));
//!
//! let early = Envelope::tagged(3, Tag(0x20));
//! assert_eq!(posted.take(early), None);
//! unexpected.push(early, b"payload");
//! let id = unexpected.find(Pattern::tagged(Some(3), Tag(0x20), 0)).unwrap();
//! assert_eq!(unexpected.remove(id), Some((early, b"payload")));
//! ```
#![warn(missing_debug_implementations)]
#![forbid(unsafe_code)]

mod answers;
mod arena;
mod completion;
mod completion_queue;
mod entries;
mod fifo;
mod index;
pub mod matching;
mod pattern;
mod posted;
mod request;
mod statistics;
mod unexpected;

pub use answers::{Claim, Closed, MessageInfo};
pub use completion::{Completion, Operation};
pub use completion_queue::CompletionQueue;
pub use pattern::{Envelope, Pattern, Tag};
pub use posted::{Matched, Posted};
pub use request::{Label, Life, Options, Select, Untagged};
pub use rxm_base::{Counter, Error, ErrorKind, Failure};
pub use statistics::{ErrorCounts, Statistics};
pub use unexpected::{Unexpected, UnexpectedId};
