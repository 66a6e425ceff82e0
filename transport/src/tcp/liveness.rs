//! Telling a silent host from a busy program.
//!
//! The peer's kernel answers for it, so a program that computes or is stopped stays alive.
//! Keep-alive covers a connection with nothing to send. `TCP_USER_TIMEOUT` would cover the rest,
//! but it also ends a connection whose window stays full while every probe is answered. So it is
//! set only while connecting, and afterwards we ask the kernel how its attempts are faring.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt;

use crate::socket_option::{self, set_hint};

/// Since Linux 6.15: the longest pause between retransmissions, or probes of a full window.
const TCP_RTO_MAX_MS: i32 = 44;
/// The kernel's limit on keep-alive times, in seconds.
const MAX_SECONDS: u64 = 32767;

/// Probes a quiet peer from half of `liveness` on, and gives up at the end of it.
pub(super) fn keep_alive(socket: &OwnedFd, liveness: Duration) -> Result<(), Errno> {
    let seconds = liveness.as_secs().clamp(2, MAX_SECONDS);
    let interval = (seconds / 10).max(1);
    let probes = seconds / 2 / interval;
    sockopt::set_tcp_keepidle(socket, Duration::from_secs(seconds - probes * interval))?;
    sockopt::set_tcp_keepintvl(socket, Duration::from_secs(interval))?;
    sockopt::set_tcp_keepcnt(socket, probes as u32)?;
    // Any shorter, and the kernel's own count of retries would run out before `liveness` does.
    set_hint(
        socket,
        libc::IPPROTO_TCP,
        TCP_RTO_MAX_MS,
        (seconds / 4).clamp(1, 120) as i32 * 1000,
    );
    sockopt::set_socket_keepalive(socket, true)
}

pub(super) fn connecting(socket: &OwnedFd, liveness: Duration) -> Result<(), Errno> {
    sockopt::set_tcp_user_timeout(
        socket,
        liveness.as_millis().clamp(1, i32::MAX as u128) as u32,
    )
}

pub(super) fn connected(socket: &OwnedFd) -> Result<(), Errno> {
    sockopt::set_tcp_user_timeout(socket, 0)
}

/// The bytes that the socket has taken and the peer's host has not confirmed.
pub(super) fn unacknowledged(socket: &OwnedFd) -> Option<i32> {
    queued(socket, libc::TIOCOUTQ)
}

/// Whether every byte has been transmitted, and none is known to be lost.
pub(super) fn all_transmitted(socket: &OwnedFd) -> bool {
    queued(socket, libc::SIOCOUTQNSD as libc::Ioctl) == Some(0)
        && info(socket).tcpi_retransmits == 0
}

fn queued(socket: &OwnedFd, request: libc::Ioctl) -> Option<i32> {
    let mut bytes = 0_i32;
    // SAFETY: both requests above write one `int`.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut bytes) };
    (status == 0).then_some(bytes)
}

fn info(socket: &OwnedFd) -> libc::tcp_info {
    // SAFETY: `tcp_info` holds only integers.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    // SAFETY: as above. If the call fails, the zeros mean "no".
    unsafe { socket_option::get(socket, libc::IPPROTO_TCP, libc::TCP_INFO, &mut info) };
    info
}

/// Whether nothing has come for `liveness`, though the kernel has been asking.
pub(super) fn is_silent(socket: &OwnedFd, liveness: Duration) -> bool {
    let info = info(socket);
    let quiet_for = info.tcpi_last_ack_recv;
    let resent_since = info.tcpi_retransmits > 0 && info.tcpi_last_data_sent < quiet_for;
    u128::from(quiet_for) >= liveness.as_millis() && (resent_since || info.tcpi_probes >= 2)
}
