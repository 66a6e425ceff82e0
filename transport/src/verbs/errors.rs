//! The kinds and words of failures, which are the same whichever connection manager finds them.

use std::fmt::Display;

use ibcm::RejectReason;
use rxm_buffers::Memory;
use rxm_verbs::Status;

use crate::{Error, ErrorKind};

/// Converts a verbs error: keeps its text, and gives it a kind.
#[cold]
pub fn explain(error: rxm_verbs::Error) -> Error {
    use rxm_verbs::Error as Verbs;
    let kind = match error {
        Verbs::Call { errno, .. } => {
            Error::system("", std::io::Error::from_raw_os_error(errno)).kind()
        }
        Verbs::LockedMemory { .. } => ErrorKind::OutOfResources,
        Verbs::Unsupported { .. } => ErrorKind::Unsupported,
        Verbs::NoInterface { .. } | Verbs::PrivateDataTooLong(_) => ErrorKind::InvalidInput,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, error)
}

/// Keeps `memory` for ever, because the driver refused to end its access, and says so.
#[cold]
pub fn leak<T>(memory: T, cause: &rxm_verbs::Error) -> Error {
    std::mem::forget(memory);
    let text = format_args!("the memory is leaked, because the device may still reach it: {cause}");
    Error::new(ErrorKind::System, text)
}

/// The arguments of [`Handler::done`](crate::Handler::done).
pub(super) type Done = (u64, Result<(), Error>, Memory);

/// Memory goes back only if all access to it has `ended`.
#[inline]
pub(super) fn hand_back(
    token: u64,
    result: Result<(), Error>,
    memory: Memory,
    ended: Result<(), rxm_verbs::Error>,
) -> Done {
    match ended {
        Ok(()) => (token, result, memory),
        Err(cause) => (token, Err(leak(memory, &cause)), Memory::None),
    }
}

pub(super) fn device_gone(name: &str) -> Error {
    let text = format_args!(
        "the RDMA device {name} failed or was removed; open a new endpoint once it is back"
    );
    Error::new(ErrorKind::Unavailable, text)
}

pub(super) fn error_of(status: Status, is_iwarp: bool) -> Error {
    let kind = match status {
        // siw gives this to the request that it was sending when the peer ended the connection.
        Status::LOC_QP_OP_ERR if is_iwarp => ErrorKind::Disconnected,
        Status::RETRY_EXC_ERR | Status::LOC_QP_OP_ERR => ErrorKind::Unreachable,
        Status::LOC_LEN_ERR => ErrorKind::Protocol,
        _ => ErrorKind::Disconnected,
    };
    Error::new(kind, status)
}

/// A refusal by the peer's connection manager, not by its program.
pub(super) fn refusal(reason: RejectReason) -> Error {
    let text = match reason {
        RejectReason::INVALID_SERVICE_ID => {
            "nothing listens for RDMA connections at that port".into()
        }
        _ => format!("the peer's connection manager refused: {reason}"),
    };
    Error::new(ErrorKind::Refused, text)
}

pub(super) fn no_path(why: impl Display) -> Error {
    let text = format_args!("no RDMA path leads to the peer: {why}");
    Error::new(ErrorKind::Unreachable, text)
}

pub(super) fn no_answer(why: impl Display) -> Error {
    let text = format_args!("the peer's RDMA device does not answer: {why}");
    Error::new(ErrorKind::Unreachable, text)
}

pub(super) fn peer_gave_up() -> Error {
    Error::new(ErrorKind::Disconnected, "the peer gave up connecting")
}

pub(super) fn peer_closed() -> Error {
    Error::new(ErrorKind::Disconnected, "the peer closed the connection")
}
