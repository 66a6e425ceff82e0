//! A silent host is dead, and a busy program is not.

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use rxm_transport::{ErrorKind, Idle, Transport};

use crate::contract::packets::fill;
use crate::network;
use crate::tcp::mock::Mock;

const LIVENESS: Duration = Duration::from_secs(2);

fn impatient() -> Mock {
    let mut network = network();
    network.config.liveness = LIVENESS;
    Mock::new(network)
}

impl Mock {
    /// Has the kernel drop whatever arrives for the mock's own socket, as if its host were gone.
    /// Unlike a socket filter, a minimum time to live that no packet has needs no privilege.
    fn fall_silent(&self) {
        let least: libc::c_int = 255;
        // SAFETY: the kernel only reads the value, which outlives the call.
        let status = unsafe {
            libc::setsockopt(
                self.socket.as_raw_fd(),
                libc::IPPROTO_IP,
                libc::IP_MINTTL,
                (&raw const least).cast(),
                size_of_val(&least) as libc::socklen_t,
            )
        };
        assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
    }

    /// Sleeps as the transport asks until the link ends, for at most `limit`.
    fn sleep_until_closed(&mut self, limit: Duration) -> Option<ErrorKind> {
        let start = Instant::now();
        while start.elapsed() < limit && self.side.log.closed(self.link).is_none() {
            if let Idle::Until(deadline) = self.side.transport.arm() {
                let until_deadline =
                    deadline.map_or(limit, |at| at.saturating_sub(self.side.transport.now()));
                self.side
                    .is_readable(until_deadline.max(Duration::from_millis(1)));
            }
            self.side.kept_house = None;
            self.side.poll();
        }
        self.side.log.closed(self.link)
    }
}

const HANG: Duration = Duration::from_secs(60);

#[test]
fn a_silent_host_is_noticed_while_nothing_is_sent() {
    let mut mock = impatient();
    mock.fall_silent();
    assert_eq!(mock.sleep_until_closed(HANG), Some(ErrorKind::Unreachable));
}

#[test]
fn a_silent_host_is_noticed_while_a_packet_waits() {
    let mut mock = impatient();
    mock.fall_silent();
    mock.side.send(mock.link, b"anyone there?");
    // On one host a packet counts as delivered until the kernel has to send it again.
    let link = mock.link;
    mock.side
        .wait(|side| (!side.transport.drain(link)).then_some(()));
    assert!(mock.side.log.is_up(link));
    assert_eq!(mock.sleep_until_closed(HANG), Some(ErrorKind::Unreachable));
}

#[test]
fn a_full_window_is_waited_for_until_its_host_falls_silent() {
    let mut mock = impatient();
    fill(&mut mock.side, mock.link);
    assert_eq!(mock.sleep_until_closed(LIVENESS * 3 / 2), None);
    mock.fall_silent();
    assert_eq!(mock.sleep_until_closed(HANG), Some(ErrorKind::Unreachable));
}
