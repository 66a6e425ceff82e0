//! The real link, except that it loses the first REP and the first RTU, whichever way they go.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use ibcm::mad::{self, Datagram, Message};
use ibcm::{Device, Link, Options, Path, Port, Result, Umad};

struct Losing {
    umad: Umad,
    lost_rep: AtomicBool,
    lost_rtu: AtomicBool,
}

pub(crate) fn device() -> Device {
    let link = Losing {
        umad: Umad::open(&Options::new(&crate::support::rxe::device_name())).unwrap(),
        lost_rep: false.into(),
        lost_rtu: false.into(),
    };
    Device::over_link(link).unwrap()
}

impl Losing {
    fn passes(&self, datagram: &[u8]) -> bool {
        match Datagram::parse(datagram).unwrap().message {
            Message::Rep(_) => self.lost_rep.swap(true, Ordering::Relaxed),
            Message::Rtu(_) => self.lost_rtu.swap(true, Ordering::Relaxed),
            _ => true,
        }
    }
}

impl Link for Losing {
    fn port(&self) -> Result<Port> {
        self.umad.port()
    }

    fn send(&self, path: &Path, datagram: &[u8; mad::LEN]) -> Result<()> {
        match self.passes(datagram) {
            true => self.umad.send(path, datagram),
            false => Ok(()),
        }
    }

    fn receive(&self) -> Result<Option<(Path, Vec<u8>)>> {
        let received = self.umad.receive()?;
        Ok(received.filter(|(_, datagram)| self.passes(datagram)))
    }
}

impl AsFd for Losing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.umad.as_fd()
    }
}
