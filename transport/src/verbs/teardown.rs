//! Ending links, in the order that keeps memory safe.
//!
//! A link's queue pair is stopped at once. The next poll empties the completion queue, so that what
//! had arrived is delivered; destroys the queue pair, or on Soft-RoCE may reset it; and only then
//! hands memory back. If the driver refuses a step, the memory that it may still reach is leaked.

use std::mem::take;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rxm_base::wait::sleep_on;
use rxm_verbs::{Status, release};

use super::connection::State;
use super::errors::error_of;
use super::send_queue::{Held, SendQueue, Work};
use super::{VerbsTransport, iwarp};
use crate::{Error, ErrorKind, Event, Handler, Link, Transport};

/// A driver that reports no last WQE in this time is not waited for again, until it has.
const LAST_WQE_PATIENCE: Duration = Duration::from_millis(500);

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
        let sq = connection.sq;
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
            self.leave_sq(link, sq);
            self.manager.close(link);
        }
    }

    fn leave_sq(&mut self, link: Link, index: usize) {
        if !(self.wiring.leave)(self, link) {
            return self.stop_sq(index);
        }
        // Only the end of the queue pair takes a transfer's memory back from the device.
        let is_ours = |id: usize| self.transfers.running[id].link == link;
        if self
            .send_queues
            .get(index)
            .is_some_and(|sq| !sq.broken && transfers_of(sq).any(is_ours))
        {
            let text = "another link on the same queue pair ended in the middle of a transfer";
            self.break_sq(index, &Error::new(ErrorKind::Disconnected, text));
        }
    }

    fn stop_sq(&mut self, index: usize) {
        if let Some(sq) = self.send_queues.get_mut(index).filter(|sq| !sq.broken) {
            sq.broken = true;
            // It fails only on a device that is gone, whose queue pairs have stopped anyway.
            sq.draws_receives &= sq.queue_pair.set_error().is_ok();
        }
    }

    #[cold]
    pub(super) fn break_sq(&mut self, index: usize, error: &Error) {
        self.stop_sq(index);
        for link in self.send_queues[index].links.clone() {
            self.end(link, Some(error.clone()));
        }
    }

    #[cold]
    pub(super) fn request_failed(&mut self, index: usize, status: Status) {
        self.send_queues[index].has_failed_request = true;
        let sq = &self.send_queues[index];
        if status == Status::RETRY_EXC_ERR {
            sq.queue_pair.note_timeout();
        }
        if status == Status::REM_ACCESS_ERR {
            // Transfers are signalled, so those before the refused one have been retired.
            let oldest = transfers_of(sq).next();
            oldest.into_iter().for_each(|id| {
                self.transfers.running[id].refusal = Some(ErrorKind::RemoteAccess.into())
            });
        }
        if !sq.broken {
            self.break_sq(index, &error_of(status, sq.iwarp.is_some()));
        }
    }

    #[cold]
    pub(super) fn receive_failed(&mut self, link: Link, status: Status) {
        // iWARP flushes the receives of a request that failed, and only the manager knows why it did.
        let state = self.connections.state(link);
        if state.is_live() && state != State::Dialling {
            self.end(link, Some(error_of(status, self.is_iwarp())));
        }
    }

    /// Ends every link, and refuses new ones.
    #[cold]
    pub(super) fn die(&mut self, error: Error) {
        if self.dead.is_none() {
            self.wakeups
                .silence(self.manager.descriptor(), &self.async_events);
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
            let stopped = take(&mut self.ending);
            self.await_last_receives(handler);
            self.empty_completion_queue(handler);
            stopped
                .into_iter()
                .for_each(|link| self.release(link, handler));
            self.note_freed_room();
        }
    }

    /// A card may complete a shared receive until it reports a stopped queue pair's last WQE, and
    /// destroying the queue pair discards that completion, with the buffer. The report takes about
    /// as long as stopping did, and memory is due back by the end of this poll, so it is waited for.
    fn await_last_receives(&mut self, handler: &mut impl Handler) {
        let deadline = Instant::now() + LAST_WQE_PATIENCE;
        let is_awaited = |(_, sq): (usize, &SendQueue)| sq.broken && sq.draws_receives;
        while self.reports_last_wqe
            && self.dead.is_none()
            && self.send_queues.iter().any(is_awaited)
        {
            if Instant::now() >= deadline {
                tracing::warn!(device = self.device.name(), "no last-WQE event came");
                self.reports_last_wqe = false;
            }
            let events = self.device.protection_domain().context().as_fd();
            sleep_on(
                [events, self.async_events.as_fd()],
                Duration::from_millis(1),
            );
            self.take_device_events();
            self.take_completions(handler);
        }
    }

    pub(super) fn on_last_receive(&mut self, queue_pair: u32) {
        self.reports_last_wqe = true;
        let link = self.connections.by_queue_pair(queue_pair);
        let sq = link.and_then(|link| self.send_queues.get_mut(self.connections.get(link)?.sq));
        sq.into_iter().for_each(|sq| sq.draws_receives = false);
    }

    fn release(&mut self, link: Link, handler: &mut impl Handler) {
        let mut connection = self.connections.remove(link);
        let error = connection
            .failure
            .clone()
            .unwrap_or_else(|| Error::new(ErrorKind::Disconnected, "the link was closed"));
        for &window in &connection.windows {
            self.windows[window].shut();
        }
        (self.wiring.release)(self, link);
        let may_have_lost =
            (self.send_queues.get(connection.sq)).is_some_and(SendQueue::may_have_lost);
        if let Some(sq) = self.send_queues.get_mut(connection.sq) {
            sq.links.retain(|&other| other != link);
            if sq.links.is_empty() {
                let sq = self.send_queues.remove(connection.sq);
                if sq.iwarp.is_some() && connection.failure.as_ref().is_some_and(is_by_peer) {
                    for id in iwarp::suspects(&sq) {
                        self.transfers.running[id].refusal = Some(iwarp::suspicion());
                    }
                }
                if !self.dismantle(sq, &error) {
                    std::mem::forget(connection.receives.take());
                }
            } else {
                sq.discard_work_of(link, |packet| self.pool.give(packet.buffer));
            }
        }
        for &window in &connection.windows {
            self.abandon_window(window, &error);
        }
        if let Some(packet) = connection.open.take() {
            self.pool.give(packet.buffer);
        }
        if let Some(failure) = connection.failure {
            if may_have_lost && connection.was_open && is_by_peer(&failure) {
                handler.event(link, Event::Unacknowledged);
            }
            handler.event(link, Event::Closed(failure));
        }
    }

    /// Says whether the queue pair has let go of its memory.
    fn dismantle(&mut self, sq: SendQueue, error: &Error) -> bool {
        let transfers: Vec<_> = transfers_of(&sq).collect();
        self.connections.remove_queue_pair(sq.queue_pair.number());
        if let Err(cause) = release(sq.queue_pair) {
            self.has_stray_queue_pair = true;
            (transfers.into_iter()).for_each(|id| self.leak_transfer(id, &cause));
            return false;
        }
        transfers
            .into_iter()
            .for_each(|id| self.fail_transfer(id, error));
        for (_, held) in sq.flight {
            if let Held::Buffer(buffer) = held {
                self.pool.give(buffer);
            }
        }
        for work in sq.backlog {
            if let Work::Packet(packet, _) = work {
                self.pool.give(packet.buffer);
            }
        }
        true
    }
}

impl Drop for VerbsTransport {
    fn drop(&mut self) {
        for link in self.connections.links(|it| it.state().is_live()) {
            self.manager.close(link);
        }
        // A queue pair cannot be destroyed while MWs are bound through it.
        for mut opened in self.windows.drain() {
            opened.shut();
            drop(opened.into_done(Ok(())));
        }
        if release((take(&mut self.send_queues), self.xrc.take())).is_err()
            || self.has_stray_queue_pair
        {
            self.pool.leak();
            std::mem::forget((self.shared.take(), take(&mut self.connections)));
            return std::mem::forget(take(&mut self.transfers));
        }
        let transfers: Vec<_> = self.transfers.running.iter().map(|(id, _)| id).collect();
        let closed = ErrorKind::Disconnected.into();
        (transfers.into_iter()).for_each(|id| self.fail_transfer(id, &closed));
    }
}

fn is_by_peer(failure: &Error) -> bool {
    failure.kind() == ErrorKind::Disconnected
}

/// The send queue's unfinished transfers, oldest first.
fn transfers_of(sq: &SendQueue) -> impl Iterator<Item = usize> {
    let posted = sq.flight.iter().filter_map(|(_, held)| match held {
        Held::Transfer(id) => Some(*id),
        _ => None,
    });
    posted.chain(sq.backlog.iter().filter_map(|work| match work {
        Work::Transfer(id) => Some(*id),
        _ => None,
    }))
}
