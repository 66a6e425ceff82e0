//! Noticing the death of a peer that cannot be dialled: it is behind NAT, or does not listen.
//!
//! The kernel resets the link of a killed process that had bytes unread, and that looks like a fault
//! of the network, after which a busy peer may take long to dial again. So such a peer keeps a
//! second connection, its *sentinel*: a request that is never answered. It has nothing unread, and
//! so is always closed in order.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use rxm_transport::{Event, Link, Transport};
use rxm_wire::cm::{Flags, Offer, route_digest};

use crate::endpoint::Core;
use crate::rail::Way;
use crate::{Endpoint, TransportKind};

/// A host closes all sockets of a process within this time. An older sign may be of a sentinel that
/// its live owner gave up.
const TOGETHER: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Sentinels {
    slots: HashMap<Link, u32>,
    links: HashMap<u32, Link>,
    /// When the sentinels of these slots were closed in order.
    finished: HashMap<u32, Duration>,
    /// Sessions with a new indirect link, and the digest of the source address that the peer saw.
    to_dial: Vec<(u32, u32)>,
}

impl Sentinels {
    pub(super) fn consider(&mut self, slot: u32, seen_as: u32) {
        self.to_dial.push((slot, seen_as));
    }

    pub(super) fn has_just_finished(&self, slot: u32, now: Duration) -> bool {
        (self.finished.get(&slot)).is_some_and(|&then| now <= then + TOGETHER)
    }
}

impl Core {
    fn add_sentinel(&mut self, slot: u32, link: Link) {
        self.close_sentinel(slot);
        self.links.sentinels.slots.insert(link, slot);
        self.links.sentinels.links.insert(slot, link);
    }

    pub(crate) fn close_sentinel(&mut self, slot: u32) {
        let sentinels = &mut self.links.sentinels;
        sentinels.finished.remove(&slot);
        if let Some(link) = sentinels.links.remove(&slot) {
            sentinels.slots.remove(&link);
            self.map.close_later(link);
        }
    }

    /// Keeps a peer's sentinel, and says whether there is a session for it.
    pub(super) fn keep_sentinel(&mut self, link: Link, offer: Offer) -> bool {
        let slot = self.directory.session_with(offer.endpoint).filter(|&slot| {
            let partner = self.peers[slot].session.partner();
            partner.is_some_and(|it| it.session() == offer.session && !it.was_dialled())
        });
        slot.inspect(|&slot| self.add_sentinel(slot, link))
            .is_some()
    }

    /// Says whether the event was a sentinel's.
    pub(super) fn on_sentinel_event(&mut self, link: Link, event: &Event<'_>) -> bool {
        let Some(&slot) = self.links.sentinels.slots.get(&link) else {
            return false;
        };
        if !matches!(event, Event::Reached) {
            self.close_sentinel(slot);
        }
        if matches!(event, Event::Finished) {
            self.links.sentinels.finished.insert(slot, self.now);
            if let Some(suspension) = self.peers[slot].session.suspension() {
                suspension.link_was_closed(false, self.now);
                self.schedule_tick(slot);
            }
        }
        true
    }
}

impl<T: Transport> Endpoint<T> {
    pub(super) fn dial_sentinels(&mut self) {
        for (slot, seen_as) in std::mem::take(&mut self.core.links.sentinels.to_dial) {
            if !self.core.links.sentinels.links.contains_key(&slot) {
                self.dial_sentinel(slot, seen_as);
            }
        }
    }

    /// Without one the session still works, and the peer notices our death later.
    fn dial_sentinel(&mut self, slot: u32, seen_as: u32) -> Option<()> {
        let partner = *self.core.peers[slot].session.partner()?;
        let source = self.transport.source_for(partner.address())?;
        if source_digest(source) != seen_as || !self.core.settings.listens {
            let mut offer = self.core.identity.offer(partner.session());
            offer.flags |= Flags::SENTINEL;
            let (kind, own, remote) = (TransportKind::Tcp, None, partner.address());
            let link = self.request(slot, Way { kind, own, remote }, Some(offer));
            self.core.add_sentinel(slot, link.ok()?);
        }
        Some(())
    }
}

/// What an accept says of the address that its request came from.
pub(super) fn source_digest(source: IpAddr) -> u32 {
    route_digest(source, (source, 0).into())
}
