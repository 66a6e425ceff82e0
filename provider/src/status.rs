//! libfabric's error numbers, and the way out of Rust.

use std::ffi::c_int;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rxm::{Error, ErrorKind, Failure};

use crate::abi::*;

/// A positive error number. It is an ordinary answer, or its cause has been logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Errno(c_int);

pub(crate) type Result<T> = std::result::Result<T, Errno>;

pub(crate) const AGAIN: Errno = Errno(libc::EAGAIN);
pub(crate) const ERROR_WAITS: Errno = Errno(FI_EAVAIL);
pub(crate) const INTERRUPTED: Errno = Errno(libc::EINTR);
pub(crate) const NO_MESSAGE: Errno = Errno(libc::ENOMSG);
pub(crate) const TIMED_OUT: Errno = Errno(libc::ETIMEDOUT);
/// The answer to a call that asks how much room it needs.
pub(crate) const NEEDS_ROOM: Errno = Errno(FI_ETOOSMALL);
/// The answer to a call that asks whether there is such an atomic.
pub(crate) const NO_SUCH_ATOMIC: Errno = Errno(libc::EOPNOTSUPP);
/// The answer to one of libfabric's providers that looks for another to run on.
pub(crate) const NOT_A_CORE: Errno = Errno(libc::ENODATA);

/// What a panic becomes.
pub(crate) const OUR_FAULT: Errno = Errno(FI_EOTHER);

/// The number of a refusal, which reaches C only through [`because`](Self::because).
#[derive(Clone, Copy)]
pub(crate) struct Refusal(pub(crate) c_int);

pub(crate) const BAD_FLAGS: Refusal = Refusal(FI_EBADFLAGS);
pub(crate) const BAD_STATE: Refusal = Refusal(FI_EOPBADSTATE);
pub(crate) const BUSY: Refusal = Refusal(libc::EBUSY);
pub(crate) const INVALID: Refusal = Refusal(libc::EINVAL);
pub(crate) const NO_DATA: Refusal = Refusal(libc::ENODATA);
pub(crate) const NO_QUEUE: Refusal = Refusal(FI_ENOCQ);
pub(crate) const NO_SUCH_ADDRESS: Refusal = Refusal(libc::EADDRNOTAVAIL);
pub(crate) const NOT_OFFERED: Refusal = Refusal(libc::ENOSYS);
pub(crate) const TOO_LONG: Refusal = Refusal(libc::EMSGSIZE);
pub(crate) const TOO_SMALL: Refusal = Refusal(FI_ETOOSMALL);
pub(crate) const UNSUPPORTED: Refusal = Refusal(libc::EOPNOTSUPP);

impl Refusal {
    /// A number cannot carry the cause, so that goes to the log.
    #[cold]
    #[inline(never)]
    pub(crate) fn because(self, cause: impl Display) -> Errno {
        tracing::warn!("{cause}");
        Errno(self.0)
    }
}

impl Errno {
    pub(crate) const fn number(self) -> c_int {
        self.0
    }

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
        std::io::Error::from(cause).into()
    }
}

impl From<std::io::Error> for Errno {
    fn from(cause: std::io::Error) -> Self {
        Refusal(cause.raw_os_error().unwrap_or(libc::EIO)).because(cause)
    }
}

#[inline(always)]
pub(crate) fn require(condition: bool, otherwise: Refusal, cause: &str) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(otherwise.because(cause))
    }
}

/// An argument that must not be null.
#[inline(always)]
pub(crate) fn given<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or_else(|| INVALID.because("a pointer that the call needs is null"))
}

/// Like libfabric's providers, calls ignore the flags that mean nothing to them. This is for those
/// where libfabric's do not.
pub(crate) fn check_flags(call: &str, flags: u64, allowed: u64) -> Result<()> {
    match flags & !allowed {
        0 => Ok(()),
        others => {
            Err(BAD_FLAGS.because(format_args!("{call} does not take the flags {others:#x}")))
        }
    }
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

/// The result of an operation that the provider does not have.
pub(crate) fn not_offered(table: &str, entry: &str) -> isize {
    count(|| {
        Err(NOT_OFFERED.because(format_args!(
            "the operation `{entry}` of {table} is not offered"
        )))
    })
}
