//! An endpoint's settings, their defaults and their limits.

use std::fmt;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

const EAGER_LIMITS: RangeInclusive<usize> = 256..=1 << 20;
const SLICE_LIMITS: RangeInclusive<usize> = 256..=1 << 30;

/// How a large message gets into the receive that it matched.
///
/// The receiver chooses, and an rxm sender serves both ways. A libfabric sender serves only the
/// one that it is set to, so the two must agree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rendezvous {
    /// The receiver reads it. This is libfabric's default too.
    #[default]
    Read,
    /// The sender writes it, as with `FI_OFI_RXM_USE_RNDV_WRITE=1`.
    Write,
}

/// Who may connect to an endpoint. A peer's address is what it claims; only a
/// [key](crate::Builder::key) keeps strangers out.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum AcceptPolicy {
    /// Anyone.
    #[default]
    Anyone,
    /// Only peers that were named with [`Endpoint::peer`](crate::Endpoint::peer).
    Inserted,
    /// Those for whose listening address the function returns `true`.
    Callback(Arc<dyn Fn(SocketAddr) -> bool + Send + Sync>),
}

impl AcceptPolicy {
    /// Accepts the peers for whose listening address `allows` returns `true`.
    pub fn callback(allows: impl Fn(SocketAddr) -> bool + Send + Sync + 'static) -> Self {
        Self::Callback(Arc::new(allows))
    }
}

impl fmt::Debug for AcceptPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Anyone => "Anyone",
            Self::Inserted => "Inserted",
            Self::Callback(_) => "Callback",
        })
    }
}

/// What a running endpoint reads. The builder sets the open fields, and nothing changes them later.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) eager_limit: usize,
    pub(crate) segment_limit: usize,
    pub(crate) slice_limit: usize,
    pub(crate) rendezvous: Rendezvous,
    pub(crate) extensions: bool,
    pub(crate) max_body: usize,
    pub(crate) accept: AcceptPolicy,
    pub(crate) watch_sources: bool,
    pub(crate) watch_dead_sources: bool,
    pub(crate) count_remote_access: bool,
    pub(crate) spin: Duration,
    pub(crate) linger: Duration,
    pub(crate) liveness: Duration,
    pub(crate) listens: bool,
    /// The user sees only the completions of its own posts, and so no gap report.
    hides_completions: bool,
    pub(crate) queues_gaps_of_departed: bool,
}

impl Settings {
    pub(crate) fn new(liveness: Duration) -> Self {
        Self {
            eager_limit: 16 << 10,
            segment_limit: 128 << 10,
            slice_limit: 1 << 20,
            rendezvous: Rendezvous::default(),
            extensions: true,
            max_body: u32::MAX as usize,
            accept: AcceptPolicy::default(),
            watch_sources: true,
            watch_dead_sources: false,
            count_remote_access: false,
            spin: Duration::from_micros(50),
            linger: Duration::from_secs(600),
            liveness,
            listens: true,
            hides_completions: false,
            queues_gaps_of_departed: true,
        }
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn hide_completions(&mut self) {
        self.hides_completions = true;
    }

    pub(crate) fn hides_completions(&self) -> bool {
        self.hides_completions
    }

    /// What is wrong with them, if anything.
    pub(crate) fn problem(&self) -> Option<String> {
        outside("eager", self.eager_limit, EAGER_LIMITS)
            .or_else(|| outside("slice", self.slice_limit, SLICE_LIMITS))
    }
}

fn outside(name: &str, limit: usize, allowed: RangeInclusive<usize>) -> Option<String> {
    let (least, most) = (allowed.start(), allowed.end());
    (!allowed.contains(&limit))
        .then(|| format!("the {name} limit is {limit}; it must be from {least} to {most} bytes"))
}
