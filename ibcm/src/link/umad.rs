//! CM datagrams through the kernel's user MAD device.

use std::io::{ErrorKind, Read, Write};
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::time::Duration;

use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use static_assertions::const_assert_eq;
use zerocopy::network_endian::{U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::backend::lock;
use crate::error::check_written;
use crate::sysfs::{Location, Node};
use crate::{Error, Gid, Link, Options, Path, Port, Result, mad};

/// `struct ib_user_mad_reg_req2`.
#[repr(C)]
#[derive(FromBytes)]
struct Registration {
    agent: u32,
    qpn: u32,
    class: u8,
    class_version: u8,
    reserved: u16,
    flags: u32,
    methods: [u64; 2],
    vendor: [u32; 2],
}

/// `struct ib_user_mad_hdr`, which precedes each datagram.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Header {
    agent: u32,
    status: u32,
    timeout_ms: u32,
    retries: u32,
    length: u32,
    qpn: U32,
    qkey: U32,
    lid: U16,
    service_level: u8,
    path_bits: u8,
    global: u8,
    gid_index: u8,
    hop_limit: u8,
    traffic_class: u8,
    gid: [u8; 16],
    flow_label: U32,
    pkey_index: u16,
    reserved: [u8; 6],
}

const_assert_eq!(size_of::<Registration>(), 40);
const_assert_eq!(offset_of!(Registration, methods), 16);
const_assert_eq!(size_of::<Header>(), 64);
const_assert_eq!(offset_of!(Header, lid), 28);
const_assert_eq!(offset_of!(Header, gid), 36);
const_assert_eq!(offset_of!(Header, pkey_index), 56);

const REGISTER_AGENT2: Opcode = opcode::read_write::<Registration>(0x1B, 4);
/// Every port's general services queue pair, and its well-known key.
const GSI_QPN: u32 = 1;
const GSI_QKEY: u32 = 0x8001_0000;
/// The kernel refuses a transaction id while an earlier send with it is still on the send queue.
const BUSY_PAUSES: [Duration; 3] = [
    Duration::from_millis(1),
    Duration::from_millis(10),
    Duration::from_millis(50),
];

/// The [`Link`] of the umad back end: the sole receiver of a port's CM datagrams.
#[derive(Debug)]
pub struct Umad {
    node: Node,
    agent: u32,
    location: Location,
    port: Mutex<Port>,
}

impl Umad {
    /// Claims the port that `options` names, until this is dropped.
    pub fn open(options: &Options) -> Result<Self> {
        let location = options.location.clone();
        let path = location.find_node("infiniband_mad", "umad");
        let node = Node::open(&path.ok_or(Error::Absent(
            "the port has no umad device; try `modprobe ib_umad`",
        ))?)?;
        let agent = register(&node)?;
        Ok(Self {
            node,
            agent,
            port: Mutex::new(location.read_port()?),
            location,
        })
    }

    fn header_for(&self, path: &Path) -> Result<Header> {
        let (address, pkey_index) = lock(&self.port).resolve(path)?;
        // With no time-out the kernel sends once and expects nothing, which leaves retries to us.
        Ok(Header {
            agent: self.agent,
            qpn: GSI_QPN.into(),
            qkey: GSI_QKEY.into(),
            lid: address.dlid.into(),
            service_level: address.sl,
            path_bits: address.src_path_bits,
            global: address.is_global,
            gid_index: address.grh.sgid_index,
            hop_limit: address.grh.hop_limit,
            traffic_class: address.grh.traffic_class,
            gid: address.grh.dgid.0,
            flow_label: address.grh.flow_label.into(),
            pkey_index,
            ..Header::new_zeroed()
        })
    }
}

#[expect(unsafe_code, reason = "there is no safe wrapper for this ioctl")]
fn register(node: &Node) -> Result<u32> {
    let mut request = Registration {
        qpn: GSI_QPN,
        class: mad::CLASS,
        class_version: mad::CLASS_VERSION,
        methods: [1 << mad::METHOD_SEND, 0],
        ..Registration::new_zeroed()
    };
    // SAFETY: the opcode reads and writes one `Registration`, for which every bit pattern is valid.
    match unsafe { ioctl(node, Updater::<REGISTER_AGENT2, _>::new(&mut request)) } {
        Ok(()) => Ok(request.agent),
        Err(Errno::INVAL) => Err(Error::PortTaken),
        Err(errno) => Err(Error::io("register for CM datagrams")(errno)),
    }
}

/// The way back to a datagram's sender, unless it came to a GID that `port` does not list.
fn return_path(header: &Header, port: &Port) -> Option<Path> {
    let global = header.global != 0;
    let &(_, source) = port
        .gids
        .iter()
        .find(|entry| !global || entry.0 == header.gid_index)?;
    Some(Path {
        flow_label: header.flow_label.get(),
        hop_limit: if global { u8::MAX } else { 0 },
        traffic_class: header.traffic_class,
        pkey: *port.pkeys.get(usize::from(header.pkey_index))?,
        service_level: header.service_level,
        ..Path::infiniband(
            (source, port.lid | u16::from(header.path_bits)),
            (Gid(header.gid), header.lid.get()),
        )
    })
}

impl Link for Umad {
    fn port(&self) -> Result<Port> {
        let port = self.location.read_port()?;
        lock(&self.port).clone_from(&port);
        Ok(port)
    }

    fn send(&self, path: &Path, datagram: &[u8; mad::LEN]) -> Result<()> {
        let packet = [self.header_for(path)?.as_bytes(), datagram].concat();
        let mut pauses = BUSY_PAUSES.into_iter();
        loop {
            match (self.node.file().write(&packet), pauses.next()) {
                (Ok(written), _) => return check_written(written, packet.len()),
                (Err(error), Some(pause)) if error.kind() == ErrorKind::InvalidInput => {
                    std::thread::sleep(pause)
                }
                (Err(error), _) => return Err(Error::io("send a CM datagram")(error)),
            }
        }
    }

    fn receive(&self) -> Result<Option<(Path, Vec<u8>)>> {
        // Omni-Path ports deliver datagrams of up to 2 KiB, and a smaller buffer would jam the queue.
        let mut packet = [0; size_of::<Header>() + 2048];
        loop {
            let len = match self.node.file().read(&mut packet) {
                Ok(len) => len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(Error::io("receive a CM datagram")(error)),
            };
            let Ok((header, datagram)) = Header::read_from_prefix(&packet[..len]) else {
                return Err(Error::BadResponse {
                    what: "a datagram of length",
                    value: len as u32,
                });
            };
            let known = return_path(&header, &lock(&self.port));
            // A status marks one of our own sends coming back as failed.
            match known.or_else(|| return_path(&header, &self.port().ok()?)) {
                Some(path) if header.status == 0 => return Ok(Some((path, datagram.into()))),
                _ => tracing::debug!(header.status, header.gid_index, "dropped a datagram"),
            }
        }
    }
}

impl AsFd for Umad {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.node.as_fd()
    }
}
