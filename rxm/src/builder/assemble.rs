//! Making an endpoint's state from the settings.

use rxm_queues::Unexpected;
use rxm_transport::Transport;
use rxm_wire::HEADER_LEN;

use super::Builder;
use crate::call::Calls;
use crate::driver::{Polls, Timers};
use crate::endpoint::Core;
use crate::link::{Connections, Identity, Links};
use crate::matching::MatchState;
use crate::peer::{CancelIndex, Directory, Events, Peers, Searches};
use crate::rail::RailLinks;
use crate::send::Deferring;
use crate::session::{Quota, Spares};

/// The settings that size a part of the state, which then keeps them itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct Capacities {
    pub(super) queue_depth: usize,
    pub(super) unexpected_budget: usize,
    pub(super) unexpected_limit: usize,
    pub(super) max_requests: usize,
}

impl Default for Capacities {
    fn default() -> Self {
        Self {
            queue_depth: 1 << 20,
            unexpected_budget: 4 << 20,
            unexpected_limit: 1 << 30,
            max_requests: 1024,
        }
    }
}

impl Capacities {
    /// What is wrong with them, if anything.
    pub(super) fn problem(&self) -> Option<String> {
        match (self.max_requests, self.queue_depth) {
            (0, _) => Some("`max_requests` must be at least 1".into()),
            (_, 0) => Some("the queue depth must be at least 1".into()),
            _ => None,
        }
    }
}

impl Builder {
    pub(super) fn assemble(self, transport: &impl Transport, seed: u64) -> Core {
        let (settings, capacities) = (self.settings, self.capacities);
        let identity = Identity::new(transport, seed, settings.count_remote_access);
        Core {
            peers: Peers::new(identity.incarnation().into()),
            identity,
            domain: transport.domain().clone(),
            is_iwarp: transport.is_iwarp(),
            map: Connections::new(self.connections),
            directory: Directory::default(),
            cancellable: CancelIndex::default(),
            quota: Quota::new(
                capacities.unexpected_limit,
                capacities.unexpected_budget,
                settings.eager_limit,
            ),
            spares: Spares::new(HEADER_LEN + settings.eager_limit),
            deferring: Deferring::default(),
            timers: Timers::new(),
            links: Links::default(),
            rail_links: RailLinks::default(),
            unexpected: Unexpected::new(),
            matching: MatchState::new(capacities.queue_depth, capacities.unexpected_limit),
            events: Events::new(self.peer_events),
            calls: Calls::new(
                capacities.max_requests,
                settings.max_body,
                capacities.unexpected_limit,
            ),
            searches: Searches::default(),
            polls: Polls::new(),
            now: transport.now(),
            closing: None,
            settings,
        }
    }
}

impl Core {
    /// A core with nothing in it, to leave in this one's place.
    pub(crate) fn emptied(&self, transport: &impl Transport) -> Self {
        let settings = self.settings.clone();
        Builder {
            settings,
            ..Builder::default()
        }
        .assemble(transport, 0)
    }
}
