//! Which future each completion belongs to, and what happens when that future has been dropped.

use std::collections::VecDeque;
use std::task::Waker;

use slab::Slab;

pub(super) use super::orphans::{Origin, Wanted};
use super::orphans::{Orphans, inherit};
use crate::ledger::release;
use crate::{Completion, Memory, Operation};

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

#[derive(Debug)]
enum Owner {
    Future(Option<Waker>),
    /// One of the messages of this stream.
    Group(Key),
    Nobody,
    /// A dropped receive, whose message waits for another.
    Orphan(Origin),
    /// The same, and its message has been claimed.
    Claim(Origin),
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
    inherits: Option<Box<(Origin, Memory)>>,
    /// For a stream: the tasks of its messages, oldest first.
    members: Option<VecDeque<Key>>,
}

#[derive(Debug, Default)]
pub(super) struct Tasks {
    all: Slab<Task>,
    opened: u64,
    orphans: Orphans,
    /// Messages that came for a multi-receive buffer whose stream has been dropped.
    strays: VecDeque<Key>,
    members: usize,
    unheard_failures: Vec<Completion>,
    woken: Vec<Waker>,
}

impl Tasks {
    #[inline]
    pub(super) fn open(&mut self, wanted: Option<Wanted>) -> Key {
        self.opened += 1;
        Key(self.all.insert(Task {
            serial: self.opened,
            owner: Owner::Future(None),
            wanted,
            result: None,
            inherits: None,
            members: None,
        }))
    }

    pub(super) fn forget(&mut self, key: Key) {
        self.all.remove(key.0);
    }

    #[inline]
    pub(super) fn take_woken(&mut self, woken: &mut Vec<Waker>) {
        if !self.woken.is_empty() {
            woken.append(&mut self.woken);
        }
    }

    #[inline]
    pub(super) fn complete(&mut self, completion: Completion) {
        match Key::of(completion.context) {
            Some(key) if self.is_group(key) && completion.operation == Operation::Receive => {
                let piece = self.open(self.all[key.0].wanted);
                self.all[piece.0].result = Some(completion);
                match self.all[key.0].owner {
                    Owner::Future(_) => self.enlist(piece, key),
                    _ => self.strays.push_back(piece),
                }
            }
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
        match task.owner {
            Owner::Future(_) | Owner::Group(_) | Owner::Claim(_) => {
                task.result = Some(completion);
                self.wake(key);
            }
            Owner::Orphan(_) if Origin::of(&completion).is_some() => task.result = Some(completion),
            _ => {
                self.orphans.remove(task.serial);
                self.forget(key);
                self.go_unheard(completion);
            }
        }
    }

    fn wake(&mut self, key: Key) {
        match &mut self.all[key.0].owner {
            Owner::Future(waker) => self.woken.extend(waker.take()),
            &mut Owner::Group(group) => self.wake(group),
            _ => {}
        }
    }

    fn go_unheard(&mut self, mut completion: Completion) {
        release(std::mem::take(&mut completion.memory));
        let is_outbound = !matches!(
            completion.operation,
            Operation::Receive | Operation::Released
        );
        let matters = completion.error.is_some() && is_outbound;
        if matters && self.unheard_failures.len() < MAX_UNHEARD_FAILURES {
            self.unheard_failures.push(completion);
        }
    }

    pub(super) fn take_unheard_failures(&mut self) -> Vec<Completion> {
        std::mem::take(&mut self.unheard_failures)
    }

    #[inline]
    pub(super) fn set_waker(&mut self, key: Key, waker: Option<&Waker>) {
        self.all[key.0].owner = Owner::Future(waker.cloned());
    }

    pub(super) fn result(&self, key: Key) -> Option<&Completion> {
        self.all[key.0].result.as_ref()
    }

    /// Ends a task that has its completion.
    #[inline]
    pub(super) fn take(&mut self, key: Key) -> Option<Finished> {
        self.result(key)?;
        let task = self.all.remove(key.0);
        Some(Finished {
            completion: task.result?,
            inherits: (task.inherits)
                .map(|it| Box::new((it.1, task.wanted.and_then(|it| it.most)))),
        })
    }

    pub(super) fn is_posted_receive(&self, key: Key) -> bool {
        let task = &self.all[key.0];
        task.wanted.is_some() && task.result.is_none() && task.inherits.is_none()
    }

    /// The message that a receive has got, or will get from a dropped one.
    pub(super) fn origin(&self, key: Key) -> Option<Origin> {
        let task = &self.all[key.0];
        match &task.result {
            Some(completion) => Origin::of(completion),
            None => task.inherits.as_ref().map(|it| it.0),
        }
    }

    /// Disowns a task. If it has a message, or one is `in_flight` for it, it becomes an orphan and
    /// this returns which.
    pub(super) fn abandon(&mut self, key: Key, in_flight: Option<Origin>) -> Option<Origin> {
        let in_flight = in_flight.filter(|_| !self.is_group(key));
        let origin = self.origin(key).or(in_flight);
        let task = &mut self.all[key.0];
        task.inherits = None;
        task.owner = origin.map_or(Owner::Nobody, Owner::Orphan);
        if let Some(origin) = origin {
            self.orphans.insert(task.serial, key, origin);
        }
        self.deliver_again(key);
        origin
    }

    /// Gives a task's completion, if it has one, to the task's new owner.
    fn deliver_again(&mut self, key: Key) {
        if let Some(completion) = self.all[key.0].result.take() {
            self.deliver(key, completion);
        }
    }

    #[inline]
    pub(super) fn orphan_for(&self, wanted: Wanted) -> Option<Key> {
        Some(self.orphans.find(wanted)?.0)
    }

    /// How many orphans there have been.
    pub(super) fn orphaned(&self) -> u64 {
        self.orphans.count
    }

    pub(super) fn peek_orphan(&self, wanted: Wanted) -> Option<(Key, Origin)> {
        self.orphans.find(wanted)
    }

    /// Hides an orphan from receives. Returns the numbers by which [`claimed`](Self::claimed) finds it.
    pub(super) fn claim(&mut self, orphan: Key, origin: Origin) -> (u32, u64) {
        let task = &mut self.all[orphan.0];
        self.orphans.remove(task.serial);
        task.owner = Owner::Claim(origin);
        (orphan.0 as u32, task.serial)
    }

    pub(super) fn claimed(&self, (index, serial): (u32, u64)) -> Option<Key> {
        let task = self.all.get(index as usize)?;
        let is_claimed = task.serial == serial && matches!(task.owner, Owner::Claim(_));
        is_claimed.then_some(Key(index as usize))
    }

    pub(super) fn discard(&mut self, claimed: Key) {
        self.all[claimed.0].owner = Owner::Nobody;
        self.deliver_again(claimed);
    }

    pub(super) fn take_cancelled(&mut self, key: Key) -> Memory {
        let cancelled = self.all[key.0].result.take();
        cancelled.map_or(Memory::None, |cancelled| cancelled.memory)
    }

    /// Has the message of `orphan` end up in `memory`, as the result of `heir`.
    pub(super) fn bequeath(&mut self, orphan: Key, heir: Key, memory: Memory) {
        let task = &mut self.all[orphan.0];
        let (Owner::Orphan(origin) | Owner::Claim(origin)) =
            std::mem::replace(&mut task.owner, Owner::Heir(heir))
        else {
            unreachable!("only an orphan has a message to leave");
        };
        let serial = task.serial;
        self.orphans.remove(serial);
        let task = &mut self.all[heir.0];
        (task.serial, task.inherits) = (serial, Some(Box::new((origin, memory))));
        self.deliver_again(orphan);
    }

    pub(super) fn make_group(&mut self, key: Key) {
        self.all[key.0].members = Some(VecDeque::new());
    }

    #[inline]
    pub(super) fn is_group(&self, key: Key) -> bool {
        self.all[key.0].members.is_some()
    }

    pub(super) fn members(&self, group: Key) -> &VecDeque<Key> {
        const NONE: &VecDeque<Key> = &VecDeque::new();
        self.all[group.0].members.as_ref().unwrap_or(NONE)
    }

    /// Makes a receive the youngest member of `group`.
    pub(super) fn enlist(&mut self, key: Key, group: Key) {
        self.all[key.0].owner = Owner::Group(group);
        self.all[group.0]
            .members
            .get_or_insert_default()
            .push_back(key);
        self.members += 1;
        if self.result(key).is_some() {
            self.wake(group);
        }
    }

    /// Gives an orphan to a multi-receive buffer's stream, in the memory that it has.
    pub(super) fn adopt(&mut self, orphan: Key, group: Key) {
        self.orphans.remove(self.all[orphan.0].serial);
        self.enlist(orphan, group);
    }

    /// Takes the member at `position` out of its group. It has to be taken or abandoned next.
    pub(super) fn dismiss(&mut self, group: Key, position: usize) -> Option<Key> {
        let key = self.all[group.0].members.as_mut()?.remove(position)?;
        self.all[key.0].owner = Owner::Future(None);
        self.members -= 1;
        Some(key)
    }

    pub(super) fn unread_pieces(&self) -> usize {
        self.members
    }

    #[inline]
    pub(super) fn next_stray(&mut self) -> Option<Key> {
        self.strays.pop_front()
    }
}

/// A task's completion, with the copy that may still be due. That is made outside the lock.
pub(super) struct Finished {
    completion: Completion,
    inherits: Option<Box<(Memory, Option<usize>)>>,
}

impl Finished {
    #[inline]
    pub(super) fn into_completion(self) -> Completion {
        match self.inherits {
            None => self.completion,
            Some(heir) => inherit(self.completion, heir.0, heir.1),
        }
    }
}
