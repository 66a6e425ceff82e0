//! Socket addresses as C spells them.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::ptr;

use crate::abi::*;
use crate::arguments::{array, copy_bytes, room};
use crate::status::{INVALID, Result};

const V4_LEN: usize = size_of::<libc::sockaddr_in>();
const V6_LEN: usize = size_of::<libc::sockaddr_in6>();

/// The size of the C form.
pub(crate) fn len(address: SocketAddr) -> usize {
    if address.is_ipv4() { V4_LEN } else { V6_LEN }
}

pub(crate) fn format(address: SocketAddr) -> u32 {
    if address.is_ipv4() {
        FI_SOCKADDR_IN
    } else {
        FI_SOCKADDR_IN6
    }
}

/// Reads the `sockaddr_in` or `sockaddr_in6` at the start of `bytes`.
pub(crate) fn decode(bytes: &[u8]) -> Option<SocketAddr> {
    fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
        bytes.get(at..)?.first_chunk().copied()
    }
    let port = u16::from_be_bytes(field(bytes, 2)?);
    match u16::from_ne_bytes(field(bytes, 0)?).into() {
        libc::AF_INET => Some((field::<4>(bytes, 4)?, port).into()),
        libc::AF_INET6 => {
            let scope = u32::from_ne_bytes(field(bytes, 24)?);
            Some(SocketAddrV6::new(field::<16>(bytes, 8)?.into(), port, 0, scope).into())
        }
        _ => None,
    }
}

pub(crate) fn encode(address: SocketAddr) -> Vec<u8> {
    let (port, family) = (address.port().to_be_bytes(), |family| {
        (family as u16).to_ne_bytes()
    });
    match address {
        SocketAddr::V4(v4) => [
            &family(libc::AF_INET)[..],
            &port,
            &v4.ip().octets(),
            &[0; 8],
        ]
        .concat(),
        SocketAddr::V6(v6) => {
            let (ip, scope) = (v6.ip().octets(), v6.scope_id().to_ne_bytes());
            [&family(libc::AF_INET6)[..], &port, &[0; 4], &ip, &scope].concat()
        }
    }
}

/// # Safety
/// `at` is null or points at `len` bytes.
pub(crate) unsafe fn load(at: *const u8, len: usize) -> Result<SocketAddr> {
    // SAFETY: the caller's promise.
    decode(unsafe { array(at, len) }?)
        .ok_or_else(|| INVALID.because("an address is neither IPv4 nor IPv6"))
}

/// Copies out as much as fits `len`, sets that to the whole size, and says whether all fitted.
///
/// # Safety
/// `to` is null or has room for `len` bytes.
pub(crate) unsafe fn store(address: SocketAddr, to: *mut u8, len: &mut usize) -> Result<bool> {
    // SAFETY: the caller's promise.
    let to: &mut [MaybeUninit<u8>] = unsafe { room(to, *len) }?;
    let bytes = encode(address);
    *len = bytes.len();
    Ok(copy_bytes(&bytes, to) == bytes.len())
}

/// libfabric's text form, such as `fi_sockaddr_in://192.0.2.1:7471`.
pub(crate) fn spell(address: SocketAddr) -> String {
    let suffix = if address.is_ipv4() { "" } else { "6" };
    format!("fi_sockaddr_in{suffix}://{address}")
}

/// The addresses that a node and a service name, IPv4 first. The node may also be in the
/// [text form](spell). `flags` are those of `getaddrinfo`.
pub(crate) fn resolve(node: Option<&CStr>, service: Option<&CStr>, flags: i32) -> Vec<SocketAddr> {
    let mut found = match node.and_then(|node| unspell(node.to_str().ok()?)) {
        Some((host, port)) => {
            let part = |text: &str| CString::new(text).ok().filter(|text| !text.is_empty());
            look_up(
                part(host).as_deref(),
                part(port).as_deref().or(service),
                flags,
            )
        }
        None => look_up(node, service, flags),
    };
    found.sort_by_key(SocketAddr::is_ipv6);
    found.dedup();
    found
}

/// The host and the port in the [text form](spell). Either may be empty.
pub(crate) fn unspell(text: &str) -> Option<(&str, &str)> {
    let (_, rest) = text.strip_prefix("fi_sockaddr")?.split_once("://")?;
    let rest = rest.split(['/', '?']).next()?;
    Some(
        match rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((host, port)) => (host, port.trim_start_matches(':')),
            None => rest.split_once(':').unwrap_or((rest, "")),
        },
    )
}

/// The node `step` after `first`: the next address, or the name with a higher number at its end.
pub(crate) fn nth_node(first: &str, step: usize) -> Option<String> {
    Some(match first.parse() {
        _ if step == 0 => first.into(),
        Ok(IpAddr::V4(ip)) => {
            Ipv4Addr::from(ip.to_bits().checked_add(step.try_into().ok()?)?).to_string()
        }
        Ok(IpAddr::V6(ip)) => Ipv6Addr::from(ip.to_bits().checked_add(step as u128)?).to_string(),
        Err(_) => {
            let stem = first.trim_end_matches(|c: char| c.is_ascii_digit());
            let digits = &first[stem.len()..];
            let number = digits.parse::<usize>().ok()?.checked_add(step)?.to_string();
            let zeros = "0".repeat(digits.len().saturating_sub(number.len()));
            format!("{stem}{zeros}{number}")
        }
    })
}

fn look_up(node: Option<&CStr>, service: Option<&CStr>, flags: i32) -> Vec<SocketAddr> {
    let pointer = |text: Option<&CStr>| text.map_or(ptr::null(), CStr::as_ptr);
    let mut first = ptr::null_mut();
    // SAFETY: zeros are valid hints. On success `first` is a list that is ours to walk and to free.
    unsafe {
        let mut hints: libc::addrinfo = std::mem::zeroed();
        (hints.ai_flags, hints.ai_socktype) = (flags, libc::SOCK_STREAM);
        if libc::getaddrinfo(pointer(node), pointer(service), &hints, &mut first) != 0 {
            return Vec::new();
        }
        let found = std::iter::successors(first.as_ref(), |entry| entry.ai_next.as_ref())
            .filter_map(|entry| load(entry.ai_addr.cast(), entry.ai_addrlen as usize).ok())
            .collect();
        libc::freeaddrinfo(first);
        found
    }
}
