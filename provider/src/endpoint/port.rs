//! An endpoint's part of the state: the rxm endpoint, and what it is bound to.

use std::collections::HashMap;
use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rxm::{Claim, Counter, Operation, Peer, SharedKey};

use crate::abi::*;
use crate::address_vector::Name;
use crate::domain::Shared;
use crate::info::Hints;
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
pub(super) struct Side {
    pub(super) queue: Option<usize>,
    /// The flags of the calls that take none.
    pub(super) defaults: u64,
    /// `FI_COMPLETION`, if there is a queue and completions are not selective.
    pub(super) forced: u64,
    /// Whether the endpoint is enabled, and a call without flags just has a completion.
    pub(super) is_ordinary: bool,
}

/// Where an endpoint's completions go, and what they say of their source.
pub(super) struct Routes {
    pub(super) transmit: Side,
    pub(super) receive: Side,
    reports_sources: bool,
    /// Each peer's `fi_addr_t`, by its slot.
    numbers: Vec<Option<(Peer, u64)>>,
}

pub(crate) struct Port {
    pub(super) inner: rxm::Endpoint,
    pub(super) caps: u64,
    /// Its own `auth_key`, which takes the place of its domain's.
    pub(super) key: Option<SharedKey>,
    /// The bits of a write's remote data that `cq_data_size` covers.
    pub(super) write_data_mask: u64,
    pub(super) enabled: bool,
    pub(super) routes: Routes,
    /// Each with the flags that it was bound with.
    counters: Vec<(u64, Counter)>,
    pub(crate) table: Option<usize>,
    /// By `fi_addr_t`. It is empty until the endpoint is enabled.
    peers: Vec<Option<Peer>>,
    pub(super) claims: HashMap<Context, Claim>,
    pub(super) min_multi_receive: usize,
    /// Two options that matter only in the mode `FI_BUFFERED_RECV`, which no entry has.
    buffered: [usize; 2],
    /// Where short lists are gathered.
    pub(super) scratch: [Vec<u8>; 2],
    descriptor: Option<Arc<OwnedFd>>,
}

pub(super) fn listen(
    domain: &Shared,
    address: Option<SocketAddr>,
    caps: u64,
    key: Option<SharedKey>,
) -> Result<rxm::Endpoint> {
    // The name of an endpoint is its address, so that cannot be a wildcard.
    let mut concrete = domain.address;
    concrete.set_port(address.map_or(0, |address| address.port()));
    let address = address.filter(|address| !address.ip().is_unspecified());
    let builder = domain.settings.builder().domain(&domain.memory);
    let builder = key.into_iter().fold(builder, rxm::Builder::key);
    let builder = builder.count_remote_access(caps & FI_RMA_EVENT != 0);
    let endpoint = builder.bind(address.unwrap_or(concrete))?;
    tracing::info!(
        "listening at {} on {:?}",
        endpoint.local_addr(),
        endpoint.transports()
    );
    Ok(endpoint)
}

impl Port {
    pub(super) fn new(domain: &Shared, info: &Hints) -> Result<Self> {
        let side = |defaults| Side {
            defaults,
            ..Side::default()
        };
        let key = info.endpoint_key.as_ref().map(|it| it.parsed.clone());
        Ok(Self {
            inner: listen(domain, info.source, info.caps, key.clone())?,
            key,
            caps: info.caps,
            write_data_mask: match info.domain.cq_data_size {
                1..=4 => u32::MAX.into(),
                _ => u64::MAX,
            },
            enabled: false,
            routes: Routes {
                transmit: side(info.tx.op_flags),
                receive: side(info.rx.op_flags),
                reports_sources: info.caps & FI_SOURCE != 0,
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
        })
    }

    pub(super) fn count(&mut self, flags: u64, counter: &Counter) {
        let bound = COUNTED.iter().filter(|(flag, _)| flags & flag != 0);
        for &operation in bound.flat_map(|(_, operations)| *operations) {
            self.inner.count(operation, counter);
        }
        self.counters.push((flags, counter.clone()));
    }

    /// An option that a program can set.
    pub(super) fn option(&mut self, name: c_int) -> Option<&mut usize> {
        match name {
            FI_OPT_MIN_MULTI_RECV => Some(&mut self.min_multi_receive),
            FI_OPT_BUFFERED_MIN => Some(&mut self.buffered[0]),
            FI_OPT_BUFFERED_LIMIT => Some(&mut self.buffered[1]),
            _ => None,
        }
    }

    /// The flags that its counters were bound with.
    pub(super) fn counted(&self) -> u64 {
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
    pub(super) fn peer(&self, number: u64) -> Result<Peer> {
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
    pub(super) fn check_enabled(&self) -> Result<()> {
        require(self.enabled, BAD_STATE, "the endpoint is not enabled")
    }

    /// Follows any change to the flags, or to whether the endpoint is enabled.
    pub(super) fn choose_short_cuts(&mut self) {
        for side in [&mut self.routes.transmit, &mut self.routes.receive] {
            let flags = (side.defaults | side.forced) & !FI_INJECT_COMPLETE;
            side.is_ordinary = self.enabled && flags == FI_COMPLETION;
        }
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
    pub(super) fn replace(&mut self, inner: rxm::Endpoint) {
        (self.inner, self.descriptor) = (inner, None);
        for (flags, counter) in std::mem::take(&mut self.counters) {
            self.count(flags, &counter);
        }
    }
}

impl Routes {
    /// The `fi_addr_t` to report for a message from `peer`.
    pub(super) fn source(&self, peer: Option<Peer>) -> u64 {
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
