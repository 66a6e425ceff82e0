//! What can go wrong, and what to do about it.

use std::io;
use std::net::IpAddr;

/// A failure, worded with its cause and, where there is one, its remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A C library is missing or too old.
    #[error("cannot load {library} ({detail}); install {packages}, or your system's rdma-core")]
    NoLibrary {
        /// The library's file name.
        library: &'static str,
        /// The Debian packages that provide it.
        packages: &'static str,
        /// What the loader said.
        detail: String,
    },
    /// The kernel has no RDMA device.
    #[error(
        "this host has no RDMA device; load its driver, or add a software one with \
         `rdma link add rxe0 type rxe netdev INTERFACE`"
    )]
    NoDevice,
    /// The kernel has a device that libibverbs cannot see.
    #[error(
        "libibverbs cannot use the RDMA device {0:?}; install its user-space driver \
         (ibverbs-providers), load ib_uverbs, and make /dev/infiniband visible to this process"
    )]
    NoDriver(String),
    /// There are devices, but none of this name.
    #[error("there is no RDMA device named {name:?}; this host has {}", .known.join(", "))]
    UnknownDevice {
        /// The name asked for.
        name: String,
        /// The names that exist.
        known: Vec<String>,
    },
    /// The kernel's connection manager cannot be opened.
    #[error(
        "cannot open the RDMA connection manager ({}); load it with `modprobe rdma_ucm` and make \
         /dev/infiniband/rdma_cm readable and writable",
        io::Error::from_raw_os_error(*.errno)
    )]
    NoConnectionManager {
        /// The system's error number.
        errno: i32,
    },
    /// The address belongs to no RDMA device.
    #[error("{0} is not an address of an RDMA device; use one that is, or the TCP transport")]
    NoDeviceAt(IpAddr),
    /// No interface has the address, name or prefix asked for.
    #[error("no interface that is up matches {wanted:?}; this host has {}", .known.join(", "))]
    NoInterface {
        /// What was asked for.
        wanted: String,
        /// Each interface and address that exists.
        known: Vec<String>,
    },
    /// Pinning memory would pass the locked-memory limit.
    #[error(
        "{call} cannot pin more memory within the locked-memory limit of {limit} bytes; raise it \
         with `ulimit -l unlimited`, LimitMEMLOCK= (systemd) or --ulimit memlock=-1 (containers)"
    )]
    LockedMemory {
        /// The C function that failed.
        call: &'static str,
        /// The limit in bytes.
        limit: u64,
    },
    /// The device or its driver lacks a feature.
    #[error("the RDMA device {device} does not support {feature}")]
    Unsupported {
        /// The device's name.
        device: String,
        /// What it lacks.
        feature: &'static str,
    },
    /// More private data than a connection message can describe.
    #[error("{0} bytes of private data do not fit a connection message")]
    PrivateDataTooLong(usize),
    /// A call was given objects of two [`Context`](crate::Context)s.
    #[error("{0} needs objects that were all made on one context")]
    MixedContexts(&'static str),
    /// Any other failed call.
    #[error("{call} failed: {}{}", io::Error::from_raw_os_error(*.errno), remedy(*.errno))]
    Call {
        /// The C function that failed.
        call: &'static str,
        /// The system's error number.
        errno: i32,
    },
}

fn remedy(errno: i32) -> &'static str {
    match errno {
        libc::EMFILE => "; raise the limit on open files (`ulimit -n`)",
        libc::EACCES | libc::EPERM => {
            "; check the permissions of /dev/infiniband/*, and open a device only after any \
             change of user or capabilities"
        }
        libc::EADDRINUSE => "; choose another port, or port 0 for any",
        libc::EFAULT => "; the kernel cannot pin this memory, which may be a mapped file",
        libc::EIO => "; the device may have been removed or reset",
        _ => "",
    }
}

impl Error {
    /// The closest system error number.
    pub fn errno(&self) -> i32 {
        match self {
            Self::Call { errno, .. } | Self::NoConnectionManager { errno } => *errno,
            Self::LockedMemory { .. } => libc::ENOMEM,
            Self::Unsupported { .. } => libc::EOPNOTSUPP,
            Self::PrivateDataTooLong(_) | Self::MixedContexts(_) => libc::EINVAL,
            Self::NoInterface { .. } => libc::EADDRNOTAVAIL,
            _ => libc::ENODEV,
        }
    }

    /// The failure of a call that reports through `errno`.
    pub(crate) fn last(call: &'static str) -> Self {
        let errno = last_errno();
        Self::Call { call, errno }
    }

    /// Names the locked-memory limit as the cause when a call that pins memory ran out under one.
    pub(crate) fn pinning(self) -> Self {
        match (&self, crate::discovery::locked_memory_limit()) {
            (&Self::Call { call, errno }, Some(limit))
                if errno == libc::ENOMEM || (errno == libc::EPERM && limit == 0) =>
            {
                Self::LockedMemory { call, limit }
            }
            _ => self,
        }
    }
}

pub(crate) fn last_errno() -> i32 {
    io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

/// Checks a C result that is zero, an error number, or -1 with `errno` set.
pub(crate) fn check(call: &'static str, code: i32) -> Result<(), Error> {
    match code {
        0 => Ok(()),
        -1 => Err(Error::last(call)),
        _ => Err(Error::Call {
            call,
            errno: code.abs(),
        }),
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(Self::from_raw_os_error(error.errno()).kind(), error)
    }
}
