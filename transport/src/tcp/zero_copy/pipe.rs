//! The pipe through which pages reach a socket by reference: `vmsplice` in, and `splice` out.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicUsize;

use rustix::io::Errno;
use rustix::pipe::{self, PipeFlags, SpliceFlags};
use rxm_base::fork::Descriptor;

use crate::tcp::busy::Permit;
use crate::tcp::checked;
use crate::tcp::vectored::Parts;

/// A larger pipe is no faster, and the default of 64 KiB a fifth slower.
const CAPACITY: usize = 256 << 10;
/// The most pipes in a process. By default all those of a user may hold 64 MiB.
const MAX_PIPES: usize = 8;

static PIPES: AtomicUsize = AtomicUsize::new(0);

pub(super) struct SplicePipe {
    reader: Descriptor,
    writer: Descriptor,
    /// The bytes in it, which are the next that the stream will offer.
    queued: usize,
    _permit: Permit,
}

impl SplicePipe {
    pub(super) fn new() -> io::Result<Self> {
        let _permit = Permit::take(&PIPES, MAX_PIPES)?;
        let mut writer = None;
        // A child that is forked in between gets only the writing end, which shows it nothing.
        let reader = Descriptor::open(|| {
            let (reader, other) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
            writer = Some(other);
            io::Result::Ok(reader)
        })?;
        let writer = Descriptor::open(|| writer.ok_or(Errno::BADF))?;
        pipe::fcntl_setpipe_size(&writer, CAPACITY)?;
        Ok(Self {
            reader,
            writer,
            queued: 0,
            _permit,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queued == 0
    }

    /// Sends the start of `parts`, which have `len` bytes.
    ///
    /// # Safety
    /// The parts are readable during the call.
    pub(super) unsafe fn send(
        &mut self,
        parts: impl Iterator<Item = (*mut u8, usize)>,
        len: usize,
        socket: &OwnedFd,
    ) -> Result<usize, Errno> {
        if self.is_empty() {
            let (mut list, to) = (Parts::new(CAPACITY), self.writer.as_raw_fd());
            let list = list.extend(parts).message();
            // SAFETY: with a pipe's writing end, the kernel only reads the parts. It keeps their
            // pages alive by itself.
            self.queued = checked(unsafe {
                libc::vmsplice(
                    to,
                    list.msg_iov,
                    list.msg_iovlen as _,
                    libc::SPLICE_F_NONBLOCK,
                )
            })?;
        }
        let len = len.min(self.queued);
        let sent = pipe::splice(&self.reader, None, socket, None, len, SpliceFlags::NONBLOCK)?;
        self.queued -= sent;
        Ok(sent)
    }
}
