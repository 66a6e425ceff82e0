//! Why an operation was refused or failed.

use std::sync::Arc;
use std::{fmt, io};

use rxm_buffers::Memory;

/// What went wrong, as far as a program needs to know to decide what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no room now. Poll, then post again.
    QueueFull,
    /// The peer's host answered, but nothing listened or the peer turned us down.
    Refused,
    /// The peer did not answer in time.
    Unreachable,
    /// The session with the peer ended. The next operation on a named peer opens a new one.
    Disconnected,
    /// The peer broke the protocol, so its connection was ended.
    Protocol,
    /// The peer went past a stated limit, so its connection was ended.
    LimitExceeded,
    /// The message was longer than the receive. What fitted was delivered.
    Truncated,
    /// The target refused the key, the range or the kind of access.
    RemoteAccess,
    /// The operation was cancelled.
    Cancelled,
    /// The endpoint was closed.
    Closed,
    /// Nothing completed in the time given.
    TimedOut,
    /// The handle names no peer of this endpoint, or no longer does.
    UnknownPeer,
    /// An argument or setting is wrong.
    InvalidInput,
    /// The device, the transport or the peer cannot do this.
    Unsupported,
    /// A library or device that the transport needs is missing.
    Unavailable,
    /// Another socket has the address.
    AddressInUse,
    /// Memory, locked memory, descriptors or device objects ran out.
    OutOfResources,
    /// The system or the device failed in another way.
    System,
}

impl ErrorKind {
    fn describe(self) -> &'static str {
        match self {
            Self::QueueFull => "the queue is full; poll, then post again",
            Self::Refused => "the peer refused the connection",
            Self::Unreachable => "the peer did not answer",
            Self::Disconnected => "the connection ended",
            Self::Protocol => "the peer broke the protocol",
            Self::LimitExceeded => "the peer went past a limit",
            Self::Truncated => "the message was longer than the receive",
            Self::RemoteAccess => "the target refused the key, the range or the kind of access",
            Self::Cancelled => "the operation was cancelled",
            Self::Closed => "the endpoint was closed",
            Self::TimedOut => "nothing completed in time",
            Self::UnknownPeer => "the peer handle is stale or from another endpoint",
            Self::InvalidInput => "invalid argument",
            Self::Unsupported => "not supported",
            Self::Unavailable => "the transport is not available",
            Self::AddressInUse => "the address is in use",
            Self::OutOfResources => "out of resources",
            Self::System => "system error",
        }
    }
}

/// A [kind](ErrorKind) for the program, and a sentence with the cause for a person.
///
/// Clones are cheap, since one lost peer may fail many operations. Making one from a bare kind
/// allocates nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    detail: Option<Arc<Detail>>,
}

#[derive(PartialEq, Eq)]
struct Detail {
    text: String,
    message_len: Option<u64>,
}

impl Error {
    /// An error that reads as `text`, which names the cause and the remedy if there is one.
    #[cold]
    pub fn new(kind: ErrorKind, text: impl fmt::Display) -> Self {
        Self::detailed(kind, text.to_string(), None)
    }

    /// A failed system call made while `doing` something, such as "binding 127.0.0.1:7471".
    #[cold]
    pub fn system(doing: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        Self::new(kind_of(&cause), format_args!("{doing}: {cause}"))
    }

    /// A message of `message_len` bytes met a receive of `capacity` bytes.
    #[cold]
    pub fn truncated(message_len: u64, capacity: usize) -> Self {
        let text = format!("a message of {message_len} bytes did not fit a receive of {capacity}");
        Self::detailed(ErrorKind::Truncated, text, Some(message_len))
    }

    fn detailed(kind: ErrorKind, text: String, message_len: Option<u64>) -> Self {
        let detail = Some(Arc::new(Detail { text, message_len }));
        Self { kind, detail }
    }

    /// The same error, with `subject` in front of its text.
    #[cold]
    #[must_use]
    pub fn about(&self, subject: impl fmt::Display) -> Self {
        Self::detailed(self.kind, format!("{subject}: {self}"), self.message_len())
    }

    /// What went wrong.
    #[inline]
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The whole length of a truncated message.
    pub fn message_len(&self) -> Option<u64> {
        self.detail.as_ref()?.message_len
    }
}

fn kind_of(cause: &io::Error) -> ErrorKind {
    use io::ErrorKind as Io;
    /// ENFILE, EMFILE and ENOBUFS, for which the standard library has no kind.
    const EXHAUSTED: [i32; 3] = [23, 24, 105];

    match cause.kind() {
        Io::ConnectionRefused => ErrorKind::Refused,
        Io::TimedOut | Io::HostUnreachable | Io::NetworkUnreachable | Io::NetworkDown => {
            ErrorKind::Unreachable
        }
        Io::ConnectionReset | Io::ConnectionAborted | Io::BrokenPipe | Io::NotConnected => {
            ErrorKind::Disconnected
        }
        Io::AddrInUse => ErrorKind::AddressInUse,
        Io::AddrNotAvailable | Io::InvalidInput => ErrorKind::InvalidInput,
        Io::OutOfMemory | Io::QuotaExceeded | Io::StorageFull => ErrorKind::OutOfResources,
        Io::Unsupported => ErrorKind::Unsupported,
        _ => match cause.raw_os_error() {
            Some(code) if EXHAUSTED.contains(&code) => ErrorKind::OutOfResources,
            _ => ErrorKind::System,
        },
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.describe())
    }
}

impl From<ErrorKind> for Error {
    #[inline]
    fn from(kind: ErrorKind) -> Self {
        Self { kind, detail: None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            self.detail
                .as_ref()
                .map_or(self.kind.describe(), |detail| &detail.text),
        )
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    /// Takes the nearest kind. [`io::Error::downcast`] gives the error back.
    fn from(error: Error) -> Self {
        Self::new(nearest_io_kind(error.kind), error)
    }
}

fn nearest_io_kind(kind: ErrorKind) -> io::ErrorKind {
    use io::ErrorKind as Io;
    match kind {
        ErrorKind::QueueFull => Io::WouldBlock,
        ErrorKind::Refused => Io::ConnectionRefused,
        ErrorKind::Unreachable => Io::HostUnreachable,
        ErrorKind::Disconnected => Io::ConnectionReset,
        ErrorKind::Protocol | ErrorKind::Truncated => Io::InvalidData,
        ErrorKind::LimitExceeded => Io::QuotaExceeded,
        ErrorKind::RemoteAccess => Io::PermissionDenied,
        ErrorKind::Closed => Io::NotConnected,
        ErrorKind::TimedOut => Io::TimedOut,
        ErrorKind::UnknownPeer | ErrorKind::InvalidInput => Io::InvalidInput,
        ErrorKind::Unsupported | ErrorKind::Unavailable => Io::Unsupported,
        ErrorKind::AddressInUse => Io::AddrInUse,
        ErrorKind::OutOfResources => Io::OutOfMemory,
        // Not `Interrupted`, which callers answer by trying again.
        ErrorKind::Cancelled | ErrorKind::System => Io::Other,
    }
}

/// An error, and the memory that the operation was given.
#[derive(Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The cause.
    pub error: Error,
    /// The caller's memory, handed back.
    pub memory: Memory,
}

impl Failure {
    /// Hands `memory` back because of `error`.
    #[inline]
    pub fn new(error: impl Into<Error>, memory: Memory) -> Self {
        let error = error.into();
        Self { error, memory }
    }

    /// What went wrong.
    #[inline]
    pub fn kind(&self) -> ErrorKind {
        self.error.kind
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        failure.error.into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Failure {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_io_error_keeps_the_meaning_the_text_and_the_error() {
        let error = Error::new(ErrorKind::Refused, "nothing listens");
        let io = io::Error::from(Failure::new(error.clone(), Memory::None));
        assert_eq!(io.kind(), io::ErrorKind::ConnectionRefused);
        assert_eq!(io.to_string(), "nothing listens");
        assert_eq!(io.downcast::<Error>().unwrap(), error);
    }
}
