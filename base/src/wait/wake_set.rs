//! What a background thread or task sleeps on while others may use its endpoint.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::{WithheldEventFd, epoll_over, timespec};
use crate::Error;
use crate::fork::Descriptor;

const TIMER: u64 = 0;
const WORK: u64 = 1;

/// A transport's descriptors, a timer and an eventfd, behind one descriptor. Every call may be made
/// while another thread sleeps on it. None can fail, except harmlessly in a forked child.
#[derive(Debug)]
pub struct WakeSet {
    epoll: Descriptor,
    timer: Descriptor,
    wakeup: WithheldEventFd,
}

/// Why a sleep on a [`WakeSet`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// The timer, and nothing else.
    Timer,
    /// The transport or a call of [`WakeSet::wake`].
    Work,
}

impl WakeSet {
    /// A set that watches the descriptors of a `transport`.
    pub fn new<'a>(transport: impl Iterator<Item = BorrowedFd<'a>>) -> Result<Self, Error> {
        Self::open(transport).map_err(|cause| Error::system("preparing to sleep", cause))
    }

    fn open<'a>(transport: impl Iterator<Item = BorrowedFd<'a>>) -> std::io::Result<Self> {
        let epoll = epoll_over(transport.map(|fd| (fd, WORK)))?;
        let timer =
            Descriptor::open(|| timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC))?;
        let wakeup = WithheldEventFd::withheld()?;
        // Edge-triggered, so that neither has to be read.
        for (fd, number) in [(timer.as_fd(), TIMER), (wakeup.as_fd(), WORK)] {
            let edge = EventFlags::IN | EventFlags::ET;
            epoll::add(&epoll, fd, EventData::new_u64(number), edge)?;
        }
        Ok(Self {
            epoll,
            timer,
            wakeup,
        })
    }

    /// Stops or resumes watching the descriptors that the set was made with.
    pub fn mute<'a>(&self, transport: impl Iterator<Item = BorrowedFd<'a>>, muted: bool) {
        let mut interest = EventFlags::empty();
        interest.set(EventFlags::IN, !muted);
        for fd in transport {
            _ = epoll::modify(&self.epoll, fd, EventData::new_u64(WORK), interest);
        }
    }

    /// Has the timer expire once, after `delay`, which is not zero.
    pub fn set_timer(&self, delay: Duration) {
        let setting = Itimerspec {
            it_interval: Timespec::default(),
            it_value: timespec(delay),
        };
        _ = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting);
    }

    /// Ends the present sleep, or the next.
    pub fn wake(&self) {
        self.wakeup.set();
    }

    /// Sleeps until there is a reason to wake, and takes it.
    pub fn sleep(&self) -> Wake {
        // A signal only costs one more round.
        self.take(None).unwrap_or(Wake::Work)
    }

    /// Takes the reason to wake, if there is one.
    pub fn check(&self) -> Option<Wake> {
        self.take(Some(&Timespec::default()))
    }

    fn take(&self, timeout: Option<&Timespec>) -> Option<Wake> {
        let mut events = [MaybeUninit::uninit(); 8];
        match epoll::wait(&self.epoll, &mut events, timeout).ok()?.0 {
            [] => None,
            [only] if { only.data }.u64() == TIMER => Some(Wake::Timer),
            _ => Some(Wake::Work),
        }
    }
}

impl AsFd for WakeSet {
    /// It is readable while [`check`](Self::check) would find something.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
