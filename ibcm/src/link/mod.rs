//! What carries datagrams for this crate's state machine.

mod loopback;
mod umad;

use std::os::fd::AsFd;

pub use loopback::Loopback;
pub use umad::Umad;

use crate::{Path, Port, Result, mad};

/// Carries one port's CM datagrams. It may lose, repeat and reorder them.
///
/// Its descriptor must be readable while [`receive`](Self::receive) has a datagram.
pub trait Link: AsFd + Send + Sync + 'static {
    /// The port's identity and tables, as they are now.
    fn port(&self) -> Result<Port>;

    /// Sends a datagram along `path`. A few failures in a row mark the peer as unreachable.
    fn send(&self, path: &Path, datagram: &[u8; mad::LEN]) -> Result<()>;

    /// Takes a datagram without waiting, with the path back to its sender. An error ends the link.
    fn receive(&self) -> Result<Option<(Path, Vec<u8>)>>;
}
