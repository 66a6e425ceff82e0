//! The connector's side, until it has passed its segment.
//!
//! Two obstacles pass by themselves: a listener's queue that is full, and the limit on the
//! descriptors that one user has in flight, which is the sender's `ulimit -n`. Both are met when
//! many processes connect before any of them polls.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rxm_base::clock::coarse_now;
use rxm_base::fork::Descriptor;

use super::channel::{self, Note};
use super::segment::{self, SharedRing};
use crate::stream::Route;
use crate::{Error, ErrorKind, address};

/// How long a peer that polls is kept waiting for descriptors that other processes leave in flight.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Dial {
    peer: SocketAddr,
    route: Route,
    connected: bool,
    /// Since when the peer has been waiting for the segment.
    accepted_at: Option<Duration>,
}

impl Dial {
    /// Prepares to connect from the endpoint at `own` to the one that TCP would reach at `peer`,
    /// if that is here.
    pub(super) fn new(own: SocketAddr, peer: SocketAddr) -> Result<(Self, Descriptor), Error> {
        // In this order, a lack of descriptors is reported as such, and not as a peer elsewhere.
        let route = local_route(peer);
        let socket = channel::create().map_err(|cause| failed(peer, cause))?;
        let mut route = route.ok_or_else(|| not_offered(peer))?;
        if !own.ip().is_unspecified() {
            // As on TCP, the port that we listen at is only in the request, which may be sealed.
            route.remote = own;
            route.remote.set_port(0);
        }
        let dial = Self {
            peer,
            route,
            connected: false,
            accepted_at: None,
        };
        Ok((dial, socket))
    }

    /// Goes as far as it can. Gives the outgoing and the incoming ring once the peer has them too.
    pub(super) fn advance(&mut self, socket: &OwnedFd) -> Result<Option<[SharedRing; 2]>, Error> {
        if !self.connected && !self.connect(socket)? {
            return Ok(None);
        }
        let file = segment::create().map_err(|cause| failed(self.peer, cause))?;
        let rings = segment::map(&file).map_err(|cause| failed(self.peer, cause))?;
        match Note::Hello(self.route).send(socket, Some(file.as_fd())) {
            Ok(()) => Ok(Some(rings)),
            Err(Errno::TOOMANYREFS) => self.check_patience(socket).map(|()| None),
            Err(cause) => self
                .check_patience(socket)
                .and(Err(failed(self.peer, cause))),
        }
    }

    fn connect(&mut self, socket: &OwnedFd) -> Result<bool, Error> {
        let port = self.peer.port();
        let any_v4 = self
            .peer
            .is_ipv4()
            .then_some((Ipv4Addr::UNSPECIFIED, port).into());
        let any = Some((Ipv6Addr::UNSPECIFIED, port).into());
        let listeners = [Some(self.route.local), any_v4, any].into_iter().flatten();
        let mut attempts = listeners.map(|at| rustix::net::connect(socket, &channel::name(at)));
        match attempts.find(|&outcome| outcome != Err(Errno::CONNREFUSED)) {
            Some(Ok(())) => self.connected = channel::trusted_process(socket).map(|_| true)?,
            Some(Err(Errno::AGAIN)) => {}
            Some(Err(cause)) => return Err(failed(self.peer, cause)),
            None => return Err(not_offered(self.peer)),
        }
        Ok(self.connected)
    }

    /// A peer that has not polled yet loses nothing by the wait, so only one that has starts the clock.
    fn check_patience(&mut self, socket: &OwnedFd) -> Result<(), Error> {
        match Note::receive(socket) {
            Ok((Note::Full, _)) => return Err(peer_is_full()),
            Ok(_) => _ = self.accepted_at.get_or_insert_with(coarse_now),
            Err(_) => {}
        }
        if self
            .accepted_at
            .is_none_or(|since| coarse_now() < since + PATIENCE)
        {
            return Ok(());
        }
        let text = format_args!(
            "sharing memory with {}: this user's processes have more descriptors in flight than \
             `ulimit -n` allows; raise it",
            self.peer
        );
        Err(Error::new(ErrorKind::OutOfResources, text))
    }
}

pub(super) fn peer_is_full() -> Error {
    let text = "the peer has no file descriptor left for a connection; raise its `ulimit -n`";
    Error::new(ErrorKind::Refused, text)
}

fn failed(peer: SocketAddr, cause: impl Into<std::io::Error>) -> Error {
    Error::system(
        format_args!("connecting to {peer} over shared memory"),
        cause,
    )
}

fn not_offered(peer: SocketAddr) -> Error {
    let text =
        format_args!("no rxm endpoint of this user on this host offers shared memory at {peer}");
    Error::new(ErrorKind::Refused, text)
}

/// The addresses that a connection to `peer` would have, if `peer` is on this host.
fn local_route(peer: SocketAddr) -> Option<Route> {
    let (remote, local) = address::route(None, peer).ok()?;
    // IPv4 reaches a secondary address from the primary one, but sends only from its own.
    let is_local =
        remote.ip() == local.ip() || (peer.is_ipv4() && address::route(Some(peer), peer).is_ok());
    is_local.then_some(Route { remote, local })
}
