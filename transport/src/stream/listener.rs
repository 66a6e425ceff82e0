//! Incoming connections, until their request arrives.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{Shutdown, SocketFlags, accept_with};

use super::Stream;
use super::connection::State;
use super::pipe::Pipe;
use crate::fork::Descriptor;
use crate::{Error, Handler, Link};

/// The listener's name in epoll, which no link has.
pub(super) const LISTENER: u64 = u64::MAX;
/// The most connections taken in one poll.
const ACCEPTS: usize = 64;
/// How long connections stay in the kernel's queue after we ran out of descriptors or memory.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Listener {
    /// `None` once the address has been given up.
    socket: Option<Descriptor>,
    pub(super) paused_until: Option<Duration>,
    /// Oldest first. A connector sends its request when it next polls, which may be much later,
    /// so these have no deadline: they give way when their place is needed.
    half_open: VecDeque<(Link, Duration)>,
}

impl Listener {
    pub(super) fn new(socket: Descriptor, epoll: &OwnedFd) -> Result<Self, Error> {
        // The kernel lowers the backlog to its own limit.
        rustix::net::listen(&socket, i32::MAX)
            .and_then(|()| epoll::add(epoll, &socket, EventData::new_u64(LISTENER), EventFlags::IN))
            .map_err(|cause| Error::system("listening", cause))?;
        Ok(Self {
            socket: Some(socket),
            paused_until: None,
            half_open: VecDeque::new(),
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
        self.paused_until = None;
        if let Some(socket) = self.socket.take() {
            // Closing would do neither while a child that is just starting still has the socket.
            let _ = epoll::delete(epoll, &socket);
            let _ = rustix::net::shutdown(&socket, Shutdown::Both);
        }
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
        for _ in 0..ACCEPTS {
            let Some(listener) = &self.listener.socket else {
                return;
            };
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            match Descriptor::open(|| accept_with(listener, flags)) {
                Ok(socket) => self.admit_one(socket, now, handler),
                Err(Errno::AGAIN) => return,
                Err(Errno::CONNABORTED | Errno::INTR) => {}
                Err(_) => return self.make_way(now),
            }
        }
    }

    fn admit_one(&mut self, socket: Descriptor, now: Duration, handler: &mut impl Handler) {
        let Ok(pipe) = P::adopt(&self.config, socket) else {
            return;
        };
        let link = self.insert(State::Arriving, pipe);
        self.listener.half_open.push_back((link, now));
        self.service(link, handler);
        self.settle(link);
        if self.listener.half_open.len() > self.config.max_half_open
            && let Some(&(oldest, _)) = self.listener.half_open.front()
        {
            self.remove(oldest);
        }
    }

    /// Drops a connection that has long been silent, or else waits for resources to come free.
    fn make_way(&mut self, now: Duration) {
        match self.listener.half_open.front() {
            Some(&(oldest, since)) if now.saturating_sub(since) >= self.config.liveness => {
                drop(self.remove(oldest))
            }
            _ => self.listener.pause(&self.epoll, Some(now + PAUSE)),
        }
    }
}
