//! What all ids of a machine share.

use std::collections::{HashMap, VecDeque};

use super::{Counters, Transmit};
use crate::mad::{Datagram, Ids, Message, Rej, Subject};
use crate::{CommId, Gid, Guid, Handle, Path, Port, Psn, Qpn, RejectReason, Report};

/// A name by which a datagram can mean an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// Our communication id.
    Local(CommId),
    /// The peer's. A REQ that repeats it is a duplicate.
    Remote(Guid, CommId),
    /// The peer's queue pair. A new connection that repeats it shows the old one to be stale.
    QueuePair(Guid, Qpn),
    /// A look-up being answered. It carries no GUID, so the sender's GID and LID stand in.
    Lookup(Gid, u16, CommId),
}

#[derive(Debug)]
pub(super) struct Context {
    pub(super) port: Port,
    pub(super) names: HashMap<Key, Handle>,
    pub(super) transmits: VecDeque<Transmit>,
    pub(super) reports: VecDeque<Report>,
    pub(super) counters: Counters,
    random: u64,
}

impl Context {
    pub(super) fn new(port: Port, seed: u64) -> Self {
        Self {
            port,
            names: HashMap::new(),
            transmits: VecDeque::new(),
            reports: VecDeque::new(),
            counters: Counters::default(),
            random: seed,
        }
    }

    /// 32 bits from a linear congruential generator; the low half of its state is the weak one.
    pub(super) fn random(&mut self) -> u32 {
        self.random = self
            .random
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.random >> 32) as u32
    }

    /// A random starting PSN keeps a queue pair from taking packets of its number's earlier life.
    pub(super) fn random_psn(&mut self) -> Psn {
        Psn(self.random() >> 8)
    }

    pub(super) fn issue_comm_id(&mut self, handle: Handle) -> CommId {
        loop {
            let id = CommId(self.random());
            if id.0 != 0 && self.find(Key::Local(id)).is_none() {
                self.names.insert(Key::Local(id), handle);
                return id;
            }
        }
    }

    pub(super) fn find(&self, key: Key) -> Option<Handle> {
        self.names.get(&key).copied()
    }

    /// Sends a datagram that expects no answer.
    pub(super) fn send(&mut self, path: &Path, transaction: u64, message: Message) {
        let datagram = Datagram {
            transaction,
            message,
        };
        self.transmits.push_back(Transmit {
            path: *path,
            datagram,
            waiter: None,
        });
    }

    /// Refuses a REQ or REP on the application's behalf. `ids` are those of the refusal.
    pub(super) fn refuse(
        &mut self,
        to: &Path,
        transaction: u64,
        ids: Ids,
        subject: Subject,
        reason: RejectReason,
    ) {
        self.counters.refused += 1;
        self.send(
            to,
            transaction,
            Message::Rej(Rej {
                ids,
                subject,
                reason,
                ..Rej::default()
            }),
        );
    }
}
