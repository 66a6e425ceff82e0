//! Socket addresses to and from their C form.

use std::net::{SocketAddr, SocketAddrV6};

use libc::{sockaddr, sockaddr_in, sockaddr_in6};
use rustix::net::SocketAddrAny;

/// A C socket address, with room for any family.
pub(crate) struct CAddress(SocketAddrAny);

impl CAddress {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self(address.into())
    }

    pub(crate) fn as_ptr(&self) -> *const sockaddr {
        self.0.as_ptr().cast()
    }
}

/// Reads an IPv4 or IPv6 address; anything else is `None`.
///
/// # Safety
/// `address` is null, or points at a whole address of the family that it names.
pub(crate) unsafe fn from_c(address: *const sockaddr) -> Option<SocketAddr> {
    // SAFETY: the caller's promise.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let v4 = address.cast::<sockaddr_in>().read_unaligned();
                Some((v4.sin_addr.s_addr.to_ne_bytes(), u16::from_be(v4.sin_port)).into())
            }
            libc::AF_INET6 => {
                let v6 = address.cast::<sockaddr_in6>().read_unaligned();
                let port = u16::from_be(v6.sin6_port);
                Some(
                    SocketAddrV6::new(v6.sin6_addr.s6_addr.into(), port, 0, v6.sin6_scope_id)
                        .into(),
                )
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_families_survive_the_c_form() {
        for text in ["10.1.2.3:7471", "[fd00::1]:1", "[fe80::2%3]:65535"] {
            let address = text.parse().unwrap();
            let raw = CAddress::new(address);
            // SAFETY: the pointer is to a whole address.
            let read = unsafe { from_c(raw.as_ptr()) };
            assert_eq!(read, Some(address));
        }
    }
}
