//! Finding devices through sysfs.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rxm_base::fork::Withheld;
use rxm_verbs::LinkLayer;
use rxm_verbs::discovery::{DevicePort, Host, Protocol};

use crate::{Error, Gid, Guid, Port, Result};

/// One port of one device, and where the kernel's files are mounted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Location {
    pub(crate) sysfs: PathBuf,
    pub(crate) dev: PathBuf,
    pub(crate) device: String,
    pub(crate) port: u8,
}

impl Location {
    fn device_dir(&self) -> PathBuf {
        self.sysfs.join("class/infiniband").join(&self.device)
    }

    fn port_dir(&self) -> PathBuf {
        self.device_dir().join(format!("ports/{}", self.port))
    }

    fn missing(&self) -> Error {
        Error::NoDevice {
            name: self.device.clone(),
            port: self.port,
        }
    }

    pub(crate) fn check_exists(&self) -> Result<()> {
        if self.port_dir().is_dir() {
            Ok(())
        } else {
            Err(self.missing())
        }
    }

    pub(crate) fn read_port(&self) -> Result<Port> {
        let (dir, host) = (self.port_dir(), Host::scan()?);
        let found = host
            .ports()
            .iter()
            .find(|port| port.device == self.device && port.port == self.port);
        let found = found.ok_or_else(|| self.missing())?;
        let guid = read_hex(&self.device_dir().join("node_guid")).ok_or_else(|| self.missing())?;
        Ok(Port {
            number: self.port,
            lid: read_hex(&dir.join("lid")).unwrap_or(0) as u16,
            lid_mask_count: read_hex(&dir.join("lid_mask_count")).unwrap_or(0) as u8,
            ethernet: found.link_layer == LinkLayer::Ethernet,
            gids: usable_gids(found),
            pkeys: (0..=u16::MAX)
                .map_while(|index| read_hex(&dir.join(format!("pkeys/{index}"))))
                .map(|pkey| pkey as u16)
                .collect(),
            ..Port::new(Guid(guid), Gid::default())
        })
    }

    /// The device node of the entry in `class` that serves this port, such as `umad0`.
    pub(crate) fn find_node(&self, class: &str, prefix: &str) -> Option<PathBuf> {
        let serves = |dir: &Path| {
            // ucm has one node for the whole device, and so no `port` file.
            read(&dir.join("ibdev")).as_ref() == Some(&self.device)
                && read(&dir.join("port")).is_none_or(|port| port.parse() == Ok(self.port))
        };
        fs::read_dir(self.sysfs.join("class").join(class))
            .ok()?
            .flatten()
            .find(|entry| {
                entry.file_name().to_string_lossy().starts_with(prefix) && serves(&entry.path())
            })
            .map(|entry| self.dev.join("infiniband").join(entry.file_name()))
    }
}

/// RoCE lists each address once per version; v2 goes first because it is what rdma_cm peers use.
fn usable_gids(port: &DevicePort) -> Vec<(u8, Gid)> {
    let mut entries: Vec<_> = port.gids.iter().collect();
    entries.sort_by_key(|entry| entry.protocol != Protocol::RoceV2);
    entries
        .iter()
        .filter_map(|entry| Some((entry.index.try_into().ok()?, entry.gid)))
        .collect()
}

pub(crate) fn read(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim_end().to_owned())
}

fn read_hex(path: &Path) -> Option<u64> {
    parse_hex(&read(path)?)
}

/// Reads a number such as `0xffff`, or a GUID such as `0002:c903:0001:0203`.
pub(crate) fn parse_hex(text: &str) -> Option<u64> {
    u64::from_str_radix(&text.trim_start_matches("0x").replace(':', ""), 16).ok()
}

/// An open device node, for commands that never block. The kernel frees the port and ends the
/// connections when it is closed, so no child may keep it open.
#[derive(Debug)]
pub(crate) struct Node(Withheld<File>);

impl Node {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let mut options = OpenOptions::new();
        let nonblocking = rustix::fs::OFlags::NONBLOCK.bits() as i32;
        options.read(true).write(true).custom_flags(nonblocking);
        Withheld::open(|| options.open(path))
            .map(Self)
            .map_err(|cause| Error::opening(path, cause))
    }

    pub(crate) fn file(&self) -> &File {
        &self.0
    }
}

impl Write for Node {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsFd for Node {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
