//! How a peer's endpoint is configured, said once for rxm and for libfabric.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use rdmacm_rdm::Eager;

use crate::{Libfabric, Line, Peer};

/// The settings of a peer that is yet to be started.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// `tcp`, `verbs`, `shm` or `auto`.
    pub transport: &'static str,
    /// The address to bind.
    pub host: IpAddr,
    /// Whether the sender of a large message writes it, and not the receiver reads it.
    pub rendezvous_write: bool,
    /// On verbs, whether each connection has its own receive queue and offers credits.
    pub credits: bool,
    /// The largest message that travels in one packet.
    pub eager_limit: usize,
    /// Whether rxm offers its protocol extensions.
    pub extensions: bool,
    /// For how many seconds rxm keeps trying to connect.
    pub connect_timeout: u64,
    /// The bytes that rxm's process may lock, even as root.
    pub locked_memory: Option<u64>,
    /// For how many seconds rxm waits for a silent host.
    pub liveness: u64,
    /// With a mode, the peers are on the ring endpoint and on libfabric 1.5's own.
    pub ring: Option<Eager>,
}

impl Setup {
    /// The default settings on 127.0.0.1.
    pub fn loopback(transport: &'static str) -> Self {
        Self {
            transport,
            host: Ipv4Addr::LOCALHOST.into(),
            rendezvous_write: false,
            credits: false,
            eager_limit: 16384,
            extensions: true,
            connect_timeout: 60,
            locked_memory: None,
            liveness: 30,
            ring: None,
        }
    }

    /// The default settings on the RDMA device that `cargo xtask rxe` provides.
    pub fn verbs() -> Self {
        Self::loopback("verbs").at(device_address("RXM_TEST_ADDR"))
    }

    /// The ring protocol on that device, in each eager mode.
    pub fn rings() -> [Self; 2] {
        [Eager::Send, Eager::Write].map(|eager| Self {
            ring: Some(eager),
            ..Self::verbs()
        })
    }

    /// The same, at the IPv6 address of the same interface.
    pub fn on_ipv6(self) -> Self {
        if self.host.is_loopback() {
            self.at(Ipv6Addr::LOCALHOST.into())
        } else {
            self.at(device_address("RXM_TEST_ADDR6"))
        }
    }

    /// The same, at another address.
    pub fn at(self, host: IpAddr) -> Self {
        Self { host, ..self }
    }

    /// The same, on another transport.
    pub fn over(self, transport: &'static str) -> Self {
        Self { transport, ..self }
    }

    /// The same, with a receive queue for each connection, and credits. It is libfabric's default.
    pub fn with_credits(self) -> Self {
        let credits = true;
        Self { credits, ..self }
    }

    /// The same, with the sender of a large message writing it.
    pub fn writing(self) -> Self {
        Self {
            rendezvous_write: true,
            ..self
        }
    }

    /// The same, in each rendezvous mode.
    pub fn in_both_modes(self) -> [Self; 2] {
        [false, true].map(|rendezvous_write| Self {
            rendezvous_write,
            ..self
        })
    }

    /// Starts a peer on rxm.
    pub fn rxm(&self) -> Peer {
        self.rxm_on_port(0).unwrap()
    }

    /// Starts a peer on rxm that is bound to the wildcard address, and reached at this one.
    pub fn rxm_on_wildcard(&self) -> Peer {
        let wildcard = match self.host {
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let mut peer = self.at(wildcard).rxm();
        peer.address.set_ip(self.host);
        peer
    }

    /// Starts a peer on rxm whose address wins or loses the tie-break against `other`.
    pub fn rxm_beside(&self, other: SocketAddr, higher: bool) -> Peer {
        let step = if higher { 1 } else { -1 };
        for distance in 1.. {
            let port = other.port().checked_add_signed(step * distance);
            match self.rxm_on_port(port.expect("a free port")) {
                Err(refusal) if refusal.0.contains("kind=AddressInUse") => {}
                started => return started.unwrap(),
            }
        }
        unreachable!("the ports run out first")
    }

    /// Starts a peer on rxm at `port`, or says why it cannot bind.
    pub fn rxm_on_port(&self, port: u16) -> Result<Peer, Line> {
        Peer::start(&mut self.rxm_command(port))
    }

    /// The command that starts such a peer.
    pub fn rxm_command(&self, port: u16) -> Command {
        let mut settings = format!(
            "bind host={} port={port} transport={} write={} credits={} eager_limit={} \
             extensions={} connect_timeout={} liveness={}",
            self.host,
            self.transport,
            self.rendezvous_write,
            self.credits,
            self.eager_limit,
            self.extensions,
            self.connect_timeout,
            self.liveness,
        );
        let ring_write = self.ring.map(|eager| eager == Eager::Write);
        settings.extend(ring_write.map(|written| format!(" ring_write={written}")));
        settings.extend(
            self.locked_memory
                .map(|bytes| format!(" locked_memory={bytes}")),
        );
        let mut command = self.command(&build_folder().join("rxm-peer"));
        command.arg(settings);
        command
    }

    /// Starts a peer on libfabric, with its defaults wherever these settings allow.
    pub fn libfabric(&self, libfabric: &Libfabric) -> Peer {
        let layer = self.ring.map_or(";ofi_rxm", |_| "");
        let provider = format!("{}{layer}", self.transport);
        let mut command = self.command(&libfabric.compile("peer"));
        command.arg(&provider).arg(self.host.to_string());
        command.env("FI_OFI_RXM_BUFFER_SIZE", self.eager_limit.to_string());
        // A library that Debian's build loads would leave a file behind after a crash.
        command.env("IPATH_NO_BACKTRACE", "1");
        command.envs(self.ring.map(crate::suites::ring::eager_variable));
        if self.rendezvous_write {
            command.env("FI_OFI_RXM_USE_RNDV_WRITE", "1");
            // The cache lets peers read whatever it registers, which would hide the mode.
            command.env("FI_MR_CACHE_MAX_COUNT", "0");
        }
        if self.transport == "verbs" {
            // The default asks for a longer completion queue than Soft-RoCE has.
            command.env("FI_UNIVERSE_SIZE", "16");
            command.env("FI_OFI_RXM_USE_SRX", if self.credits { "0" } else { "1" });
        }
        let peer = Peer::start(&mut command).unwrap();
        assert_eq!(peer.greeting.get::<String>("provider"), provider);
        eprintln!("{:?} with {self:?}", peer.greeting);
        peer
    }

    /// Runs `program` where the address is: here, or in the second guest of a pair.
    fn command(&self, program: &Path) -> Command {
        let is_host = |name| std::env::var(name) == Ok(self.host.to_string());
        if ![
            "RXM_TEST_OTHER_ADDR",
            "RXM_TEST_OTHER_ADDR6",
            "RXM_TEST_OTHER_CONTROL",
        ]
        .into_iter()
        .any(is_host)
        {
            return Command::new(program);
        }
        let other = || Command::new(std::env::var_os("RXM_TEST_OTHER").expect("RXM_TEST_OTHER"));
        // What this guest had to compile for itself, the other cannot see.
        if program.starts_with(std::env::temp_dir()) {
            let mut copy = other();
            copy.args(["install", "/dev/stdin"]).arg(program);
            copy.stdin(std::fs::File::open(program).unwrap());
            assert!(copy.status().unwrap().success());
        }
        let mut command = other();
        command.arg(program);
        command
    }
}

/// Whether this host has an iWARP device.
pub fn is_on_iwarp() -> bool {
    let is_iwarp = |device: std::fs::DirEntry| {
        std::fs::read_to_string(device.path().join("node_type")).is_ok_and(|it| it.contains("RNIC"))
    };
    std::fs::read_dir("/sys/class/infiniband").is_ok_and(|all| all.flatten().any(is_iwarp))
}

fn device_address(variable: &str) -> IpAddr {
    let address = std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: run this under `cargo xtask rxe`"));
    address.parse().expect(variable)
}

/// Where Cargo puts programs: beside the running one, or above the `deps` folder of a test.
pub(crate) fn build_folder() -> PathBuf {
    let program = std::env::current_exe().expect("the program's own path");
    let mut folders = program.ancestors().skip(1);
    let folder = folders.find(|folder| !folder.ends_with("deps"));
    folder.expect("a build folder").into()
}
