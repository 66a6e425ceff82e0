//! Starting frames, and flushing them.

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

    /// Starts a frame behind what is queued, sending that first if need be. Stalls the link if it cannot.
    #[inline(never)]
    pub(super) fn reserve_frame(
        &mut self,
        link: Link,
        len: usize,
        joinable: bool,
    ) -> Option<&mut [u8]> {
        let limit = self.frame_limit(joinable);
        if !self.established(link)?.has_room(len) {
            self.make_room(link, len)?;
        }
        Some(self.links.get(link)?.outbox.start_packet(len, limit))
    }

    /// Sends a full burst. `None` means that there is still no room for `len` bytes.
    #[inline(never)]
    fn make_room(&mut self, link: Link, len: usize) -> Option<()> {
        let burst = P::BURST.min(2 * self.links.get(link).filter(|it| !it.stalled)?.burst);
        self.flush(link);
        let connection = self.links.get(link)?;
        connection.burst = burst;
        connection.stalled = !connection.has_room(len);
        (!connection.stalled).then_some(())
    }

    #[inline(never)]
    pub(super) fn flush_link(&mut self, link: Link) -> bool {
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
