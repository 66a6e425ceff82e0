//! What a poll does for one link, and how a link ends.

use super::connection::{Connection, State};
use super::inbox::{End, Scratch};
use super::pipe::Pipe;
use super::{Notification, Stream};
use crate::{Error, ErrorKind, Event, Handler, Link};

/// Enough calls to empty any pipe that has been shut, should its peer keep on filling it.
const LAST_RECEIVES: usize = 1024;

impl<P: Pipe> Stream<P> {
    /// Asks a polled link's pipe for news.
    #[inline(always)]
    pub(super) fn visit(&mut self, link: Link, handler: &mut impl Handler) {
        if let Some(connection) = self.links.get(link)
            && !connection.serve_briefly(&mut self.scratch, handler)
        {
            self.service(link, handler);
        }
    }

    /// Receives and sends what a link is ready for.
    #[inline(never)]
    pub(super) fn service(&mut self, link: Link, handler: &mut impl Handler) {
        let Some(connection) = self.links.get(link) else {
            return;
        };
        let outcome = match connection.state {
            State::Established => connection.exchange(&mut self.scratch, handler),
            _ => self.set_up(link, handler),
        };
        match outcome {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.sever(link, error),
            Err(end) => self.finish(link, end, handler),
        }
    }

    #[cold]
    fn set_up(&mut self, link: Link, handler: &mut impl Handler) -> Result<Result<(), Error>, End> {
        let Some(connection) = self.links.get(link) else {
            return Ok(Ok(()));
        };
        if !connection.state.has_pipe() {
            if !connection.open().map_err(End::Closed)? {
                return Ok(Ok(()));
            }
            if connection.state == State::Asking {
                handler.event(link, Event::Reached);
            }
        }
        let was_half_open = connection.state.is_half_open();
        let outcome = connection.exchange(&mut self.scratch, handler);
        if was_half_open && !connection.state.is_half_open() {
            self.listener.forget(link);
        }
        outcome
    }

    /// Tells the handler what happened outside polls.
    #[inline(never)]
    pub(super) fn report(&mut self, handler: &mut impl Handler) {
        while let Some(notification) = self.notifications.pop_front() {
            match notification {
                Notification::Done(token, result, memory) => handler.done(token, result, memory),
                Notification::Event(link, event) if self.links.get(link).is_some() => {
                    handler.event(link, event)
                }
                Notification::Event(..) => {}
                Notification::Writable(link) => {
                    self.service(link, handler);
                    self.settle(link);
                }
                Notification::Severed(link, end) => {
                    if let Some(connection) = self.links.get(link)
                        && connection.state == State::Established
                    {
                        let mut receive = || connection.receive(&mut self.scratch, handler);
                        (0..LAST_RECEIVES).find(|_| !matches!(receive(), Ok(true)));
                    }
                    self.finish(link, end, handler);
                }
            }
        }
    }

    #[cold]
    fn finish(&mut self, link: Link, end: End, handler: &mut impl Handler) {
        if let End::Closed(error) = &end
            && error.kind() == ErrorKind::Disconnected
            && let Some(connection) = self.links.get(link)
            && matches!(connection.state, State::Established | State::Deciding)
            && connection
                .pipe
                .ended_in_order(connection.is_clear() || connection.state == State::Deciding)
        {
            handler.event(link, Event::Finished);
        }
        let Some(connection) = self.remove(link) else {
            return;
        };
        let (event, error) = match &end {
            End::Closed(error) => (Event::Closed(error.clone()), error.clone()),
            End::Rejected(data) => (Event::Rejected { data }, ErrorKind::Refused.into()),
        };
        if !connection.state.is_half_open() {
            handler.event(link, event);
        }
        for (token, memory) in connection.into_memory() {
            handler.done(token, Err(error.clone()), memory);
        }
    }

    /// Shuts a link and forgets it. Its memory is then out of the peer's reach.
    pub(super) fn remove(&mut self, link: Link) -> Option<Connection<P>> {
        let mut connection = self.links.remove(link)?;
        self.scratch.take_back(&mut connection.inbox);
        // Closing the socket would not do this while a child that is just starting has it too.
        let _ = connection.register(&self.epoll, None);
        connection.pipe.shut();
        if connection.attention.polled {
            self.schedule.polled.retain(|&other| other != link);
        }
        if connection.state.is_half_open() {
            self.listener.forget(link);
        }
        self.prune_upkeep();
        Some(connection)
    }
}

impl<P: Pipe> Connection<P> {
    /// Takes lone packets by the pipe's short cut, and says whether there is nothing else to do.
    #[inline(always)]
    pub(super) fn serve_briefly(
        &mut self,
        scratch: &mut Scratch,
        handler: &mut impl Handler,
    ) -> bool {
        if !self.outbox.is_empty() {
            return false;
        }
        if self.pipe.is_quiet() {
            self.attention.waiting = true;
            self.pipe.use_idle_poll();
            return true;
        }
        if self.attention.waiting {
            // What was waited for is often answered at once.
            self.pipe.expect_to_send();
        }
        if !self.receive_packet(scratch, handler) {
            return false;
        }
        self.mark_used();
        // A packet that was waited for goes up alone: looking for a second would delay it.
        if !std::mem::take(&mut self.attention.waiting) {
            self.receive_packets(scratch, handler);
        }
        true
    }

    /// Goes on with opening the pipe, and says whether it is open.
    pub(super) fn open(&mut self) -> Result<bool, Error> {
        let open = self.pipe.open()?;
        if open {
            self.state = match self.state {
                State::Connecting => State::Asking,
                _ => State::Listening,
            };
        }
        Ok(open)
    }

    /// The outer error ends the link at once, and the inner one after a last receive.
    #[inline(always)]
    fn exchange(
        &mut self,
        scratch: &mut Scratch,
        handler: &mut impl Handler,
    ) -> Result<Result<(), Error>, End> {
        if !self.attention.paused && self.receive(scratch, handler)? {
            self.mark_used();
        }
        Ok(if !self.has_output() && !self.stalled {
            Ok(())
        } else {
            self.catch_up(handler)
        })
    }

    #[inline(never)]
    fn catch_up(&mut self, handler: &mut impl Handler) -> Result<(), Error> {
        self.answer_next_reads();
        self.transmit()?;
        if self.resume() {
            handler.event(self.link, Event::Ready);
        }
        Ok(())
    }
}
