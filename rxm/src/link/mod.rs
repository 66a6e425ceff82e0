//! Links: opening them, giving them to sessions, and replacing those that break.

mod accept;
mod attach;

mod dial;
mod identity;
mod map;
mod requests;
mod sentinel;
mod state;
mod trouble;

use rxm_cmap::Action;
use rxm_transport::{Event, Link, Transport};

pub(crate) use self::identity::Identity;
pub(crate) use self::map::Connections;
pub(crate) use self::state::{Links, PeerLinks};
use crate::Endpoint;
use crate::endpoint::Core;

impl Core {
    pub(crate) fn expire_dials(&mut self) {
        self.map.change().timeout(self.now);
    }

    pub(crate) fn end_all_dials(&mut self) {
        self.map.change().shutdown();
    }

    /// Returns the peer that may have to be served for it.
    pub(crate) fn on_link_event(&mut self, link: Link, event: Event<'_>) -> Option<u32> {
        self.map.request_attention();
        if self.on_sentinel_event(link, &event) {
            return None;
        }
        if let Some(slot) = self.on_rail_event(link, &event) {
            return Some(slot);
        }
        match event {
            Event::Request {
                remote,
                local,
                data,
            } => self.on_request(link, remote, local, data),
            Event::Unproven { remote, cause } => self.on_unproven(link, remote, cause),
            Event::Reached => self.on_reached(link),
            Event::Established { data } => self.on_established(link, data),
            Event::Rejected { data } => self.on_rejected(link, data),
            Event::Closed(error) => self.on_closed(link, error),
            _ => {}
        }
        self.links.slot_of(link)
    }
}

impl<T: Transport> Endpoint<T> {
    /// Dials and closes what the connection map has decided. Each poll does that, so only a caller
    /// that cannot wait for the next one calls it.
    #[inline]
    pub(crate) fn service_links(&mut self) {
        if self.core.map.needs_attention() {
            self.apply_link_actions();
        }
    }

    #[inline(never)]
    fn apply_link_actions(&mut self) {
        if self.core.directory.any_alias_candidates() {
            self.core.resolve_alias_candidates();
        }
        while let Some(action) = self.core.map.next_action() {
            match action {
                Action::Dial {
                    slot,
                    address,
                    route,
                } => self.send_request(slot, address, route),
                Action::Close { link } => {
                    self.core.links.remove(link);
                    self.transport.close(link);
                }
                // Packets follow `Established` in the same poll, so it has been acted on already.
                Action::Connected { .. } => {}
                Action::Lost { slot, cause } => self.core.on_lost(slot, cause),
            }
        }
        self.dial_sentinels();
        if self.core.links.requests.any_new() {
            self.core.map.request_attention();
        }
    }
}
