//! The ways of depending on a peer, in each of which its death has to be noticed.

use std::fmt;
use std::net::SocketAddr;

use super::ping;
use crate::{Operation, Peer};

/// What a survivor waits for, from a peer that makes no progress.
#[derive(Clone, Copy, Debug)]
pub enum Waiting {
    /// A message, with nothing to send.
    Receive,
    /// The peer to fetch a large message.
    LargeSend,
    /// Room for a small message, behind more than any socket buffer or ring holds.
    QueuedSend,
}

impl Waiting {
    /// Each of them.
    pub const ALL: [Self; 3] = [Self::QueuedSend, Self::LargeSend, Self::Receive];
    const LARGE: usize = 16 << 20;
    const SMALL: usize = 16 << 10;
    const QUEUED: usize = Self::LARGE / Self::SMALL;

    /// Posts the operation that waits.
    fn begin(self, survivor: &mut Peer, victim: SocketAddr) -> Operation {
        let (verb, len, count) = self.commands();
        let post = |_| survivor.post_for(victim, &format!("{verb} tag=7 len={len}"));
        let last = (0..count)
            .map(post)
            .fold(None, |_, operation| Some(operation));
        survivor.call("sync");
        last.expect("one at least")
    }

    /// Has the peer do what was waited for.
    fn end(self, survivor: SocketAddr, peer: &mut Peer) {
        let (verb, len, count) = self.commands();
        let verb = if verb == "send" { "recv" } else { "send" };
        let post = |_| peer.post_for(survivor, &format!("{verb} tag=7 len={len}"));
        for operation in (0..count).map(post).collect::<Vec<_>>() {
            peer.done(operation);
        }
    }

    fn commands(self) -> (&'static str, usize, usize) {
        match self {
            Self::Receive => ("recv", 8, 1),
            Self::LargeSend => ("send", Self::LARGE, 1),
            Self::QueuedSend => ("send", Self::SMALL, Self::QUEUED),
        }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Receive => "a directed receive",
            Self::LargeSend => "a send of 16 MiB",
            Self::QueuedSend => "a send behind full buffers",
        })
    }
}

/// A survivor that waits for a peer which has stopped polling.
pub struct Vigil {
    /// What it waits for.
    pub waiting: Waiting,
    /// The one that waits.
    pub survivor: Peer,
    /// The one that is waited for.
    pub other: Peer,
    /// The survivor's last command, which is answered when the wait ends.
    pub operation: Operation,
}

impl Vigil {
    /// Connects the two, pauses `other`, and begins the wait.
    pub fn new(waiting: Waiting, mut survivor: Peer, mut other: Peer) -> Self {
        ping(&mut other, &mut survivor);
        other.pause();
        let operation = waiting.begin(&mut survivor, other.address);
        Self {
            waiting,
            survivor,
            other,
            operation,
        }
    }

    /// Waits for the operation to fail with an error of this kind.
    #[track_caller]
    pub fn assert_fails(&mut self, kind: &str) {
        let (waiting, answer) = (self.waiting, self.survivor.expect(self.operation, "failed"));
        assert_eq!(answer.get::<String>("kind"), kind, "{waiting}: {answer:?}");
    }

    /// Has the other peer do what was waited for, and waits for the operation to succeed.
    #[track_caller]
    pub fn assert_succeeds(&mut self) {
        self.other.resume();
        self.waiting.end(self.survivor.address, &mut self.other);
        self.survivor.done(self.operation);
    }
}
