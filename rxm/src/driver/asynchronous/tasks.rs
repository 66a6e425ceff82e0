//! Which future each completion belongs to, and what happens when that future has been dropped.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};

use rxm_queues::Envelope;
use slab::Slab;

use crate::ledger::Receive;
use crate::{Completion, ErrorKind, Label, Memory, Operation, Options, Peer, Select, Tag};

/// The most failures of dropped operations that are kept for `close` to report.
const MAX_UNHEARD_FAILURES: usize = 64;

/// Names a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key(usize);

impl Key {
    pub(super) fn of(context: u64) -> Option<Self> {
        Some(Self(context.checked_sub(1)? as usize))
    }

    /// Its operation's context. Zero is that of a gap report, which has no task.
    pub(super) fn context(self) -> u64 {
        self.0 as u64 + 1
    }
}

/// What a receive asked for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wanted {
    pub(super) source: Option<Peer>,
    pub(super) select: Select,
    /// The most that it may allocate, if it brings no memory.
    pub(super) most: Option<usize>,
}

impl Wanted {
    fn accepts(self, origin: Origin) -> bool {
        let envelope = Envelope {
            source: origin.peer.slot(),
            tag: origin.tag,
        };
        self.source.is_none_or(|source| source == origin.peer)
            && self.select.pattern(None).matches(envelope)
    }
}

/// What a receive has matched.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    pub(super) peer: Peer,
    pub(super) tag: Option<Tag>,
}

impl Origin {
    /// Nothing unless the completion is, or will be, that of a message.
    pub(super) fn of(completion: &Completion) -> Option<Self> {
        let arrives = completion
            .error
            .as_ref()
            .is_none_or(|error| error.kind() == ErrorKind::Truncated);
        let peer = completion
            .peer
            .filter(|_| arrives && completion.operation == Operation::Receive)?;
        Some(Self {
            peer,
            tag: completion.tag,
        })
    }
}

#[derive(Debug)]
enum Owner {
    Future(Option<Waker>),
    Nobody,
    /// A dropped receive, whose message waits for another.
    Orphan(Origin),
    /// A dropped receive, whose message goes to this one.
    Heir(Key),
}

#[derive(Debug)]
struct Task {
    serial: u64,
    owner: Owner,
    wanted: Option<Wanted>,
    result: Option<Completion>,
    /// For a receive that is not posted, because it gets a dropped one's message: its memory.
    inherits: Option<(Origin, Memory)>,
}

/// The dropped receives that have a message, by the order in which they were posted.
#[derive(Debug, Default)]
struct Orphans {
    by_age: BTreeMap<u64, Key>,
    by_tag: BTreeMap<(Option<u64>, u64), Key>,
}

impl Orphans {
    fn insert(&mut self, serial: u64, tag: Option<Tag>, key: Key) {
        self.by_age.insert(serial, key);
        self.by_tag.insert((tag.map(|it| it.0), serial), key);
    }

    fn remove(&mut self, serial: u64, tag: Option<Tag>) {
        self.by_age.remove(&serial);
        self.by_tag.remove(&(tag.map(|it| it.0), serial));
    }

    fn with_tag(&self, tag: Option<Tag>) -> impl Iterator<Item = Key> {
        let tag = tag.map(|it| it.0);
        self.by_tag
            .range((tag, 0)..=(tag, u64::MAX))
            .map(|(_, &key)| key)
    }
}

#[derive(Debug, Default)]
pub(super) struct Tasks {
    all: Slab<Task>,
    opened: u64,
    orphans: Orphans,
    unheard_failures: Vec<Completion>,
}

impl Tasks {
    pub(super) fn open(&mut self, wanted: Option<Wanted>) -> Key {
        self.opened += 1;
        let owner = Owner::Future(None);
        Key(self.all.insert(Task {
            serial: self.opened,
            owner,
            wanted,
            result: None,
            inherits: None,
        }))
    }

    pub(super) fn forget(&mut self, key: Key) {
        self.all.remove(key.0);
    }

    pub(super) fn complete(&mut self, completion: Completion) {
        match Key::of(completion.context) {
            Some(key) => self.deliver(key, completion),
            None => self.go_unheard(completion),
        }
    }

    fn deliver(&mut self, mut key: Key, completion: Completion) {
        while let Owner::Heir(heir) = self.all[key.0].owner {
            self.forget(key);
            key = heir;
        }
        let task = &mut self.all[key.0];
        match &mut task.owner {
            Owner::Future(waker) => {
                waker.take().into_iter().for_each(Waker::wake);
                task.result = Some(completion);
            }
            Owner::Orphan(_) if Origin::of(&completion).is_some() => task.result = Some(completion),
            _ => {
                if let Owner::Orphan(origin) = task.owner {
                    self.orphans.remove(task.serial, origin.tag);
                }
                self.forget(key);
                self.go_unheard(completion);
            }
        }
    }

    fn go_unheard(&mut self, completion: Completion) {
        let matters = completion.error.is_some() && completion.operation != Operation::Receive;
        if matters && self.unheard_failures.len() < MAX_UNHEARD_FAILURES {
            let mut failure = completion;
            failure.memory = Memory::None;
            self.unheard_failures.push(failure);
        }
    }

    pub(super) fn take_unheard_failures(&mut self) -> Vec<Completion> {
        std::mem::take(&mut self.unheard_failures)
    }

    pub(super) fn poll(&mut self, key: Key, waker: &Waker) -> Poll<Completion> {
        let task = &mut self.all[key.0];
        let Some(completion) = task.result.take() else {
            task.owner = Owner::Future(Some(waker.clone()));
            return Poll::Pending;
        };
        let Task {
            inherits, wanted, ..
        } = self.all.remove(key.0);
        Poll::Ready(match (inherits, wanted.and_then(|it| it.most)) {
            (None, _) => completion,
            (Some((_, memory)), None) => copy_into(completion, memory),
            (Some(_), Some(most)) => {
                let memory = vec![0; completion.len.min(most)];
                copy_into(completion, memory.into())
            }
        })
    }

    pub(super) fn is_posted_receive(&self, key: Key) -> bool {
        let task = &self.all[key.0];
        task.wanted.is_some() && task.result.is_none() && task.inherits.is_none()
    }

    /// Disowns a task. If it has a message, or will, it becomes an orphan and this returns which.
    pub(super) fn abandon(
        &mut self,
        key: Key,
        in_flight: impl FnOnce() -> Option<Origin>,
    ) -> Option<Origin> {
        let task = &mut self.all[key.0];
        let origin = match (&task.result, task.inherits.take()) {
            (Some(completion), _) => Origin::of(completion),
            (None, Some((origin, _))) => Some(origin),
            (None, None) => task.wanted.and_then(|_| in_flight()),
        };
        task.owner = origin.map_or(Owner::Nobody, Owner::Orphan);
        let (serial, result) = (task.serial, task.result.take());
        if let Some(origin) = origin {
            self.orphans.insert(serial, origin.tag, key);
        }
        result
            .into_iter()
            .for_each(|completion| self.deliver(key, completion));
        origin
    }

    pub(super) fn orphan_for(&self, wanted: Wanted) -> Option<Key> {
        let accepted = |key: &Key| matches!(self.all[key.0].owner, Owner::Orphan(origin) if wanted.accepts(origin));
        match wanted.select.exact() {
            Some(tag) => self.orphans.with_tag(tag).find(accepted),
            None => self.orphans.by_age.values().copied().find(accepted),
        }
    }

    pub(super) fn take_cancelled(&mut self, key: Key) -> Memory {
        self.all[key.0]
            .result
            .take()
            .map_or(Memory::None, |cancelled| cancelled.memory)
    }

    /// Has the message of `orphan` end up in `memory`, as the result of `heir`.
    pub(super) fn bequeath(&mut self, orphan: Key, heir: Key, memory: Memory) {
        let task = &mut self.all[orphan.0];
        let Owner::Orphan(origin) = std::mem::replace(&mut task.owner, Owner::Heir(heir)) else {
            unreachable!("only an orphan has a message to leave");
        };
        let (serial, result) = (task.serial, task.result.take());
        self.orphans.remove(serial, origin.tag);
        let task = &mut self.all[heir.0];
        (task.serial, task.inherits) = (serial, Some((origin, memory)));
        result
            .into_iter()
            .for_each(|completion| self.deliver(orphan, completion));
    }
}

/// Completes a receive into `memory` with the message that another receive got.
fn copy_into(received: Completion, memory: Memory) -> Completion {
    let receive = Receive::new(None, memory, Options::new(received.context));
    let label = Label::new(received.tag, received.data);
    let mut report = receive.matched(received.peer, label, received.len as u64);
    report.completion.life = received.life;
    let parts = match &received.memory {
        Memory::Buffer(buffer) => std::slice::from_ref(buffer),
        Memory::List(parts) => parts,
        _ => &[],
    };
    let mut offset = 0;
    for part in parts {
        report.fill(offset, part);
        offset += part.len();
    }
    report.completion.error = received.error.or(report.completion.error);
    report.completion
}
