//! The short messages: acknowledgements, refusals, disconnection and service look-up.

use super::fields::Int;
use super::{Fields, Padded};
use crate::{
    AprStatus, CommId, Qpn, RejectReason, Result, ServiceId, SidrStatus, TimeCode, limits,
};

/// The two communication ids that name a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ids {
    /// The sender's.
    pub sender: CommId,
    /// The receiver's.
    pub receiver: CommId,
}

impl Ids {
    /// The ids of an answer.
    pub fn reversed(self) -> Self {
        Self {
            sender: self.receiver,
            receiver: self.sender,
        }
    }

    pub(super) fn fields(&mut self, f: &mut Fields<'_>) {
        f.int(0, 0, 32, &mut self.sender);
        f.int(4, 0, 32, &mut self.receiver);
    }
}

/// The message that an MRA or REJ answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Subject {
    /// A REQ.
    #[default]
    Req = 0,
    /// A REP.
    Rep = 1,
    /// For an MRA, a LAP; for a REJ, no message in particular.
    Other = 2,
}

impl Int for Subject {
    fn widen(self) -> u64 {
        self as u64
    }

    fn narrow(wide: u64) -> Self {
        match wide {
            0 => Self::Req,
            1 => Self::Rep,
            _ => Self::Other,
        }
    }
}

/// Additional information, whose length travels with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Info {
    pub(super) len: u8,
    bytes: Padded<{ limits::INFO }>,
}

impl Info {
    /// Holds `bytes`, or fails if they do not fit.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        Ok(Self {
            bytes: Padded::new(bytes)?,
            len: bytes.len() as u8,
        })
    }

    /// The bytes in use.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

/// A request for more time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mra {
    /// The connection.
    pub ids: Ids,
    /// What the sender is working on.
    pub subject: Subject,
    /// How much longer it needs.
    pub service_timeout: TimeCode,
    /// The application's bytes.
    pub private_data: Padded<{ limits::MRA }>,
}

impl Mra {
    pub(super) fn fields(&mut self, f: &mut Fields<'_>) {
        self.ids.fields(f);
        f.int(8, 0, 2, &mut self.subject);
        f.int(9, 0, 5, &mut self.service_timeout);
        f.bytes(10, &mut self.private_data.0);
    }
}

/// A refusal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rej {
    /// The connection. An id that the sender has not issued or learnt is zero.
    pub ids: Ids,
    /// What is refused.
    pub subject: Subject,
    /// Why.
    pub reason: RejectReason,
    /// For [`RejectReason::TIMEOUT`], the sender's GUID.
    pub info: Info,
    /// The application's bytes.
    pub private_data: Padded<{ limits::REJ }>,
}

impl Rej {
    pub(super) fn fields(&mut self, f: &mut Fields<'_>) {
        self.ids.fields(f);
        f.int(8, 0, 2, &mut self.subject);
        f.int(9, 0, 7, &mut self.info.len);
        f.int(10, 0, 16, &mut self.reason);
        f.bytes(12, &mut self.info.bytes.0);
        f.bytes(84, &mut self.private_data.0);
    }
}

/// An RTU or a DREP, which share a layout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Confirm {
    /// The connection.
    pub ids: Ids,
    /// The application's bytes.
    pub private_data: Padded<{ limits::RTU }>,
}

impl Confirm {
    pub(super) fn fields(&mut self, f: &mut Fields<'_>) {
        self.ids.fields(f);
        f.bytes(8, &mut self.private_data.0);
    }
}

/// A disconnection request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dreq {
    /// The connection.
    pub ids: Ids,
    /// The receiver's queue pair.
    pub remote_qpn: Qpn,
    /// The application's bytes.
    pub private_data: Padded<{ limits::DREQ }>,
}

impl Dreq {
    pub(super) fn fields(&mut self, f: &mut Fields<'_>) {
        self.ids.fields(f);
        f.int(8, 0, 24, &mut self.remote_qpn);
        f.bytes(12, &mut self.private_data.0);
    }
}

/// The answer to a LAP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Apr {
    /// The connection.
    pub ids: Ids,
    /// The answer.
    pub status: AprStatus,
    /// More about it.
    pub info: Info,
    /// The application's bytes.
    pub private_data: Padded<{ limits::APR }>,
}

impl Apr {
    pub(super) fn fields(&mut self, f: &mut Fields<'_>) {
        self.ids.fields(f);
        f.int(8, 0, 8, &mut self.info.len);
        f.int(9, 0, 8, &mut self.status);
        f.bytes(12, &mut self.info.bytes.0);
        f.bytes(84, &mut self.private_data.0);
    }
}

/// A service look-up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SidrReq {
    /// The sender's name for the look-up.
    pub request: CommId,
    /// The partition.
    pub pkey: u16,
    /// The service asked for.
    pub service: ServiceId,
    /// The application's bytes.
    pub private_data: Padded<{ limits::SIDR_REQ }>,
}

impl SidrReq {
    pub(super) fn fields(&mut self, f: &mut Fields<'_>) {
        f.int(0, 0, 32, &mut self.request);
        f.int(4, 0, 16, &mut self.pkey);
        f.int(8, 0, 64, &mut self.service);
        f.bytes(16, &mut self.private_data.0);
    }
}

/// The answer to a look-up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SidrRep {
    /// The receiver's name for the look-up.
    pub request: CommId,
    /// The answer.
    pub status: SidrStatus,
    /// The service's queue pair.
    pub qpn: Qpn,
    /// The service asked for.
    pub service: ServiceId,
    /// The queue pair's Q_Key.
    pub qkey: u32,
    /// More about the answer.
    pub info: Info,
    /// The application's bytes.
    pub private_data: Padded<{ limits::SIDR_REP }>,
}

impl SidrRep {
    pub(super) fn fields(&mut self, f: &mut Fields<'_>) {
        f.int(0, 0, 32, &mut self.request);
        f.int(4, 0, 8, &mut self.status);
        f.int(5, 0, 8, &mut self.info.len);
        f.int(8, 0, 24, &mut self.qpn);
        f.int(12, 0, 64, &mut self.service);
        f.int(20, 0, 32, &mut self.qkey);
        f.bytes(24, &mut self.info.bytes.0);
        f.bytes(96, &mut self.private_data.0);
    }
}
