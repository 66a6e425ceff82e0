//! The report of a read or write, for a target that counts them.

use crate::RemoteBuffer;
use crate::header::{Header, kind};

const IS_WRITE: u32 = 1;
const IS_FIRST: u32 = 2;

/// The sender has read or written one of the receiver's grants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Accessed {
    /// The operation's first range in that grant.
    pub range: RemoteBuffer,
    /// Whether it was written.
    pub is_write: bool,
    /// Whether this is the operation's first report. Each further grant has another.
    pub is_first: bool,
}

impl Accessed {
    pub(crate) fn from_header(header: &Header) -> Self {
        Self {
            range: RemoteBuffer {
                addr: header.ctrl_data,
                len: header.size,
                key: header.msg_id,
            },
            is_write: header.flags & IS_WRITE != 0,
            is_first: header.flags & IS_FIRST != 0,
        }
    }

    pub(crate) fn header(&self) -> Header {
        Header {
            ctrl_data: self.range.addr,
            size: self.range.len,
            flags: (u32::from(self.is_write) * IS_WRITE) | (u32::from(self.is_first) * IS_FIRST),
            ..Header::new(kind::ACCESSED, 0, self.range.key)
        }
    }
}
