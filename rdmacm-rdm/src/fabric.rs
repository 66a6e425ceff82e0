//! What the protocol needs from below: queue pairs, keys and news of connections.

use std::net::SocketAddrV4;
use std::ops::Range;

use rxm_buffers::Region;
use rxm_buffers::ring::{BounceRing, ReceiveRing, SendRing};
use rxm_queues::Error;
use rxm_verbs::{Completion, Opcode, Sge};
use rxm_wire::rdm::{RingKeys, Target};

use crate::settings::Settings;

/// One queue pair with its rings. The generation keeps it from naming the place's next tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LinkId {
    pub(crate) index: u32,
    pub(crate) generation: u32,
}

/// What a work request was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WorkKind {
    Receive,
    Signalled,
    /// A send request that is heard of only if it fails.
    Unsignalled,
}

impl LinkId {
    #[inline]
    pub(crate) fn work_id(self, kind: WorkKind) -> u64 {
        u64::from(self.generation) << 32 | u64::from(self.index << 2) | kind as u64
    }

    #[inline]
    pub(crate) fn of_work(id: u64) -> (Self, WorkKind) {
        let kind = match id & 3 {
            0 => WorkKind::Receive,
            1 => WorkKind::Signalled,
            _ => WorkKind::Unsignalled,
        };
        (
            Self {
                index: id as u32 >> 2,
                generation: (id >> 32) as u32,
            },
            kind,
        )
    }
}

/// One request for a send queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Work {
    pub(crate) opcode: Opcode,
    pub(crate) local: Sge,
    pub(crate) remote: Target,
    /// Whether the local bytes may be copied during the post.
    pub(crate) may_inline: bool,
}

#[derive(Debug)]
pub(crate) struct Rings {
    pub(crate) send: SendRing,
    pub(crate) receive: ReceiveRing,
    pub(crate) bounce: BounceRing,
}

impl Rings {
    pub(crate) fn new(settings: &Settings) -> Result<Self, Error> {
        let failed = |cause| Error::system("mapping a connection's rings", cause);
        Ok(Self {
            send: SendRing::new(settings.geometry).map_err(failed)?,
            receive: ReceiveRing::new(settings.geometry, settings.eager.placement())
                .map_err(failed)?,
            bounce: BounceRing::new(settings.geometry).map_err(failed)?,
        })
    }
}

/// A link that packets may arrive on from now on.
#[derive(Debug)]
pub(crate) struct Opened<P> {
    // Declared before the rings, so that the device lets go of them first.
    pub(crate) port: P,
    pub(crate) rings: Rings,
    pub(crate) id: LinkId,
    pub(crate) address: SocketAddrV4,
    /// The local keys of the send ring and the bounce ring.
    pub(crate) send_key: u32,
    pub(crate) bounce_key: u32,
}

#[derive(Debug)]
pub(crate) enum Notice {
    /// The link can send. An endpoint's connection to itself has a second end, which only answers.
    Connected {
        link: LinkId,
        keys: RingKeys,
        /// Whether the peer is this crate's endpoint, and not libfabric's.
        is_ours: bool,
        only_answers: bool,
    },
    /// The peer may have restarted.
    Keepalive(LinkId),
    /// Nothing more arrives on the link. Every link gets this once, before its peer's `Lost`.
    Closed(LinkId, Error),
    /// The connection, or the effort to make one, has ended.
    Lost(SocketAddrV4, Error),
}

#[derive(Debug)]
pub(crate) enum Command {
    /// Connect. `Connected` or `Lost` follows.
    Dial(SocketAddrV4),
    /// Give up the connection to this peer, or the effort to make one.
    Abandon(SocketAddrV4, Error),
    /// The link has failed.
    End(LinkId, Error),
    /// The closed link has been dropped, so its index is free.
    Release(LinkId),
    /// Turn away peers that we were not trying to reach.
    RefuseNewPeers,
}

/// A queue pair. Once it is dropped, the device touches none of its requests' memory.
pub(crate) trait Port {
    /// # Safety
    /// The local memory stays valid and registered, and is left alone, until this request or a
    /// later one completes, or the port is dropped.
    unsafe fn post(&mut self, work: &Work, signalled: bool) -> Result<(), Error>;

    /// Names a byte that the peer lets us read on iWARP, as a proof that it has all before.
    fn set_readable(&mut self, _byte: Target) {}

    /// The peer's device has stopped answering.
    fn note_timeout(&self) {}

    /// Posts the receives for one more lap.
    fn refill(&mut self) -> Result<(), Error>;
}

/// A device and its connection manager.
pub(crate) trait Fabric {
    type Port: Port;
    /// Keeps a key valid.
    type Registration;

    /// Takes finished work, oldest first.
    fn poll(&mut self, into: &mut [Completion]) -> Result<usize, Error>;

    /// A key for our own use of `part`, which is not empty.
    fn local_key(
        &mut self,
        region: &Region,
        part: Range<usize>,
        device_writes: bool,
    ) -> Result<(u32, Option<Self::Registration>), Error>;

    /// A key with which peers read `region`, which is not empty.
    ///
    /// # Safety
    /// The region's buffer stays alive and unchanged until the registration is dropped.
    unsafe fn open_window(&mut self, region: &Region) -> Result<(u32, Self::Registration), Error>;

    fn command(&mut self, command: Command);

    /// A link is here before any completion or notice names it.
    fn next_opened(&mut self) -> Option<Opened<Self::Port>>;

    /// Appends what has happened to connections.
    fn take_notices(&mut self, into: &mut Vec<Notice>);
}
