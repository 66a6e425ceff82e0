//! Resolving the addresses that users give.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use crate::{Error, ErrorKind};

/// The addresses that a user's `address` stands for.
pub fn resolve(address: impl ToSocketAddrs) -> Result<impl Iterator<Item = SocketAddr>, Error> {
    address.to_socket_addrs().map_err(bad_address)
}

/// The error for a user's address that could not be resolved.
pub fn bad_address(cause: io::Error) -> Error {
    let text = format_args!("{cause}; an address looks like 192.0.2.1:7471 or [::1]:7471");
    Error::new(ErrorKind::InvalidInput, text)
}
