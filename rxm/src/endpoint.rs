//! The endpoint, and the state that its parts share.

use std::fmt;
use std::net::SocketAddr;
use std::ops::RangeBounds;
use std::time::Duration;

use rxm_base::wait::Waiter;
use rxm_queues::Unexpected;
use rxm_transport::{System, Transport};

use crate::call::Calls;
use crate::driver::{Closing, Polls, Timers};
use crate::link::{Connections, Identity, Links};
use crate::matching::MatchState;
use crate::peer::{CancelIndex, Directory, Events, Peers, Searches};
use crate::rail::RailLinks;
use crate::receive::Stored;
use crate::send::Deferring;
use crate::session::{Quota, Spares};
use crate::settings::Settings;
use crate::{
    Access, Buffer, Builder, Counter, Domain, Error, Failure, Grant, Memory, Operation, PeerEvent,
    TransportKind,
};

/// An IP address and a port from which messages are sent and at which they are received.
///
/// Operations are posted, and later [polled](Self::poll) or [waited](Self::wait) for. Each one
/// that a post accepts completes exactly once; a post that is refused hands its memory back at
/// once. Messages to one peer are matched in the order in which they were sent.
///
/// Nothing happens between calls, so an endpoint that has work must keep polling.
///
/// An endpoint belongs to the process that bound it. A forked child inherits none of its
/// connections, and may drop its copy and bind an endpoint of its own.
pub struct Endpoint<T: Transport = System> {
    pub(crate) transport: T,
    pub(crate) core: Core,
    pub(crate) waiter: Waiter,
}

/// All state but the transport, so that it can take the transport's events while that is
/// borrowed. What it wants from the transport waits in queues until the poll has returned.
pub(crate) struct Core {
    pub(crate) settings: Settings,
    pub(crate) domain: Domain,
    pub(crate) is_iwarp: bool,
    pub(crate) now: Duration,
    pub(crate) matching: MatchState,
    pub(crate) unexpected: Unexpected<Stored>,
    pub(crate) quota: Quota,
    pub(crate) spares: Spares,
    pub(crate) deferring: Deferring,
    pub(crate) identity: Identity,
    pub(crate) map: Connections,
    pub(crate) links: Links,
    pub(crate) rail_links: RailLinks,
    pub(crate) peers: Peers,
    pub(crate) directory: Directory,
    pub(crate) cancellable: CancelIndex,
    pub(crate) searches: Searches,
    pub(crate) events: Events,
    pub(crate) calls: Calls,
    pub(crate) polls: Polls,
    pub(crate) timers: Timers,
    pub(crate) closing: Option<Closing>,
}

impl Endpoint {
    /// Listens at `address` with the default settings. Port 0 picks a free one.
    pub fn bind(address: impl std::net::ToSocketAddrs) -> Result<Self, Error> {
        Self::builder().bind(address)
    }

    /// An endpoint with the default settings that does not listen; see [`Builder::client`].
    pub fn client() -> Result<Self, Error> {
        Self::builder().client()
    }

    /// Begins an endpoint with other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl<T: Transport> Endpoint<T> {
    pub(crate) fn from_parts(transport: T, core: Core) -> Self {
        Self {
            transport,
            core,
            waiter: Waiter::default(),
        }
    }

    /// The address at which it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.transport.local_addr()
    }

    /// The transports on which it listens, best first.
    pub fn transports(&self) -> &[TransportKind] {
        self.transport.kinds()
    }

    /// The domain that holds its registrations and grants.
    pub fn domain(&self) -> &Domain {
        &self.core.domain
    }

    /// Allocates `len` zeroed bytes, of the kind that this endpoint moves fastest. Any other
    /// [`Buffer`] works too. A large one may be [shareable](Buffer::shareable).
    pub fn buffer(&self, len: usize) -> Result<Buffer, Error> {
        let shares = self.transports().iter().any(|it| it.shares_memory());
        if shares
            && len > self.core.settings.segment_limit
            && let Ok(buffer) = Buffer::shareable(len)
        {
            return Ok(buffer);
        }
        Buffer::new(len)
            .map_err(|cause| Error::system(format_args!("allocating {len} bytes"), cause))
    }

    /// Lets any peer that has the key reach `part` of a buffer; see [`Domain::grant`].
    pub fn grant(
        &self,
        memory: impl Into<Memory>,
        part: impl RangeBounds<usize>,
        access: Access,
    ) -> Result<Grant, Failure> {
        self.core.domain.grant(memory, part, access)
    }

    /// Counts every later `operation` in `counter`, silent ones too.
    pub fn count(&mut self, operation: Operation, counter: &Counter) {
        self.core
            .matching
            .completions
            .count(operation, counter.clone());
    }

    /// The oldest unread event, if [events are kept](Builder::peer_events).
    pub fn next_event(&mut self) -> Option<PeerEvent> {
        self.core.events.pop()
    }
}

impl<T: Transport> fmt::Debug for Endpoint<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("address", &self.local_addr())
            .field("transports", &self.transports())
            .field("peers", &self.core.map.addresses().len())
            .finish()
    }
}
