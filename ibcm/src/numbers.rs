//! The protocol's numbers, each with a type of its own.

use std::fmt;
use std::time::Duration;

use crate::{Error, Result};

/// Names an id within its device or machine. Never reused, so a late event cannot name a newer id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Handle(pub(crate) u64);

impl Handle {
    /// Advances a counter of handles and returns the new one.
    pub(crate) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// A communication id: one side's name for a connection on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CommId(pub u32);

/// A channel adapter's GUID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Guid(pub u64);

/// A 24-bit queue-pair number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Qpn(pub u32);

/// A 24-bit packet sequence number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(pub u32);

/// What a listener offers and a request asks for.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ServiceId(pub u64);

impl ServiceId {
    /// Listen on this to be assigned an unused id.
    pub const ASSIGN: Self = Self(0x0200_0000_0000_0000);

    /// The service that an rdma_cm program listens on with `RDMA_PS_TCP`.
    pub const fn tcp(port: u16) -> Self {
        Self(0x0106_0000 | port as u64)
    }

    /// The SIDR service that an rdma_cm program listens on with `RDMA_PS_UDP`.
    pub const fn udp(port: u16) -> Self {
        Self(0x0111_0000 | port as u64)
    }

    /// The port, if this is one of rdma_cm's services. Requests for those carry [`Addresses`].
    ///
    /// [`Addresses`]: crate::Addresses
    pub const fn ip_port(self) -> Option<u16> {
        if self.0 >> 24 == 1 {
            Some(self.0 as u16)
        } else {
            None
        }
    }

    /// The id and mask that listening on this id with `mask` comes to.
    pub(crate) fn listening(self, mask: u64) -> Result<(Self, u64)> {
        let mask = if mask == 0 { u64::MAX } else { mask };
        match Self(self.0 & mask) {
            Self::ASSIGN => Ok((Self::ASSIGN, u64::MAX)),
            service if service.0 >> 56 == Self::ASSIGN.0 >> 56 => {
                Err(Error::ReservedService(service))
            }
            service => Ok((service, mask)),
        }
    }
}

impl fmt::Display for ServiceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

impl fmt::Debug for ServiceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A five-bit time: code `t` stands for 4.096 µs × 2^t.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeCode(pub u8);

impl TimeCode {
    pub(crate) const MAX: u8 = 31;

    /// The time in whole milliseconds, rounded as Linux rounds it so that both ends wait alike.
    pub fn duration(self) -> Duration {
        Duration::from_millis(1 << self.0.min(Self::MAX).saturating_sub(8))
    }

    /// Twice this time: a round trip, given a packet lifetime.
    pub(crate) fn doubled(self) -> Self {
        Self(self.0.saturating_add(1).min(Self::MAX))
    }

    pub(crate) fn halved(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    /// The code nearest to the sum. The shorter time counts only if it is at least half the longer.
    pub(crate) fn plus(self, other: Self) -> Self {
        let longer = self.max(other);
        if self.0.abs_diff(other.0) <= 1 {
            longer.doubled()
        } else {
            longer
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_codes_round_and_add_like_linux() {
        let ms = |code| TimeCode(code).duration().as_millis();
        assert_eq!(
            [ms(0), ms(8), ms(9), ms(20), ms(255)],
            [1, 1, 2, 4096, 1 << 23]
        );
        let sum = |a, b| TimeCode(a).plus(TimeCode(b)).0;
        assert_eq!(
            [sum(15, 19), sum(18, 19), sum(19, 19), sum(31, 31)],
            [19, 20, 20, 31]
        );
    }
}
