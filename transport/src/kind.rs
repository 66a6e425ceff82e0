//! The kinds of transport: their names, and the properties by which the layers above tell them apart.
//!
//! Every match here is exhaustive, so a new kind does not compile until it is fully described.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind, Listener};

/// One way to reach a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TransportKind {
    /// Rings in memory shared with a process of the same user on this host.
    Shm,
    /// Reliable queue pairs on an RDMA device.
    Verbs,
    /// TCP sockets.
    Tcp,
}

impl TransportKind {
    /// Every kind. Settings and the command line accept those that are listed here.
    pub const ALL: &[Self] = &[Self::Shm, Self::Verbs, Self::Tcp];

    /// The kind of link that `listener` takes.
    pub fn of(listener: Listener) -> Self {
        listener.device.map_or(Self::Tcp, |_| Self::Verbs)
    }

    /// The name that settings and the command line use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Tcp => "tcp",
        }
    }

    /// Other names that they accept.
    pub fn aliases(self) -> &'static [&'static str] {
        match self {
            Self::Verbs => &["rdma"],
            Self::Shm | Self::Tcp => &[],
        }
    }

    /// A few words for a help text.
    pub fn summary(self) -> &'static str {
        match self {
            Self::Shm => "Shared memory",
            Self::Verbs => "An RDMA device",
            Self::Tcp => "TCP",
        }
    }

    /// Whether a link can break while both processes live, so that a session has to keep copies
    /// for resending.
    #[inline]
    pub fn can_break(self) -> bool {
        match self {
            Self::Verbs | Self::Tcp => true,
            Self::Shm => false,
        }
    }

    /// Whether it reaches only this host, and so has no rails.
    #[inline]
    pub fn is_host_local(self) -> bool {
        match self {
            Self::Shm => true,
            Self::Verbs | Self::Tcp => false,
        }
    }

    /// Whether the peer maps our memory, which makes shareable buffers the fastest.
    #[inline]
    pub fn shares_memory(self) -> bool {
        match self {
            Self::Shm => true,
            Self::Verbs | Self::Tcp => false,
        }
    }

    /// Whether an RDMA device sends, acknowledges and serves remote access, without either side's
    /// program or kernel. Such a link needs registered memory, and passes no NAT or proxy.
    #[inline]
    pub fn is_rdma(self) -> bool {
        match self {
            Self::Verbs => true,
            Self::Shm | Self::Tcp => false,
        }
    }

    /// Whether a link is a connection of the kernel's IP stack. It may be routed or pass a NAT or a
    /// proxy, and any other service may answer at its port.
    #[inline]
    pub fn is_ip_stream(self) -> bool {
        match self {
            Self::Tcp => true,
            Self::Shm | Self::Verbs => false,
        }
    }
}

impl fmt::Display for TransportKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for TransportKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let wanted = name.trim().to_ascii_lowercase();
        let is_named = |kind: &Self| kind.name() == wanted || kind.aliases().contains(&&*wanted);
        Self::ALL.iter().copied().find(is_named).ok_or_else(|| {
            let mut names = Vec::from_iter(Self::ALL.iter().map(|kind| kind.name()));
            let (last, others) = (names.pop().unwrap_or_default(), names.join(", "));
            let text = format!("no transport is called {name:?}; there are {others} and {last}");
            Error::new(ErrorKind::InvalidInput, text)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::TransportKind::{self, Shm, Tcp, Verbs};

    #[test]
    fn names_and_aliases_parse_in_any_case() {
        for (name, kind) in [
            ("shm", Shm),
            ("verbs", Verbs),
            ("RDMA", Verbs),
            (" Tcp ", Tcp),
        ] {
            assert_eq!(name.parse::<TransportKind>().unwrap(), kind);
        }
        let error = "udp".parse::<TransportKind>().unwrap_err();
        assert!(error.to_string().ends_with("there are shm, verbs and tcp"));
    }
}
