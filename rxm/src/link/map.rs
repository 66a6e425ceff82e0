//! The connection map. Any folder can read it and use its addresses; only `link` drives it.

use std::ops::Deref;

use rxm_cmap::{Action, AddressVector, Config, ConnectionMap};
use rxm_transport::Link;

use crate::Error;

#[derive(Debug)]
pub(crate) struct Connections {
    map: ConnectionMap<Link, Error>,
    /// Rails and sentinels, which the map does not know.
    to_close: Vec<Link>,
    needs_attention: bool,
}

impl Connections {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            map: ConnectionMap::new(config),
            to_close: Vec::new(),
            needs_attention: false,
        }
    }

    #[inline]
    pub(crate) fn addresses_mut(&mut self) -> &mut AddressVector {
        self.map.addresses_mut()
    }

    /// Keeps `slot` from going to another peer, until it is released as often as it was held.
    #[inline]
    pub(crate) fn hold(&mut self, slot: u32) {
        self.addresses_mut().hold(slot);
    }

    #[inline]
    pub(crate) fn release(&mut self, slot: u32) {
        self.addresses_mut().release(slot);
    }

    /// Whether the transport may have to dial, answer or close a link.
    #[inline]
    pub(crate) fn needs_attention(&self) -> bool {
        self.needs_attention
    }

    pub(crate) fn close_later(&mut self, link: Link) {
        self.to_close.push(link);
        self.request_attention();
    }

    pub(super) fn request_attention(&mut self) {
        self.needs_attention = true;
    }

    /// The only way to change a connection, so no action that follows can be overlooked.
    pub(super) fn change(&mut self) -> &mut ConnectionMap<Link, Error> {
        self.request_attention();
        &mut self.map
    }

    /// Returning `None` also clears the request for attention.
    pub(super) fn next_action(&mut self) -> Option<Action<Link, Error>> {
        let close = || self.to_close.pop().map(|link| Action::Close { link });
        let action = self.map.poll_action().or_else(close);
        self.needs_attention = action.is_some();
        action
    }
}

impl Deref for Connections {
    type Target = ConnectionMap<Link, Error>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.map
    }
}
