//! CM datagrams: 256-byte management datagrams to values and back, with no I/O.
//!
//! Fields are in the sender's terms and hold whatever the wire held; judging them is the
//! [state machine](crate::machine)'s job. Parsing never panics.
//!
//! ```
//! use ibcm::mad::{Datagram, Message};
//!
//! let datagram = Datagram { transaction: 7, message: Message::Rtu(Default::default()) };
//! assert_eq!(Datagram::parse(&datagram.emit()), Ok(datagram));
//! ```

mod connect;
mod control;
mod fields;

pub use connect::{Lap, PathBlock, Rep, Req};
pub use control::{Apr, Confirm, Dreq, Ids, Info, Mra, Rej, SidrRep, SidrReq, Subject};
use fields::Fields;
pub use fields::Padded;

use crate::limits;

/// The size of every datagram.
pub const LEN: usize = 256;
const HEADER_LEN: usize = 24;

pub(crate) const CLASS: u8 = 7;
pub(crate) const CLASS_VERSION: u8 = 2;
/// The method of every message, replies included.
pub(crate) const METHOD_SEND: u8 = 3;

/// The header's first four bytes.
const PREAMBLE: [(&str, u8); 4] = [
    ("base version", 1),
    ("class", CLASS),
    ("class version", CLASS_VERSION),
    ("method", METHOD_SEND),
];

/// Why bytes are not a CM datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a CM datagram: its {field} is {value:#x}")]
#[non_exhaustive]
pub struct Malformed {
    /// The field at fault.
    pub field: &'static str,
    /// Its value.
    pub value: usize,
}

/// The eleven messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// Connection request.
    Req(Req),
    /// Message receipt acknowledgement.
    Mra(Mra),
    /// Reject.
    Rej(Rej),
    /// Reply.
    Rep(Rep),
    /// Ready to use.
    Rtu(Confirm),
    /// Disconnection request.
    Dreq(Dreq),
    /// Disconnection reply.
    Drep(Confirm),
    /// Service id resolution request.
    SidrReq(SidrReq),
    /// Service id resolution reply.
    SidrRep(SidrRep),
    /// Load alternate path.
    Lap(Lap),
    /// Alternate path response.
    Apr(Apr),
}

impl Message {
    fn blank(attribute: u16) -> Option<Self> {
        Some(match attribute {
            0x10 => Self::Req(Req::default()),
            0x11 => Self::Mra(Mra::default()),
            0x12 => Self::Rej(Rej::default()),
            0x13 => Self::Rep(Rep::default()),
            0x14 => Self::Rtu(Confirm::default()),
            0x15 => Self::Dreq(Dreq::default()),
            0x16 => Self::Drep(Confirm::default()),
            0x17 => Self::SidrReq(SidrReq::default()),
            0x18 => Self::SidrRep(SidrRep::default()),
            0x19 => Self::Lap(Lap::default()),
            0x1A => Self::Apr(Apr::default()),
            _ => return None,
        })
    }

    /// Visits the body's fields and returns the message's attribute id.
    fn fields(&mut self, f: &mut Fields<'_>) -> u16 {
        let (attribute, ()) = match self {
            Self::Req(body) => (0x10, body.fields(f)),
            Self::Mra(body) => (0x11, body.fields(f)),
            Self::Rej(body) => (0x12, body.fields(f)),
            Self::Rep(body) => (0x13, body.fields(f)),
            Self::Rtu(body) => (0x14, body.fields(f)),
            Self::Dreq(body) => (0x15, body.fields(f)),
            Self::Drep(body) => (0x16, body.fields(f)),
            Self::SidrReq(body) => (0x17, body.fields(f)),
            Self::SidrRep(body) => (0x18, body.fields(f)),
            Self::Lap(body) => (0x19, body.fields(f)),
            Self::Apr(body) => (0x1A, body.fields(f)),
        };
        attribute
    }

    fn info_len(&self) -> usize {
        match self {
            Self::Rej(Rej { info, .. })
            | Self::Apr(Apr { info, .. })
            | Self::SidrRep(SidrRep { info, .. }) => info.len.into(),
            _ => 0,
        }
    }
}

/// A message and its transaction id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram {
    /// Chosen by a REQ, DREQ, LAP or SIDR_REQ, and echoed by the answers. Linux overwrites the top half.
    pub transaction: u64,
    /// The message.
    pub message: Message,
}

impl Datagram {
    /// Reads a datagram. Reserved bits are ignored.
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let malformed = |field, value| Malformed { field, value };
        if bytes.len() != LEN {
            return Err(malformed("length", bytes.len()));
        }
        for (&found, (field, expected)) in bytes.iter().zip(PREAMBLE) {
            if found != expected {
                return Err(malformed(field, found.into()));
            }
        }
        let (mut transaction, mut attribute) = (0, 0);
        header_fields(&mut Fields::Parse(bytes), &mut transaction, &mut attribute);
        let mut message =
            Message::blank(attribute).ok_or(malformed("attribute", attribute.into()))?;
        message.fields(&mut Fields::Parse(&bytes[HEADER_LEN..]));
        match message.info_len() {
            len if len > limits::INFO => Err(malformed("information length", len)),
            _ => Ok(Self {
                transaction,
                message,
            }),
        }
    }

    /// Writes the datagram. A number wider than its field loses its top bits.
    pub fn emit(mut self) -> [u8; LEN] {
        let mut bytes = [0; LEN];
        bytes[..4].copy_from_slice(&PREAMBLE.map(|(_, value)| value));
        let mut attribute = self
            .message
            .fields(&mut Fields::Emit(&mut bytes[HEADER_LEN..]));
        header_fields(
            &mut Fields::Emit(&mut bytes),
            &mut self.transaction,
            &mut attribute,
        );
        bytes
    }
}

fn header_fields(f: &mut Fields<'_>, transaction: &mut u64, attribute: &mut u16) {
    f.int(8, 0, 64, transaction);
    f.int(16, 0, 16, attribute);
}
