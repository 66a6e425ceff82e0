//! The headers that divide an established TCP connection into frames.

use crate::bytes::{get, get_u64, put, put_optional, take_optional};
use crate::{BufferList, Error};

const VERSION: u8 = 3;

mod op {
    pub(super) const MESSAGE: u8 = 0;
    pub(super) const READ_REQUEST: u8 = 2;
    pub(super) const READ_RESPONSE: u8 = 3;
    pub(super) const WRITE: u8 = 4;
    pub(super) const DENIED: u8 = 0x40;
    pub(super) const SCATTER: u8 = 0x41;
    /// The `op_data` that turns a message into an acknowledgement.
    pub(super) const DATA_ACK: u8 = 2;
}

mod flag {
    pub(super) const DATA: u16 = 0x01;
    pub(super) const ACK_WANTED: u16 = 0x04;
    pub(super) const COMMIT_WANTED: u16 = 0x08;
    pub(super) const TAGGED: u16 = 0x80;
}

/// What a frame does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FrameKind {
    /// The payload is one [`Packet`](crate::Packet), or [`Record`](crate::Record)s.
    Packet,
    /// The payload is an eager message with this tag and no header of its own. Only libfabric
    /// 1.17 sends these, and later versions misread them.
    Tagged(u64),
    /// Answers the oldest unanswered frame that wanted an acknowledgement.
    Ack,
    /// Asks for the bytes in these ranges.
    ReadRequest(BufferList),
    /// The payload answers the oldest unanswered read request.
    ///
    /// A grant can be revoked after this header has promised its length. So rxm's read request for a
    /// grant sets `ack_wanted`, which libfabric ignores there. The response may then have the remote
    /// data 1, which says that an `Ack` or a `Denied` follows the payload and decides the read. The rest
    /// of a revoked payload is zeros. A reader that did not set the flag loses its connection instead.
    ReadResponse,
    /// The payload belongs in these ranges.
    Write(BufferList),
    /// Extension: the oldest unanswered read or write had a wrong key, range or right. libfabric
    /// does not know this frame and ends the connection, as it does itself for a wrong key,
    /// so the frame needs no offer. It is a bare header with the operation `0x40`.
    Denied,
    /// Extension, for a peer that has made an [offer](crate::cm::Offer): a write into so many ranges,
    /// whose [list](super::ScatterList) starts the payload. Its operation is `0x41`.
    Scatter(u8),
}

/// The header of a frame. `payload_len` bytes follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// What the frame does.
    pub kind: FrameKind,
    /// Remote data, for the receiver's completion.
    pub data: Option<u64>,
    /// Whether the receiver sends an [`Ack`](FrameKind::Ack) once it has the whole payload.
    pub ack_wanted: bool,
    /// The length of the payload.
    pub payload_len: u64,
}

impl Frame {
    /// The length of a header without data, tag or ranges.
    pub const MIN_HEADER_LEN: usize = 16;
    /// The length of the longest header.
    pub const MAX_HEADER_LEN: usize = Self::MIN_HEADER_LEN + 8 + BufferList::ENTRIES_LEN;

    /// A frame without remote data that wants no acknowledgement.
    #[inline]
    pub fn new(kind: FrameKind, payload_len: u64) -> Self {
        Self {
            kind,
            data: None,
            ack_wanted: false,
            payload_len,
        }
    }

    /// Parses a header, and returns it with its length. The payload need not have arrived.
    #[inline(always)]
    pub fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>, Error> {
        let Some(base) = bytes.first_chunk::<{ Self::MIN_HEADER_LEN }>() else {
            return Ok(None);
        };
        let [version, op, _, _, op_data, ranges, header_len, _sequence] = get(base, 0);
        Error::check_version("the TCP frame version", version, VERSION)?;
        let flags = u16::from_ne_bytes(get(base, 2));
        let frame_len = get_u64(base, 8);
        if !(Self::MIN_HEADER_LEN..=Self::MAX_HEADER_LEN).contains(&header_len.into()) {
            return Err(Error::invalid("the TCP header length", header_len));
        }
        let Some(payload_len) = frame_len.checked_sub(header_len.into()) else {
            return Err(Error::invalid("the TCP frame length", frame_len));
        };
        let Some(mut rest) = bytes.get(Self::MIN_HEADER_LEN..header_len.into()) else {
            return Ok(None);
        };
        let data = take_optional("the frame's data", flags & flag::DATA != 0, &mut rest)?;
        let kind = match op {
            op::MESSAGE if op_data == op::DATA_ACK => FrameKind::Ack,
            op::MESSAGE => take_optional("the frame's tag", flags & flag::TAGGED != 0, &mut rest)?
                .map_or(FrameKind::Packet, FrameKind::Tagged),
            op::READ_REQUEST => FrameKind::ReadRequest(BufferList::parse_entries(rest, ranges)?),
            op::READ_RESPONSE => FrameKind::ReadResponse,
            op::WRITE => FrameKind::Write(BufferList::parse_entries(rest, ranges)?),
            op::DENIED => FrameKind::Denied,
            op::SCATTER => FrameKind::Scatter(ranges),
            other => return Err(Error::invalid("the TCP frame's operation", other)),
        };
        let ack_wanted = flags & (flag::ACK_WANTED | flag::COMMIT_WANTED) != 0;
        let frame = Self {
            kind,
            data,
            ack_wanted,
            payload_len,
        };
        frame.check_payload_len()?;
        Ok(Some((frame, header_len.into())))
    }

    /// A short cut for the commonest frame: the payload, if `bytes` start with a whole
    /// [`Packet`](FrameKind::Packet) frame that has no flags. [`parse`](Self::parse) reads the rest,
    /// and would add 7% to a small message's instructions.
    #[inline(always)]
    pub fn plain_packet(bytes: &[u8]) -> Option<&[u8]> {
        const PLAIN: u64 = u64::from_ne_bytes([
            VERSION,
            op::MESSAGE,
            0,
            0,
            0,
            0,
            Frame::MIN_HEADER_LEN as u8,
            0,
        ]);
        const BUT_SEQUENCE: u64 = u64::from_ne_bytes([!0, !0, !0, !0, !0, !0, !0, 0]);
        let base = bytes.first_chunk::<{ Self::MIN_HEADER_LEN }>()?;
        if get_u64(base, 0) & BUT_SEQUENCE != PLAIN {
            return None;
        }
        bytes.get(Self::MIN_HEADER_LEN..usize::try_from(get_u64(base, 8)).ok()?)
    }

    #[inline(always)]
    fn check_payload_len(&self) -> Result<(), Error> {
        let expected = match &self.kind {
            FrameKind::Ack | FrameKind::Denied | FrameKind::ReadRequest(_) => 0,
            FrameKind::Write(ranges) => ranges.total_len(),
            _ => self.payload_len,
        };
        if self.payload_len != expected {
            return Err(Error::invalid(
                "this TCP frame's payload length",
                self.payload_len,
            ));
        }
        Ok(())
    }

    /// The bytes that [`emit`](Self::emit) writes.
    #[inline]
    pub fn header_len(&self) -> usize {
        let rest = match &self.kind {
            FrameKind::Tagged(_) => 8,
            FrameKind::ReadRequest(ranges) | FrameKind::Write(ranges) => {
                ranges.len() * BufferList::ENTRY_LEN
            }
            _ => 0,
        };
        Self::MIN_HEADER_LEN + self.data.map_or(0, |_| 8) + rest
    }

    /// Writes the header and returns its length. `sequence` counts this direction's frames from
    /// zero, wrapping; debug builds of libfabric check it.
    ///
    /// # Panics
    /// If `out` is shorter than [`header_len`](Self::header_len).
    #[inline(always)]
    pub fn emit(&self, sequence: u8, out: &mut [u8]) -> usize {
        let (op, op_data, tag, ranges) = match &self.kind {
            FrameKind::Packet => (op::MESSAGE, 0, None, None),
            FrameKind::Tagged(tag) => (op::MESSAGE, 0, Some(*tag), None),
            FrameKind::Ack => (op::MESSAGE, op::DATA_ACK, None, None),
            FrameKind::ReadRequest(ranges) => (op::READ_REQUEST, 0, None, Some(ranges)),
            FrameKind::Denied => (op::DENIED, 0, None, None),
            FrameKind::Scatter(_) => (op::SCATTER, 0, None, None),
            FrameKind::ReadResponse => (op::READ_RESPONSE, 0, None, None),
            FrameKind::Write(ranges) => (op::WRITE, 0, None, Some(ranges)),
        };
        let flags = self.data.map_or(0, |_| flag::DATA)
            | tag.map_or(0, |_| flag::TAGGED)
            | if self.ack_wanted { flag::ACK_WANTED } else { 0 };
        let [flags_0, flags_1] = flags.to_ne_bytes();
        let count = match self.kind {
            FrameKind::Scatter(count) => count.into(),
            _ => ranges.map_or(0, |ranges| ranges.len()),
        };
        let len = self.header_len() as u8;
        put(
            out,
            0,
            &[
                VERSION,
                op,
                flags_0,
                flags_1,
                op_data,
                count as u8,
                len,
                sequence,
            ],
        );
        let at = put(out, 8, &(u64::from(len) + self.payload_len).to_ne_bytes());
        let at = put_optional(out, at, self.data);
        let at = put_optional(out, at, tag);
        ranges.map_or(at, |ranges| ranges.emit_entries(count, out, at))
    }
}
