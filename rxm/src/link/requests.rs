//! The peers' requests, from their arrival to our answer.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use rxm_cmap::canonical;
use rxm_transport::{Link, Transport};
use rxm_wire::cm::{Accept, Connect, Flags, Offer, RejectDetail, RejectReason};
use rxm_wire::key::Proof;

use super::accept::{Caller, NotAccepted, refusal};
use super::sentinel::source_digest;
use crate::endpoint::Core;
use crate::session::Terms;
use crate::{Endpoint, Error, ErrorKind};

/// How long a request from a name's address waits for the session of that name's earlier life to
/// end. If it has not by then, both lives are kept, and the newer gets the name later.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// The least time between two warnings of a refusal, so that strangers cannot fill the log.
const WARNING_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug)]
struct ConnRequest {
    link: Link,
    remote: SocketAddr,
    local: SocketAddr,
    connect: Result<Connect, RejectDetail>,
    held_until: Option<Duration>,
}

/// The requests that wait for the transport to be free for the answer, or are held.
#[derive(Debug, Default)]
pub(super) struct ConnRequests {
    new: VecDeque<ConnRequest>,
    held: VecDeque<ConnRequest>,
    refused: u64,
    next_warning: Duration,
}

impl Core {
    pub(super) fn on_request(
        &mut self,
        link: Link,
        remote: SocketAddr,
        local: SocketAddr,
        data: &[u8],
    ) {
        // A transport with a key would have taken this itself.
        let connect = if Proof::parse(data).is_some() {
            let text = "it has a key, and this endpoint has none";
            self.tell_of_refusal(link, remote, Error::new(ErrorKind::Refused, text));
            Err(RejectDetail::NoKey)
        } else {
            Connect::parse(data).map_err(RejectDetail::for_error)
        };
        self.links.requests.new.push_back(ConnRequest {
            link,
            remote,
            local,
            connect,
            held_until: None,
        });
    }

    pub(super) fn on_unproven(&mut self, link: Link, remote: SocketAddr, cause: Error) {
        self.links.requests.refused += 1;
        self.tell_of_refusal(link, remote, cause);
    }

    fn tell_of_refusal(&mut self, link: Link, address: SocketAddr, error: Error) {
        let transport = link.kind();
        if self.now >= self.links.requests.next_warning {
            self.links.requests.next_warning = self.now + WARNING_PAUSE;
            tracing::warn!(from = %address, %transport, cause = %error, "refused a connection");
        }
        self.events.note_refused(address, transport, error);
    }
}

impl ConnRequests {
    pub(super) fn remove(&mut self, link: Link) {
        self.new.retain(|request| request.link != link);
        self.held.retain(|request| request.link != link);
    }

    #[inline]
    pub(super) fn any_new(&self) -> bool {
        !self.new.is_empty()
    }

    pub(super) fn refused(&self) -> u64 {
        self.refused
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.held.iter().filter_map(|it| it.held_until).min()
    }
}

impl<T: Transport> Endpoint<T> {
    #[inline]
    pub(crate) fn answer_requests(&mut self) {
        if self.core.links.requests.any_new() || !self.core.links.requests.held.is_empty() {
            self.answer_each();
        }
    }

    #[inline(never)]
    fn answer_each(&mut self) {
        let requests = &mut self.core.links.requests;
        let mut due = std::mem::take(&mut requests.held);
        due.extend(requests.new.drain(..));
        for mut request in due {
            match self.try_accept(&request) {
                Ok(()) | Err(NotAccepted::Keep) => {}
                Err(NotAccepted::Hold) => {
                    request
                        .held_until
                        .get_or_insert(self.core.now + LONGEST_HOLD);
                    self.core.links.requests.held.push_back(request);
                }
                Err(NotAccepted::Reject(reject)) => {
                    tracing::debug!(from = %request.remote, ?reject, "rejected a request");
                    let is_resumption = matches!(reject.detail, Some(RejectDetail::NoSession(_)));
                    self.core.links.requests.refused +=
                        u64::from(reject.reason == RejectReason::Refused && !is_resumption);
                    self.transport.reject(request.link, &reject.to_bytes());
                }
            }
        }
    }

    fn try_accept(&mut self, request: &ConnRequest) -> Result<(), NotAccepted> {
        let (link, mut connect) = (request.link, request.connect.map_err(refusal)?);
        let mut ways = connect
            .offer
            .map_or(Flags::empty(), |it| it.flags & Flags::MANY_WAYS);
        if !ways.is_empty() && !self.has_many_ways(link.kind(), request.remote) {
            ways = Flags::empty();
            connect
                .offer
                .iter_mut()
                .for_each(|it| it.flags -= Flags::MANY_WAYS);
        }
        let core = &mut self.core;
        connect.offer = connect.offer.filter(|_| core.settings.extensions);
        let listener = |mut address: SocketAddr, port| {
            address.set_port(port);
            canonical(address)
        };
        let caller = Caller {
            link,
            address: listener(request.remote, connect.port),
            local: listener(request.local, core.identity.port()),
            connect,
            may_be_held: request.held_until.is_none_or(|until| core.now < until),
        };
        if let Some(offer) = connect.offer.filter(|it| it.flags.contains(Flags::RAIL)) {
            let refused = refusal(RejectDetail::NoSession(core.identity.endpoint()));
            let is_allowed = core.may_be_rail(caller.address);
            let accepted =
                is_allowed.then(|| self.accept_rail(link, (caller.address, caller.local), offer));
            return accepted.flatten().ok_or(refused);
        }
        let placed = core.place(caller);
        // What the new link replaces is closed before the peer hears of it.
        self.service_links();
        let (slot, offer) = placed?;
        let route = source_digest(request.remote.ip());
        let offer = offer.map(|offer| Offer {
            route,
            flags: offer.flags | ways,
            ..offer
        });
        let ours = self.core.identity.side(slot, link.kind(), offer);
        let theirs = Accept {
            conn_id: connect.conn_id,
            rx_size: connect.rx_size,
            flow_control: connect.flow_control,
            offer: connect.offer,
        };
        let state = &mut self.core.peers[slot];
        (state.terms, state.links.accepted) =
            (Terms::agree(link.kind(), &ours, &theirs), Some(link));
        self.transport.accept(link, &ours.to_bytes());
        Ok(())
    }
}
