//! libfabric's error numbers, and the way out of Rust.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rxm::{Error, ErrorKind, Failure};

use crate::abi::*;

/// A positive error number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Errno(pub(crate) c_int);

pub(crate) type Result<T> = std::result::Result<T, Errno>;

pub(crate) const AGAIN: Errno = Errno(libc::EAGAIN);
pub(crate) const BAD_FLAGS: Errno = Errno(FI_EBADFLAGS);
pub(crate) const BAD_STATE: Errno = Errno(FI_EOPBADSTATE);
pub(crate) const BUSY: Errno = Errno(libc::EBUSY);
pub(crate) const ERROR_WAITS: Errno = Errno(FI_EAVAIL);
pub(crate) const INVALID: Errno = Errno(libc::EINVAL);
pub(crate) const NO_DATA: Errno = Errno(libc::ENODATA);
pub(crate) const NOT_OFFERED: Errno = Errno(libc::ENOSYS);
pub(crate) const TOO_LONG: Errno = Errno(libc::EMSGSIZE);
pub(crate) const TOO_SMALL: Errno = Errno(FI_ETOOSMALL);

/// What a panic becomes.
pub(crate) const OUR_FAULT: Errno = Errno(FI_EOTHER);

impl Errno {
    /// As C gets it.
    #[inline(always)]
    pub(crate) const fn negated(self) -> isize {
        -(self.0 as isize)
    }
}

impl From<ErrorKind> for Errno {
    fn from(kind: ErrorKind) -> Self {
        Self(match kind {
            ErrorKind::QueueFull => libc::EAGAIN,
            ErrorKind::Refused => libc::ECONNREFUSED,
            ErrorKind::Unreachable => libc::EHOSTUNREACH,
            ErrorKind::Disconnected => libc::ECONNRESET,
            ErrorKind::Protocol => libc::EREMOTEIO,
            ErrorKind::LimitExceeded => FI_EOVERRUN,
            ErrorKind::Truncated => FI_ETRUNC,
            ErrorKind::RemoteAccess => libc::EACCES,
            ErrorKind::Cancelled => libc::ECANCELED,
            ErrorKind::Closed => libc::ESHUTDOWN,
            ErrorKind::TimedOut => libc::ETIMEDOUT,
            ErrorKind::UnknownPeer | ErrorKind::InvalidInput => libc::EINVAL,
            ErrorKind::Unsupported => libc::EOPNOTSUPP,
            ErrorKind::Unavailable => libc::ENODEV,
            ErrorKind::AddressInUse => libc::EADDRINUSE,
            ErrorKind::OutOfResources => libc::ENOMEM,
            _ => libc::EIO,
        })
    }
}

/// A number cannot carry the cause, so that goes to the log.
impl From<Error> for Errno {
    #[cold]
    fn from(error: Error) -> Self {
        if error.kind() != ErrorKind::QueueFull {
            tracing::warn!("{error}");
        }
        error.kind().into()
    }
}

impl From<Failure> for Errno {
    #[cold]
    fn from(failure: Failure) -> Self {
        failure.error.into()
    }
}

impl From<rustix::io::Errno> for Errno {
    fn from(cause: rustix::io::Errno) -> Self {
        Self(cause.raw_os_error())
    }
}

impl From<std::io::Error> for Errno {
    fn from(cause: std::io::Error) -> Self {
        Self(cause.raw_os_error().unwrap_or(libc::EIO))
    }
}

#[inline(always)]
pub(crate) fn require(condition: bool, otherwise: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(otherwise) }
}

#[inline(always)]
pub(crate) fn check_flags(flags: u64, allowed: u64) -> Result<()> {
    require(flags & !allowed == 0, BAD_FLAGS)
}

/// Keeps a panic, which would be a fault of ours, from reaching C.
#[inline(always)]
pub(crate) fn contain<T>(otherwise: T, work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(otherwise)
}

/// Does the work of a function that returns a count or a negative error number.
#[inline(always)]
pub(crate) fn count(work: impl FnOnce() -> Result<usize>) -> isize {
    match contain(Err(OUR_FAULT), work) {
        Ok(count) => count as isize,
        Err(error) => error.negated(),
    }
}

/// Does the work of a function that returns zero or a negative error number.
#[inline(always)]
pub(crate) fn status(work: impl FnOnce() -> Result<()>) -> c_int {
    count(|| work().map(|()| 0)) as c_int
}

/// Stands for any function that returns an `int` or an `ssize_t`, whatever its arguments.
pub(crate) extern "C" fn not_offered() -> isize {
    count(|| Err(NOT_OFFERED))
}
