//! Connection requests that fail or go unanswered, and what the user is told of them.

use std::collections::VecDeque;
use std::time::Duration;

use rxm_cmap::Status;
use rxm_transport::Link;

use crate::endpoint::Core;
use crate::session::Ending;
use crate::{Error, ErrorKind, TransportKind};

/// How long a listener may leave a request unanswered before that is logged.
const SUSPICIOUS: Duration = Duration::from_secs(20);

/// The requests that have reached their peer's host, oldest first, each with the time to warn.
#[derive(Debug, Default)]
pub(super) struct Unanswered(VecDeque<(Duration, Link)>);

impl Core {
    pub(super) fn on_reached(&mut self, link: Link) {
        let is_first = self.slot_waiting_on(link).is_none();
        self.map.change().reached(link);
        if is_first {
            self.links
                .unanswered
                .0
                .push_back((self.now + SUSPICIOUS, link));
        }
    }

    fn slot_waiting_on(&self, link: Link) -> Option<u32> {
        let slot = self.map.slot_of(link)?;
        (self.map.status(slot) == Status::Reached).then_some(slot)
    }

    /// Forgets the oldest requests as far as they have been answered.
    pub(crate) fn next_silence_warning(&mut self) -> Option<Duration> {
        while self
            .slot_waiting_on(self.links.unanswered.0.front()?.1)
            .is_none()
        {
            self.links.unanswered.0.pop_front();
        }
        Some(self.links.unanswered.0.front()?.0)
    }

    /// A silent service cannot be told from a peer that computes, so this is no error. Not even a
    /// request that has been read shows which it is, since a proxy reads it too.
    #[inline]
    pub(crate) fn warn_of_silent_listeners(&mut self) {
        if !self.links.unanswered.0.is_empty() {
            self.warn_of_overdue_requests();
        }
    }

    #[inline(never)]
    fn warn_of_overdue_requests(&mut self) {
        while self
            .next_silence_warning()
            .is_some_and(|due| due <= self.now)
            && let Some((_, link)) = self.links.unanswered.0.pop_front()
            && let Some(slot) = self.slot_waiting_on(link)
        {
            tracing::warn!(
                address = %self.peers[slot].address(),
                transport = %link.kind(),
                "something listens there and has not answered for {SUSPICIOUS:?}: the peer is busy \
                 or stopped and does not poll, or the port belongs to another service"
            );
        }
    }

    /// Our request for `slot` has failed. Says whether that has ended the attempt, because trying
    /// again cannot help.
    pub(super) fn on_dial_error(&mut self, slot: u32, kind: TransportKind, error: &Error) -> bool {
        let state = &mut self.peers[slot];
        let error = match error.kind() {
            _ if state.session.exists() => return false,
            ErrorKind::InvalidInput if kind.is_ip_stream() => error.clone(),
            ErrorKind::Protocol if kind.is_ip_stream() => {
                error.about("another service listens there, or an incompatible version")
            }
            _ if kind.shares_memory() => {
                state.links.shm_failure = Some(Box::new(error.clone()));
                return false;
            }
            _ => return false,
        };
        self.end_session(slot, error, Ending::Fault);
        true
    }

    /// The session of `slot` has opened for the first time.
    pub(super) fn warn_of_fallback(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        let (address, transport) = (state.address(), state.session.kind());
        let failure = state.links.shm_failure.take();
        if let Some(cause) = failure.filter(|_| !transport.shares_memory()) {
            tracing::warn!(%address, %transport, %cause, "fell back from shared memory");
        }
    }
}
