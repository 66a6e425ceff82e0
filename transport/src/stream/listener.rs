//! Incoming connections, until their request arrives.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd};
use rustix::io::Errno;
use rustix::net::{Shutdown, SocketFlags, accept_with};
use rustix::process::{Resource, getrlimit};
use rxm_base::fork::Descriptor;

use super::Stream;
use super::connection::State;
use super::pipe::Pipe;
use super::proof::Proving;
use crate::key::{Terms, Unproven};
use crate::{Error, Handler, Link};

/// The listener's name in epoll, which no link has.
pub(super) const LISTENER: u64 = u64::MAX;
/// The most connections taken in one poll.
const ACCEPTS: usize = 64;
/// How long connections stay in the kernel's queue after we ran out of descriptors or memory.
const PAUSE: Duration = Duration::from_millis(100);
/// How long a shortage of descriptors lasts before connectors are told, and how long a silent
/// connection keeps its place during one.
const GRACE: Duration = Duration::from_secs(1);
/// Connections that have not greeted may hold one in this many of the process's descriptors.
const HALF_OPEN_SHARE: u64 = 4;

pub(super) struct Listener {
    /// `None` once the address has been given up.
    socket: Option<Descriptor>,
    pub(super) paused_until: Option<Duration>,
    /// Oldest first. A connector sends its request when it next polls, which may be much later,
    /// so they give way only when their place is needed, or when a proof of the key is overdue.
    half_open: VecDeque<(Link, Duration)>,
    /// Held only to be closed, so that a connection can be accepted in order to refuse it.
    spare: Option<OwnedFd>,
    /// Since when accepting has been failing.
    short_since: Option<Duration>,
}

fn spare() -> Option<OwnedFd> {
    eventfd(0, EventfdFlags::CLOEXEC).ok()
}

impl Listener {
    pub(super) fn new(socket: Descriptor, epoll: &OwnedFd, listens: bool) -> Result<Self, Error> {
        let watch = |()| epoll::add(epoll, &socket, EventData::new_u64(LISTENER), EventFlags::IN);
        if listens {
            // The kernel lowers the backlog to its own limit.
            (rustix::net::listen(&socket, i32::MAX).and_then(watch))
                .map_err(|cause| Error::system("listening", cause))?;
        }
        Ok(Self {
            socket: Some(socket),
            paused_until: None,
            half_open: VecDeque::new(),
            spare: spare(),
            short_since: None,
        })
    }

    pub(super) fn pause(&mut self, epoll: &OwnedFd, until: Option<Duration>) {
        let interest = until.map_or(EventFlags::IN, |_| EventFlags::empty());
        if let Some(socket) = &self.socket
            && epoll::modify(epoll, socket, EventData::new_u64(LISTENER), interest).is_ok()
        {
            self.paused_until = until;
        }
    }

    pub(super) fn close(&mut self, epoll: &OwnedFd) {
        (self.paused_until, self.spare) = (None, None);
        if let Some(socket) = self.socket.take() {
            // Closing would do neither while a child that is just starting still has the socket.
            let _ = epoll::delete(epoll, &socket);
            let _ = rustix::net::shutdown(&socket, Shutdown::Both);
        }
    }

    fn accept(&self) -> Result<Descriptor, Errno> {
        let socket = self.socket.as_ref().ok_or(Errno::AGAIN)?;
        Descriptor::open(|| accept_with(socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK))
    }

    fn has_connection(&self) -> bool {
        self.socket.as_ref().is_some_and(|socket| {
            let mut watched = [PollFd::new(socket, PollFlags::IN)];
            rustix::event::poll(&mut watched, Some(&Timespec::default())) != Ok(0)
        })
    }

    /// Tells the next connector that we have no descriptor for it.
    fn refuse<P: Pipe>(&mut self) -> Result<(), Errno> {
        self.spare = None;
        let refused = self.accept().map(|socket| P::turn_away(&socket));
        self.spare = spare();
        refused
    }

    pub(super) fn forget(&mut self, link: Link) {
        // Searched from both ends: the newest tends to be answered, and the oldest to be dropped.
        let at = match self.half_open.front() {
            Some(&(oldest, _)) if oldest == link => Some(0),
            _ => self.half_open.iter().rposition(|&(other, _)| other == link),
        };
        if let Some(at) = at {
            self.half_open.remove(at);
        }
    }
}

impl<P: Pipe> Stream<P> {
    pub(super) fn close_listener(&mut self) {
        self.listener.close(&self.epoll);
        for (link, _) in std::mem::take(&mut self.listener.half_open) {
            self.remove(link);
        }
    }

    pub(super) fn admit(&mut self, now: Duration, handler: &mut impl Handler) {
        let share = getrlimit(Resource::Nofile)
            .current
            .map_or(u64::MAX, |all| all / HALF_OPEN_SHARE);
        let most_half_open = share.clamp(1, self.config.max_half_open.max(1) as u64) as usize;
        for _ in 0..ACCEPTS {
            match self.listener.accept() {
                Ok(socket) => self.admit_one(socket, now, handler),
                Err(Errno::AGAIN) => {
                    self.listener.short_since = None;
                    self.listener.spare = self.listener.spare.take().or_else(spare);
                    return;
                }
                Err(Errno::CONNABORTED | Errno::INTR) => {}
                Err(_) if self.make_way(now, handler) => {}
                Err(_) => return,
            }
            if self.listener.half_open.len() > most_half_open {
                self.evict_oldest(handler);
            }
        }
    }

    fn admit_one(&mut self, socket: Descriptor, now: Duration, handler: &mut impl Handler) {
        let Ok(pipe) = P::adopt(&self.config, socket) else {
            return;
        };
        let link = self.insert(State::Arriving, pipe);
        if let Some(terms) = Terms::of(&self.config, P::KIND)
            && let Some(connection) = self.links.get(link)
        {
            connection.proving = Some(Box::new(Proving::Expecting(terms)));
        }
        self.listener.half_open.push_back((link, now));
        self.service(link, handler);
        self.settle(link);
    }

    /// Drops the connection that has been silent for longest, unless its request has just come.
    fn evict_oldest(&mut self, handler: &mut impl Handler) {
        let Some(&(oldest, _)) = self.listener.half_open.front() else {
            return;
        };
        self.service(oldest, handler);
        if let Some(connection) = self.links.get(oldest).filter(|it| it.state.is_half_open()) {
            connection.turn_down(Unproven::Dropped);
            self.remove(oldest);
        }
    }

    /// When the oldest connection must have proved the key.
    pub(super) fn proof_deadline(&self) -> Option<Duration> {
        self.config.key.as_ref()?;
        let &(_, since) = self.listener.half_open.front()?;
        Some(since.saturating_add(self.config.proof_timeout))
    }

    #[cold]
    pub(super) fn evict_overdue(&mut self, now: Duration, handler: &mut impl Handler) {
        while self.proof_deadline().is_some_and(|due| due <= now) {
            self.evict_oldest(handler);
        }
    }

    /// Deals with a lack of descriptors or memory, and says whether to go on accepting.
    fn make_way(&mut self, now: Duration, handler: &mut impl Handler) -> bool {
        // The kernel looks for a descriptor before it looks for a connection.
        if !self.listener.has_connection() {
            return false;
        }
        let has_lasted = |since: Duration| now.saturating_sub(since) >= GRACE;
        let is_lasting = has_lasted(*self.listener.short_since.get_or_insert(now));
        match self.listener.half_open.front().copied() {
            Some((_, since)) if has_lasted(since) || is_lasting => {
                self.evict_oldest(handler);
                return true;
            }
            None if is_lasting && self.listener.refuse::<P>().is_ok() => return true,
            _ => {}
        }
        self.listener.pause(&self.epoll, Some(now + PAUSE));
        false
    }
}
