//! Peers: what a handle stands for, and the operations on it.
//!
//! A *named* peer is whoever listens at an address now. A *stranger* only connected to us, and is
//! one life of one endpoint. A name that turns out to lead to an endpoint with which another slot
//! has a session becomes an *alias* of that slot, its *home*.
//!
//! Messages are matched by their sender's slot, and not by a handle. A peer that connects first gets
//! its slot then, so naming it later costs its waiting messages nothing. Each endpoint has an address
//! vector of its own, which keeps it free of locks; the provider maps a shared one onto them.

mod alias;
mod cancel;
mod directory;
mod events;
mod handles;
mod loss;
mod open;
mod search;
mod statistics;
mod table;

pub(crate) use self::cancel::CancelIndex;
pub(crate) use self::directory::Directory;
pub(crate) use self::events::Events;
pub use self::events::PeerEvent;
pub(crate) use self::search::{Search, Searches};
pub use self::statistics::{LinkState, PeerInfo};
pub(crate) use self::table::Peers;
use crate::Error;
/// A loss of messages that the user may not have heard of.
#[derive(Debug)]
struct Gap {
    error: Error,
    /// Names the first completion that tells of the session's end.
    first_failure: u64,
}

/// What the handles of one slot stand for, and what they admit.
#[derive(Debug)]
pub(crate) struct Handles {
    /// It is on the list of peers to serve.
    is_marked: bool,
    /// A post has to be checked further: there is no session, or there is a gap to report.
    gated: bool,
    /// The user has asked for a session that has not opened yet.
    wanted: bool,
    /// Its latest life ended without closing, and dead sources are watched.
    has_died: bool,
    gap: Option<Box<Gap>>,
    /// The slots whose home this is.
    aliases: Vec<u32>,
}

impl Handles {
    pub(crate) fn new() -> Self {
        Self {
            is_marked: false,
            gated: true,
            wanted: false,
            has_died: false,
            gap: None,
            aliases: Vec::new(),
        }
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.wanted
    }

    pub(crate) fn has_aliases(&self) -> bool {
        !self.aliases.is_empty()
    }
}
