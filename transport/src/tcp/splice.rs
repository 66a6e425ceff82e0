//! Writing to a socket with `splice` or `sendfile`, which have no `MSG_NOSIGNAL`.

use std::os::fd::OwnedFd;
use std::ptr::null_mut;

use rustix::net::sockopt::set_tcp_cork;

/// Calls `write` with the socket corked. The kernel sends 16 pages at a time, and each ACK between
/// those would push out a short segment.
pub(super) fn corked<R>(socket: &OwnedFd, write: impl FnOnce() -> R) -> R {
    _ = set_tcp_cork(socket, true);
    let outcome = without_sigpipe(write);
    _ = set_tcp_cork(socket, false);
    outcome
}

/// Calls `write`, and discards the `SIGPIPE` that it may raise, which would end a program that does
/// not ignore it. One that was pending before stays so.
fn without_sigpipe<R>(write: impl FnOnce() -> R) -> R {
    // SAFETY: zeros are valid for both types, and each call gets valid pointers or an allowed null.
    // Only this thread's mask changes, and it is put back.
    unsafe {
        let [mut sigpipe, mut mask, mut pending] = [std::mem::zeroed::<libc::sigset_t>(); 3];
        libc::sigaddset(&mut sigpipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &sigpipe, &mut mask);
        libc::sigpending(&mut pending);
        let outcome = write();
        if libc::sigismember(&pending, libc::SIGPIPE) == 0 {
            libc::sigtimedwait(&sigpipe, null_mut(), &std::mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &mask, null_mut());
        outcome
    }
}
