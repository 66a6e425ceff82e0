//! Atomic requests and responses. The target's software runs them; no device does.

mod codes;

pub use codes::{Datatype, Form, Operation};

use crate::bytes::{block, get, put, split};
use crate::header::{HEADER_LEN, Header, kind};
use crate::{BufferList, Error};

/// What to do, which a response echoes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Action {
    /// Whether values come back, and whether compare values go along.
    pub form: Form,
    /// The type of each element.
    pub datatype: Datatype,
    /// What happens to each element.
    pub operation: Operation,
}

impl Action {
    /// Whether libfabric defines this combination. Parsing does not ask, so that the target can
    /// answer with an error and keep the connection.
    pub fn is_valid(self) -> bool {
        self.operation.has_form(self.form) && self.operation.supports(self.datatype)
    }

    fn from_header(header: &Header) -> Result<Self, Error> {
        Ok(Self {
            form: header.op.try_into()?,
            datatype: header.tag[0].try_into()?,
            operation: header.tag[1].try_into()?,
        })
    }

    fn emit(self, header: Header, targets: usize, out: &mut [u8]) -> usize {
        let tag = [
            self.datatype as u8,
            self.operation as u8,
            targets as u8,
            0,
            0,
            0,
            0,
            0,
        ];
        Header {
            op: self.form as u8,
            tag,
            ..header
        }
        .emit(out)
    }
}

/// The header of an atomic request. Operands follow it, then compare values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// The index that the receiver issued for this connection.
    pub conn_id: u32,
    /// The initiator's name for the operation.
    pub msg_id: u64,
    /// What to do.
    pub action: Action,
    /// Where to do it. Lengths count elements.
    pub targets: BufferList,
}

impl Request {
    /// The bytes before the operands.
    pub const HEADER_LEN: usize = HEADER_LEN + BufferList::ENTRIES_LEN;

    /// The bytes that all targets cover, saturating. A fetching form returns as many.
    pub fn target_len(&self) -> u64 {
        let element = self.action.datatype.size() as u64;
        self.targets.total_len().saturating_mul(element)
    }

    /// The bytes of operands and compare values that follow the header, saturating.
    pub fn payload_len(&self) -> u64 {
        let arrays = u64::from(self.action.operation != Operation::Read)
            + u64::from(self.action.form == Form::Compare);
        self.target_len().saturating_mul(arrays)
    }

    /// Splits this request's payload into operands and compare values. Either may be empty.
    pub fn split_payload<'a>(&self, payload: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        match self.action.form {
            Form::Compare => payload.split_at(payload.len() / 2),
            Form::Plain | Form::Fetch => (payload, &[]),
        }
    }

    /// Writes the header and returns its length. The caller puts
    /// [`payload_len`](Self::payload_len) bytes after it.
    ///
    /// # Panics
    /// If `out` is too short.
    pub fn emit_header(&self, out: &mut [u8]) -> usize {
        let header = Header {
            size: self
                .payload_len()
                .saturating_add(BufferList::ENTRIES_LEN as u64),
            ..Header::new(kind::ATOMIC_REQUEST, self.conn_id, self.msg_id)
        };
        let at = self.action.emit(header, self.targets.len(), out);
        self.targets.emit_entries(BufferList::CAPACITY, out, at)
    }

    pub(crate) fn parse(packet: &[u8]) -> Result<(Self, &[u8]), Error> {
        let (header, body) = Header::parse(packet)?;
        let (entries, rest) = block::<{ BufferList::ENTRIES_LEN }>("the atomic targets", body)?;
        let request = Self {
            conn_id: header.conn_id,
            msg_id: header.msg_id,
            action: Action::from_header(&header)?,
            targets: BufferList::parse_entries(entries, header.tag[2])?,
        };
        let (payload, _) = split("the atomic operands", rest, request.payload_len())?;
        Ok((request, payload))
    }
}

/// The header of the answer that every atomic request gets. The previous values follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response {
    /// The index that the receiver issued for this connection.
    pub conn_id: u32,
    /// The request's `msg_id`.
    pub msg_id: u64,
    /// The request's action.
    pub action: Action,
    /// Zero, or a negated `errno` such as [`DENIED`](Self::DENIED).
    pub status: i32,
    /// The bytes of previous values: zero for [`Form::Plain`] and after an error.
    pub result_len: u32,
}

impl Response {
    /// The bytes before the previous values.
    pub const HEADER_LEN: usize = HEADER_LEN + Self::STATUS_LEN;
    /// The status for a wrong key, range or right.
    pub const DENIED: i32 = -13;
    /// The status for an action that the target cannot perform.
    pub const UNSUPPORTED: i32 = -95;
    const STATUS_LEN: usize = 8;

    /// Writes the header and returns its length. The caller puts `result_len` bytes after it.
    ///
    /// # Panics
    /// If `out` is too short.
    pub fn emit_header(&self, out: &mut [u8]) -> usize {
        let header = Header {
            size: Self::STATUS_LEN as u64 + u64::from(self.result_len),
            ..Header::new(kind::ATOMIC_RESPONSE, self.conn_id, self.msg_id)
        };
        let at = self.action.emit(header, 0, out);
        let at = put(out, at, &self.status.to_be_bytes());
        put(out, at, &self.result_len.to_be_bytes())
    }

    pub(crate) fn parse(packet: &[u8]) -> Result<(Self, &[u8]), Error> {
        let (header, body) = Header::parse(packet)?;
        let (status, rest) = block::<{ Self::STATUS_LEN }>("the atomic status", body)?;
        let response = Self {
            conn_id: header.conn_id,
            msg_id: header.msg_id,
            action: Action::from_header(&header)?,
            status: i32::from_be_bytes(get(status, 0)),
            result_len: u32::from_be_bytes(get(status, 4)),
        };
        let (result, _) = split("the atomic result", rest, response.result_len.into())?;
        Ok((response, result))
    }
}

static_assertions::const_assert_eq!(Request::HEADER_LEN, 160);
static_assertions::const_assert_eq!(Response::HEADER_LEN, 72);
