//! Running the tasks that a poll has made ready one after another, on the poller's thread.
//!
//! Tokio rouses another worker whenever a task yields or wakes two others. For tasks that only post
//! their next operation, that and the fight for the endpoint's lock take longer than the work. So they
//! are woken one at a time, each by the one before it, when that begins to wait again. No other worker
//! can take such a task, so it must not be woken sooner.
//!
//! Tokio also rouses a worker for the fourth task of such a chain, unless one has used up its budget.
//! So every third is the poller, which does that. When no task is ready it wakes the *usher*, a task
//! that only wakes the poller.
//!
//! Nothing but speed depends on these habits of Tokio's. The poller also yields in the usual way, so it
//! runs again in any case. If the tasks are slow or one waits for something else, the others are woken
//! at once, and so they are when the watcher polls.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::{Duration, Instant};

/// The tasks between two runs of the poller.
const IN_A_ROW: u8 = 2;
/// What rousing a worker costs. A round may take this long, and the time for its tasks.
const FOR_A_ROUND: Duration = Duration::from_micros(10);
/// Tasks that take longer in the mean gain from several threads.
const FOR_A_TASK: Duration = Duration::from_micros(2);
/// A task gets another nanosecond for so many bytes, since its post may have to copy as many.
const BYTES_PER_NANO: usize = 4;
/// The poller yields in the usual way this often, so that some worker looks for I/O.
const YIELD_EVERY: Duration = Duration::from_millis(4);
/// It takes so many rounds that end in time to make up for one that does not.
const HITS_PER_MISS: u32 = 4;
/// So many of those are put down to a thread that was interrupted.
const FREE_MISSES: u32 = 2;
/// At most 2 to the power of this many rounds are left to the runtime between two tries.
const LONGEST_BACKOFF: u32 = 8;

/// How the poller gets to run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Handoff {
    /// It yields in the usual way.
    Yield,
    /// It uses up its budget, and yields in case the task that it wakes does not pass the turn on.
    ToTask,
    /// It only uses up its budget.
    ToUsher,
}

/// The tasks that one poll has made ready.
#[derive(Debug)]
struct Round {
    /// When those that have been woken should be done.
    due: Instant,
    /// The one that has the turn.
    runner: usize,
    /// How many more get the turn before the poller, with the runner.
    turns: u8,
    /// The poller has found the turn still with a task. Tokio ends a yield early now and then.
    has_waited: bool,
    /// Only then is any task held back, and the round judged.
    has_several: bool,
}

/// Tells tasks apart, without the cost of keeping a clone. A mistake only passes the turn on early.
#[inline]
fn id_of(task: &Waker) -> usize {
    task.data().addr()
}

#[derive(Debug)]
pub(super) struct Relay {
    /// With one worker there is nobody to rouse.
    has_workers: bool,
    round: Option<Round>,
    /// The round's tasks that have not been woken.
    held: VecDeque<Waker>,
    /// The tasks that have used up their budget since the latest poll.
    yielded: Vec<Waker>,
    for_a_task: Duration,
    /// The rounds in time that it would take to make up for the others.
    debt: u32,
    to_skip: u32,
    next_yield: Instant,
    /// Each of the two leaves its waker here while it waits for its turn.
    poller: Option<Waker>,
    usher: Option<Waker>,
}

/// For the poller.
impl Relay {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            has_workers: workers > 1,
            round: None,
            held: VecDeque::new(),
            yielded: Vec::new(),
            for_a_task: FOR_A_TASK,
            debt: 0,
            to_skip: 0,
            next_yield: Instant::now(),
            poller: None,
            usher: None,
        }
    }

    /// Follows a poll after which the `poller` wants another. Holds back all but the first of `woken`.
    pub(super) fn begin(
        &mut self,
        woken: &mut Vec<Waker>,
        poller: &Waker,
        now: Instant,
    ) -> Handoff {
        woken.dedup_by(|one, other| one.will_wake(other));
        let has_several = woken.len() > 1;
        let skips = has_several && self.to_skip > 0;
        self.to_skip -= u32::from(skips);
        if !self.has_workers || skips || (has_several && now >= self.next_yield) {
            return self.yield_at(now);
        }
        if woken.is_empty() {
            return self.call_usher(woken, poller, now);
        }
        self.held.extend(woken.drain(1..));
        self.hand_over((&woken[0], poller), now + FOR_A_ROUND, has_several)
    }

    /// The poller runs again. `None` means that the round is over, and it is to poll.
    pub(super) fn go_on(
        &mut self,
        woken: &mut Vec<Waker>,
        poller: &Waker,
        now: Instant,
    ) -> Option<Handoff> {
        let round = self.round.as_mut()?;
        let (is_stuck, due) = (round.turns > 0, round.due);
        if is_stuck && round.has_several && !std::mem::replace(&mut round.has_waited, true) {
            return Some(self.yield_at(now));
        }
        if round.has_several && (is_stuck || now > due) {
            self.miss();
        } else if let Some(task) = self.held.pop_front() {
            let handoff = self.hand_over((&task, poller), due, true);
            woken.push(task);
            return Some(handoff);
        } else {
            self.debt = self.debt.saturating_sub(round.has_several.into());
        }
        self.end_round(woken);
        (!woken.is_empty() || now >= self.next_yield).then(|| self.yield_at(now))
    }

    fn hand_over(
        &mut self,
        (task, poller): (&Waker, &Waker),
        due: Instant,
        has_several: bool,
    ) -> Handoff {
        self.poller = Some(poller.clone());
        self.round = Some(Round {
            due: due + self.for_a_task * IN_A_ROW.into(),
            runner: id_of(task),
            turns: IN_A_ROW,
            has_waited: false,
            has_several,
        });
        Handoff::ToTask
    }

    fn call_usher(&mut self, woken: &mut Vec<Waker>, poller: &Waker, now: Instant) -> Handoff {
        match self.usher.take_if(|_| now < self.next_yield) {
            Some(usher) => {
                woken.push(usher);
                self.poller = Some(poller.clone());
                Handoff::ToUsher
            }
            None => self.yield_at(now),
        }
    }

    fn yield_at(&mut self, now: Instant) -> Handoff {
        self.next_yield = now + YIELD_EVERY;
        Handoff::Yield
    }

    fn miss(&mut self) {
        self.debt =
            (self.debt + HITS_PER_MISS).min((FREE_MISSES + 1 + LONGEST_BACKOFF) * HITS_PER_MISS);
        if let Some(excess) = (self.debt / HITS_PER_MISS).checked_sub(FREE_MISSES + 1) {
            self.to_skip = 1 << excess;
        }
    }

    #[inline]
    fn end_round(&mut self, woken: &mut Vec<Waker>) {
        if self.round.take().is_some() {
            woken.extend(self.held.drain(..));
        }
    }

    /// Wakes all the tasks that it holds.
    #[inline]
    pub(super) fn release(&mut self, woken: &mut Vec<Waker>) {
        self.end_round(woken);
        if !self.yielded.is_empty() {
            woken.append(&mut self.yielded);
        }
    }

    /// The poller stops. Its worker may be the one that waits for I/O next, so it begins again with a
    /// yield, which has another take that over.
    pub(super) fn rest(&mut self, now: Instant) {
        self.next_yield = now;
    }

    pub(super) fn dismiss_usher(&mut self, woken: &mut Vec<Waker>) {
        woken.extend(self.usher.take());
    }
}

/// For the other tasks.
impl Relay {
    /// Notes that an operation has moved `len` bytes.
    #[inline]
    pub(super) fn allow_for(&mut self, len: usize) {
        if len > 0 {
            self.for_a_task = FOR_A_TASK + Duration::from_nanos((len / BYTES_PER_NANO) as u64);
        }
    }

    /// Whether several tasks are taking turns, after which the poller flushes their posts.
    #[inline]
    pub(super) fn has_more(&self) -> bool {
        self.round.as_ref().is_some_and(|it| it.has_several)
    }

    /// Whether the caller is better woken by the poller than by a yield. What `block_on` runs is on
    /// another thread, and yields cheaply.
    pub(super) fn takes_this_task(&self) -> bool {
        self.has_workers && tokio::task::try_id().is_some()
    }

    /// Tokio would run such a task only once its worker has nothing else, which the usher prevents.
    pub(super) fn add_yielded(&mut self, woken: &mut Vec<Waker>, task: &Waker) {
        self.pass_on(woken, task);
        if !self.yielded.last().is_some_and(|it| it.will_wake(task)) {
            self.yielded.push(task.clone());
        }
    }

    /// A task is about to wait. If it has the turn, the next one gets it.
    #[inline]
    pub(super) fn pass_on(&mut self, woken: &mut Vec<Waker>, task: &Waker) {
        let next = match &mut self.round {
            Some(round) if round.turns == 0 || round.runner != id_of(task) => return,
            Some(round) => {
                let next = self.held.pop_front_if(|_| round.turns > 1);
                (round.runner, round.turns) = next
                    .as_ref()
                    .map_or((0, 0), |it| (id_of(it), round.turns - 1));
                next
            }
            // The task has polled the endpoint itself, which ended the round.
            None => None,
        };
        woken.extend(next.or_else(|| self.poller.take()));
    }

    /// The usher runs.
    pub(super) fn usher(&mut self, woken: &mut Vec<Waker>, usher: &Waker) {
        self.usher = Some(usher.clone());
        woken.extend(self.poller.take());
    }
}

#[cfg(test)]
mod tests;
