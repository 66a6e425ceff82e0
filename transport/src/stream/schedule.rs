//! Which links a poll looks at.
//!
//! A link in use is *polled*: its pipe is asked directly, which is the fastest way to learn of a
//! packet. One that falls silent is *watched*: it costs nothing until epoll names its socket.

use std::mem::MaybeUninit;
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};

use super::connection::Connection;
use super::inbox::End;
use super::listener::LISTENER;
use super::pipe::{Awaiting, Pipe};
use super::{Notification, Stream};
use crate::{Error, Handler, Idle, Link};

/// A polled link is watched again after one to two of these without traffic.
const SWEEP: Duration = Duration::from_millis(10);
/// The longest time between two rounds of upkeep.
const UPKEEP: Duration = Duration::from_secs(1);
/// The same, once a link has to fail fast.
const HURRIED_UPKEEP: Duration = Duration::from_millis(150);
/// The most sockets served in one poll.
const EVENTS: usize = 64;

#[derive(Default)]
pub(super) struct Schedule {
    pub(super) polled: Vec<Link>,
    tended: Vec<Link>,
    /// The polls to let pass before epoll is asked.
    pub(super) countdown: u32,
    /// The sweeps for which epoll is still asked in every poll, because a watched link is in use.
    eager_sweeps: u8,
    /// Another transport of the endpoint has links, which a system call in each poll would slow.
    others_have_links: bool,
    is_hurried: bool,
    next_sweep: Duration,
    next_upkeep: Duration,
}

impl Schedule {
    pub(super) fn hurry_upkeep(&mut self) {
        if !std::mem::replace(&mut self.is_hurried, true) {
            self.next_upkeep = Duration::ZERO;
        }
    }

    fn start_polling<P>(&mut self, connection: &mut Connection<P>) {
        connection.attention.polled = true;
        self.polled.push(connection.link);
    }

    pub(super) fn enlist<P>(&mut self, connection: &mut Connection<P>) {
        if !std::mem::replace(&mut connection.attention.tended, true) {
            self.tended.push(connection.link);
        }
    }
}

impl<P: Pipe> Connection<P> {
    /// Notes traffic, and says whether the link is being polled.
    #[inline]
    pub(super) fn mark_used(&mut self) -> bool {
        self.attention.used_since_sweep = true;
        self.attention.used_since_upkeep = true;
        self.attention.polled
    }

    pub(super) fn register(
        &mut self,
        epoll: &impl std::os::fd::AsFd,
        interest: Option<EventFlags>,
    ) -> Result<(), Error> {
        let data = EventData::new_u64(self.link.to_word());
        match (self.attention.interest, interest) {
            (old, new) if old == new => Ok(()),
            (_, None) => epoll::delete(epoll, &self.pipe),
            (None, Some(flags)) => epoll::add(epoll, &self.pipe, data, flags),
            (Some(_), Some(flags)) => epoll::modify(epoll, &self.pipe, data, flags),
        }
        .map_err(|cause| Error::system("watching a socket", cause))?;
        self.attention.interest = interest;
        Ok(())
    }
}

impl<P: Pipe> Stream<P> {
    pub(crate) fn has_links(&self) -> bool {
        self.links.len() > 0
    }

    pub(crate) fn set_others_have_links(&mut self, others_have_links: bool) {
        self.schedule.others_have_links = others_have_links;
    }

    /// Makes sure that the next news of a link in use is noticed soon.
    #[inline(never)]
    pub(super) fn settle(&mut self, link: Link) {
        let Some(connection) = self.links.get(link) else {
            return;
        };
        if connection.mark_used() {
            return;
        }
        if !connection.state.has_pipe() && connection.pipe.awaiting() == Awaiting::Retry {
            return;
        }
        if connection.attention.paused {
            if connection.has_output() {
                (self.schedule.eager_sweeps, self.schedule.countdown) = (2, 0);
            }
            return self.watch_paused(link);
        }
        if connection.attention.interest.is_some()
            && connection.state.has_pipe()
            && self.schedule.polled.len() < P::MAX_POLLED
        {
            connection.pipe.unwatch();
            return self.schedule.start_polling(connection);
        }
        (self.schedule.eager_sweeps, self.schedule.countdown) = (2, 0);
        if !self.watch(link)
            && let Some(connection) = self.links.get(link)
        {
            self.schedule.start_polling(connection);
        }
    }

    /// Leaves a link to epoll. Returns `false` if it has work that epoll would not show.
    fn watch(&mut self, link: Link) -> bool {
        let Some(connection) = self.links.get(link) else {
            return true;
        };
        self.schedule.enlist(connection);
        let wants_room = connection.has_output();
        let mut interest = EventFlags::IN;
        interest.set(EventFlags::OUT, P::IS_SOCKET && wants_room);
        if let Err(error) = connection.register(&self.epoll, Some(interest)) {
            self.sever(link, error);
            return true;
        }
        let has_news = connection.inbox.has_unread();
        if has_news || (connection.state.has_pipe() && !connection.pipe.watch(wants_room)) {
            connection.pipe.unwatch();
            return false;
        }
        connection.attention.polled = false;
        true
    }

    /// The part of a poll that takes system calls.
    #[inline(never)]
    pub(super) fn consult(
        &mut self,
        now: Duration,
        housekeeping: bool,
        handler: &mut impl Handler,
    ) {
        if housekeeping || self.links.len() > self.schedule.polled.len() {
            self.serve_sockets(now, handler);
        }
        if self.retries.deadline().is_some_and(|due| now >= due) {
            self.retry(now, handler);
        }
        if now >= self.schedule.next_sweep {
            self.schedule.next_sweep = now + SWEEP;
            self.sweep();
        }
        if now >= self.schedule.next_upkeep {
            let longest = if self.schedule.is_hurried {
                HURRIED_UPKEEP
            } else {
                UPKEEP
            };
            self.schedule.next_upkeep = now + (self.config.liveness / 8).clamp(SWEEP, longest);
            self.tend(handler);
        }
        if housekeeping && self.config.key.is_some() {
            self.evict_overdue(now, handler);
        }
        if self.listener.paused_until.is_some_and(|until| now >= until) {
            self.listener.pause(&self.epoll, None);
        }
        self.schedule.countdown = match (self.links.len(), self.schedule.eager_sweeps) {
            (0, _) => u32::MAX,
            // Otherwise what comes for an idle endpoint is overtaken by later news for a busy one
            // of the same program, which may then close both.
            _ if P::IS_SOCKET
                && self.schedule.polled.is_empty()
                && !self.schedule.others_have_links =>
            {
                0
            }
            (_, 0) => P::PATIENCE,
            _ => 0,
        };
    }

    fn serve_sockets(&mut self, now: Duration, handler: &mut impl Handler) {
        let mut events = [MaybeUninit::uninit(); EVENTS];
        // Without a wait it cannot be interrupted, and no other error applies to our own epoll.
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()))
        else {
            return;
        };
        for event in events {
            let word = { event.data }.u64();
            let link = Link::from_word(P::KIND, word);
            if word == LISTENER {
                self.admit(now, handler);
            } else if let Some(connection) = self.links.get(link) {
                // It has had its turn in this poll, and a second would double what one poll delivers.
                if P::IS_SOCKET && connection.attention.polled {
                    continue;
                }
                if connection.state.has_pipe() {
                    connection.pipe.notice();
                }
                self.service(link, handler);
                self.settle(link);
            }
        }
    }

    /// Stops polling the links that have fallen silent.
    fn sweep(&mut self) {
        self.schedule.eager_sweeps = self.schedule.eager_sweeps.saturating_sub(1);
        let mut polled = std::mem::take(&mut self.schedule.polled);
        polled.retain(|&link| {
            let few = self.links.len() <= P::ALWAYS_POLLED;
            let Some(connection) = self.links.get(link) else {
                return false;
            };
            if !std::mem::take(&mut connection.attention.used_since_sweep) {
                return few || !self.watch(link);
            }
            self.schedule.enlist(connection);
            connection.pipe.keep_polling();
            if P::IS_SOCKET {
                // Epoll's bookkeeping delays every packet. If this fails, that is all it does.
                let _ = connection.register(&self.epoll, None);
            }
            true
        });
        self.schedule.polled = polled;
    }

    /// Forgets ended links once they are the majority, so that the list does not grow with the
    /// rate at which connections come and go.
    pub(super) fn prune_upkeep(&mut self) {
        let (tended, links) = (&mut self.schedule.tended, &mut self.links);
        if tended.len() > 2 * links.len() {
            tended.retain(|&link| links.get(link).is_some());
        }
    }

    /// Looks after the links that have been used, until they are idle and need nothing more.
    fn tend(&mut self, handler: &mut impl Handler) {
        let mut tended = std::mem::take(&mut self.schedule.tended);
        tended.retain(|&link| {
            let Some(connection) = self.links.get(link) else {
                return false;
            };
            let idle = !std::mem::take(&mut connection.attention.used_since_upkeep);
            if idle {
                connection.shrink();
            }
            let needs_more = match connection.state.has_pipe() {
                true => connection.pipe.tend(&self.config, idle),
                false => Ok(false),
            };
            match needs_more {
                Ok(needs_more) => {
                    connection.attention.tended = needs_more || !idle;
                    connection.attention.tended
                }
                Err(error) => {
                    self.sever(link, error);
                    false
                }
            }
        });
        self.schedule.tended = tended;
        self.report(handler);
    }

    pub(super) fn prepare_to_sleep(&mut self) -> Idle {
        let mut polled = std::mem::take(&mut self.schedule.polled);
        polled.retain(|&link| !self.watch(link));
        self.schedule.polled = polled;
        if !self.schedule.polled.is_empty() || !self.notifications.is_empty() {
            return Idle::Busy;
        }
        let upkeep = (!self.schedule.tended.is_empty()).then_some(self.schedule.next_upkeep);
        let timers = [
            upkeep,
            self.listener.paused_until,
            self.retries.deadline(),
            self.proof_deadline(),
        ];
        Idle::Until(timers.into_iter().flatten().min())
    }

    /// Breaks a link now. The next poll delivers what had arrived, and then reports `error`.
    #[cold]
    pub(super) fn sever(&mut self, link: Link, error: Error) {
        if let Some(connection) = self.links.get(link) {
            connection.pipe.shut();
            self.notifications
                .push_back(Notification::Severed(link, End::Closed(error)));
        }
    }
}
