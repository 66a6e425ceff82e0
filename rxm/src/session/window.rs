//! The window, which bounds all that a sender can make its peer hold.
//!
//! Every message costs the memory that it would hold as an unexpected one, and a sender spends no
//! more than its peer has granted. Both counts run from the start of the session, so a grant that
//! is lost with a link is made good by the next.

use rxm_buffers::BytePool;
use rxm_wire::{Ack, WindowRequest};

use crate::Error;
use crate::error::violation;

/// The memory that an unexpected message holds besides its payload: its entry, its places in the
/// indices, and the allocator's share. Both ends must count alike, so this is part of the protocol.
pub(crate) const HEADER_COST: usize = 448;
/// Up to so many bytes cost the same. Rendezvous would save next to nothing, so they always go whole.
pub(crate) const SHORT_LEN: usize = 64;
const SHORT_COST: u64 = (HEADER_COST + SHORT_LEN) as u64;
/// The smallest grant that is made unasked, and the least for a peer that sends only headers.
const SMALLEST_GRANT: u64 = 8 * SHORT_COST;
/// A little more than one poll reads from a socket.
const NEARLY: u64 = 320 << 10;
/// A window so large that it never runs out.
const UNLIMITED: u64 = 1 << 62;

/// What a message of `len` bytes costs if it carries its payload.
#[inline]
pub(crate) fn cost(len: usize) -> usize {
    BytePool::capacity_for(len).saturating_add(HEADER_COST)
}

/// What we may send.
#[derive(Debug)]
pub(crate) struct SendWindow {
    left: u64,
    granted: u64,
    payload_limit: u64,
    /// The need that we have stated, and the grant at the time.
    asked: Option<(u64, u64)>,
    /// The peer wants back what we do not use.
    reclaimed: bool,
}

impl SendWindow {
    pub(super) fn unlimited() -> Self {
        Self {
            left: UNLIMITED,
            payload_limit: UNLIMITED,
            ..Self::new(0)
        }
    }

    pub(super) fn new(window: u32) -> Self {
        Self {
            left: window.into(),
            granted: window.into(),
            payload_limit: payload_limit(window.into()),
            asked: None,
            reclaimed: false,
        }
    }

    #[inline]
    pub(crate) fn covers(&self, cost: usize) -> bool {
        cost as u64 <= self.left
    }

    /// Whether a message of this cost is to carry its payload, if it has the choice.
    #[inline]
    pub(crate) fn takes_payload(&self, cost: usize) -> bool {
        cost as u64 <= self.payload_limit
    }

    #[inline]
    pub(crate) fn spend(&mut self, cost: usize) {
        self.left -= cost as u64;
    }

    pub(super) fn update(&mut self, ack: &Ack) {
        let more = ack.granted.min(UNLIMITED).saturating_sub(self.granted);
        (self.granted, self.left) = (self.granted + more, self.left + more);
        self.payload_limit = ack.payload_limit.max(SHORT_COST);
        self.reclaimed |= ack.reclaim;
    }

    /// The request for `need`, unless the peer has had it.
    pub(crate) fn request(&self, need: usize) -> Option<WindowRequest> {
        (self.asked != Some((need as u64, self.granted))).then(|| WindowRequest {
            spent: self.granted - self.left,
            need: need as u64,
            ..WindowRequest::default()
        })
    }

    pub(crate) fn requested(&mut self, need: usize) {
        self.asked = Some((need as u64, self.granted));
    }

    /// What waits has changed, or the peer may not have had the request.
    pub(crate) fn forget_request(&mut self) {
        self.asked = None;
    }

    /// The packet that returns the unused window, if the peer has asked for it. The amount of our
    /// last request is kept, since an inject that is seldom retried would otherwise never find
    /// room.
    #[inline]
    pub(crate) fn release_due(&self) -> Option<WindowRequest> {
        self.reclaimed.then(|| WindowRequest {
            spent: self.granted - self.kept(),
            ..WindowRequest::default()
        })
    }

    pub(crate) fn released(&mut self) {
        (self.left, self.reclaimed, self.asked) = (self.kept(), false, None);
    }

    fn kept(&self) -> u64 {
        self.asked.map_or(0, |(need, _)| need.min(self.left))
    }
}

fn payload_limit(share: u64) -> u64 {
    (share / 2).max(SHORT_COST)
}

/// What the endpoint can afford for one peer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Room {
    /// The peer's budget, and how much of it its unexpected messages leave.
    pub(super) share: u64,
    pub(super) unused_share: u64,
    /// What is left of the limit, and the part of that which may be granted unasked.
    pub(super) free: u64,
    pub(super) spare: u64,
}

/// What the peer may send.
#[derive(Debug)]
pub(crate) struct ReceiveWindow {
    arrived: u64,
    /// The value of `arrived` from which a refill is worth considering.
    refill_at: u64,
    granted: u64,
    /// What the quota counts as promised to this peer. It lags behind arrivals.
    promised: u64,
    payload_limit: u64,
    /// The peer holds its budget in unexpected messages, and is to keep further payloads.
    headers_only: bool,
    request: Option<WindowRequest>,
    reclaiming: bool,
}

impl ReceiveWindow {
    pub(super) fn unlimited() -> Self {
        Self {
            refill_at: u64::MAX,
            ..Self::new(0)
        }
    }

    pub(super) fn new(window: u32) -> Self {
        Self {
            arrived: 0,
            refill_at: (u64::from(window) / 4).max(1),
            granted: window.into(),
            promised: window.into(),
            payload_limit: payload_limit(window.into()),
            headers_only: false,
            request: None,
            reclaiming: false,
        }
    }

    /// Counts a message that has met its receive.
    #[inline]
    pub(crate) fn count(&mut self, cost: usize) {
        self.arrived += cost as u64;
    }

    /// Like [`count`](Self::count), for anything that the peer sends.
    #[inline]
    pub(crate) fn charge(&mut self, cost: usize) -> Result<(), Error> {
        if cost as u64 > self.unused() {
            return Err(violation("it sent beyond its window"));
        }
        self.count(cost);
        Ok(())
    }

    /// An unexpected message that held `bytes` has been received.
    #[inline]
    pub(crate) fn freed(&mut self, bytes: usize) {
        if self.request.is_none() {
            self.refill_at = self.refill_at.saturating_sub(bytes as u64);
        }
    }

    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        self.arrived >= self.refill_at
    }

    /// Whether the next batch from a socket may make it due.
    #[inline]
    pub(crate) fn is_nearly_due(&self) -> bool {
        self.arrived + NEARLY >= self.refill_at
    }

    pub(crate) fn hear_request(&mut self, request: WindowRequest) -> Result<(), Error> {
        if request.spent > self.granted {
            return Err(violation("it spent more than its window"));
        }
        self.arrived = self.arrived.max(request.spent);
        self.request = Some(request).filter(|request| request.need > 0);
        // A peer that has given its window back is not offered more until it asks.
        self.refill_at = self.arrived + u64::from(self.request.is_none());
        self.reclaiming = false;
        Ok(())
    }

    pub(super) fn request(&self) -> Option<&WindowRequest> {
        self.request.as_ref()
    }

    pub(super) fn unused(&self) -> u64 {
        self.granted.saturating_sub(self.arrived)
    }

    /// Brings `promised` up to date, and returns its old value and its new one.
    #[inline]
    pub(super) fn settle(&mut self) -> (u64, u64) {
        let unused = self.unused();
        (std::mem::replace(&mut self.promised, unused), unused)
    }

    pub(super) fn promised(&self) -> u64 {
        self.promised
    }

    /// Grants what `room` allows, and says whether the peer has to be told. A request that cannot
    /// be met stays, unless it is `urgent`.
    pub(super) fn refill(&mut self, room: Room, urgent: bool) -> bool {
        let before = (self.granted, self.payload_limit);
        let missing = self.choose_mode(room).saturating_sub(self.unused());
        let target = match self.headers_only {
            true => (room.share / 2).max(SMALLEST_GRANT),
            false => room.unused_share,
        };
        let wanted = target.saturating_sub(self.unused()).min(room.spare);
        let worthwhile = (room.share / 8).min(self.unused().max(SMALLEST_GRANT));
        if missing <= room.free || urgent {
            let asked = self.request.take().is_some();
            if asked || wanted >= worthwhile {
                self.granted += missing.max(wanted);
            }
        }
        self.reclaiming &= self.granted == before.0;
        self.refill_at = self.arrived + (room.share / 4).min(self.unused() / 2).max(1);
        before != (self.granted, self.payload_limit)
    }

    /// Decides whether payloads are welcome, and returns the cost of what waits at the peer.
    fn choose_mode(&mut self, room: Room) -> u64 {
        let half = room.share / 2;
        match self.request {
            None if room.unused_share >= half.max(self.unused()) && room.free >= half => {
                self.headers_only = false;
            }
            Some(WindowRequest { need, .. }) if need <= payload_limit(room.share) => {
                self.headers_only |= need > room.unused_share.min(self.unused() + room.free);
            }
            _ => {}
        }
        self.payload_limit = payload_limit(if self.headers_only { 0 } else { room.share });
        match self.request {
            Some(it) if it.whole || it.need <= self.payload_limit => it.need,
            Some(_) => HEADER_COST as u64,
            None => 0,
        }
    }

    /// Asks for the unused window back, and says whether the peer has to be told.
    pub(super) fn reclaim(&mut self) -> bool {
        let asks = !self.reclaiming && self.request.is_none() && self.unused() > 0;
        self.reclaiming |= asks;
        asks
    }

    pub(super) fn forget_reclaim(&mut self) {
        self.reclaiming = false;
    }

    pub(super) fn stamp(&self, ack: Ack) -> Ack {
        Ack {
            granted: self.granted,
            payload_limit: self.payload_limit,
            reclaim: self.reclaiming,
            ..ack
        }
    }
}
