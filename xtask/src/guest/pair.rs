//! Two guests with RDMA devices, joined by a cable for RDMA and another for control.
//!
//! The command runs in the first, and starts programs in the second through [`super::remote`]. The
//! first has no kernel connection manager until it runs `modprobe rdma_ucm`.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::io::{FdFlags, fcntl_setfd};

use super::{Device, Guest, Plug, remote};

const NETWORK: &str = r#"
modprobe -a virtio_net e1000 ib_umad
ip -batch - <<END
link set eth0 name v0 mtu 9000
address add $RXM_TEST_ADDR/24 dev v0
address add $RXM_TEST_ADDR6/64 dev v0 nodad
link set v0 up
link set eth1 name control
address add $RXM_TEST_CONTROL/24 dev control
link set control up
END
"#;

/// librdmacm has the kernel load its connection manager on demand, unless that is blacklisted.
const FIRST: &str = r#"
echo 'blacklist rdma_ucm' >/run/modprobe.conf
sed -i 's|-C /dev/null|-C /run/modprobe.conf|' /run/modprobe-options
printf '#!/bin/sh\nexec "$RXM_TEST_XTASK" remote -- "$@"\n' >"$RXM_TEST_OTHER"
chmod +x "$RXM_TEST_OTHER"
until "$RXM_TEST_OTHER" true 2>/dev/null; do sleep 0.1; done
"#;

const SECOND: &str = "modprobe rdma_ucm";

pub(crate) struct Pair {
    /// The guest that runs the command.
    pub(crate) first: Guest,
    pub(crate) second: Guest,
    /// QEMU inherits their ends.
    _cables: [(UnixStream, UnixStream); 2],
}

impl Pair {
    pub(crate) fn new(device: Device, limit: Duration) -> Result<Self> {
        let cables = [UnixStream::pair()?, UnixStream::pair()?];
        let [rdma, control] = &cables;
        let mut first = member(device, limit, 1, [&rdma.0, &control.0])?;
        first.setup += FIRST;
        first.set_variable("RXM_TEST_OTHER", "/run/other");
        first.set_variable("RXM_TEST_XTASK", std::env::current_exe()?);
        let mut second = member(device, limit, 2, [&rdma.1, &control.1])?;
        second.setup += SECOND;
        Ok(Self {
            first,
            second,
            _cables: cables,
        })
    }

    /// Like [`Guest::run`]. When either guest ends, so does the other.
    pub(crate) fn run(&self, command: &[impl AsRef<OsStr>]) -> Result<u8> {
        let server: [OsString; 2] = [std::env::current_exe()?.into(), "serve-remote".into()];
        let (first_plug, second_plug) = (Plug::new(), Plug::new());
        let (end_first, end_second) = (first_plug.puller(), second_plug.puller());
        let (first, second) = std::thread::scope(|scope| {
            let second = scope.spawn(|| {
                let outcome = self.second.run_until(&server, second_plug);
                end_first();
                outcome
            });
            let first = self.first.run_until(command, first_plug);
            end_second();
            (first, second.join().expect("it does not panic"))
        });
        match (first, second) {
            (Ok(status), _) => Ok(status),
            (Err(_), Ok(super::TIMED_OUT)) => Ok(super::TIMED_OUT),
            (Err(_), Ok(status)) => bail!("the second guest ended with status {status}"),
            (Err(first), Err(second)) => bail!("first: {first:#}\nsecond: {second:#}"),
        }
    }
}

/// Guest `number`, 1 or 2, with a network card on each of `cables`.
fn member(device: Device, limit: Duration, number: u8, cables: [&UnixStream; 2]) -> Result<Guest> {
    let mut guest = Guest::bare(limit)?;
    guest.setup = NETWORK.into();
    guest.add_device(device)?;
    for (name, number) in [("RXM_TEST", number), ("RXM_TEST_OTHER", 3 - number)] {
        guest.set_variable(&format!("{name}_ADDR"), format!("10.77.0.{number}"));
        guest.set_variable(&format!("{name}_ADDR6"), format!("fd77::{number}"));
        let control = remote::control_address(number).to_string();
        guest.set_variable(&format!("{name}_CONTROL"), control);
    }
    // On such a cable only the second card gathers pages, as a real one does.
    let cards = ["virtio-net-pci", "e1000"];
    for (index, (cable, card)) in cables.into_iter().zip(cards).enumerate() {
        fcntl_setfd(cable, FdFlags::empty())?;
        let (fd, mac) = (cable.as_raw_fd(), format!("52:54:00:77:0{index}:0{number}"));
        guest.qemu_arguments.extend([
            "-netdev".into(),
            format!("socket,id=cable{index},fd={fd}").into(),
            "-device".into(),
            format!("{card},netdev=cable{index},mac={mac},romfile=").into(),
        ]);
    }
    Ok(guest)
}
