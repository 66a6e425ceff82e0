//! Sleeping on descriptors.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use crate::Error;

/// Keeps a time-out within what the kernel takes; the sleeper then goes round again.
const LONGEST_NAP: Duration = Duration::from_secs(24 * 60 * 60);

/// The transport contract's limit.
const MAX_DESCRIPTORS: usize = 16;

/// Sleeps until one of up to 16 `descriptors` is readable, or for `nap`. A signal or a failure only
/// ends the sleep early.
pub fn sleep_on<'a>(descriptors: impl IntoIterator<Item = BorrowedFd<'a>>, nap: Duration) {
    let mut descriptors = descriptors.into_iter().peekable();
    let Some(&first) = descriptors.peek() else {
        return std::thread::sleep(nap.min(Duration::from_millis(1)));
    };
    let mut watched: [_; MAX_DESCRIPTORS] =
        std::array::from_fn(|_| PollFd::from_borrowed_fd(first, PollFlags::IN));
    let mut count = 0;
    for (place, fd) in watched.iter_mut().zip(descriptors) {
        *place = PollFd::from_borrowed_fd(fd, PollFlags::IN);
        count += 1;
    }
    _ = rustix::event::poll(&mut watched[..count], Some(&timespec(nap)));
}

/// One descriptor for everything that can give an endpoint work.
#[derive(Debug)]
pub struct Waiter {
    epoll: OwnedFd,
    timer: OwnedFd,
    timer_running: bool,
}

impl Waiter {
    /// Watches `descriptors` and a timer.
    pub fn new<'a>(descriptors: impl IntoIterator<Item = BorrowedFd<'a>>) -> Result<Self, Error> {
        Self::open(descriptors.into_iter())
            .map_err(|cause| Error::system("creating the endpoint's descriptor", cause))
    }

    fn open<'a>(mut descriptors: impl Iterator<Item = BorrowedFd<'a>>) -> rustix::io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let watch = |fd: BorrowedFd<'_>| {
            epoll::add(
                &epoll,
                fd,
                epoll::EventData::new_u64(0),
                epoll::EventFlags::IN,
            )
        };
        descriptors.try_for_each(watch)?;
        watch(timer.as_fd())?;
        Ok(Self {
            epoll,
            timer,
            timer_running: false,
        })
    }

    /// Makes it readable after `nap`, which is not zero, and forgets any earlier expiry.
    pub fn set_timer(&mut self, nap: Option<Duration>) -> std::io::Result<()> {
        if std::mem::replace(&mut self.timer_running, nap.is_some()) || nap.is_some() {
            let setting = Itimerspec {
                it_interval: timespec(Duration::ZERO),
                it_value: timespec(nap.unwrap_or_default()),
            };
            rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting)?;
        }
        Ok(())
    }
}

impl AsFd for Waiter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

fn timespec(time: Duration) -> Timespec {
    let time = time.min(LONGEST_NAP);
    Timespec {
        tv_sec: time.as_secs() as _,
        tv_nsec: time.subsec_nanos() as _,
    }
}
