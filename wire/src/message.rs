//! What eager, segmented and rendezvous packets say about their message.

use crate::Error;
use crate::header::{Header, kind};

const OP_UNTAGGED: u8 = 0;
const OP_TAGGED: u8 = 1;
/// libfabric's `FI_REMOTE_CQ_DATA`. It copies the flags into completions, so no other is ever set.
const HAS_DATA: u32 = 0x2_0000;

/// What travels with a message besides its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    /// The tag of a tagged message.
    pub tag: Option<u64>,
    /// Remote data, shown in the receiver's completion.
    pub data: Option<u64>,
}

/// The description of a whole message, which each of its packets repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The index that the receiver issued for this connection.
    pub conn_id: u32,
    /// The tag and remote data.
    pub envelope: Envelope,
    /// The length of the whole message.
    pub size: u64,
}

impl Message {
    /// Writes the header of an eager packet and returns its length, [`HEADER_LEN`](crate::HEADER_LEN).
    /// The caller puts `size` bytes after it.
    ///
    /// # Panics
    /// If `out` is too short.
    #[inline]
    pub fn emit_eager_header(&self, out: &mut [u8]) -> usize {
        self.header(kind::EAGER, 0).emit(out)
    }

    #[inline(always)]
    pub(crate) fn from_header(header: &Header) -> Result<Self, Error> {
        let tag = match header.op {
            OP_UNTAGGED => None,
            OP_TAGGED => Some(u64::from_ne_bytes(header.tag)),
            op => return Err(Error::invalid("a message's operation", op)),
        };
        let data = (header.flags & HAS_DATA != 0).then_some(header.data);
        Ok(Self {
            conn_id: header.conn_id,
            envelope: Envelope { tag, data },
            size: header.size,
        })
    }

    #[inline(always)]
    pub(crate) fn header(&self, kind: u8, msg_id: u64) -> Header {
        let Envelope { tag, data } = self.envelope;
        Header {
            op: tag.map_or(OP_UNTAGGED, |_| OP_TAGGED),
            flags: data.map_or(0, |_| HAS_DATA),
            size: self.size,
            data: data.unwrap_or(0),
            tag: tag.unwrap_or(0).to_ne_bytes(),
            ..Header::new(kind, self.conn_id, msg_id)
        }
    }
}

/// A segment's place in its message, which has at least two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentKind {
    /// The segment that is matched.
    First = 1,
    /// Neither the first nor the last.
    Middle = 2,
    /// The segment that completes the message.
    Last = 3,
}

/// The header of one piece of a segmented message. Pieces are appended in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The message that this is a piece of.
    pub message: Message,
    /// The sender's name for the message.
    pub msg_id: u64,
    /// The piece's place.
    pub kind: SegmentKind,
    /// Counts the message's pieces from 0.
    pub number: u32,
    /// The length of this piece.
    pub len: u16,
}

impl Segment {
    /// Writes the header and returns its length, [`HEADER_LEN`](crate::HEADER_LEN). The caller
    /// puts `len` bytes after it.
    ///
    /// # Panics
    /// If `out` is too short.
    #[inline]
    pub fn emit_header(&self, out: &mut [u8]) -> usize {
        Header {
            seg_size: self.len,
            seg_no: self.number,
            ctrl_data: self.kind as u64,
            ..self.message.header(kind::SEGMENT, self.msg_id)
        }
        .emit(out)
    }

    #[inline]
    pub(crate) fn from_header(header: &Header) -> Result<Self, Error> {
        // libfabric writes only two bits; the others may hold an old credit count.
        let kind = match header.ctrl_data & 3 {
            1 => SegmentKind::First,
            2 => SegmentKind::Middle,
            3 => SegmentKind::Last,
            other => return Err(Error::invalid("the segment kind", other)),
        };
        Ok(Self {
            message: Message::from_header(header)?,
            msg_id: header.msg_id,
            kind,
            number: header.seg_no,
            len: header.seg_size,
        })
    }
}
