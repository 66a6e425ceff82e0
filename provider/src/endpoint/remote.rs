//! Reading and writing a peer's memory, and naming the part of it that an operation reaches.

use rxm::RemoteKey;

use super::local::Local;
use super::post::{Call, Post};
use crate::abi::FI_INJECT;
use crate::info::MAX_PARTS;
use crate::status::{INVALID, Result, require};

/// A peer, and up to four ranges of its memory.
pub(super) struct Remote {
    pub(super) peer: u64,
    ranges: [RemoteKey; MAX_PARTS],
    count: usize,
}

impl Remote {
    /// One range, as long as the operation.
    pub(super) fn at(peer: u64, address: u64, key: u64) -> Self {
        let ranges = [RemoteKey {
            address,
            len: u64::MAX,
            key,
        }; MAX_PARTS];
        Self {
            peer,
            ranges,
            count: 1,
        }
    }

    pub(super) fn list<T>(peer: u64, list: &[T], range: impl Fn(&T) -> RemoteKey) -> Result<Self> {
        require(
            (1..=MAX_PARTS).contains(&list.len()),
            INVALID,
            "a remote list has from 1 to 4 ranges",
        )?;
        let ranges = std::array::from_fn(|index| list.get(index).map(&range).unwrap_or_default());
        Ok(Self {
            peer,
            ranges,
            count: list.len(),
        })
    }

    pub(super) fn ranges(&self) -> &[RemoteKey] {
        &self.ranges[..self.count]
    }
}

impl Post<'_> {
    pub(super) fn read(&mut self, local: Local<'_>, remote: &Remote, call: Call) -> Result<()> {
        let terms = call.terms(&self.port.routes.transmit);
        let peer = self.port.peer(remote.peer)?;
        let (inner, memory) = (&mut self.port.inner, local.destination(self.regions));
        Ok(inner.read(peer, remote.ranges(), memory, terms.options())?)
    }

    pub(super) fn write(
        &mut self,
        local: Local<'_>,
        remote: &Remote,
        data: Option<u64>,
        call: Call,
    ) -> Result<()> {
        let terms = call.terms(&self.port.routes.transmit);
        let (peer, ranges) = (self.port.peer(remote.peer)?, remote.ranges());
        let (data, options) = (
            data.map(|data| data & self.port.write_data_mask),
            terms.options(),
        );

        if !terms.has(FI_INJECT) {
            let memory = local.source(self.regions);
            return Ok(self
                .port
                .inner
                .write_with_wide_data(peer, ranges, memory, data, options)?);
        }
        self.check_inject(local.len())?;
        let inner = &mut self.port.inner;
        if terms.is_forgotten() {
            inner.ready(peer)?;
        }
        let bytes = local.bytes(&mut self.port.scratch[0]);
        Ok(inner.write_copy_with_wide_data(peer, ranges, bytes, data, options)?)
    }
}
