//! One step of work: take the transport's events, and send what they and the user have queued.

use rxm_transport::Transport;

use crate::sender::Sender;
use crate::{Completion, Endpoint};

/// A program that always has a completion waiting must still hear from the network.
const POLLS_BETWEEN_PROGRESS: u64 = 128;
/// One poll of the transport reports only so much, and the answer that a deadline waits for may
/// be next in line. So a deadline is acted on only once a poll finds nothing, or after so many.
const POLLS_BEFORE_A_DEADLINE: u32 = 64;
/// A program that polls in a loop reads the clock only once in so many polls.
const GLANCES_BETWEEN_POLLS: u32 = 32;

impl<T: Transport> Endpoint<T> {
    /// Takes the oldest completion, and makes progress if there is none. It never blocks.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll(&mut self) -> Option<Completion> {
        self.progress_towards(1);
        self.core.ledger.completions.pop()
    }

    /// Yields up to `most` completions, oldest first, after making progress once if fewer wait.
    /// Those that the iterator is not asked for stay in the queue. It never blocks.
    ///
    /// ```
    /// # let mut endpoint = rxm::Endpoint::bind("127.0.0.1:0")?;
    /// for context in 0..3 {
    ///     endpoint.recv(None, rxm::Tag(1), vec![0; 8], context)?;
    ///     endpoint.cancel(context);
    /// }
    /// assert!(endpoint.poll_many(2).map(|done| done.context).eq([0, 1]));
    /// assert!(endpoint.poll_many(2).map(|done| done.context).eq([2]));
    /// # Ok::<(), rxm::Error>(())
    /// ```
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll_many(&mut self, most: usize) -> impl Iterator<Item = Completion> {
        self.progress_towards(most);
        self.core.ledger.completions.pop_many(most)
    }

    /// Sends what waits, and looks for events unless `wanted` completions are there already.
    #[inline(always)]
    fn progress_towards(&mut self, wanted: usize) {
        self.core.epoch += 1;
        if self.core.connections.any_marked() {
            self.serve_marked();
        }
        let completions = &self.core.ledger.completions;
        if completions.is_empty()
            || (wanted > 1 && completions.len() < wanted)
            || self.core.epoch.is_multiple_of(POLLS_BETWEEN_PROGRESS)
        {
            self.take_events();
        }
    }

    /// Makes progress, and leaves the completions in their queue. It never blocks.
    #[inline]
    pub fn progress(&mut self) {
        self.progress_towards(usize::MAX);
    }

    /// Takes the oldest completion, without making progress.
    #[inline(always)]
    pub fn next_completion(&mut self) -> Option<Completion> {
        self.core.ledger.completions.pop()
    }

    #[inline(never)]
    fn take_events(&mut self) {
        let sufficed = self.core.glances > 0 && {
            self.core.glances -= 1;
            self.transport.glance(&mut self.core)
        };
        if !sufficed || self.core.map_changed {
            self.poll_transport();
        }
        if self.core.connections.any_marked() {
            self.serve_marked();
        }
    }

    #[inline(never)]
    fn poll_transport(&mut self) {
        let now = self.transport.now();
        let housekeeping = self.core.housekept.replace(now) != Some(now);
        self.core.now = now;
        // A program whose polls are far apart gets a whole one each time.
        self.core.glances = if housekeeping {
            0
        } else {
            GLANCES_BETWEEN_POLLS
        };
        let mut polls_left = POLLS_BEFORE_A_DEADLINE;
        loop {
            self.transport.poll(now, housekeeping, &mut self.core);
            if !(housekeeping || self.core.map_changed) || self.keep_house(&mut polls_left) {
                break;
            }
        }
    }

    /// Returns `false` if the transport has to be polled again first.
    #[inline(never)]
    fn keep_house(&mut self, polls_left: &mut u32) -> bool {
        self.obey_map();
        self.answer_requests();
        let due = self.core.map.next_deadline();
        *polls_left -= 1;
        if std::mem::take(&mut self.core.heard)
            && due.is_some_and(|due| due <= self.core.now)
            && *polls_left > 0
        {
            return false;
        }
        self.core.map.timeout(self.core.now);
        self.obey_map();
        if self.core.closing.is_some() {
            self.serve_marked();
            self.close_finished_connections();
        }
        true
    }

    #[inline(never)]
    pub(crate) fn serve_marked(&mut self) {
        while let Some(slot) = self.core.connections.take_marked() {
            self.serve(slot, true);
        }
    }

    /// Starts what waits on a connection, as far as there is room.
    pub(crate) fn serve(&mut self, slot: u32, flush: bool) {
        let Some(mut sender) = self.sender(slot) else {
            return;
        };
        match sender.start_all() {
            Ok(()) if flush => sender.flush(),
            Ok(()) => self.core.connections.mark(slot),
            Err(error) => {
                self.core.break_connection(slot, error);
                self.obey_map();
            }
        }
    }

    #[inline(always)]
    pub(crate) fn sender(&mut self, slot: u32) -> Option<Sender<'_, T>> {
        let connection = &mut self.core.connections[slot];
        Some(Sender {
            link: connection.link?,
            connection,
            slot,
            transport: &mut self.transport,
            ledger: &mut self.core.ledger,
            settings: &self.core.settings,
        })
    }
}
