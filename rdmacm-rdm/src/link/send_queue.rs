//! A link's send queue: how full it is, and what each completion stands for.

use std::collections::VecDeque;

use rxm_buffers::Buffer;
use rxm_queues::{Error, ErrorKind};

use crate::fabric::{Fabric, Port, Work};

/// What is held until a signalled request completes.
pub(super) struct Flight<F: Fabric> {
    /// The operation that the request is part of, and whether it is the last part.
    pub(super) op: Option<(usize, bool)>,
    pub(super) registration: Option<F::Registration>,
    /// A bounce slot, and for a read the offset at which its bytes belong.
    pub(super) bounce: Option<(Buffer, Option<usize>)>,
}

impl<F: Fabric> Flight<F> {
    pub(super) fn of(op: Option<(usize, bool)>) -> Self {
        Self {
            op,
            registration: None,
            bounce: None,
        }
    }
}

pub(super) struct SendQueue<F: Fabric> {
    // Declared first, so that the device stops before the flights' memory is freed.
    port: F::Port,
    /// Each with the number of requests that its completion retires.
    flights: VecDeque<(usize, Flight<F>)>,
    depth: usize,
    outstanding: usize,
    unsignalled: usize,
    /// The rounds of keepalives since a request last completed.
    silent_rounds: u8,
    /// Why a post failed. Nothing is posted after that, and the link is about to end.
    fault: Option<Error>,
}

impl<F: Fabric> SendQueue<F> {
    pub(super) fn new(port: F::Port, depth: usize) -> Self {
        Self {
            port,
            flights: VecDeque::with_capacity(depth),
            depth,
            outstanding: 0,
            unsignalled: 0,
            silent_rounds: 0,
            fault: None,
        }
    }

    pub(super) fn set_readable(&mut self, byte: rxm_wire::rdm::Target) {
        self.port.set_readable(byte);
    }

    pub(super) fn note_timeout(&self) {
        self.port.note_timeout();
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.outstanding < self.depth
    }

    /// Whether the peer's device has confirmed all that was posted.
    pub(super) fn is_empty(&self) -> bool {
        self.outstanding == 0
    }

    /// Whether a completion is sure to come.
    pub(super) fn expects_completion(&self) -> bool {
        !self.flights.is_empty()
    }

    #[inline]
    pub(super) fn fault(&self) -> Option<&Error> {
        self.fault.as_ref()
    }

    pub(super) fn stop(&mut self, cause: Error) {
        self.fault.get_or_insert(cause);
        self.depth = 0;
    }

    /// Posts `work`, for which there is room. Without a flight it is signalled only as often as
    /// the queue needs in order to empty.
    ///
    /// # Safety
    /// As for [`Port::post`].
    #[inline(always)]
    pub(super) unsafe fn post(&mut self, work: &Work, flight: Option<Flight<F>>) {
        self.outstanding += 1;
        self.unsignalled += 1;
        let signalled = flight.is_some() || 2 * self.unsignalled >= self.depth;
        if signalled {
            let retires = std::mem::take(&mut self.unsignalled);
            self.flights
                .push_back((retires, flight.unwrap_or(Flight::of(None))));
        }
        // SAFETY: the caller's promise.
        if let Err(cause) = unsafe { self.port.post(work, signalled) } {
            self.stop(cause);
        }
    }

    /// Gives up on a peer that has left a request unanswered for two rounds of keepalives.
    pub(super) fn count_silence(&mut self) {
        self.silent_rounds = self
            .silent_rounds
            .saturating_add(self.expects_completion().into());
        if self.silent_rounds >= 2 {
            self.stop(Error::new(
                ErrorKind::Unreachable,
                "the peer's device does not answer",
            ));
        }
    }

    pub(super) fn refill(&mut self) {
        if let Err(cause) = self.port.refill() {
            self.stop(cause);
        }
    }

    /// Takes the oldest flight, whose request has completed.
    pub(super) fn land(&mut self) -> Option<Flight<F>> {
        let (retires, flight) = self.flights.pop_front()?;
        (self.outstanding, self.silent_rounds) = (self.outstanding - retires, 0);
        Some(flight)
    }
}
