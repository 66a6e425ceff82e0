//! The crate's error type.

use std::io;
use std::path::{Path, PathBuf};

use crate::{Backend, Gid, ServiceId, Skipped, State};

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A refused call changes nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Private data or additional information does not fit its message.
    #[error("{len} bytes of {what} do not fit; the limit here is {max}")]
    TooLong {
        /// The field.
        what: &'static str,
        /// The length given.
        len: usize,
        /// The most that fits.
        max: usize,
    },
    /// A number is wider than its field on the wire.
    #[error("{what} is {value}, but can be at most {max}")]
    OutOfRange {
        /// The field.
        what: &'static str,
        /// The value given.
        value: u64,
        /// The largest that fits.
        max: u64,
    },
    /// The call's parameters contradict each other.
    #[error("{0}")]
    Invalid(&'static str),
    /// The id's state does not allow the call.
    #[error("{call} is not allowed in {}", .state.map_or("the id's current state".into(), |s| format!("state {s:?}")))]
    WrongState {
        /// The refused call.
        call: &'static str,
        /// The id's state; ucm does not reveal it.
        state: Option<State>,
    },
    /// The handle names no live id.
    #[error("the id does not exist")]
    UnknownId,
    /// Another listener covers the service id.
    #[error("another listener covers service id {0}")]
    ServiceInUse(ServiceId),
    /// Only the connection manager picks ids whose top byte is 2.
    #[error("service id {0} is in the assigned range; listen on ServiceId::ASSIGN to get one")]
    ReservedService(ServiceId),
    /// A path starts at a GID that the port does not have.
    #[error("the path starts at {0}, which is not a GID of this port")]
    ForeignGid(Gid),
    /// A path uses a partition that the port is not in.
    #[error("the port is not in partition {0:#06x}")]
    ForeignPartition(u16),
    /// The back end has no way to carry this.
    #[error("the {backend} back end cannot carry {what}")]
    Unsupported {
        /// The back end in use.
        backend: Backend,
        /// What it cannot carry.
        what: &'static str,
    },
    /// The kernel's ucm speaks an ABI other than 4 or 5.
    #[error("the kernel's ucm ABI is version {0:?}; only 4 and 5 are supported")]
    UnsupportedAbi(String),
    /// A device took only part of a command or datagram.
    #[error("the device took {written} of {expected} bytes")]
    ShortWrite {
        /// Bytes taken.
        written: usize,
        /// Bytes offered.
        expected: usize,
    },
    /// A device's answer is not one that its ABI defines.
    #[error("the device answered with {what} {value}, which its ABI does not define")]
    BadResponse {
        /// The field.
        what: &'static str,
        /// Its value.
        value: u32,
    },
    /// This user may not open the device node.
    #[error("no permission to open {0:?}; run as root or grant this user access to it")]
    PermissionDenied(PathBuf),
    /// ucm serves only the credentials that opened it.
    #[error("the process's credentials changed since it opened the ucm device; open it again")]
    CredentialsChanged,
    /// A forked child called a device that its parent opened.
    #[error("the device belongs to the process that opened it; a forked child must open its own")]
    Inherited,
    /// There is no such RDMA device or port.
    #[error("there is no RDMA device {name:?} with a port {port}; `rdma link` lists them")]
    NoDevice {
        /// The device asked for.
        name: String,
        /// The port asked for.
        port: u8,
    },
    /// The kernel lacks the back end's interface.
    #[error("{0}")]
    Absent(&'static str),
    /// Someone else receives the port's CM datagrams.
    #[error(
        "the kernel's ib_cm module, or another process, already receives this port's CM datagrams"
    )]
    PortTaken,
    /// No back end could be opened; each entry says why.
    #[error("no usable back end{}", .0.iter().map(|s| format!("; {s}")).collect::<String>())]
    NoBackend(Vec<Skipped>),
    /// libibverbs or librdmacm failed.
    #[error(transparent)]
    Verbs(#[from] rxm_verbs::Error),
    /// A system call failed.
    #[error("could not {action}: {cause}")]
    Io {
        /// What was being done.
        action: String,
        /// The system's error.
        cause: io::Error,
    },
}

impl Error {
    /// An adapter for `map_err`.
    pub(crate) fn io<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::Io {
            action: action.into(),
            cause: cause.into(),
        }
    }

    pub(crate) fn opening(path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::PermissionDenied => Self::PermissionDenied(path.into()),
            _ => Self::Io {
                action: format!("open {path:?}"),
                cause,
            },
        }
    }

    pub(crate) fn wrong_state(call: &'static str, state: State) -> Self {
        Self::WrongState {
            call,
            state: Some(state),
        }
    }
}

pub(crate) fn check_len(what: &'static str, bytes: &[u8], max: usize) -> Result<()> {
    match bytes.len() {
        len if len > max => Err(Error::TooLong { what, len, max }),
        _ => Ok(()),
    }
}

pub(crate) fn check_bits(what: &'static str, value: impl Into<u64>, bits: u32) -> Result<()> {
    let (value, max) = (value.into(), (1 << bits) - 1);
    if value > max {
        Err(Error::OutOfRange { what, value, max })
    } else {
        Ok(())
    }
}

pub(crate) fn check_written(written: usize, expected: usize) -> Result<()> {
    if written == expected {
        Ok(())
    } else {
        Err(Error::ShortWrite { written, expected })
    }
}
