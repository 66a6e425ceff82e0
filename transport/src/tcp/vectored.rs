//! The list of memory for one `sendmsg` or `recvmsg`.

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::Errno;

/// Enough that a list of small parts spends its time on copying, and not on system calls.
const MAX_PARTS: usize = 256;

/// The start of a run of parts, within a limit on their number and on their bytes.
pub(super) struct Parts {
    list: [MaybeUninit<libc::iovec>; MAX_PARTS],
    count: usize,
    room: usize,
}

impl Parts {
    #[inline]
    pub(super) fn new(max_bytes: usize) -> Self {
        Self {
            // Without `const`, the compiler clears the whole list.
            list: [const { MaybeUninit::uninit() }; MAX_PARTS],
            count: 0,
            room: max_bytes,
        }
    }

    #[inline]
    pub(super) fn extend(&mut self, parts: impl Iterator<Item = (*mut u8, usize)>) -> &mut Self {
        for (start, len) in parts.filter(|&(_, len)| len > 0) {
            let Some(entry) = self.list.get_mut(self.count).filter(|_| self.room > 0) else {
                break;
            };
            let (iov_base, iov_len) = (start.cast(), len.min(self.room));
            entry.write(libc::iovec { iov_base, iov_len });
            (self.count, self.room) = (self.count + 1, self.room - iov_len);
        }
        self
    }

    /// # Safety
    /// The parts are readable during the call.
    #[inline]
    pub(super) unsafe fn send(&mut self, socket: &OwnedFd, flags: i32) -> Result<usize, Errno> {
        let flags = flags | libc::MSG_NOSIGNAL;
        // SAFETY: the kernel only reads the parts, for which the caller vouches.
        super::checked(unsafe { libc::sendmsg(socket.as_raw_fd(), &self.message(), flags) })
    }

    /// A message that points into `self`.
    #[inline]
    pub(super) fn message(&mut self) -> libc::msghdr {
        // SAFETY: a `msghdr` of zeros names no address, no data and no control message.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (self.list.as_mut_ptr().cast(), self.count as _);
        message
    }
}
