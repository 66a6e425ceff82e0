//! Reserving and flushing, where the short cuts do not apply.

use super::connection::Connection;
use super::pipe::Pipe;
use super::{Notification, Stream};
use crate::{Event, Link, Transport};

impl<P: Pipe> Stream<P> {
    /// How far a frame may grow once it has been started.
    #[inline]
    fn frame_limit(&self, joinable: bool) -> usize {
        if joinable {
            self.config.max_packet.min(P::BURST)
        } else {
            0
        }
    }

    /// Reserves at the start of a frame.
    #[inline(never)]
    pub(super) fn reserve_frame(
        &mut self,
        link: Link,
        len: usize,
        joinable: bool,
    ) -> Option<&mut [u8]> {
        let limit = self.frame_limit(joinable);
        let connection = self.links.get(link)?;
        if !(connection.is_clear() && connection.outbox.fits(len)) {
            return self.reserve_slowly(link, len, joinable);
        }
        let outbox = &mut self.links.get(link)?.outbox;
        outbox.open_frame(limit);
        Some(outbox.join_packet(len))
    }

    /// Reserves behind what is queued, sending that first if need be. Stalls the link if it cannot.
    #[inline(never)]
    fn reserve_slowly(&mut self, link: Link, len: usize, joinable: bool) -> Option<&mut [u8]> {
        let limit = self.frame_limit(joinable);
        let connection = self
            .established(link)
            .filter(|connection| !connection.stalled)?;
        if !connection.has_room(len) {
            let burst = P::BURST.min(2 * connection.burst);
            self.flush(link);
            self.links.get(link)?.burst = burst;
        }
        let connection = self.links.get(link)?;
        connection.stalled = !connection.has_room(len);
        (!connection.stalled).then(|| connection.outbox.start_packet(len, limit))
    }

    #[inline(never)]
    pub(super) fn flush_slowly(&mut self, link: Link) -> bool {
        let open = self.links.get(link);
        if let Some(connection) = open.filter(|connection| connection.state.has_pipe()) {
            connection.burst = Connection::<P>::FIRST_BURST;
            if let Err(error) = connection.transmit() {
                self.sever(link, error);
            } else if connection.outbox.is_empty() && !connection.stalled && connection.mark_used()
            {
                return true;
            }
        }
        self.settle(link);
        let Some(connection) = self.links.get(link) else {
            return false;
        };
        if connection.resume() {
            self.notifications
                .push_back(Notification::Event(link, Event::Ready));
        }
        let left = !connection.outbox.holds_packets();
        connection.stalled |= !left;
        left
    }
}
