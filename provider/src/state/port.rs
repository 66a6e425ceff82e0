//! An endpoint's part of the state: the rxm endpoint, and what it is bound to.

use std::collections::HashMap;
use std::ffi::c_int;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rxm::{Claim, Counter, Operation, Peer, SharedKey};

use super::table::Name;
use crate::abi::*;
use crate::status::{BAD_STATE, Errno, INVALID, Result, require};

/// The operations that a counter counts, for each flag that it can be bound with.
const COUNTED: [(u64, &[Operation]); 6] = [
    (FI_SEND, &[Operation::Send]),
    (FI_RECV, &[Operation::Receive]),
    (FI_READ, &[Operation::Read, Operation::FetchAtomic]),
    (FI_WRITE, &[Operation::Write, Operation::Atomic]),
    (FI_REMOTE_READ, &[Operation::RemoteRead]),
    (FI_REMOTE_WRITE, &[Operation::RemoteWrite]),
];

/// libfabric's `ofi_rxm` has the same default: its eager limit.
const MIN_MULTI_RECEIVE: usize = 16 << 10;

/// The transmit or the receive side.
#[derive(Default)]
pub(crate) struct Side {
    pub(crate) queue: Option<usize>,
    /// The flags of the calls that take none.
    pub(crate) defaults: u64,
    /// `FI_COMPLETION`, if there is a queue and completions are not selective.
    pub(crate) forced: u64,
}

/// Where an endpoint's completions go, and what they say of their source.
pub(crate) struct Routes {
    pub(crate) transmit: Side,
    pub(crate) receive: Side,
    reports_sources: bool,
    /// Each peer's `fi_addr_t`, by its slot.
    numbers: Vec<Option<(Peer, u64)>>,
}

pub(crate) struct Port {
    pub(crate) inner: rxm::Endpoint,
    pub(crate) caps: u64,
    /// Its own `auth_key`, which takes the place of its domain's.
    pub(crate) key: Option<SharedKey>,
    /// The bits of a write's remote data that `cq_data_size` covers.
    pub(crate) write_data_mask: u64,
    pub(crate) enabled: bool,
    pub(crate) routes: Routes,
    /// Each with the flags that it was bound with.
    counters: Vec<(u64, Counter)>,
    pub(crate) table: Option<usize>,
    /// By `fi_addr_t`. It is empty until the endpoint is enabled.
    peers: Vec<Option<Peer>>,
    pub(crate) claims: HashMap<Context, Claim>,
    pub(crate) min_multi_receive: usize,
    /// Two options that matter only in the mode `FI_BUFFERED_RECV`, which no entry has.
    buffered: [usize; 2],
    /// Where short lists are gathered.
    pub(crate) scratch: [Vec<u8>; 2],
    descriptor: Option<Arc<OwnedFd>>,
}

impl Port {
    /// `defaults` are the flags of the transmit and the receive side.
    pub(crate) fn new(
        inner: rxm::Endpoint,
        key: Option<SharedKey>,
        caps: u64,
        cq_data_size: usize,
        defaults: [u64; 2],
    ) -> Self {
        let side = |defaults| Side {
            defaults,
            ..Side::default()
        };
        Self {
            inner,
            key,
            caps,
            write_data_mask: match cq_data_size {
                1..=4 => u32::MAX.into(),
                _ => u64::MAX,
            },
            enabled: false,
            routes: Routes {
                transmit: side(defaults[0]),
                receive: side(defaults[1]),
                reports_sources: caps & FI_SOURCE != 0,
                numbers: Vec::new(),
            },
            counters: Vec::new(),
            table: None,
            peers: Vec::new(),
            claims: HashMap::new(),
            min_multi_receive: MIN_MULTI_RECEIVE,
            buffered: [0, MIN_MULTI_RECEIVE],
            scratch: Default::default(),
            descriptor: None,
        }
    }

    pub(crate) fn count(&mut self, flags: u64, counter: &Counter) {
        let bound = COUNTED.iter().filter(|(flag, _)| flags & flag != 0);
        for &operation in bound.flat_map(|(_, operations)| *operations) {
            self.inner.count(operation, counter);
        }
        self.counters.push((flags, counter.clone()));
    }

    /// An option that a program can set.
    pub(crate) fn option(&mut self, name: c_int) -> Option<&mut usize> {
        match name {
            FI_OPT_MIN_MULTI_RECV => Some(&mut self.min_multi_receive),
            FI_OPT_BUFFERED_MIN => Some(&mut self.buffered[0]),
            FI_OPT_BUFFERED_LIMIT => Some(&mut self.buffered[1]),
            _ => None,
        }
    }

    /// The flags that its counters were bound with.
    pub(crate) fn counted(&self) -> u64 {
        self.counters.iter().fold(0, |all, (flags, _)| all | flags)
    }

    pub(crate) fn name_peer(&mut self, name: Name) -> Result<()> {
        if self.enabled {
            let peer = self.inner.peer(name.address)?;
            *grow_to(&mut self.peers, name.number) = Some(peer);
            *grow_to(&mut self.routes.numbers, peer.slot() as usize) = Some((peer, name.source));
        }
        Ok(())
    }

    pub(crate) fn forget_peer(&mut self, number: usize) {
        if let Some(peer) = self.peers.get_mut(number).and_then(Option::take) {
            self.routes.numbers[peer.slot() as usize] = None;
            // It fails only for a stale handle, and ours never are.
            _ = self.inner.remove_peer(peer);
        }
    }

    #[inline(always)]
    pub(crate) fn peer(&self, number: u64) -> Result<Peer> {
        let found = self.peers.get(number as usize).copied().flatten();
        found.ok_or_else(|| self.why_no_peer(number))
    }

    #[cold]
    fn why_no_peer(&self, number: u64) -> Errno {
        let unknown = || {
            INVALID.because(format_args!(
                "the address vector has no fi_addr_t {number:#x}"
            ))
        };
        self.check_enabled().err().unwrap_or_else(unknown)
    }

    #[inline(always)]
    pub(crate) fn check_enabled(&self) -> Result<()> {
        require(self.enabled, BAD_STATE, "the endpoint is not enabled")
    }

    /// Arms the endpoint and gives its descriptor, unless it has work.
    pub(crate) fn arm(&mut self) -> Result<Option<Arc<OwnedFd>>> {
        let descriptor = match &self.descriptor {
            Some(descriptor) => descriptor.clone(),
            None => Arc::new(self.inner.descriptor()?.try_clone_to_owned()?),
        };
        self.descriptor = Some(descriptor.clone());
        Ok(self.inner.arm().then_some(descriptor))
    }

    /// Moves an endpoint that is not enabled to another address.
    pub(crate) fn replace(&mut self, inner: rxm::Endpoint) {
        (self.inner, self.descriptor) = (inner, None);
        for (flags, counter) in std::mem::take(&mut self.counters) {
            self.count(flags, &counter);
        }
    }
}

impl Routes {
    /// The `fi_addr_t` to report for a message from `peer`.
    pub(crate) fn source(&self, peer: Option<Peer>) -> u64 {
        let number = peer.filter(|_| self.reports_sources).and_then(|peer| {
            let (known, number) = (*self.numbers.get(peer.slot() as usize)?)?;
            (known == peer).then_some(number)
        });
        number.unwrap_or(FI_ADDR_NOTAVAIL)
    }
}

fn grow_to<T>(list: &mut Vec<Option<T>>, index: usize) -> &mut Option<T> {
    if index >= list.len() {
        list.resize_with(index + 1, || None);
    }
    &mut list[index]
}
