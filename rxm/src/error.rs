//! The error for a peer that breaks the protocol.

use std::fmt::Display;

use crate::{Error, ErrorKind};

#[cold]
pub(crate) fn violation(what: impl Display) -> Error {
    Error::new(
        ErrorKind::Protocol,
        format_args!("the peer broke the protocol: {what}"),
    )
}
