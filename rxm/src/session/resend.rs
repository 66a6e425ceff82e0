//! What has been sent and not acknowledged, kept so that another link can carry it again.

use std::collections::VecDeque;
use std::ops::Range;

use rxm_wire::{Control, Packet, Record};

use crate::Error;
use crate::error::violation;

/// A session's first chunk, which is all that light traffic needs.
const SMALL_CHUNK: usize = 1 << 10;
/// A large chunk holds this many of the longest packets.
const PACKETS_IN_A_CHUNK: usize = 4;
/// Idle chunks of each size may hold this much, which is a little above a default window.
const SPARE_BYTES: usize = 5 << 20;
/// Nothing more is sent to a peer that has left this much unacknowledged.
const MAX_KEPT: u64 = 256 << 20;

type Chunk = Box<[u8]>;

/// An endpoint's idle chunks, so that a steady flow allocates nothing.
#[derive(Debug)]
pub(crate) struct Spares {
    small: Vec<Chunk>,
    large: Vec<Chunk>,
    large_len: usize,
}

impl Spares {
    pub(crate) fn new(max_packet: usize) -> Self {
        Self {
            small: Vec::new(),
            large: Vec::new(),
            large_len: (max_packet * PACKETS_IN_A_CHUNK).max(2 * SMALL_CHUNK),
        }
    }

    fn take(&mut self, small: bool) -> Chunk {
        let (idle, len) = match small {
            true => (&mut self.small, SMALL_CHUNK),
            false => (&mut self.large, self.large_len),
        };
        idle.pop().unwrap_or_else(|| {
            // Reserve its place now, so that giving the chunk back allocates nothing.
            idle.reserve(1);
            vec![0; len].into()
        })
    }

    fn give(&mut self, chunk: Chunk) {
        let idle = match chunk.len() {
            0 => return,
            SMALL_CHUNK => &mut self.small,
            _ => &mut self.large,
        };
        if idle.len() * chunk.len() < SPARE_BYTES {
            idle.push(chunk);
        }
    }
}

/// A write with remote data that has completed. On verbs that says only that the peer's device has
/// it: the notice is lost if the peer drops the link before it polls.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Notice {
    /// How much had been sent before the write.
    position: u64,
    data: u32,
    len: usize,
}

impl Notice {
    #[inline]
    pub(crate) fn new(position: u64, data: u32, len: usize) -> Self {
        Self {
            position,
            data,
            len,
        }
    }

    pub(crate) fn position(self) -> u64 {
        self.position
    }

    /// The packet that tells the peer of the write, on a later link.
    pub(crate) fn control(self) -> Control {
        Control::Written {
            data: self.data.into(),
            len: self.len as u64,
        }
    }
}

/// One direction's stream of sequenced packets. No packet straddles two chunks.
#[derive(Debug)]
pub(crate) struct Resend {
    sent: u64,
    acked: u64,
    /// Whether the bytes are kept, or only counted.
    keeps: bool,
    /// The chunk whose first `filled` bytes end at `sent`.
    newest: Chunk,
    filled: u32,
    /// The chunks before it, each with the positions that it holds.
    older: VecDeque<(Range<u64>, Chunk)>,
    /// The latest run of packets whose loss their operations report by themselves.
    answered: Range<u64>,
    notices: VecDeque<Notice>,
    /// Writes with remote data that have completed, and that the peer has confirmed.
    written: (u64, u64),
    /// Writes that the peer is known to have denied.
    denied: u64,
}

impl Resend {
    pub(super) fn new(keeps: bool) -> Self {
        Self {
            sent: 0,
            acked: 0,
            keeps,
            newest: Chunk::default(),
            filled: 0,
            older: VecDeque::new(),
            answered: 0..0,
            notices: VecDeque::new(),
            written: (0, 0),
            denied: 0,
        }
    }

    #[inline]
    pub(crate) fn sent(&self) -> u64 {
        self.sent
    }

    pub(crate) fn acked(&self) -> u64 {
        self.acked
    }

    /// Adds whole packets, given in two parts.
    #[inline(always)]
    pub(crate) fn push(&mut self, head: &[u8], rest: &[u8], spares: &mut Spares) {
        let len = head.len() + rest.len();
        if self.keeps {
            // Both are 32 bits wide, so their sum needs no check of its own.
            let filled = self.filled as usize;
            let Some(place) = self.newest.get_mut(filled..filled + len as u32 as usize) else {
                return self.push_to_new_chunk(head, rest, spares);
            };
            let (start, end) = place.split_at_mut(head.len());
            start.copy_from_slice(head);
            rxm_buffers::copy(rest, end);
            self.filled += len as u32;
        }
        self.sent += len as u64;
    }

    #[cold]
    #[inline(never)]
    fn push_to_new_chunk(&mut self, head: &[u8], rest: &[u8], spares: &mut Spares) {
        let len = head.len() + rest.len();
        let small = self.newest.is_empty() && len <= SMALL_CHUNK;
        let positions = self.newest_positions();
        let full = std::mem::replace(&mut self.newest, spares.take(small));
        self.older.reserve(1);
        if std::mem::take(&mut self.filled) > 0 {
            self.older.push_back((positions, full));
        }
        self.push(head, rest, spares);
    }

    /// Counts `len` bytes, which have to be [filled](Self::fill) in or acknowledged before a replay.
    /// Returns their position.
    pub(crate) fn skip(&mut self, len: usize) -> u64 {
        if self.filled > 0 {
            let full = (self.newest_positions(), std::mem::take(&mut self.newest));
            self.older.push_back(full);
            self.filled = 0;
        }
        self.sent += len as u64;
        self.sent - len as u64
    }

    /// Supplies a packet that was skipped.
    pub(crate) fn fill(&mut self, position: u64, parts: [&[u8]; 2], spares: &mut Spares) {
        let end = position + (parts[0].len() + parts[1].len()) as u64;
        let mut at = self.older.partition_point(|(held, _)| held.end <= position);
        match at.checked_sub(1).map(|before| &self.older[before]) {
            Some((held, chunk))
                if held.end == position && end - held.start <= chunk.len() as u64 =>
            {
                at -= 1;
            }
            _ => (self.older).insert(at, (position..position, spares.take(false))),
        }
        let (held, chunk) = &mut self.older[at];
        for part in parts {
            chunk[(held.end - held.start) as usize..][..part.len()].copy_from_slice(part);
            held.end += part.len() as u64;
        }
    }

    fn newest_positions(&self) -> Range<u64> {
        self.sent - u64::from(self.filled)..self.sent
    }

    /// The latest `len` bytes need no gap report, since an operation waits for their answer or
    /// they are an answer themselves.
    pub(crate) fn excuse(&mut self, len: usize) {
        let start = self.sent - len as u64;
        if self.answered.end != start {
            self.answered.start = start;
        }
        self.answered.end = self.sent;
    }

    pub(crate) fn is_full(&self) -> bool {
        self.keeps && self.sent - self.acked >= MAX_KEPT
    }

    /// Whether the peer is known to have everything.
    pub(crate) fn is_confirmed(&self) -> bool {
        self.acked == self.sent && self.notices.is_empty()
    }

    /// Whether something may not have arrived whose operation will not say so.
    pub(crate) fn has_gap(&self) -> bool {
        let excused = self.answered.end == self.sent;
        let end = if excused {
            self.answered.start
        } else {
            self.sent
        };
        self.acked < end || !self.notices.is_empty()
    }

    /// The peer has everything before `position`.
    pub(crate) fn acknowledge(&mut self, position: u64, spares: &mut Spares) -> Result<(), Error> {
        if position > self.sent {
            return Err(violation("it acknowledged more than was sent"));
        }
        self.confirm(position, spares);
        Ok(())
    }

    /// The same, for a position that we noted ourselves.
    pub(crate) fn confirm(&mut self, position: u64, spares: &mut Spares) {
        self.acked = self.acked.max(position);
        while let Some((_, chunk)) = self.older.pop_front_if(|(held, _)| held.end <= position) {
            spares.give(chunk);
        }
        if position == self.sent {
            spares.give(std::mem::take(&mut self.newest));
            self.filled = 0;
        } else if self.sent - position < u64::from(self.filled).min(SMALL_CHUNK as u64 / 2) {
            // Move the short unacknowledged tail to the front. Light traffic always has one, and
            // would otherwise fill chunk after chunk.
            let kept = (self.sent - position) as u32;
            self.newest
                .copy_within((self.filled - kept) as usize..self.filled as usize, 0);
            self.filled = kept;
        }
    }

    /// The packet or record that begins at `position`, which is from `acked` to before `sent`.
    pub(crate) fn packet_at(&self, position: u64, longest: usize) -> Result<&[u8], Error> {
        let at = self.older.partition_point(|(held, _)| held.end <= position);
        let (held, chunk) = match self.older.get(at) {
            Some((held, chunk)) => (held.clone(), chunk),
            None => (self.newest_positions(), &self.newest),
        };
        let bytes = &chunk[(position - held.start) as usize..(held.end - held.start) as usize];
        let len = match Record::starts(bytes) {
            true => Record::parse(bytes).map(|(record, _)| record.len()),
            false => Packet::parse(bytes).map(|packet| packet.len()),
        };
        let packet = len.ok().and_then(|len| bytes.get(..len));
        let packet = packet.filter(|packet| packet.len() <= longest);
        packet.ok_or_else(|| violation("it acknowledged a part of a packet"))
    }

    /// A write with remote data has landed.
    pub(crate) fn wrote(&mut self, notice: Notice) {
        self.written.0 += 1;
        if self.keeps && self.written.0 > self.written.1 {
            self.notices.push_back(notice);
        }
    }

    /// The peer has been told of `count` writes. Returns how many of them have not completed here.
    pub(crate) fn acknowledge_notices(&mut self, count: u64) -> u64 {
        self.written.1 = self.written.1.max(count);
        let untold = self.written.0.saturating_sub(self.written.1) as usize;
        self.notices
            .drain(..self.notices.len().saturating_sub(untold));
        self.written.1.saturating_sub(self.written.0)
    }

    pub(crate) fn notices(&self) -> impl Iterator<Item = Notice> {
        self.notices.iter().copied()
    }

    pub(crate) fn denied(&self) -> u64 {
        self.denied
    }

    pub(crate) fn count_denied(&mut self) {
        self.denied += 1;
    }

    /// Takes the peer's count of denied writes, and says whether a denial was lost with a link.
    /// The unanswered writes must then fail, so the peer's count of notices is taken too.
    pub(crate) fn missed_denial(&mut self, denied: u64) -> bool {
        let missed = std::mem::replace(&mut self.denied, denied) < denied;
        if missed {
            self.written.0 = self.written.0.max(self.written.1);
        }
        missed
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rxm_wire::Envelope;

    use super::*;

    fn record(len: usize) -> Vec<u8> {
        let payload = vec![len as u8; len];
        let (envelope, payload) = (Envelope::default(), &payload[..]);
        let mut bytes = vec![0; 4 + len];
        Record { envelope, payload }.emit(&mut bytes);
        bytes
    }

    #[test]
    fn only_messages_without_an_answer_of_their_own_leave_a_gap() {
        let (mut resend, mut spares) = (Resend::new(false), Spares::new(600));
        resend.push(&[], &record(4), &mut spares);
        resend.push(&[], &record(60), &mut spares);
        resend.excuse(64);
        assert!(resend.has_gap());
        resend.acknowledge(8, &mut spares).unwrap();
        assert!(!resend.has_gap() && !resend.is_confirmed());
        assert!(resend.acknowledge(73, &mut spares).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_not_acknowledged_comes_back_as_it_was_sent(
            steps in proptest::collection::vec((0..596usize, 0..12usize, 0..4u8), 0..200),
        ) {
            let (mut resend, mut spares) = (Resend::new(true), Spares::new(600));
            let (mut model, mut skipped) = (VecDeque::new(), Vec::new());
            for (len, acks, way) in steps {
                model.push_back(record(len));
                let (head, rest) = model[model.len() - 1].split_at(4);
                match way {
                    0 | 1 => skipped.push((resend.skip(4 + len), record(len))),
                    _ => resend.push(head, rest, &mut spares),
                }
                let acked = model.drain(..acks.saturating_sub(8).min(model.len()));
                let mut position = resend.acked() + acked.map(|it| it.len() as u64).sum::<u64>();
                resend.acknowledge(position, &mut spares).unwrap();
                if way % 2 == 1 {
                    continue;
                }
                for (at, packet) in skipped.drain(..).filter(|it| it.0 >= position) {
                    resend.fill(at, [&packet[..4], &packet[4..]], &mut spares);
                }
                for packet in &model {
                    prop_assert_eq!(resend.packet_at(position, 600).unwrap(), packet);
                    position += packet.len() as u64;
                }
                prop_assert_eq!(position, resend.sent());
                prop_assert_eq!(resend.newest.is_empty() && resend.older.is_empty(), model.is_empty());
            }
        }
    }
}
