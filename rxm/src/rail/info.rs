//! What a user sees of a session's links.

use std::net::{IpAddr, SocketAddr};

use rxm_transport::Transport;

use super::Rails;
use super::routes::State;
use crate::{Endpoint, Peer, TransportKind};

/// One way to a peer; see [`Endpoint::rails`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rail {
    /// What carries it.
    pub transport: TransportKind,
    /// Our address on it, unless there is no route.
    pub local: Option<IpAddr>,
    /// The peer's.
    pub remote: SocketAddr,
    /// What it does now.
    pub state: RailState,
    /// The bytes of slices that this endpoint has read or written over it. The receiver reads a large
    /// message. A session that has only one way does not count them.
    pub bytes: u64,
    /// How often its link has been lost.
    pub losses: u64,
}

/// What a [`Rail`] does now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RailState {
    /// It has the main link, which carries all packets, and slices too.
    Main,
    /// It has a link for slices. One on TCP gets none while a verbs link is up.
    Up,
    /// Its link is being opened.
    Connecting,
    /// It is TCP on a network where verbs work, and so has no link.
    Spare,
    /// It has no link.
    Down,
}

impl<T: Transport> Endpoint<T> {
    /// The ways to `peer` that its session knows, the first link's first. Without a session there are
    /// none.
    pub fn rails(&self, peer: Peer) -> Vec<Rail> {
        let Some(state) = self
            .core
            .state_of(peer)
            .filter(|it| it.session.was_opened())
        else {
            return Vec::new();
        };
        let address = state
            .session
            .partner()
            .map_or(state.address(), |it| it.address());
        let sole = Rails::new(state.session.kind(), address);
        let rails = state.rails.as_deref().unwrap_or(&sole);
        let routes = rails.routes.iter().enumerate();
        let described = routes.map(|(at, route)| Rail {
            transport: route.kind,
            local: route.source(&self.transport),
            remote: route.remote,
            state: match route.state {
                _ if at == rails.main && state.session.is_open() => RailState::Main,
                _ if at == rails.main => RailState::Connecting,
                State::Up(..) => RailState::Up,
                State::Opening(..) => RailState::Connecting,
                State::Idle(_) if rails.is_spare(at) => RailState::Spare,
                State::Idle(_) => RailState::Down,
            },
            bytes: route.bytes,
            losses: route.losses,
        });
        described.collect()
    }
}
