//! Ending links, in the order that keeps memory safe.
//!
//! A link's queue pair is stopped at once. The next poll empties the completion queue, so that what
//! had arrived is delivered; destroys the queue pair; and only then hands memory back.

use rxm_verbs::Status;

use super::connection::State;
use super::errors::error_of;
use super::lane::{Held, Lane, Work};
use super::{POLL_BATCH, VerbsTransport};
use crate::{Error, ErrorKind, Event, Handler, Link};

impl VerbsTransport {
    /// Ends a link. With a `failure` its owner will hear of it, and without, will not.
    #[cold]
    pub(super) fn end(&mut self, link: Link, failure: Option<Error>) {
        let before = self.connections.state(link);
        let Some(connection) = self
            .connections
            .get(link)
            .filter(|_| before != State::Vacant)
        else {
            return;
        };
        if !before.is_live() && failure.is_some() {
            return;
        }
        let delivers = before == State::Open && failure.is_some();
        connection.failure = failure;
        let lane = connection.lane;
        self.connections.set_state(
            link,
            if delivers {
                State::Broken
            } else {
                State::Ended
            },
        );
        if before.is_live() {
            self.ending.push(link);
            self.attention = true;
            self.leave_lane(link, lane);
            self.manager.close(link);
        }
    }

    fn leave_lane(&mut self, link: Link, index: usize) {
        if !self.xrc.as_mut().is_some_and(|xrc| xrc.leave(link)) {
            return self.stop_lane(index);
        }
        // Only the end of the queue pair takes a transfer's memory back from the device.
        let is_ours = |id: usize| self.transfers.running[id].link == link;
        if self
            .lanes
            .get(index)
            .is_some_and(|lane| !lane.broken && transfers_of(lane).any(is_ours))
        {
            let text = "another link on the same XRC initiator ended in the middle of a transfer";
            self.break_lane(index, &Error::new(ErrorKind::Disconnected, text));
        }
    }

    fn stop_lane(&mut self, index: usize) {
        if let Some(lane) = self.lanes.get_mut(index).filter(|lane| !lane.broken) {
            lane.broken = true;
            // It fails only on a device that is gone, whose queue pairs have stopped anyway.
            let _ = lane.queue_pair.set_error();
        }
    }

    #[cold]
    pub(super) fn break_lane(&mut self, index: usize, error: &Error) {
        self.stop_lane(index);
        for link in self.lanes[index].links.clone() {
            self.end(link, Some(error.clone()));
        }
    }

    #[cold]
    pub(super) fn request_failed(&mut self, index: usize, status: Status) {
        let lane = &self.lanes[index];
        if status == Status::REM_ACCESS_ERR {
            // Transfers are signalled, so those before the refused one have been retired.
            let oldest = transfers_of(lane).next();
            oldest
                .into_iter()
                .for_each(|id| self.transfers.running[id].refused = true);
        }
        if !lane.broken {
            self.break_lane(index, &error_of(status));
        }
    }

    #[cold]
    pub(super) fn receive_failed(&mut self, link: Link, status: Status) {
        if self.connections.state(link).is_live() {
            self.end(link, Some(error_of(status)));
        }
    }

    /// Ends every link, and refuses new ones.
    #[cold]
    pub(super) fn die(&mut self, error: Error) {
        if self.dead.is_none() {
            self.wakeups
                .silence(self.manager.descriptor(), &self.mailbox);
            for link in self
                .connections
                .links(|connection| connection.state().is_live())
            {
                self.end(link, Some(error.clone()));
            }
            self.dead = Some(error);
        }
    }

    /// Releases the links that have ended, and reports those that failed.
    pub(super) fn release_ended(&mut self, handler: &mut impl Handler) {
        while !self.ending.is_empty() {
            let stopped = std::mem::take(&mut self.ending);
            // Bounded, because live links keep adding to the queue.
            for _ in 0..=self.completion_pool.capacity() / POLL_BATCH + 1 {
                let prefetched = self.prefetched > 0;
                if self.take_completions(handler) < POLL_BATCH && !prefetched {
                    break;
                }
            }
            stopped
                .into_iter()
                .for_each(|link| self.release(link, handler));
            self.note_freed_room();
        }
    }

    fn release(&mut self, link: Link, handler: &mut impl Handler) {
        let mut connection = self.connections.remove(link);
        let error = connection
            .failure
            .clone()
            .unwrap_or_else(|| Error::new(ErrorKind::Disconnected, "the link was closed"));
        for &exposure in &connection.exposures {
            self.exposures[exposure].shut();
        }
        if let Some(xrc) = &mut self.xrc {
            xrc.release(link);
        }
        if let Some(lane) = self.lanes.get_mut(connection.lane) {
            lane.links.retain(|&other| other != link);
            if lane.links.is_empty() {
                let lane = self.lanes.remove(connection.lane);
                self.dismantle(lane, &error);
            }
        }
        for &exposure in &connection.exposures {
            self.abandon_exposure(exposure, &error);
        }
        if let Some(packet) = connection.open.take() {
            self.pool.give(packet.slot);
        }
        if let Some(failure) = connection.failure {
            handler.event(link, Event::Closed(failure));
        }
    }

    fn dismantle(&mut self, lane: Lane, error: &Error) {
        let transfers: Vec<_> = transfers_of(&lane).collect();
        self.connections.remove_queue_pair(lane.queue_pair.number());
        drop(lane.queue_pair);
        transfers
            .into_iter()
            .for_each(|id| self.fail_transfer(id, error));
        for (_, held) in lane.flight {
            if let Held::Slot(slot) = held {
                self.pool.give(slot);
            }
        }
        for work in lane.backlog {
            if let Work::Packet(packet, _) = work {
                self.pool.give(packet.slot);
            }
        }
    }
}

/// The lane's unfinished transfers, oldest first.
fn transfers_of(lane: &Lane) -> impl Iterator<Item = usize> {
    let posted = lane.flight.iter().filter_map(|(_, held)| match held {
        Held::Transfer(id) => Some(*id),
        _ => None,
    });
    posted.chain(lane.backlog.iter().filter_map(|work| match work {
        Work::Transfer(id) => Some(*id),
        _ => None,
    }))
}
