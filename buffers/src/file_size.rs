//! Sizing a memfd, which counts as a file for `ulimit -f`.

use std::io;
use std::os::fd::AsFd;

use rustix::process::{Resource, getrlimit};

/// `ftruncate`, with an error where that would kill the process with `SIGXFSZ`.
pub fn set_file_size(file: impl AsFd, len: usize) -> io::Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if limit < len as u64 => Err(io::Error::new(
            io::ErrorKind::QuotaExceeded,
            format!("{len} bytes of shared memory exceed the file size limit; raise `ulimit -f`"),
        )),
        _ => Ok(rustix::fs::ftruncate(file, len as u64)?),
    }
}
