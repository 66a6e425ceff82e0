//! The unix socket beside the rings. It finds the peer, carries descriptors, wakes a sleeper, and
//! hangs up when a process dies.
//!
//! Listeners have abstract names, which leave nothing in the file system and, like IP addresses,
//! belong to a network namespace.

use std::io::{IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::geteuid;
use rxm_base::fork::Descriptor;

use crate::stream::Route;
use crate::{Error, ErrorKind, socket_option};

/// Part of every name, so that builds that lay out their segments differently never meet.
const VERSION: u8 = 1;
pub(crate) const MAX_NOTE: usize = 160;

/// One message on the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Note {
    /// The first, from the connector. It carries the segment.
    Hello(Route),
    /// Look at the rings.
    Wake,
    /// It carries a block of the sender's memory, which replaces the one at this index.
    Share(u8),
    /// The shared blocks are no longer needed.
    Forget,
    /// From an acceptor that has no descriptor left for the connection. It then hangs up.
    Full,
}

impl Note {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        Some(match bytes {
            [b'H', route @ ..] => {
                let (remote, local) = str::from_utf8(route).ok()?.split_once(' ')?;
                Self::Hello(Route {
                    remote: remote.parse().ok()?,
                    local: local.parse().ok()?,
                })
            }
            b"W" => Self::Wake,
            [b'S', index] => Self::Share(*index),
            b"F" => Self::Forget,
            b"X" => Self::Full,
            _ => return None,
        })
    }

    pub(crate) fn emit(self, out: &mut [u8; MAX_NOTE]) -> &[u8] {
        let mut rest = &mut out[..];
        match self {
            Self::Hello(Route { remote, local }) => write!(rest, "H{remote} {local}"),
            Self::Wake => rest.write_all(b"W"),
            Self::Share(index) => rest.write_all(&[b'S', index]),
            Self::Forget => rest.write_all(b"F"),
            Self::Full => rest.write_all(b"X"),
        }
        .expect("the two longest addresses fit");
        let len = MAX_NOTE - rest.len();
        &out[..len]
    }

    pub(super) fn send(self, socket: &OwnedFd, file: Option<BorrowedFd<'_>>) -> Result<(), Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        net::sendmsg(
            socket,
            &[IoSlice::new(self.emit(&mut [0; MAX_NOTE]))],
            &mut control,
            SendFlags::NOSIGNAL,
        )
        .map(drop)
    }

    /// The next note, with its descriptor unless we had none to spare. `AGAIN` if there is no note,
    /// and another error if there will be no more.
    pub(super) fn receive(socket: &OwnedFd) -> Result<(Self, Option<OwnedFd>), Errno> {
        let mut bytes = [0; MAX_NOTE];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        Ok((
            Self::parse(&bytes[..received.bytes]).ok_or(Errno::PIPE)?,
            file,
        ))
    }
}

pub(super) fn name(address: SocketAddr) -> SocketAddrUnix {
    let name = format!("rxm{VERSION}/{}/{address}", geteuid().as_raw());
    SocketAddrUnix::new_abstract_name(name.as_bytes()).expect("the longest address fits")
}

pub(super) fn create() -> Result<Descriptor, Errno> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Descriptor::open(|| net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None))
}

pub(super) fn bind(address: SocketAddr) -> Result<Descriptor, Error> {
    create()
        .and_then(|socket| net::bind(&socket, &name(address)).map(|()| socket))
        .map_err(|cause| Error::system(format_args!("binding {address} for shared memory"), cause))
}

/// The peer's process id, if it runs as our user. It is zero in another PID namespace.
pub(super) fn trusted_process(socket: &OwnedFd) -> Result<libc::pid_t, Error> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: libc::uid_t::MAX,
        gid: 0,
    };
    // SAFETY: `ucred` holds only integers. If the call fails, no user has that id.
    unsafe { socket_option::get(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, &mut peer) };
    if peer.uid != geteuid().as_raw() {
        let text = format_args!(
            "shared memory is for one user, and the peer runs as user {}",
            peer.uid
        );
        return Err(Error::new(ErrorKind::Refused, text));
    }
    Ok(peer.pid)
}
