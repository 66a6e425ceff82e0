//! The guest's device and network.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rxm::{Builder, Endpoint, TransportKind};

use crate::fixture::PATIENCE;

/// A throwaway guest, for one test at a time: they fork, and count what the process holds.
pub(crate) struct Guest {
    _alone: MutexGuard<'static, ()>,
}

impl Guest {
    pub(crate) fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let first_program = std::fs::read("/proc/1/cmdline").unwrap();
        assert!(
            first_program.ends_with(b"xtask\0agent\0"),
            "run this through `cargo xtask rxe --guest`"
        );
        Self {
            _alone: TURN.lock().unwrap_or_else(PoisonError::into_inner),
        }
    }

    /// The address of the guest's own device.
    pub(crate) fn address(&self, port: u16) -> SocketAddr {
        SocketAddr::new(
            std::env::var("RXM_TEST_ADDR").unwrap().parse().unwrap(),
            port,
        )
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        verbs().bind(self.address(0)).unwrap()
    }

    /// Runs a script that must succeed, and returns its output.
    pub(crate) fn run(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}: {complaint}");
        String::from_utf8(output.stdout).unwrap()
    }
}

pub(crate) fn verbs() -> Builder {
    Endpoint::builder()
        .transport(TransportKind::Verbs)
        .linger(Duration::ZERO)
        .connect_timeout(PATIENCE)
}

/// Two more devices on the ends of a veth pair, each with the name of its interface.
pub(crate) struct Cable<'a>(&'a Guest, [&'static str; 2]);

impl<'a> Cable<'a> {
    pub(crate) const NEAR: &'static str = "10.78.0.1:0";
    pub(crate) const FAR: &'static str = "10.78.0.2:0";

    pub(crate) fn new(guest: &'a Guest) -> Self {
        Self::lay(guest, ["near", "far"], "10.78.0")
    }

    /// One to lie beside that.
    pub(crate) fn second(guest: &'a Guest) -> Self {
        Self::lay(guest, ["near2", "far2"], "10.78.1")
    }

    fn lay(guest: &'a Guest, ends @ [near, far]: [&'static str; 2], subnet: &str) -> Self {
        // Both addresses are local, and the kernel must still take them from the wire.
        guest.run(&format!(
            "ip link add {near} mtu 9000 type veth peer name {far} mtu 9000
            for end in {near} {far}; do echo 1 >/proc/sys/net/ipv4/conf/$end/accept_local; done
            ip -batch - <<END
            address add {subnet}.1/24 dev {near}
            address add {subnet}.2/24 dev {far}
            link set {near} up
            link set {far} up\nEND",
        ));
        let cable = Self(guest, ends);
        ends.into_iter().for_each(|end| cable.add_device(end));
        cable
    }

    pub(crate) fn add_device(&self, end: &str) {
        self.0
            .run(&format!("rdma link add {end} type rxe netdev {end}"));
    }

    /// Loses this share of the packets in each direction, and tells nobody.
    pub(crate) fn lose(&self, percent: u32) {
        let ends = self.1.join(" ");
        self.0.run(&format!(
            "for end in {ends}; do tc qdisc replace dev $end root netem loss {percent}%; done"
        ));
    }

    /// Has ARP ask for ever, so that the kernel keeps the near end's packets while nothing answers.
    pub(crate) fn keep_unresolved_packets(&self) {
        let setting = format!("/proc/sys/net/ipv4/neigh/{}/mcast_solicit", self.1[0]);
        std::fs::write(setting, "1000000").unwrap();
    }

    /// The near end forgets the far one's hardware address, and drops what waits for it.
    pub(crate) fn forget_neighbour(&self) {
        (self.0).run(&format!("ip neighbour flush dev {}", self.1[0]));
    }
}

/// A packet socket.
pub(crate) struct Tap(OwnedFd);

impl Cable<'_> {
    /// Starts to record the guest's IPv4 packets.
    pub(crate) fn tap(&self) -> Tap {
        let (family, ipv4) = (AddressFamily::PACKET, Some(rustix::net::eth::IP));
        Tap(socket_with(family, SocketType::DGRAM, SocketFlags::NONBLOCK, ipv4).unwrap())
    }
}

impl Tap {
    /// The last byte of the source and the traffic class of the connections' packets so far.
    pub(crate) fn traffic_classes(&self) -> BTreeSet<(u8, u8)> {
        const ROCE: [u8; 2] = 4791u16.to_be_bytes();
        let next = || {
            let mut headers = [0; 29];
            rustix::io::read(&self.0, &mut headers)
                .ok()
                .map(|_| headers)
        };
        // Opcodes below 32 are those of reliable connections.
        let is_ours =
            |it: &[u8; 29]| it[12..15] == [10, 78, 0] && it[22..24] == ROCE && it[28] < 32;
        let ours = std::iter::from_fn(next).filter(is_ours);
        ours.map(|it| (it[15], it[1])).collect()
    }
}

impl Drop for Cable<'_> {
    fn drop(&mut self) {
        let [near, far] = self.1;
        let script =
            format!("rdma link delete {near}; rdma link delete {far}; ip link delete {near}");
        // It complains of a device that the test has removed.
        _ = Command::new("sh").args(["-c", &script]).output();
    }
}
