//! Sending long packets to a socket from where they lie, without a copy into the queue.

use std::io::IoSlice;
use std::ops::Range;

use arrayvec::ArrayVec;
use rxm_wire::HEADER_LEN;
use rxm_wire::tcp::{Frame, FrameKind};

use super::Outbox;
use crate::stream::Pipe;

/// The most packets in one call.
const MOST: usize = 32;
const HEADERS: usize = Frame::MIN_HEADER_LEN + HEADER_LEN;
/// Below this many bytes, a copy costs less than a vectored call. More in the queue means that the
/// socket is full or sends are being gathered.
const LEAST: usize = 8 << 10;

impl Outbox {
    /// Offers the pipe the queue and then the first of `packets`, and queues what it leaves of those.
    /// Returns how many they are.
    pub(in crate::stream) fn send_in_place(
        &mut self,
        packets: &[[&[u8]; 2]],
        unread: Option<Range<u64>>,
        pipe: &mut impl Pipe,
    ) -> usize {
        let fitting = (packets.iter().take(MOST)).take_while(|[head, _]| head.len() <= HEADER_LEN);
        let packets = &packets[..fitting.count()];
        let len: usize = packets.as_flattened().iter().map(|it| it.len()).sum();
        if len < LEAST || !self.payloads.is_empty() || self.end - self.sent >= LEAST {
            return 0;
        }
        let headers = self.headers(packets);
        let parts = || {
            let frames = headers.iter().zip(packets);
            frames.flat_map(|(header, &[_, payload])| [&header[..], payload])
        };
        let queued = &self.bytes[self.sent..self.end];
        let mut slices = [IoSlice::new(queued); 1 + 2 * MOST];
        (slices[1..].iter_mut().zip(parts())).for_each(|(to, part)| *to = IoSlice::new(part));
        let taken = pipe.send_slices(&slices[..1 + 2 * packets.len()], unread);
        let of_queue = taken.min(queued.len());
        self.sent += of_queue;
        self.queue_rest(parts(), taken - of_queue);
        packets.len()
    }

    /// Each packet's frame header with its own behind it, which spares the kernel a part.
    fn headers(&mut self, packets: &[[&[u8]; 2]]) -> ArrayVec<ArrayVec<u8, HEADERS>, MOST> {
        self.seal();
        let headers = packets.iter().map(|[head, payload]| {
            let mut both = ArrayVec::from([0; HEADERS]);
            let frame = Frame::new(FrameKind::Packet, (head.len() + payload.len()) as u64);
            let at = frame.emit(self.sequence, &mut both);
            both.truncate(at + head.len());
            both[at..].copy_from_slice(head);
            self.sequence = self.sequence.wrapping_add(1);
            both
        });
        headers.collect()
    }

    /// Queues all but the first `taken` bytes of `parts`.
    fn queue_rest<'a>(&mut self, parts: impl Iterator<Item = &'a [u8]>, mut taken: usize) {
        if self.sent == self.end {
            (self.sent, self.end, self.packets_end) = (0, 0, 0);
        }
        for part in parts {
            let (gone, rest) = part.split_at(taken.min(part.len()));
            taken -= gone.len();
            if !rest.is_empty() {
                self.make_room(rest.len());
                self.join_packet(rest.len()).copy_from_slice(rest);
            }
        }
    }
}
