//! Links that send and do not receive.
//!
//! A paused link is never polled, so the fast poll needs no test for it.

use rustix::event::epoll::EventFlags;

use super::pipe::Pipe;
use super::{Notification, Stream};
use crate::Link;

impl<P: Pipe> Stream<P> {
    pub(super) fn set_paused(&mut self, link: Link, paused: bool) -> bool {
        let Some(connection) = self.established(link) else {
            return false;
        };
        if std::mem::replace(&mut connection.attention.paused, paused) == paused {
            return true;
        }
        if std::mem::take(&mut connection.attention.polled) {
            self.schedule.polled.retain(|&other| other != link);
        }
        self.settle(link);
        true
    }

    /// Leaves a paused link to epoll, for room to send and nothing else.
    pub(super) fn watch_paused(&mut self, link: Link) {
        let Some(connection) = self.links.get(link) else {
            return;
        };
        self.schedule.enlist(connection);
        let wants_room = connection.has_output();
        // Epoll reports a hang-up whatever the interest, so a socket that is not needed leaves it.
        let interest = match connection.pipe.is_broken() {
            true if wants_room => {
                self.set_paused(link, false);
                return;
            }
            true => None,
            false if P::IS_SOCKET => wants_room.then_some(EventFlags::OUT),
            false => Some(EventFlags::IN),
        };
        if let Err(error) = connection.register(&self.epoll, interest) {
            self.sever(link, error);
        } else if !connection.pipe.watch_room(wants_room) {
            self.notifications.push_back(Notification::Writable(link));
        }
    }
}
