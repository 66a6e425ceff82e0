//! Who holds the other end of a connection within this network namespace, by `sock_diag(7)`.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use crate::tcp::socket;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const INET_DIAG_CGROUP_ID: u16 = 21;
const TCP_ESTABLISHED: u8 = 1;
/// The length of `nlmsghdr`.
const HEADER: usize = 16;
/// What a user namespace shows for every user that it does not know.
const UNKNOWN_USER: u32 = 65534;

/// What the kernel says of an established socket.
struct Holder {
    user: u32,
    inode: u32,
    cgroup: [u8; 8],
}

/// Whether the other end belongs to our user and our cgroup. The latter leaves out a host's proxies,
/// which run as root and may pass pages on to a container.
pub(super) fn is_ours(socket: &OwnedFd) -> bool {
    let compare = || {
        let route = socket::route(socket).ok()?;
        let ours = look_up(route.local, route.remote)?;
        let theirs = look_up(route.remote, route.local)?;
        // The answers are about the namespace of this thread, which need not be the socket's.
        let is_here = u64::from(ours.inode) == rustix::fs::fstat(socket).ok()?.st_ino;
        let is_same = (ours.user, ours.cgroup) == (theirs.user, theirs.cgroup);
        Some(is_here && is_same && ours.user != UNKNOWN_USER)
    };
    compare() == Some(true)
}

fn look_up(local: SocketAddr, remote: SocketAddr) -> Option<Holder> {
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let kernel =
        net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol).ok()?;
    net::send(&kernel, &request(local, remote), SendFlags::empty()).ok()?;
    let mut answer = [0; 1024];
    // The kernel has answered by the time that the send returns.
    let (len, _) = net::recv(&kernel, &mut answer, RecvFlags::DONTWAIT).ok()?;
    parse(&answer[..len])
}

/// An `inet_diag_req_v2` for one socket, behind its header.
fn request(local: SocketAddr, remote: SocketAddr) -> [u8; HEADER + 56] {
    let mut bytes = [0; HEADER + 56];
    let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
    put(0, &(HEADER as u32 + 56).to_ne_bytes());
    put(4, &SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    put(6, &(libc::NLM_F_REQUEST as u16).to_ne_bytes());
    let family = match local {
        SocketAddr::V4(_) => libc::AF_INET,
        SocketAddr::V6(_) => libc::AF_INET6,
    };
    put(HEADER, &[family as u8, libc::IPPROTO_TCP as u8]);
    for (end, port_at, ip_at) in [(local, 8, 12), (remote, 10, 28)] {
        put(HEADER + port_at, &end.port().to_be_bytes());
        match end.ip() {
            IpAddr::V4(ip) => put(HEADER + ip_at, &ip.octets()),
            IpAddr::V6(ip) => put(HEADER + ip_at, &ip.octets()),
        }
    }
    // The socket's cookie is not known.
    put(HEADER + 48, &[0xff; 8]);
    bytes
}

/// Reads an `inet_diag_msg` and its attributes. Without such a socket, the kernel answers with an
/// error or with the port's listener. Before Linux 5.8 it names no cgroup.
fn parse(answer: &[u8]) -> Option<Holder> {
    let (header, rest) = answer.split_first_chunk::<HEADER>()?;
    let (message, mut attributes) = rest.split_first_chunk::<72>()?;
    if header[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() || message[1] != TCP_ESTABLISHED {
        return None;
    }
    let word = |at: usize| message[at..].first_chunk().copied().map(u32::from_ne_bytes);
    let mut cgroup = None;
    while let Some((&[a, b, c, d], value)) = attributes.split_first_chunk() {
        if u16::from_ne_bytes([c, d]) == INET_DIAG_CGROUP_ID {
            cgroup = value.first_chunk().copied();
        }
        let len = usize::from(u16::from_ne_bytes([a, b])).max(4);
        attributes = attributes.get(len.next_multiple_of(4)..)?;
    }
    Some(Holder {
        user: word(64)?,
        inode: word(68)?,
        cgroup: cgroup?,
    })
}
