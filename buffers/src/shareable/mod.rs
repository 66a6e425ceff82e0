//! Memory that peers on this host can map, and that otherwise behaves like any other.

mod fork;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, SealFlags};

use crate::{Block, set_file_size};

/// Room for [`Block::FREED`] behind the block's bytes.
const MARK_LEN: usize = size_of::<u64>();

/// A memfd that this process has mapped for writing and that others can only read.
pub(crate) struct ShareableFile(Arc<Mapping>);

struct Mapping {
    map: MmapRaw,
    fd: File,
    /// Set in a forked child, where the pages are no longer the file's.
    private: AtomicBool,
}

impl ShareableFile {
    pub(crate) fn create(len: usize) -> io::Result<Self> {
        let len = (len.checked_next_multiple_of(MARK_LEN))
            .and_then(|len| len.checked_add(MARK_LEN))
            .ok_or(io::ErrorKind::OutOfMemory)?;
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let fd = File::from(rustix::fs::memfd_create("rxm-buffer", flags)?);
        set_file_size(&fd, len)?;
        let map = MmapOptions::new().len(len).map_raw(&fd)?;
        let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::FUTURE_WRITE | SealFlags::SEAL;
        rustix::fs::fcntl_add_seals(&fd, seals)?;
        let private = AtomicBool::new(false);
        let mapping = Arc::new(Mapping { map, fd, private });
        fork::register(&mapping)?;
        Ok(Self(mapping))
    }

    pub(crate) fn base(&self) -> *mut u8 {
        self.0.map.as_mut_ptr()
    }

    /// The file, while it holds the block's bytes.
    pub(crate) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        (!self.0.private.load(Ordering::Relaxed)).then(|| self.0.fd.as_fd())
    }
}

impl Drop for ShareableFile {
    /// The seals forbid freeing the pages under a peer's mapping, so the peer is told to let go.
    fn drop(&mut self) {
        if self.descriptor().is_some() {
            // SAFETY: the last word of the mapping is aligned and writable, and in no buffer.
            let mark =
                unsafe { AtomicU64::from_ptr(self.base().add(self.0.map.len() - MARK_LEN).cast()) };
            mark.store(Block::FREED, Ordering::Relaxed);
            fork::deregister(&self.0);
        }
    }
}
