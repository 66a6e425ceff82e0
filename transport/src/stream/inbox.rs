//! Turns arriving bytes into packets, events and bytes in memory.

use std::fmt::Display;
use std::ops::Range;

use rxm_wire::tcp::{Frame, FrameKind, Handshake, HandshakeKind, ScatterList};
use rxm_wire::{Envelope, Record, RemoteBuffer};

use super::connection::{Connection, State};
use super::pipe::{Pipe, Route};
use super::serve::{LARGE_PAYLOAD, NEXT_HEADER, Sink};
use crate::{Error, ErrorKind, Event, Handler};

/// The most receives on one link in one poll, besides large ones in place, which its share limits.
const ROUNDS: usize = 8;
/// The most packets without a frame that are taken at a time.
const PACKETS: usize = 32;
/// From this length on, copying an answer out of the scratch buffer costs more than a second receive.
const LARGE_ANSWER: usize = 32 << 10;
/// From this length on, the handler is asked whether to postpone a batch.
const LONG_BATCH: usize = 16 << 10;
/// How much to receive while a large answer is due, which is better received in place.
const BEFORE_PAYLOAD: usize = 2048;

/// The one buffer through which all links of a transport receive.
pub(super) struct Scratch {
    bytes: Box<[u8]>,
    /// Takes the place of `bytes` while one link keeps those [unread](Inbox::unread). It is empty
    /// until that first happens.
    spare: Option<Box<[u8]>>,
    max_packet: usize,
}

impl Scratch {
    pub(super) fn new<P: Pipe>(max_packet: usize) -> Self {
        let longest_frame = Frame::MAX_HEADER_LEN + max_packet.max(ScatterList::MAX_LEN);
        let longest_partial = Handshake::MAX_LEN.max(longest_frame);
        Self {
            bytes: vec![0; longest_partial + P::BATCH].into(),
            spare: Some(Box::default()),
            max_packet,
        }
    }

    /// Gives its bytes away, unless another link has some.
    #[cold]
    fn lend(&mut self) -> Option<Box<[u8]>> {
        let mut spare = self.spare.take()?;
        if spare.is_empty() {
            spare = vec![0; self.bytes.len()].into();
        }
        Some(std::mem::replace(&mut self.bytes, spare))
    }

    /// Takes back what a link has kept, and returns how many of the bytes are unread.
    pub(super) fn take_back(&mut self, inbox: &mut Inbox) -> Option<usize> {
        let (bytes, unread) = inbox.unread.take()?;
        self.spare = Some(std::mem::replace(&mut self.bytes, bytes));
        Some(unread)
    }

    pub(super) fn start(&mut self, len: usize) -> &mut [u8] {
        &mut self.bytes[..len]
    }
}

/// What a link has received in part.
#[derive(Default)]
pub(super) struct Inbox {
    /// The start of a handshake, a header, a list of ranges or a packet's frame.
    partial: Vec<u8>,
    /// A batch that the handler has postponed, and its length.
    unread: Option<(Box<[u8]>, usize)>,
    /// Where the rest of a read's or write's payload goes.
    pub(super) sink: Option<Sink>,
    /// Room for the next sink's list.
    pub(super) list: Vec<RemoteBuffer>,
    /// Whether the oldest read has its bytes, and waits to hear whether they are good.
    pub(super) status_due: bool,
}

impl Inbox {
    #[inline]
    pub(super) fn has_unread(&self) -> bool {
        self.unread.is_some()
    }

    pub(super) fn shrink(&mut self) {
        self.list.shrink_to_fit();
        if self.partial.is_empty() {
            super::pages::release(std::mem::take(&mut self.partial));
        }
    }
}

/// Why a link is over.
pub(super) enum End {
    Closed(Error),
    Rejected(Box<[u8]>),
}

impl End {
    #[cold]
    pub(super) fn violation(cause: impl Display) -> Self {
        let text = format_args!("the peer broke the protocol: {cause}");
        Self::Closed(Error::new(ErrorKind::Protocol, text))
    }
}

impl<P: Pipe> Connection<P> {
    /// Delivers a packet that came without a frame, if one is next, and says whether it did.
    #[inline(always)]
    pub(super) fn receive_packet(
        &mut self,
        scratch: &mut Scratch,
        handler: &mut impl Handler,
    ) -> bool {
        self.pipe.receive_packet(scratch.max_packet, |packet| {
            // Only a broken peer sends one earlier.
            if self.state == State::Established {
                handler.shared_packet(self.link, packet, &mut scratch.bytes);
            }
        })
    }

    /// Delivers a bounded number of those, and says whether there was any.
    #[inline(never)]
    pub(super) fn receive_packets(
        &mut self,
        scratch: &mut Scratch,
        handler: &mut impl Handler,
    ) -> bool {
        (0..PACKETS)
            .take_while(|_| self.receive_packet(scratch, handler))
            .count()
            > 0
    }

    /// Handles a bounded amount of what has arrived, and says whether anything had.
    #[inline(always)]
    pub(super) fn receive(
        &mut self,
        scratch: &mut Scratch,
        handler: &mut impl Handler,
    ) -> Result<bool, End> {
        if P::IS_SOCKET && self.inbox.has_unread() {
            return self.receive_unread(scratch, handler).map(|()| true);
        }
        let (mut any, mut turn) = (false, self.receiving.turn());
        let mut rounds = 0;
        while rounds < ROUNDS {
            any |= !P::IS_SOCKET && self.receive_packets(scratch, handler);
            let in_place = |_: &Sink| turn.for_payload();
            let in_place = self.inbox.sink.as_ref().map(in_place);
            let in_place = in_place.map(|most| self.receive_in_place(most, scratch, handler));
            let in_place = in_place.transpose()?.flatten();
            rounds += usize::from(in_place.is_none_or(|len| (len as u64) < LARGE_PAYLOAD));
            let (received, more) = match in_place {
                Some(received) => (received, true),
                None => self.receive_frames(scratch, handler)?,
            };
            any |= received > 0;
            if !turn.count(received) || received == 0 || !more || handler.has_enough(self.link) {
                break;
            }
        }
        self.receiving.set_busy(turn.is_over());
        Ok(any)
    }

    #[inline(never)]
    fn receive_unread(
        &mut self,
        scratch: &mut Scratch,
        handler: &mut impl Handler,
    ) -> Result<(), End> {
        let unread = scratch.take_back(&mut self.inbox).unwrap_or_default();
        self.consume_all(unread, scratch, handler)
    }

    /// Returns how many bytes came, and whether more are likely to be waiting.
    #[inline(always)]
    fn receive_frames(
        &mut self,
        scratch: &mut Scratch,
        handler: &mut impl Handler,
    ) -> Result<(usize, bool), End> {
        let kept = self.inbox.partial.len();
        let expects_payload = kept <= NEXT_HEADER
            && self
                .memory
                .oldest()
                .is_some_and(|(oldest, _)| oldest.expects_more_than(P::BATCH.min(LARGE_ANSWER)));
        let wanted = if expects_payload {
            BEFORE_PAYLOAD
        } else {
            P::BATCH
        };
        let space = &mut scratch.bytes[kept..kept + wanted];
        let received = match self.pipe.receive(space) {
            Some(0) => return Ok((0, false)),
            Some(received) => received,
            None => return Err(End::Closed(self.pipe.failure())),
        };
        if kept > 0 {
            scratch.bytes[..kept].copy_from_slice(&self.inbox.partial);
            self.inbox.partial.clear();
        }
        let len = kept + received;
        if P::IS_SOCKET && len >= LONG_BATCH && self.postpone(len, scratch, handler) {
            return Ok((received, false));
        }
        self.consume_all(len, scratch, handler)?;
        Ok((received, received == wanted || self.inbox.sink.is_some()))
    }

    /// Leaves the first `len` bytes of the scratch buffer for the next poll if the handler wants that,
    /// and says whether it did.
    #[inline(never)]
    fn postpone(&mut self, len: usize, scratch: &mut Scratch, handler: &mut impl Handler) -> bool {
        let mut rest = &scratch.bytes[..len];
        let mut packets = std::iter::from_fn(|| {
            let packet = Frame::plain_packet(rest)?;
            rest = &rest[Frame::MIN_HEADER_LEN + packet.len()..];
            Some(packet)
        });
        let starts_with_frame = self.state == State::Established && self.inbox.sink.is_none();
        if starts_with_frame && handler.postpones(self.link, &mut packets) {
            self.inbox.unread = scratch.lend().map(|bytes| (bytes, len));
        }
        self.inbox.has_unread()
    }

    /// Acts on the first `len` bytes of the scratch buffer, and keeps what is left of a frame.
    #[inline(always)]
    pub(super) fn consume_all(
        &mut self,
        len: usize,
        scratch: &mut Scratch,
        handler: &mut impl Handler,
    ) -> Result<(), End> {
        let (bytes, mut at) = (&mut scratch.bytes[..len], 0);
        while at < bytes.len() {
            match self.consume(&mut bytes[at..], scratch.max_packet, handler)? {
                0 => {
                    self.inbox.partial.extend_from_slice(&bytes[at..]);
                    break;
                }
                used => at += used,
            }
        }
        Ok(())
    }

    /// Acts on the start of `bytes`, and returns how many it used: none if it needs more.
    #[inline]
    fn consume(
        &mut self,
        bytes: &mut [u8],
        max_packet: usize,
        handler: &mut impl Handler,
    ) -> Result<usize, End> {
        if self.state == State::Established
            && self.inbox.sink.is_none()
            && let Some(packet) = Frame::plain_packet(bytes)
            && (1..=max_packet).contains(&packet.len())
        {
            handler.packet(self.link, packet);
            return Ok(Frame::MIN_HEADER_LEN + packet.len());
        }
        self.consume_other(bytes, max_packet, handler)
    }

    #[inline(never)]
    fn consume_other(
        &mut self,
        bytes: &mut [u8],
        max_packet: usize,
        handler: &mut impl Handler,
    ) -> Result<usize, End> {
        if self.state != State::Established {
            return self.consume_handshake(bytes, handler);
        }
        if self.inbox.sink.is_some() {
            return self.consume_payload(bytes, handler);
        }
        let Some((frame, header_len)) = Frame::parse(bytes).map_err(End::violation)? else {
            return Ok(0);
        };
        let tag = match frame.kind {
            FrameKind::Packet => None,
            FrameKind::Tagged(tag) => Some(tag),
            FrameKind::Scatter(count) => {
                let listed = self.serve_scatter((frame, count), &bytes[header_len..], handler)?;
                return Ok(listed.map_or(0, |len| header_len + len));
            }
            _ => return self.serve(frame, handler).map(|()| header_len),
        };
        let len = frame.payload_len;
        if len > max_packet.min(Record::MAX_PAYLOAD) as u64 || (len == 0 && tag.is_none()) {
            return Err(End::violation(format_args!(
                "it sent a packet of {len} bytes, and the limit is {max_packet}"
            )));
        }
        let mut packet = header_len..header_len + len as usize;
        if bytes.len() < packet.end {
            return Ok(0);
        }
        if tag.is_some() {
            packet = make_record(
                bytes,
                packet,
                Envelope {
                    tag,
                    data: frame.data,
                },
            );
        }
        handler.packet(self.link, &bytes[packet.clone()]);
        if frame.ack_wanted {
            self.answer(FrameKind::Ack)?;
        }
        Ok(packet.end)
    }

    fn consume_handshake(
        &mut self,
        bytes: &[u8],
        handler: &mut impl Handler,
    ) -> Result<usize, End> {
        if self.proving.is_some() {
            return self.consume_proof(bytes, handler);
        }
        let Some(handshake) = Handshake::parse(bytes).map_err(End::violation)? else {
            return Ok(0);
        };
        let data = handshake.data;
        match (self.state, handshake.kind) {
            (State::Listening, HandshakeKind::Request) => self.report_request(data, handler)?,
            (State::Asking, HandshakeKind::Accept) => {
                self.state = State::Established;
                handler.event(self.link, Event::Established { data });
            }
            (State::Asking, HandshakeKind::Reject) => return Err(End::Rejected(data.into())),
            (_, kind) => {
                return Err(End::violation(format_args!(
                    "its handshake has {kind:?} out of turn"
                )));
            }
        }
        Ok(handshake.len())
    }

    pub(super) fn report_request(
        &mut self,
        data: &[u8],
        handler: &mut impl Handler,
    ) -> Result<(), End> {
        let Route { remote, local } = self.pipe.route().map_err(End::Closed)?;
        self.state = State::Deciding;
        handler.event(
            self.link,
            Event::Request {
                remote,
                local,
                data,
            },
        );
        Ok(())
    }
}

/// Turns a message that libfabric 1.17 sent without a header into a record, whose header fits
/// where the frame's was. Returns where the record lies.
fn make_record(bytes: &mut [u8], payload: Range<usize>, envelope: Envelope) -> Range<usize> {
    let start = payload.start - Record::header_len(envelope);
    Record::emit_header(envelope, payload.len(), &mut bytes[start..]);
    start..payload.end
}
