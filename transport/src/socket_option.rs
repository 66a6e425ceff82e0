//! The socket options that rustix has no call for.

use std::os::fd::{AsRawFd, OwnedFd};

/// Sets an option that older kernels lack, and that we can do without. Says whether it is set.
pub(crate) fn set_hint(socket: &OwnedFd, level: i32, name: i32, value: i32) -> bool {
    let len = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the kernel reads `len` bytes of `value`.
    unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            (&raw const value).cast(),
            len,
        ) == 0
    }
}

/// Overwrites the start of `value` with an option, and says whether the kernel has it.
///
/// # Safety
/// Any bytes make a valid `T`.
pub(crate) unsafe fn get<T>(socket: &OwnedFd, level: i32, name: i32, value: &mut T) -> bool {
    let mut len = size_of::<T>() as libc::socklen_t;
    let to = std::ptr::from_mut(value).cast();
    // SAFETY: the kernel writes at most `len` bytes, and the caller accepts whichever they are.
    unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, to, &mut len) == 0 }
}
