//! Learning whether a connection's pages leave this host.
//!
//! Routes cannot tell, since an address may be translated to that of a container. But the kernel copies
//! what was sent with `MSG_ZEROCOPY` before any socket or tap of its own gets it, and says so.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::Errno;

use crate::socket_option::set_hint;
use crate::tcp::checked;
use crate::tcp::vectored::Parts;

const SO_ZEROCOPY: i32 = 60;
const SO_EE_ORIGIN_ZEROCOPY: u8 = 5;
const SO_EE_CODE_ZEROCOPY_COPIED: u8 = 1;
/// The most bytes in a sample. They count as locked memory, of which a user may have only 64 KiB.
const LEN: usize = 32 << 10;

/// Sends the start of `parts` with `MSG_ZEROCOPY`.
///
/// # Safety
/// The parts are readable during the call.
pub(super) unsafe fn send_sample(
    parts: impl Iterator<Item = (*mut u8, usize)>,
    socket: &OwnedFd,
) -> Result<usize, Errno> {
    if !set_hint(socket, libc::SOL_SOCKET, SO_ZEROCOPY, 1) {
        return Err(Errno::OPNOTSUPP);
    }
    // SAFETY: the caller's promise.
    unsafe {
        Parts::new(LEN)
            .extend(parts)
            .send(socket, libc::MSG_ZEROCOPY)
    }
}

/// What became of the sample, once the kernel has finished with its pages.
#[cold]
pub(super) fn has_left_the_host(socket: &OwnedFd) -> Option<bool> {
    /// A control message with room for the address behind its error.
    #[repr(C)]
    struct Report(libc::cmsghdr, libc::sock_extended_err, libc::sockaddr_in6);
    // SAFETY: both hold only integers and pointers, and zeros make an empty message.
    let (mut report, mut message): (Report, libc::msghdr) = unsafe { std::mem::zeroed() };
    (message.msg_control, message.msg_controllen) =
        ((&raw mut report).cast(), size_of::<Report>() as _);
    // SAFETY: the kernel writes only to `message`, and within the length of `report`.
    checked(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_ERRQUEUE) }).ok()?;
    let Report(_, error, _) = report;
    Some(
        error.ee_origin == SO_EE_ORIGIN_ZEROCOPY && error.ee_code & SO_EE_CODE_ZEROCOPY_COPIED == 0,
    )
}
