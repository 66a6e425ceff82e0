//! Room for the completions of any number of queue pairs.
//!
//! One queue serves them all while it can be enlarged. cxgb4, erdma, mana and siw cannot resize a
//! queue, and every device has a largest size, so past that more queues are added.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use crate::completion::poll_through;
use crate::sys::verbs;
use crate::{Completion, CompletionChannel, CompletionQueue, Error};

/// Shares out completion queues so that none can overflow, even if every request fails at once.
#[derive(Debug)]
pub struct CompletionPool {
    members: Vec<Member>,
    channel: CompletionChannel,
    /// The entries that every queue keeps free, as for a shared receive queue.
    common: u32,
}

#[derive(Debug)]
struct Member {
    queue: CompletionQueue,
    capacity: u32,
    taken: Arc<AtomicU32>,
}

/// Entries of one queue, which are set aside until this is dropped.
#[derive(Debug)]
pub struct CompletionShare {
    queue: CompletionQueue,
    entries: u32,
    taken: Arc<AtomicU32>,
}

impl CompletionShare {
    /// The queue that has the entries.
    pub fn queue(&self) -> &CompletionQueue {
        &self.queue
    }
}

impl Drop for CompletionShare {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.entries, Ordering::Relaxed);
    }
}

impl Member {
    fn needs(&self, entries: u32) -> u32 {
        self.taken.load(Ordering::Relaxed) + entries
    }
}

impl CompletionPool {
    /// Starts with a queue of about `entries`. Each queue keeps `common` entries free.
    pub fn new(channel: &CompletionChannel, entries: u32, common: u32) -> Result<Self, Error> {
        let mut pool = Self {
            members: Vec::new(),
            channel: channel.clone(),
            common,
        };
        pool.add(entries.max(common).min(pool.ceiling()))?;
        Ok(pool)
    }

    /// The queue that it started with.
    pub fn first(&self) -> &CompletionQueue {
        &self.members[0].queue
    }

    /// The entries of all queues together.
    pub fn capacity(&self) -> usize {
        self.members.iter().map(|it| it.capacity as usize).sum()
    }

    /// Sets `entries` aside. A [`Poller`] has to [include](Poller::include) their queue.
    pub fn share(&mut self, entries: u32) -> Result<CompletionShare, Error> {
        let has_room = |it: &Member| it.needs(entries) <= it.capacity;
        let member = match self.members.iter().position(has_room) {
            Some(index) => &self.members[index],
            None => self.grow(entries)?,
        };
        member.taken.fetch_add(entries, Ordering::Relaxed);
        Ok(CompletionShare {
            queue: member.queue.clone(),
            entries,
            taken: member.taken.clone(),
        })
    }

    fn ceiling(&self) -> u32 {
        self.channel.context().limits().max_cqe
    }

    /// Sizes double, so that queues stay few.
    fn grow(&mut self, entries: u32) -> Result<&Member, Error> {
        let (index, ceiling) = (self.members.len() - 1, self.ceiling());
        let last = &mut self.members[index];
        let doubled = last.capacity.saturating_mul(2).saturating_add(1);
        let larger = doubled.max(last.needs(entries)).min(ceiling);
        if last.needs(entries) <= larger && last.queue.resize(larger).is_ok() {
            last.capacity = larger;
            return Ok(&self.members[index]);
        }
        let (same, least) = (last.capacity, self.common + entries);
        (self.add(larger.max(least))).or_else(|_| self.add((same / 2).max(least)))?;
        let added = &self.members[index + 1];
        // Its owner may have armed the others, and be about to sleep.
        added.queue.arm()?;
        Ok(added)
    }

    fn add(&mut self, capacity: u32) -> Result<(), Error> {
        let queue = CompletionQueue::new(self.channel.context(), capacity, Some(&self.channel))?;
        self.members.push(Member {
            queue,
            capacity,
            taken: Arc::new(AtomicU32::new(self.common)),
        });
        Ok(())
    }
}

/// Polls several queues as one. With a single queue, a poll is just the call into the driver.
#[derive(Debug)]
pub struct Poller {
    /// The driver's queue and function, or `all` and [`poll_each`].
    raw: *mut verbs::Cq,
    poll: verbs::PollCq,
    all: Arc<Watched>,
}

#[derive(Debug)]
struct Watched {
    queues: Vec<CompletionQueue>,
    /// Each poll starts at another queue, so that a busy one starves none.
    turn: AtomicUsize,
}

// SAFETY: `raw` points at something that `all` owns, and that is `Send` and `Sync`.
unsafe impl Send for Poller {}
// SAFETY: as above.
unsafe impl Sync for Poller {}

impl Poller {
    /// Polls `queue` alone.
    pub fn new(queue: &CompletionQueue) -> Self {
        Self {
            raw: queue.raw(),
            poll: queue.context().ops().poll_cq,
            all: Watched::new(vec![queue.clone()]),
        }
    }

    /// Polls `queue` too from now on.
    pub fn include(&mut self, queue: &CompletionQueue) {
        if !self.includes(queue.id()) {
            self.all = Watched::new([&self.all.queues[..], std::slice::from_ref(queue)].concat());
            (self.raw, self.poll) = (Arc::as_ptr(&self.all).cast_mut().cast(), poll_each);
        }
    }

    /// Whether it polls the queue with this [`id`](CompletionQueue::id).
    pub fn includes(&self, id: usize) -> bool {
        self.all.queues.iter().any(|queue| queue.id() == id)
    }

    /// Like [`CompletionQueue::poll`]. If it leaves room, it has emptied every queue.
    #[inline]
    pub fn poll(&self, into: &mut [Completion]) -> Result<usize, Error> {
        // SAFETY: the function is the one for `raw`, which `all` keeps live.
        unsafe { poll_through(self.poll, self.raw, into) }
    }

    /// [Arms](CompletionQueue::arm) every queue.
    pub fn arm(&self) -> Result<(), Error> {
        self.all.queues.iter().try_for_each(CompletionQueue::arm)
    }
}

impl Watched {
    fn new(queues: Vec<CompletionQueue>) -> Arc<Self> {
        let turn = AtomicUsize::new(0);
        Arc::new(Self { queues, turn })
    }
}

/// # Safety
/// `all` is a live [`Watched`], and `into` has `room` entries.
unsafe extern "C" fn poll_each(all: *mut verbs::Cq, room: i32, into: *mut Completion) -> i32 {
    // SAFETY: the caller's promise.
    let (all, into) = unsafe {
        let into = std::slice::from_raw_parts_mut(into, room as usize);
        (&*all.cast::<Watched>(), into)
    };
    let turn = all.turn.load(Ordering::Relaxed);
    (all.turn).store((turn + 1) % all.queues.len(), Ordering::Relaxed);
    let (earlier, later) = all.queues.split_at(turn);
    let mut count = 0;
    for queue in later.iter().chain(earlier) {
        match queue.poll(&mut into[count..]) {
            Ok(more) if count + more == into.len() => return room,
            Ok(more) => count += more,
            Err(_) => return -1,
        }
    }
    count as i32
}
