//! Links over extended reliable connections: one send queue for all links to a host.
//!
//! One handshake sets up both directions. Each side says in an [`Offer`] whether it sends through a
//! new initiator or a connected one, and the other side makes or opens the target. A connector waits
//! for an initiator that is being connected. An acceptor makes one of its own instead, since two
//! hosts whose acceptors waited for their connectors could wait for each other. A connector whose
//! peer is slow to answer keeps its initiator to itself, and holds up nobody.
//!
//! The connection manager wants a queue-pair number for each link, so each reserves one with a queue
//! pair that is never used. Packets carry the receiver's as their immediate value.

pub(crate) mod offer;

use std::fs::File;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use hashbrown::HashMap;
use rxm_verbs::cm::Parameters;
use rxm_verbs::xrc::{Departure, Initiators, Turn, XrcDomain};
use rxm_verbs::{Completion, CompletionQueue, Opcode, QpCapacity, QueuePair, SharedReceiveQueue};

use self::offer::{Offer, Sends};
use super::connection::Handshake;
use super::handshake::{Statement, Wiring};
use super::send_queue::Work;
use super::{VerbsDevice, VerbsTransport, explain, with_room};
use crate::{Error, ErrorKind, Link};

pub(super) const WIRING: Wiring = Wiring {
    unpack: offer::unpack,
    request: VerbsTransport::xrc_request,
    reached: |transport, link| {
        if let Sends::From(_) = transport.xrc().ends[&link].sends {
            transport.leave_initiator(link);
        }
    },
    respond: VerbsTransport::xrc_response,
    complete: VerbsTransport::xrc_activate,
    opening: |transport, link, _| transport.share_initiator(link),
    leave: VerbsTransport::leave_initiator,
    release: |transport, link| transport.xrc().release(link),
    // An MW serves only the queue pair that binds it, and a target can bind none.
    has_windows: false,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Destination {
    Host(IpAddr),
    /// An acceptor's that nobody else may share.
    Private(Link),
}

/// A connected initiator.
#[derive(Clone, Copy)]
struct Shared {
    sq: usize,
    target: u32,
}

/// One link's queue pairs, besides its send queue's.
struct Ends {
    reserved: QueuePair,
    target: Option<QueuePair>,
    sends: Sends,
    /// The target that a new initiator has been connected to.
    peer_target: u32,
    /// The peer's receive queue, and its number for the link.
    route: (u32, u32),
}

pub(super) struct Xrc {
    ends: HashMap<Link, Ends>,
    /// The links that receive through each target. They all lead to the same transport.
    by_target: HashMap<u32, Vec<Link>>,
    initiators: Initiators<Destination, Link, Shared>,
    receive_queue: u32,
    domain: XrcDomain,
}

/// The file through which one user's processes share their targets. It stays empty.
fn domain_file() -> Result<File, Error> {
    let user = rustix::process::geteuid().as_raw();
    let path = format!("/dev/shm/rxm-xrc-{user}");
    let no_link = rustix::fs::OFlags::NOFOLLOW.bits() as i32;
    let open = || {
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(no_link)
            .open(&path)?;
        let found = file.metadata()?;
        let is_private = found.uid() == user && found.mode() & 0o077 == 0;
        is_private
            .then_some(file)
            .ok_or_else(|| std::io::Error::other("other users can open it; remove it"))
    };
    open().map_err(|cause| Error::system(format_args!("opening {path}"), cause))
}

fn no_offer() -> Error {
    Error::new(
        ErrorKind::Unsupported,
        "the peer does not use XRC; both ends must ask for it, or neither",
    )
}

impl Xrc {
    pub(super) fn open(
        device: &VerbsDevice,
        completions: &CompletionQueue,
        depth: u32,
    ) -> Result<(Self, SharedReceiveQueue), Error> {
        let protection = device.protection_domain();
        let file = protection
            .context()
            .limits()
            .xrc
            .then(domain_file)
            .transpose()?;
        let domain = XrcDomain::open(protection.context(), file.as_ref().map(File::as_fd))
            .map_err(explain)?;
        let (queue, receive_queue) = domain
            .receive_queue(protection, completions, depth)
            .map_err(explain)?;
        let xrc = Self {
            ends: HashMap::new(),
            by_target: HashMap::new(),
            initiators: Initiators::default(),
            receive_queue,
            domain,
        };
        Ok((xrc, queue))
    }

    /// The link that a receive belongs to. A peer cannot name one that is not its own.
    pub(super) fn receiver(&self, completion: &Completion) -> Option<Link> {
        let mut links = self.receivers(completion.qp_num).iter().rev().copied();
        match completion.is_message() {
            true => {
                links.find(|link| Some(self.ends[link].reserved.number()) == completion.immediate())
            }
            false => links.next(),
        }
    }

    pub(super) fn receivers(&self, target: u32) -> &[Link] {
        self.by_target.get(&target).map_or(&[], Vec::as_slice)
    }

    fn release(&mut self, link: Link) {
        if let Some(target) = self.ends.remove(&link).and_then(|ends| ends.target)
            && let Some(links) = self.by_target.get_mut(&target.number())
        {
            links.retain(|&other| other != link);
            if links.is_empty() {
                self.by_target.remove(&target.number());
            }
        }
    }

    /// What we state in a request or a response.
    fn offer(&self, link: Link, framed: &[u8]) -> Statement {
        let ends = &self.ends[&link];
        let target = ends.target.as_ref().map_or(0, QueuePair::number);
        let offer = Offer {
            sends: ends.sends,
            receive_queue: self.receive_queue,
            target,
        };
        (
            Parameters {
                srq: true,
                ..Parameters::for_queue_pair(&ends.reserved)
            },
            offer.after(framed),
        )
    }
}

impl VerbsTransport {
    fn xrc(&mut self) -> &mut Xrc {
        self.xrc
            .as_mut()
            .expect("only a transport that uses XRC takes these steps")
    }

    /// Gives the link a send queue and a number. Returns `false` if it must wait for its turn.
    fn join(&mut self, link: Link, destination: Destination) -> Result<bool, Error> {
        let sends = match self.xrc().initiators.join(destination, link) {
            Turn::Wait => return Ok(false),
            Turn::Share(&Shared { sq, target }) => {
                self.board(link, sq);
                Sends::To(target)
            }
            Turn::Connect => {
                let (xrc, own) = (
                    self.xrc().domain.clone(),
                    self.device.protection_domain().clone(),
                );
                let sq = self.add_sq(|queue, capacity| xrc.initiator(&own, queue, capacity))?;
                self.send_queues[sq].is_shared = true;
                self.board(link, sq);
                Sends::From(self.send_queues[sq].queue_pair.number())
            }
        };
        let least = QpCapacity {
            max_send_wr: 1,
            max_recv_wr: 1,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let (domain, queue) = (
            self.device.protection_domain(),
            self.completion_pool.first(),
        );
        let reserved =
            with_room(|| QueuePair::new(domain, queue, queue, None, least)).map_err(explain)?;
        self.xrc().ends.insert(
            link,
            Ends {
                reserved,
                target: None,
                sends,
                peer_target: 0,
                route: (0, 0),
            },
        );
        Ok(true)
    }

    /// Our request, or `None` while it is not this link's turn.
    fn xrc_request(
        &mut self,
        link: Link,
        ours: &Handshake,
        framed: &[u8],
    ) -> Result<Option<Statement>, Error> {
        if !self.join(link, Destination::Host(ours.remote))? {
            return Ok(None);
        }
        let xrc = self.xrc();
        let target = xrc.domain.target().map_err(explain)?;
        xrc.ends
            .entry(link)
            .and_modify(|ends| ends.target = Some(target));
        let (parameters, data) = xrc.offer(link, framed);
        let too_long = || Error::new(ErrorKind::InvalidInput, "too much private data for XRC");
        let data = offer::pack(&data).ok_or_else(too_long)?;
        Ok(Some((parameters, data)))
    }

    /// Our response to the request in `theirs`.
    fn xrc_response(
        &mut self,
        link: Link,
        theirs: &Handshake,
        framed: &[u8],
    ) -> Result<Statement, Error> {
        let host = Destination::Host(theirs.remote);
        let is_taken = self.xrc().initiators.is_connecting(host);
        self.join(
            link,
            if is_taken {
                Destination::Private(link)
            } else {
                host
            },
        )?;
        self.xrc_activate(link, &theirs.peer, &theirs.data)?;
        let (ours, data) = self.xrc().offer(link, framed);
        Ok((ours.limited_by(&theirs.peer), data))
    }

    /// Connects whichever of the link's initiator and target are new.
    fn xrc_activate(&mut self, link: Link, peer: &Parameters, data: &[u8]) -> Result<(), Error> {
        let offer = Offer::find(data).ok_or_else(no_offer)?;
        let connection = self.connections.get(link).ok_or(ErrorKind::Disconnected)?;
        let sq = connection.sq;
        let ends = self
            .xrc()
            .ends
            .get_mut(&link)
            .ok_or(ErrorKind::Disconnected)?;
        (ends.peer_target, ends.route) = (offer.target, (offer.receive_queue, peer.qp_num));
        let (sends, prepared) = (ends.sends, ends.target.take());
        if let Sends::From(_) = sends {
            self.activate(
                link,
                &self.send_queues[sq].queue_pair,
                &Parameters {
                    qp_num: offer.target,
                    ..*peer
                },
            )?;
        }
        let target = match offer.sends {
            Sends::From(qp_num) => {
                let target = prepared
                    .map_or_else(|| self.xrc().domain.target(), Ok)
                    .map_err(explain)?;
                self.activate(link, &target, &Parameters { qp_num, ..*peer })?;
                target
            }
            Sends::To(number) => self.xrc().domain.open_target(number).map_err(|error| {
                Error::new(
                    ErrorKind::Disconnected,
                    format_args!("the XRC target to share is gone, or another user's: {error}"),
                )
            })?,
        };
        let xrc = self.xrc();
        xrc.by_target.entry(target.number()).or_default().push(link);
        xrc.ends
            .entry(link)
            .and_modify(|ends| ends.target = Some(target));
        Ok(())
    }

    /// If the link has connected an initiator, starts those who waited for it.
    fn share_initiator(&mut self, link: Link) {
        let (Some(xrc), Some(connection)) = (&mut self.xrc, self.connections.get(link)) else {
            return;
        };
        let shared = Shared {
            sq: connection.sq,
            target: xrc.ends[&link].peer_target,
        };
        (self.turns).extend(xrc.initiators.connected(link, shared).unwrap_or_default());
        self.attention = true;
    }

    /// Takes a link out of the sharing, and says whether others still use its send queue.
    fn leave_initiator(&mut self, link: Link) -> bool {
        let departure = self.xrc().initiators.leave(link);
        if let Departure::TurnPassed(next) = departure {
            self.turns.push_back(next);
        }
        matches!(departure, Departure::StillShared)
    }

    /// Like [`append`](Self::append), and addresses the request to its link's receive queue.
    #[cold]
    pub(super) fn append_on_xrc(&mut self, sq: usize, work: Work) -> bool {
        let link = match work {
            Work::Packet(_, link) | Work::AckRequest(Some(link)) => link,
            Work::Transfer(id) => self.transfers.running[id].link,
            _ => unreachable!("only a link's own queue pair has other work"),
        };
        let (route, mut next) = (self.xrc().ends[&link].route, self.chain.len());
        let holds_buffer = self.append(sq, work);
        while let Some((request, _)) = self.chain.after(next) {
            next += 1;
            request.remote_srqn = route.0;
            if request.opcode == Opcode::SEND {
                request.opcode = Opcode::SEND_WITH_IMM;
                request.set_immediate(route.1);
            }
        }
        holds_buffer
    }
}
